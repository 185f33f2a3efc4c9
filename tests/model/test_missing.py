"""A missing response integrates to one, so the fit is that of the complete cases."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(4)
X, GONE = np.linspace(-1, 1, 40), np.arange(40) % 5 == 2
POSITIVE, SOME = RNG.gamma(3, 0.5, 40), RNG.random(40) < 0.7


def poisson_from(mean, size):
    return pm.Poisson.dist(mean, size=size)


FAMILIES = {
    "hurdle gamma": (
        POSITIVE * SOME,
        lambda eta, **y: pm.HurdleGamma("y", pm.Beta("psi", 2, 2), 3, pt.exp(eta), **y),
    ),
    "no generator": (
        RNG.poisson(3, 40) * 1.0,
        lambda eta, **y: pm.CustomDist("y", eta, logp=lambda y, mu: -((y - mu) ** 2) / 2, **y),
    ),
    "zero-inflated binomial": (
        RNG.binomial(6, 0.4, 40) * SOME,
        lambda eta, **y: pm.ZeroInflatedBinomial("y", 0.7, 6, pt.sigmoid(eta), **y),
    ),
    "censored": (
        POSITIVE.clip(max=2),
        lambda eta, **y: pm.Censored("y", pm.Weibull.dist(2, pt.exp(eta)), None, 2, **y),
    ),
    "truncated": (
        POSITIVE + 0.5,
        lambda eta, **y: pm.Truncated("y", pm.Exponential.dist(pt.exp(eta)), 0.5, **y),
    ),
    "ordinal": (
        RNG.integers(3, size=40),
        lambda eta, **y: pm.OrderedProbit("y", eta, np.array([-0.5, 0.5]), compute_p=False, **y),
    ),
    "mixture": (
        POSITIVE,
        lambda eta, **y: pm.Mixture(
            "y", [0.8, 0.2], [pm.Normal.dist(eta, 1), pm.Normal.dist(eta, 3)], **y
        ),
    ),
    "custom": (
        RNG.poisson(2, 40),
        lambda eta, **y: pm.CustomDist("y", pt.exp(eta), dist=poisson_from, **y),
    ),
    "whole rows": (
        RNG.multinomial(8, [0.5, 0.5], 40),
        lambda eta, **y: pm.DirichletMultinomial(
            "y", 8, 5 * pt.stack([pt.exp(eta), pt.exp(-eta)], -1), **y
        ),
    ),
}


def masked(y):
    return np.ma.masked_array(y, np.broadcast_to(GONE, y.T.shape).T)


def regression(family, y, x):
    with pm.Model() as model:
        family(pm.Normal("a") + pm.Normal("b") * x, observed=y)
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_the_fit_is_that_of_the_complete_cases(name):
    y, family = FAMILIES[name]
    got = pma.find_mle(regression(family, masked(y), X))
    want = pma.find_mle(regression(family, y[~GONE], X[~GONE]))
    assert got.logp == pytest.approx(want.logp, abs=1e-6)
    assert got.se["b"].item() == pytest.approx(want.se["b"].item(), rel=1e-4)


def test_missing_responses_are_drawn_from_their_family():
    y, family = FAMILIES["hurdle gamma"]
    model = regression(family, masked(y), X)
    draws = pma.laplace(model, draws=500, random_seed=0, progressbar=False)["posterior"]
    zeros = (draws["y_unobserved"] == 0).mean().item()
    assert zeros == pytest.approx(1 - draws["psi"].mean().item(), abs=0.03)


def test_a_missing_normal_whose_scale_is_latent():
    group, found = np.arange(40) // 8, []
    y = np.random.default_rng(0).normal(size=40) * np.exp(np.linspace(-1, 1, 5))[group]
    for data, rows in ((masked(y), group), (y[~GONE], group[~GONE])):
        with pm.Model():
            u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=5)
            pm.Normal("y", 0, pt.exp(u[rows]), observed=data)
            found.append(pma.find_mle(pma.wrap(integration="laplace")).logp)
    assert found[0] == pytest.approx(found[1], abs=1e-6)


def test_a_missing_truncated_count_is_predicted_by_its_own_mean():
    y = np.ma.masked_array(1 + np.random.default_rng(0).poisson(0.6, 2000), np.arange(2000) < 5)
    with pm.Model():
        pm.Truncated("y", pm.Poisson.dist(pm.HalfNormal("rate")), lower=1, observed=y)
        fit = pma.find_mle()
    assert fit.estimate["y_unobserved"].values == pytest.approx(y.mean(), abs=0.1)
