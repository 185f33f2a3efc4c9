"""Latents with several modes or long tails, against closed forms and sums over fine grids."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.inference.approximation.latent_draws import draw_latents

Y = np.array([-2.1, -0.4, 0.1, 0.6, 1.3, 2.2, 3.5, 9.0])
ERRORS = np.linspace(0.6, 1.3, 8)


def integral(model, latent="u", **natural):
    """The marginal likelihood's objective, and the point with these values."""
    problem = pma.wrap(model, latent=[latent]).problem("likelihood")
    return problem.objective, problem.density.unconstrain(natural)[0]


def spike_and_slab():
    with pm.Model() as model:
        parts = [pm.Normal.dist(pm.Normal("at"), pm.HalfNormal("width")), pm.Normal.dist(0, 3)]
        pm.Normal("y", pm.Mixture("u", [0.3, 0.7], parts, shape=8), ERRORS, observed=Y)
    return model


def class_densities(at, width):
    spike, slab = stats.norm(at, np.hypot(width, ERRORS)), stats.norm(0, np.hypot(3, ERRORS))
    return np.array([0.3 * spike.pdf(Y), 0.7 * slab.pdf(Y)])


def test_a_spike_beside_a_slab_however_narrow():
    def exact(x):
        return np.log(class_densities(x[0], np.exp(x[1])).sum(0)).sum()

    objective, _ = integral(spike_and_slab())
    for x in np.array([[1.7, 0], [1.7, -3], [-0.8, -9]]):
        value, slope = objective.gradients(x)
        assert value == pytest.approx(exact(x), abs=1e-6)
        np.testing.assert_allclose(slope, optimize.approx_fprime(x, exact), atol=1e-3)


def test_draws_come_from_every_mode():
    objective, x = integral(spike_and_slab(), at=1.7, width=1e-3)
    pieces = draw_latents(objective, np.tile(x, (1000, 1)), np.random.default_rng(0), True, int)
    u, densities = np.vstack([u for _, u in pieces]), class_densities(1.7, 1e-3)
    shares = (np.abs(u - 1.7) < 5e-3).mean(0)
    np.testing.assert_allclose(shares, densities[0] / densities.sum(0), atol=0.05)
    assert u[:, -1].std() == pytest.approx((1.3**-2 + 3**-2) ** -0.5, rel=0.1)


def test_cauchy_effects_down_to_a_scale_of_zero():
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("u", 0.5, pm.HalfNormal("scale"), shape=8), ERRORS, observed=Y)
    objective, _ = integral(model)
    scales = np.array([3, 0.3, 1e-3, 1e-14])
    exact = np.log(special.voigt_profile(Y - 0.5, ERRORS, scales[:, None])).sum(1)
    np.testing.assert_allclose(objective.values(np.log(scales)[:, None]), exact, atol=1e-3)


def test_pairs_of_effects_with_four_modes():
    with pm.Model() as model:
        u = pm.NormalMixture("u", [0.5, 0.5], [-1, 1], pm.HalfNormal("sd"), shape=(8, 2))
        pm.Normal("y", u @ np.array([1, 0.5]), ERRORS, observed=Y)
    objective, x = integral(model, sd=0.15)
    each = stats.norm.pdf(Y, [[-1.5], [-0.5], [0.5], [1.5]], np.hypot(ERRORS, 0.15 * 1.25**0.5))
    assert objective.values(x) == pytest.approx(np.log(each.mean(0)).sum(), abs=1e-3)


def test_a_latent_that_enters_a_curve_is_found_out_at_the_fit():
    y, grid = np.array([0.2, 0.9, 1.4, 2.5, 3.1, 5.2]), np.arange(-12, 12, 0.01)[:, None]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0.3, pm.HalfNormal("sd"), shape=6) ** 2, 0.4, observed=y)

    def loss(sd):
        return -np.log(
            0.01 * stats.norm.pdf(grid.T, 0.3, sd) @ stats.norm.pdf(y, grid**2, 0.4)
        ).sum()

    best = optimize.minimize_scalar(loss, bounds=(0.3, 3))
    assert pma.find_mle(model).logp == pytest.approx(-best.fun, abs=1e-4)


def test_beta_effects_whose_tails_round_to_one():
    y = np.repeat([0, 1, 2, 3, 4], [22, 3, 2, 3, 30])
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=60)
        pm.Binomial("y", 4, p, observed=y)
    best = optimize.minimize(lambda x: -stats.betabinom.logpmf(y, 4, *np.exp(x)).sum(), [-2, -2])
    assert pma.find_mle(model).logp == pytest.approx(-best.fun, abs=1e-3)


def test_a_level_error_does_not_enter_a_ratio_of_two_models():
    rng = np.random.default_rng(1)
    y = rng.poisson(rng.gamma(3, 4, 200))
    with pm.Model() as smaller:
        pm.NegativeBinomial("y", mu=pm.HalfNormal("m", 9), alpha=4, observed=y)
    with pm.Model() as larger:
        k = pm.HalfNormal("k", 3)
        pm.Poisson("y", pm.Gamma("u", k, k / pm.HalfNormal("m", 9), shape=200), observed=y)

    def loss(k):
        return -stats.nbinom.logpmf(y, k, k / (k + y.mean())).sum()

    gain = loss(4) - optimize.minimize_scalar(loss, bounds=(1, 9)).fun
    test = pma.lr_test(smaller, larger, calibration="asymptotic")
    assert test.statistic == pytest.approx(2 * gain, abs=0.01)


def test_coupled_effects_with_several_modes_are_reported():
    with pm.Model() as model:
        u = pm.NormalMixture("u", [0.5, 0.5], [-1, 1], 0.3, shape=8)
        pm.Normal("y", pm.Normal("level") + pt.cumsum(u), 2, observed=Y)
    with pytest.warns(pma.AsymptoticsWarning):
        fit = pma.find_mle(pma.wrap(model, latent=["u"]))
    assert "integration_error" in [finding.kind for finding in fit.findings]
