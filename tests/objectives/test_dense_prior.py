"""Dense normal priors factored whole, against the general route, which probes them."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pymc_asymptotics as pma
from pymc_asymptotics.fitting import latent_variance as variances
from pymc_asymptotics.model import fields
from pymc_asymptotics.objectives.marginal.conditional import Conditional
from pymc_asymptotics.objectives.marginal.dense_prior import DenseConditional
from pymc_asymptotics.objectives.marginal.field_outputs import FieldOutputs, at_mode
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.quadrature import Quadrature

RNG, N, ROWS = np.random.default_rng(3), 14, 40
PLACES, X = RNG.uniform(0, 4, size=(N, 2)), RNG.normal(size=ROWS)
DISTANCE = np.linalg.norm(PLACES[:, None] - PLACES, axis=-1)
KINSHIP = np.exp(-DISTANCE)
ROOT = np.linalg.cholesky(KINSHIP)
SITE, GROUP = RNG.integers(N - 2, size=ROWS), RNG.integers(5, size=ROWS)  # two sites have no rows
COUNTS, Y = RNG.poisson(2, ROWS), RNG.standard_t(3, ROWS)
close = partial(assert_allclose, rtol=1e-6, atol=1e-7)


@pytest.fixture(autouse=True)
def small_fields(monkeypatch):
    monkeypatch.setattr(fields, "SMALLEST_FIELD", 10)


def sd(name="sd"):
    return pm.HalfNormal(name)


def z():
    return pm.Normal("z", shape=N)


def kernel():
    return sd() ** 2 * pt.exp(-DISTANCE / sd("length"))


def process(name="f", **options):
    covariance = sd(f"{name}_sd") ** 2 * pm.gp.cov.Matern32(2, sd(f"{name}_length"))
    return pm.gp.Latent(cov_func=covariance).prior(name, PLACES, **options)


def counts(field, other=0):
    pm.Poisson("y", pt.exp(pm.Normal("b") * X + field[SITE] + other), observed=COUNTS)


def effects(size):
    return sd("other") * pm.Normal("e", shape=size)


def outliers():
    pm.StudentT("y", nu=4, mu=process()[SITE], sigma=sd("sigma"), observed=Y)


def precise():
    pm.Normal("y", process(), 1e-4 * sd("sigma"), observed=Y[:N])


def apart():
    counts(process())
    pm.Poisson("k", pt.exp(effects(5)[GROUP]), observed=COUNTS)


def differences():
    f = process()
    pm.Bernoulli("y", logit_p=f[SITE] - f[SITE[::-1]], observed=Y > 0)


WHOLE = {
    "mean": lambda: counts(pm.MvNormal("f", pm.Normal("m") * PLACES[:, 0], kernel())),
    "latent mean": lambda: counts(pm.MvNormal("f", effects(5)[GROUP[:N]], kernel())),
    "chol": lambda: counts(pm.MvNormal("f", np.zeros(N), chol=sd() * ROOT)),
    "scaled after": lambda: counts(sd() * (z() @ ROOT.T)),
    "scaled before": lambda: counts(pt.dot(pm.Data("root", ROOT), sd() * z())),
    "scaled prior": lambda: counts(
        pt.linalg.cholesky(kernel()) @ pm.Normal("z", 0, sd("s") ** PLACES[:, 0], shape=N)
    ),
    "groups": lambda: counts(process(), effects(5)[GROUP]),
    "rows": lambda: counts(process(reparameterize=False), effects(ROWS)),
    "two": lambda: counts(process(), X * pm.MvNormal("g", 0, sd() * KINSHIP, shape=N)[SITE]),
    "product": lambda: counts(process(), 0.1 * X * pt.exp(effects(5))[GROUP]),
    "differences": differences,
    "outliers": outliers,
    "precise": precise,
}


def read_twice():
    counts(sd() * (ROOT @ (w := z())), 0.3 * w[SITE])


PROBED = {
    "read twice": read_twice,
    "not triangular": lambda: counts(sd() * (ROOT.T @ z())),
    "not normal": lambda: counts(sd() * (ROOT @ pm.Logistic("z", shape=N))),
    "bent mean": lambda: counts(pm.MvNormal("f", pt.exp(effects(N)), kernel())),
    "shifted": lambda: counts(sd() * (ROOT @ pm.Normal("z", 1, shape=N))),
}


def wrapped(build):
    with pm.Model() as model:
        build()
    return pma.wrap(model, latent=[rv.name for rv in model.free_RVs if rv.ndim])


def both(marginal):
    own = marginal.conditional
    assert isinstance(own, DenseConditional)
    general = Marginal(Conditional(own.context, own.terms, own.theta, own.u), marginal.logarithmic)
    return marginal, general.with_data(*marginal.data)


def points(marginal):
    return 0.3 * np.random.default_rng(1).normal(size=(2, marginal.size))


@pytest.mark.parametrize("name", WHOLE)
def test_agrees_with_the_general_route(name):
    whole, general = both(wrapped(WHOLE[name]).problem("likelihood").marginal)
    x, own, other = points(whole), whole.conditional, general.conditional
    for found, expected in zip(whole.gradients(x), general.gradients(x), strict=True):
        close(found, expected, rtol=1e-5 if name == "precise" else 1e-7, equal_nan=False)
    with np.errstate(all="ignore"):
        mode, reference = (c.solve((), x, [np.zeros(c.size)], 1e-18) for c in (own, other))
    unit = np.eye(own.size)[:, None]
    assert own.gaussian == other.gaussian
    close(mode.u, reference.u)
    close(own.skew(mode), other.skew(reference))
    close(mode.factor.solve(unit), reference.factor.solve(unit))
    close(mode.factor.selected_inverse()[0], reference.factor.selected_inverse()[0])
    close(mode.factor.whiten(unit), mode.factor.unwhiten(unit).T)
    mode, reference = whole.mode(x[0]), general.mode(x[0])
    close(moves := own.sensitivity(mode), other.sensitivity(reference))
    steps = 1e-5 * np.eye(whole.size)[whole.linear]
    close(*(c.profiled_change(m, moves, steps) * 1e5 for c, m in ((own, mode), (other, reference))))
    if name != "latent mean":  # there the field follows the latents in its mean
        close(own.own_curvature(mode, mode.u + 1), other.own_curvature(reference, mode.u + 1))


@pytest.mark.parametrize("name", PROBED)
def test_other_priors_keep_the_general_route(name):
    conditional = wrapped(PROBED[name]).problem("likelihood").marginal.conditional
    assert not isinstance(conditional, DenseConditional)


def test_swapped_data_and_quadrature_for_the_other_latents():
    swappable = wrapped(apart).problem("likelihood").swappable(("y",))
    pair = both(swappable.with_data(np.array([COUNTS[::-1], COUNTS + 1])))
    found, expected = (
        each.with_integrator(Quadrature(each.conditional)).gradients(points(each)) for each in pair
    )
    close(np.column_stack(found), np.column_stack(expected), equal_nan=False)


def test_standard_errors_of_the_latents_and_of_deterministics():
    def build():
        counts(f := process(), effects(5)[GROUP])
        pm.Deterministic("risk", pt.exp(f[:3]))
        pm.Deterministic("unlike", pt.linalg.cholesky(pt.eye(N) + f[0] ** 2) @ f)

    problem = wrapped(build).problem("likelihood")
    whole, general = both(problem.marginal)
    x, quantities = points(whole)[0], problem.quantities
    mode, reference = whole.mode(x), general.mode(x)
    fast = at_mode(quantities, whole.conditional, mode)
    assert isinstance(fast, FieldOutputs)
    ways = np.eye(whole.size), general.conditional.sensitivity(reference)
    close(fast.slopes((x, mode.u[0]), *ways), quantities.slopes((x, mode.u[0]), *ways))
    expected = variances.latent_variance(problem, quantities, reference)
    close(variances._beside_a_field(problem, fast, mode), expected)


def test_a_covariance_that_is_not_positive_definite_has_no_density():
    def build():
        counts(pm.MvNormal("f", np.zeros(N), KINSHIP + pm.Normal("c") * np.eye(N)))

    marginal = wrapped(build).problem("likelihood").marginal
    values, _ = marginal.gradients(np.array([[-2.0, -2.0], [0.1, 0.1]]))
    assert values[0] == -np.inf
    assert np.isfinite(values[1])


@pytest.mark.parametrize("reml", [False, True])
def test_an_animal_model_reaches_the_closed_form(reml):
    y = 1 + 2 * (ROOT @ np.random.default_rng(0).normal(size=N))[SITE] + Y / 2
    with pm.Model() as model:
        f = pm.MvNormal("f", pm.Normal("b", 0, 5) * np.ones(N), sd() ** 2 * KINSHIP)
        pm.Normal("y", f[SITE], sd("sigma"), observed=y)

    def loss(x):
        covariance = x[0] ** 2 * KINSHIP[SITE][:, SITE] + x[1] ** 2 * np.eye(ROWS)
        weights = np.linalg.solve(covariance, np.ones(ROWS))
        density = stats.multivariate_normal(cov=covariance).logpdf(y - weights @ y / weights.sum())
        return reml * np.log(weights.sum()) / 2 - density

    fit = pma.find_mle(model, reml=reml)
    best = optimize.minimize(loss, [1, 1], method="Nelder-Mead", tol=1e-7).x
    assert_allclose([fit.estimate["sd"], fit.estimate["sigma"]], np.abs(best), rtol=1e-4)
