"""PyMC's distributions as likelihoods: densities, simulation and information against SciPy."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.covariance.information import exact_information

pytestmark = pytest.mark.usefixtures("no_compiler")

N = 40
SHAPE = np.array([[1.0, 0.4], [0.4, 2.0]])


def chance(a):
    return a / (1 + a)


def table(masses):
    return stats.rv_discrete(values=(np.arange(len(masses)), masses / np.sum(masses)))


def inflated(weight, base):
    return table(weight * base.pmf(np.arange(200)) + (1 - weight) * (np.arange(200) == 0))


def hurdle(weight, base):
    return table(np.r_[1 - weight, weight * base.pmf(np.arange(1, 200)) / base.sf(0)])


# name: the arguments of PyMC's distribution, and SciPy's, from two positive parameters
FAMILIES = {
    "Normal": (lambda a, b: (a, b), stats.norm),
    "Cauchy": (lambda a, b: (a, b), stats.cauchy),
    "Logistic": (lambda a, b: (a, b), stats.logistic),
    "Gumbel": (lambda a, b: (a, b), stats.gumbel_r),
    "Moyal": (lambda a, b: (a, b), stats.moyal),
    "Beta": (lambda a, b: (a, b), stats.beta),
    "Laplace": (lambda a, b: (1, a * b), lambda a, b: stats.laplace(1, a * b)),
    "Exponential": (lambda a, b: (a * b,), lambda a, b: stats.expon(0, 1 / (a * b))),
    "HalfNormal": (lambda a, b: (a * b,), lambda a, b: stats.halfnorm(0, a * b)),
    "HalfCauchy": (lambda a, b: (a * b,), lambda a, b: stats.halfcauchy(0, a * b)),
    "ChiSquared": (lambda a, b: (a * b,), lambda a, b: stats.chi2(a * b)),
    "Gamma": (lambda a, b: (a, b), lambda a, b: stats.gamma(a, 0, 1 / b)),
    "InverseGamma": (lambda a, b: (a, b), lambda a, b: stats.invgamma(a, 0, b)),
    "Weibull": (lambda a, b: (a, b), lambda a, b: stats.weibull_min(a, 0, b)),
    "LogNormal": (lambda a, b: (a, b), lambda a, b: stats.lognorm(b, 0, np.exp(a))),
    "Wald": (lambda a, b: (a, b), lambda a, b: stats.invgauss(a / b, 0, b)),
    "Pareto": (lambda a, b: (a * b, 1), lambda a, b: stats.pareto(a * b)),
    "Rice": (lambda a, b: (2 * a, b), lambda a, b: stats.rice(2 * a / b, 0, b)),
    "VonMises": (lambda a, b: (a - 2, b), lambda a, b: stats.vonmises(b, a - 2)),
    "StudentT": (lambda a, b: {"nu": a, "sigma": b}, lambda a, b: stats.t(a, 0, b)),
    "SkewNormal": (lambda a, b: (a, 0, b), lambda a, b: stats.skewnorm(a, 0, b)),
    "SkewStudentT": (lambda a, b: (a, b), stats.jf_skew_t),
    "ExGaussian": (
        lambda a, b: {"mu": 0, "sigma": a, "nu": b},
        lambda a, b: stats.exponnorm(b / a, 0, a),
    ),
    "AsymmetricLaplace": (
        lambda a, b: {"kappa": a, "mu": 0, "b": b},
        lambda a, b: stats.laplace_asymmetric(a, 0, 1 / b),
    ),
    "TruncatedNormal": (
        lambda a, b: {"mu": a, "sigma": b, "lower": 0},
        lambda a, b: stats.truncnorm(-a / b, np.inf, a, b),
    ),
    "Bernoulli": (lambda a, b: (chance(a / b),), lambda a, b: stats.bernoulli(chance(a / b))),
    "Binomial": (lambda a, b: (9, chance(a / b)), lambda a, b: stats.binom(9, chance(a / b))),
    "Geometric": (lambda a, b: (chance(b / a),), lambda a, b: stats.geom(chance(b / a))),
    "Poisson": (lambda a, b: (a * b,), lambda a, b: stats.poisson(a * b)),
    "BetaBinomial": (lambda a, b: (a, b, 9), lambda a, b: stats.betabinom(9, a, b)),
    "NegativeBinomial": (lambda a, b: (a, b), lambda a, b: stats.nbinom(b, chance(b / a))),
    "DiscreteWeibull": (
        lambda a, b: (chance(a), b),
        lambda a, b: table(-np.diff(chance(a) ** (np.arange(200.0) ** b))),
    ),
    "Categorical": (
        lambda a, b: (pt.stack([1, a, b]) / (1 + a + b),),
        lambda a, b: table([1, a, b]),
    ),
    "OrderedProbit": (
        lambda a, b: (a, pt.stack([1.5, 1.5 + b])),
        lambda a, b: table(np.diff(special.ndtr(np.r_[-np.inf, 1.5, 1.5 + b, np.inf] - a))),
    ),
    "ZeroInflatedPoisson": (
        lambda a, b: (chance(a), 3 * b),
        lambda a, b: inflated(chance(a), stats.poisson(3 * b)),
    ),
    "ZeroInflatedNegativeBinomial": (
        lambda a, b: (chance(a), 3 * b, 5),
        lambda a, b: inflated(chance(a), stats.nbinom(5, 5 / (5 + 3 * b))),
    ),
    "HurdlePoisson": (
        lambda a, b: (chance(a), b),
        lambda a, b: hurdle(chance(a), stats.poisson(b)),
    ),
    "HurdleNegativeBinomial": (
        lambda a, b: (chance(a), b, 5),
        lambda a, b: hurdle(chance(a), stats.nbinom(5, 5 / (5 + b))),
    ),
    "Dirichlet": (lambda a, b: (pt.stack([a, b, 1]),), lambda a, b: stats.dirichlet([a, b, 1])),
    "Multinomial": (
        lambda a, b: (9, pt.stack([1, a, b]) / (1 + a + b)),
        lambda a, b: stats.multinomial(9, np.array([1, a, b]) / (1 + a + b)),
    ),
    "MvNormal": (
        lambda a, b: (pt.stack([a, 0]), b * SHAPE),
        lambda a, b: stats.multivariate_normal([a, 0], b * SHAPE),
    ),
    "MvStudentT": (
        lambda a, b: {"nu": 3 + a, "mu": np.zeros(2), "scale": b * SHAPE},
        lambda a, b: stats.multivariate_t(None, b * SHAPE, 3 + a),
    ),
    "Wishart": (lambda a, b: (2 + a, b * SHAPE), lambda a, b: stats.wishart(2 + a, b * SHAPE)),
}
TRUTH = np.array([2.0, 1.3])


def log_density(distribution, y):
    function = getattr(distribution, "logpmf", None) or distribution.logpdf
    return function(y) if np.ndim(y) == 1 else np.array([function(row) for row in y])


@cache
def likelihood_of(name):
    arguments, twin = FAMILIES[name]
    y = twin(*TRUTH).rvs(size=N, random_state=np.random.default_rng(3))
    with pm.Model() as model:
        given = arguments(pm.Flat("a"), pm.Flat("b"))
        positional, named = ((), given) if isinstance(given, dict) else (given, {})
        getattr(pm, name)("y", *positional, **named, observed=y)
    return pma.wrap(model).likelihood(), y


def scores(name, y):
    """SciPy's, for each observation."""
    twin, steps = FAMILIES[name][1], 1e-5 * np.eye(2)
    change = [log_density(twin(*TRUTH + s), y) - log_density(twin(*TRUTH - s), y) for s in steps]
    return np.array(change) / 2e-5


@pytest.mark.parametrize("name", FAMILIES)
def test_density_and_score(name):
    problem, y = likelihood_of(name)
    value, gradient = problem.objective.gradients(TRUTH)
    assert value == approx(log_density(FAMILIES[name][1](*TRUTH), y).sum(), 1e-7)
    assert gradient == approx(scores(name, y).sum(1), abs=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_simulation(name):
    """Compared through a bounded function, since not every family has moments."""
    rng = np.random.default_rng(0)
    [draws] = likelihood_of(name)[0].simulator(TRUTH, rng, 50)
    assert draws.shape == (50, *likelihood_of(name)[1].shape)
    reference = FAMILIES[name][1](*TRUTH).rvs(size=50 * N, random_state=rng)
    ours, theirs = (np.arctan(x).reshape(50 * N, -1) for x in (draws, reference))
    for power in (1, 2):
        error = np.sqrt(2 * (theirs**power).var(0) / len(theirs))
        assert (np.abs((ours**power - theirs**power).mean(0)) < 4 * error).all()


def shape_and_rate(a, b):
    return [[special.polygamma(1, a), -1 / b], [-1 / b, a / b**2]]


def two_shapes(a, b):
    return np.diag(special.polygamma(1, [a, b])) - special.polygamma(1, a + b)


def counted(name):
    """The information of a discrete family, from SciPy's masses."""
    y = np.arange(80)
    y = y[FAMILIES[name][1](*TRUTH).pmf(y) > 1e-14]
    return lambda a, b: scores(name, y) * FAMILIES[name][1](a, b).pmf(y) @ scores(name, y).T


INFORMATION = {
    "Normal": lambda a, b: np.diag([1, 2]) / b**2,
    "Cauchy": lambda a, b: np.eye(2) / (2 * b**2),
    "Logistic": lambda a, b: np.diag([1 / 3, (3 + np.pi**2) / 9]) / b**2,
    "Gamma": shape_and_rate,
    "Beta": two_shapes,
    "Multinomial": lambda a, b: 9 * (np.diag([1 / a, 1 / b]) - 1 / (1 + a + b)) / (1 + a + b),
    **{name: counted(name) for name in ("Binomial", "NegativeBinomial", "ZeroInflatedPoisson")},
}


@pytest.mark.parametrize("name", INFORMATION)
def test_expected_information(name):
    found = exact_information(likelihood_of(name)[0], TRUTH, np.eye(2))
    assert found / N == approx(np.array(INFORMATION[name](*TRUTH)), abs=1e-5)
