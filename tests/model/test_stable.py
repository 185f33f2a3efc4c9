"""Log-densities and three derivatives at extreme parameters, against 120-digit arithmetic."""

import math
from decimal import MIN_EMIN, Decimal, localcontext
from functools import reduce

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from bambi.backend.links import probit
from scipy import stats

import pymc_asymptotics as pma
from pymc_asymptotics.graph.derivatives import gradient
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.limits import log_ndtr, log_rising
from pymc_asymptotics.graph.rebuild import rebuild, stabilise
from pymc_asymptotics.model.snapshot import Snapshot

PI = Decimal(math.pi)
CUTS = np.array([-1.0, 0.5, 2.0])


def rising(x, steps):
    return math.prod((x + k for k in range(steps)), start=Decimal(1))


def negative_binomial(y, mu, alpha):
    odds = mu / Decimal(alpha)
    return rising(alpha, y) / math.factorial(y) * odds**y * (1 + odds) ** -(y + alpha)


def poisson(y, mu):
    return (-mu).exp() * mu**y / math.factorial(y)


def beta_binomial(y, t):
    a, b = t.exp() / 4, 3 * t.exp() / 4
    return math.comb(9, y) * rising(a, y) * rising(b, 9 - y) / rising(a + b, 9)


def student(y, nu):
    x = nu / 2 + 200  # the ratio of gammas by its asymptotic series, then by recurrence
    ratio = x.sqrt() * (1 / (192 * x**3) - 1 / (8 * x)).exp()
    ratio *= rising(nu / 2, 200) / rising((nu + 1) / 2, 200)
    return ratio / (nu * PI).sqrt() * (1 + y**2 / nu) ** (-(nu + 1) / 2)


def logistic(z):
    return 1 / (1 + (-z).exp())


def normal(z):
    if z > 3:
        return 1 - normal(-z)
    density = (-z * z / 2).exp() / (2 * PI).sqrt()
    if z < -3:  # Laplace's continued fraction
        return density / reduce(lambda rest, k: k / rest - z, range(200, 0, -1), -z)
    series = reduce(lambda rest, k: 1 + rest * z * z / k, range(201, 1, -2), 1)
    return Decimal("0.5") + density * z * series


def ordered(cdf, y, t):
    lower, upper = (Decimal(c) - t for c in [-np.inf, *CUTS, np.inf][y : y + 2])
    return cdf(upper) - cdf(lower) if t > 0 else cdf(-lower) - cdf(-upper)


def cloglog(y, t):
    return 1 - (-t.exp()).exp() if y else (-t.exp()).exp()


# The distribution at t, some values, and the probability of each.
CASES = {
    "negative binomial": (
        lambda t: pm.NegativeBinomial.dist(mu=3.0, alpha=pt.exp(t)),
        [0, 1, 7] * 70,
        lambda y, t: negative_binomial(y, 3, t.exp()),
    ),
    "zero-inflated": (
        lambda t: pm.ZeroInflatedNegativeBinomial.dist(psi=0.75, mu=3.0, alpha=pt.exp(t)),
        [0, 7],
        lambda y, t: ((y == 0) + 3 * negative_binomial(y, 3, t.exp())) / 4,
    ),
    "truncated": (
        lambda t: pm.Truncated.dist(pm.NegativeBinomial.dist(mu=3.0, alpha=pt.exp(t)), upper=5),
        [0, 4],
        lambda y, t: (
            negative_binomial(y, 3, t.exp())
            / sum(negative_binomial(k, 3, t.exp()) for k in range(6))
        ),
    ),
    "hurdle dispersion": (
        lambda t: pm.HurdleNegativeBinomial.dist(psi=0.5, mu=3.0, alpha=pt.exp(t)),
        [1, 7],
        lambda y, t: negative_binomial(y, 3, t.exp()) / (2 - 2 * negative_binomial(0, 3, t.exp())),
    ),
    "hurdle mean": (
        lambda t: pm.HurdleNegativeBinomial.dist(psi=0.5, mu=pt.exp(t), alpha=2.0),
        [1, 3],
        lambda y, t: negative_binomial(y, t.exp(), 2) / (2 - 2 * negative_binomial(0, t.exp(), 2)),
    ),
    "hurdle Poisson": (
        lambda t: pm.HurdlePoisson.dist(psi=0.5, mu=pt.exp(t)),
        [1, 3],
        lambda y, t: poisson(y, t.exp()) / (2 - 2 * poisson(0, t.exp())),
    ),
    "Poisson from two": (
        lambda t: pm.Truncated.dist(pm.Poisson.dist(pt.exp(t)), lower=2),
        [2, 3],
        lambda y, t: poisson(y, t.exp()) / (1 - poisson(0, t.exp()) * (1 + t.exp())),
    ),
    "beta-binomial": (
        lambda t: pm.BetaBinomial.dist(n=9, alpha=pt.exp(t) / 4, beta=0.75 * pt.exp(t)),
        [0, 4, 9],
        beta_binomial,
    ),
    "Dirichlet-multinomial": (
        lambda t: pm.DirichletMultinomial.dist(n=9, a=pt.exp(t) * np.array([0.25, 0.75])),
        [[0, 9], [4, 5]],
        lambda y, t: beta_binomial(y[0], t),
    ),
    "Student": (
        lambda t: pm.StudentT.dist(nu=pt.exp(t), mu=0, sigma=1),
        [0.25, -3.0],
        lambda y, t: student(Decimal(y), t.exp()),
    ),
    "ordered logistic": (
        lambda t: pm.OrderedLogistic.dist(eta=t * np.ones(4), cutpoints=CUTS),
        [0, 1, 2, 3],
        lambda y, t: ordered(logistic, y, t),
    ),
    "ordered probit": (
        lambda t: pm.OrderedProbit.dist(eta=t * np.ones(4), cutpoints=CUTS),
        [0, 1, 2, 3],
        lambda y, t: ordered(normal, y, t),
    ),
    "probit": (
        lambda t: pm.Bernoulli.dist(pm.math.invprobit(t)),
        [0, 1],
        lambda y, t: normal(t if y else -t),
    ),
    "cloglog": (lambda t: pm.Bernoulli.dist(1 - pt.exp(-pt.exp(t))), [0, 1], cloglog),
}


@pytest.mark.parametrize("case", CASES)
def test_three_derivatives_at_the_limits(case):
    distribution, values, probability = CASES[case]
    with pm.Model() as model:
        rv = pm.distributions.shape_utils.change_dist_size(distribution(pm.Flat("t")), len(values))
        model.register_rv(rv, "y", observed=np.array(values))
    snapshot = Snapshot(model)
    t = snapshot.values["t"]
    graphs = stabilise(rebuild([snapshot.log_densities["y"].sum()], {}))
    for _ in range(3):
        graphs.append(gradient(graphs[-1], t))
    points = np.array([-40.0, -18.0, 0.25, 5.5, 7.0, 22.0, 40.0])
    program = Program({t: 0.0}, graphs, snapshot.data, derivative=True)
    distinct, counts = np.unique(values, axis=0, return_counts=True)

    def exact(t):
        pairs = zip(distinct.tolist(), counts.tolist(), strict=True)
        return sum(count * probability(y, t).ln() for y, count in pairs)

    with localcontext(prec=120, Emin=MIN_EMIN):
        step = Decimal("1e-15")
        near = np.array([[exact(Decimal(x) + k * step) for k in range(4)] for x in points])
        right = np.transpose([np.diff(near, k)[:, 0] / step**k for k in range(4)])
    # Before 6.5, PyMC's densities hold constants such as sqrt(2) in single precision.
    rtol = 3e-7 if pm.__version__.startswith("6.4") else 1e-9
    np.testing.assert_allclose(list(map(program, points)), np.array(right, float), rtol, atol=1e-8)


def test_compiled_backend_agrees():
    x = pt.dvector("x")
    graphs, at = [log_rising(x, 3), log_ndtr(-x)], np.array([2.0, 1e20])
    compiled, plain = (Program({x: at}, graphs, {}, backend) for backend in ("numba", "numpy"))
    np.testing.assert_allclose(compiled(at), plain(at))


@pytest.mark.filterwarnings("ignore:The intercept", "error::pymc_asymptotics.AsymptoticsWarning")
def test_a_steep_cumulative_probit_has_no_cliff():
    x = np.linspace(-9, 9, 90)
    y = np.searchsorted([-2, 0, 2], x + np.random.default_rng(0).normal(size=90))
    data = pd.DataFrame({"x": x, "y": pd.Categorical(y, ordered=True)})
    fit = pma.find_mle(bmb.Model("y ~ x", data, family="cumulative", link="probit"))
    cuts, eta = np.r_[-np.inf, fit.estimate["threshold"], np.inf], fit.estimate["x"].item() * x
    right = np.log(stats.norm.cdf(cuts[y + 1] - eta) - stats.norm.cdf(cuts[y] - eta)).sum()
    assert fit.logp == pytest.approx(right)


def test_the_tail_of_a_guarded_link_is_not_cut_off():
    with pm.Model() as model:
        pm.Bernoulli("y", probit(pm.Flat("t")), observed=1)
    objective = pma.wrap(model).likelihood().objective
    assert objective.values(np.array([-40.0])) == pytest.approx(stats.norm.logcdf(-40))
