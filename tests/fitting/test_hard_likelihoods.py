"""Likelihoods on which a plain Newton ascent from the model's start gives a wrong answer."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import optimize, signal, special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")
X = np.random.default_rng(0).normal(size=150)


@pytest.mark.parametrize("truth", [(0, 0.5), (0.5, 0), (0.2, 0.2)])
def test_a_product_is_zero_on_whichever_axis_fits_better(truth):
    rng = np.random.default_rng(1)
    mediator = rng.normal(truth[0] * X)
    y = rng.normal(truth[1] * mediator)
    exact = min((X @ mediator) ** 2 / (X @ X), (mediator @ y) ** 2 / (mediator @ mediator))
    with pm.Model():
        pm.Normal("mediator", pm.Normal("a") * X, 1, observed=mediator)
        pm.Normal("y", pm.Normal("b") * mediator, 1, observed=y)
        assert pma.score_test("a * b = 0").statistic == approx(exact)
        assert pma.lr_test("a * b = 0").statistic == approx(exact)


@pytest.mark.parametrize("seed", [5, 6])
def test_a_skew_normal_leaves_its_stationary_point(seed):
    y = -stats.skewnorm.rvs(4, 100, 20, size=150, random_state=np.random.default_rng(seed))
    shape, location, scale = stats.skewnorm.fit(y)
    with pm.Model():
        mu, sigma = pm.Normal("mu", y.mean(), 100), pm.HalfNormal("sigma", y.std())
        pm.SkewNormal("y", mu=mu, sigma=sigma, alpha=pm.Normal("alpha", 0, 5), observed=y)
        assert pma.find_mle().estimate["alpha"].item() == approx(shape, rel=1e-2)
        guided = pma.find_map(initvals={"alpha": shape, "mu": location, "sigma": scale})
        assert pma.find_map().logp == approx(guided.logp)
        with pytest.raises(pma.ModelError, match="information is singular"):
            pma.score_test("alpha = 0")


def test_a_circular_regression_is_not_left_at_a_far_lower_maximum():
    y = np.random.default_rng(5).vonmises(3 + 2 * np.arctan(0.5 * X), 4)
    with pm.Model():
        mu = pm.VonMises("a", 0, 0.1) + 2 * pt.arctan(pm.Normal("b") * X)
        pm.VonMises("y", mu=mu, kappa=pm.HalfNormal("kappa", 5), observed=y)
        assert pma.find_mle().logp == approx(pma.find_mle(initvals={"a": 3, "b": 0.5}).logp)


def test_the_profile_of_a_ratio_is_one_piece_of_fiellers_set():
    y = np.random.default_rng(5).normal(1 + 0.1 * X)
    design = np.column_stack([np.ones(150), X])
    (a, b), v = np.linalg.lstsq(design, y)[0], stats.chi2.ppf(0.95, 1)
    v = v * np.linalg.inv(design.T @ design)
    ends = np.roots([b**2 - v[1, 1], -2 * (a * b - v[0, 1]), a**2 - v[0, 0]])
    with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="not one interval"):
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X, 1, observed=y)
        assert pma.profile("a / b").interval == approx((ends.max(), np.inf), rel=1e-4)


def test_a_diffuse_start_does_not_inflate_the_expected_information_of_a_series():
    y = signal.lfilter([1], [1, -0.5], np.random.default_rng(5).normal(size=150))
    with pm.Model():
        rho, start = pm.Normal("rho", shape=1), pm.Normal.dist(0, 100)
        pm.AR("y", rho, pm.HalfNormal("sigma"), init_dist=start, observed=y)
        fit = pma.find_mle(covariance="expected")
    stationary = np.sqrt((1 - fit.estimate["rho"].item() ** 2) / 149)
    assert fit.se["rho"].item() == approx(stationary, rel=0.03)


def test_a_kronecker_normal_with_repeated_eigenvalues():
    def exchangeable(rho, size):
        return rho + (1 - rho) * np.eye(size)

    def covariance(rho):
        return np.kron(exchangeable(rho[0], 3), exchangeable(rho[1], 4))

    y = np.random.default_rng(0).multivariate_normal(np.zeros(12), covariance([0.3, 0.6]), 40)
    with pm.Model():
        rho = pm.Uniform("rho", shape=2)
        factors = [exchangeable(rho[0], 3), exchangeable(rho[1], 4)]
        pm.KroneckerNormal("y", np.zeros(12), factors, observed=y)
        fit = pma.find_mle()
    best = optimize.minimize(
        lambda rho: -stats.multivariate_normal(cov=covariance(rho)).logpdf(y).sum(),
        [0.3, 0.6],
        method="Nelder-Mead",
    )
    assert fit.logp == approx(-best.fun, abs=1e-4)


def test_abilities_that_are_not_integrated_out_are_named_with_the_remedy():
    rng = np.random.default_rng(5)
    y = rng.random((200, 10)) < special.expit(rng.normal(size=(200, 1)) - np.linspace(-1, 1, 10))
    with pm.Model():
        gaps = pm.Normal("ability", 0, 1.5, shape=(200, 1)) - pm.Normal("difficulty", shape=10)
        pm.Bernoulli("y", logit_p=gaps, observed=y)
        with pytest.warns(pma.AsymptoticsWarning, match=r"latent=\['ability'\]"):
            pma.find_map()
        with pytest.raises(pma.NoMaximumError, match=r"latent=\['ability'\]"):
            pma.find_mle()


@pytest.mark.parametrize("test", [pma.lr_test, pma.wald_test])
def test_no_refit_is_lost_at_a_threshold(test):
    y = 1000 * (1 + np.random.default_rng(5).pareto(2, 150))
    with pm.Model():
        pm.Pareto("y", pm.HalfNormal("alpha", 5), pm.Uniform("m", 0, 5000), observed=y)
        result = test("alpha = 2", n_boot=60, random_seed=0, progressbar=False)
    assert np.isfinite(result.replicates).all()
    assert result.replicates.mean() == approx(1, abs=0.5)  # as for a chi-square


def test_wald_is_refused_when_one_side_is_estimated_on_its_edge():
    with pm.Model(), pytest.raises(pma.HypothesisError, match="on the edge"):
        pm.Binomial("y", 30, pm.Beta("p", 1, 1, shape=2), observed=[0, 6])
        pma.wald_test("p[0] = p[1]")
