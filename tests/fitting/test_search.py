"""The highest of several maxima: in fits, at any size, and along a profile."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import optimize, special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.numerics.optimize.starts import CONCAVE, SCALE

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")
CUTOFF = stats.chi2.ppf(0.95, 1)


def cauchy_location(y):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu", -3, 5), 1, observed=y)
    return model


@pytest.mark.parametrize("copies", [1, 10_000])
def test_the_higher_maximum_is_found_at_any_size(copies):
    y = np.array([-5.2, -4.8, 5.9, 6, 6.3])
    lower, higher = (
        optimize.minimize_scalar(lambda mu: -stats.cauchy.logpdf(y, mu).sum(), bounds=ends)
        for ends in ((-6, -3), (4, 7))
    )
    model = cauchy_location(np.tile(y, copies))
    fit = pma.find_mle(model)
    assert (fit.estimate["mu"].item(), fit.logp / copies) == approx((higher.x, -higher.fun), 1e-5)
    assert fit.maxima["mu"].tolist() == approx([higher.x, lower.x], abs=1e-4)
    single = pma.find_mle(model, starts=1)
    assert single.estimate["mu"].item() == approx(lower.x, abs=1e-4)
    assert single.checks["multimodal"] == "not run"


def test_a_profile_covers_a_second_maximum_that_is_not_rejected():
    y = np.array([-3.1, -2.9, 2.8, 3, 0.6])
    grid = np.linspace(-8, 8, 16_001)
    logp = stats.cauchy.logpdf(y, grid[:, None]).sum(1)
    accepted = grid[2 * (logp.max() - logp) < CUTOFF]
    found = pma.profile("mu", cauchy_location(y), calibration="asymptotic")
    assert found.interval == approx((accepted[0], accepted[-1]), abs=2e-3)


def test_a_profile_changes_branch_where_a_scale_can_vanish():
    """With the slopes' scale at zero any correlation fits, so its deviance levels off."""
    rng, t = np.random.default_rng(3), np.linspace(-1, 1, 5)
    y = rng.normal(size=(14, 1)) * (1 + 0.25 * t) + rng.normal(size=(14, 5)) * 0.7
    with pm.Model():
        rho, z = pm.Uniform("rho", -1, 1), pm.Normal("z", shape=(2, 14, 1))
        slope = pm.HalfNormal("tau") * (rho * z[0] + pt.sqrt(1 - rho**2) * z[1])
        pm.Normal("y", z[0] + slope * t, 0.7, observed=y)
        found = pma.profile("rho", calibration="asymptotic")

    def logp(rho, tau):
        covariance = 1 + rho * tau * np.add.outer(t, t) + tau**2 * np.outer(t, t)
        return stats.multivariate_normal.logpdf(y, cov=covariance + 0.49 * np.eye(5)).sum()

    rhos = np.linspace(-1, 1, 41)
    heights = np.array([[logp(rho, tau) for tau in np.linspace(0, 1, 41)] for rho in rhos]).max(1)
    accepted = rhos[2 * (heights.max() - heights) < CUTOFF]
    assert found.interval == approx((accepted[0], accepted[-1]), abs=0.05)


def test_a_step_is_found_within_the_priors_own_width():
    t = np.arange(60.0)
    y = np.random.default_rng(2).normal(3 * (t > 37))
    with pm.Model():
        pm.Normal("y", pm.Normal("jump", 0, 10) * (t > pm.Normal("at", 30, 10)), 1, observed=y)
        assert pma.find_map().estimate["at"].item() == approx(37, abs=0.01)


def test_a_shallow_maximum_beside_an_edge_has_no_rival_on_it():
    y = np.repeat(range(7), [60, 108, 108, 72, 36, 14, 2])
    mean, zeros = y[y > 0].mean(), np.mean(y == 0)
    mu = mean + special.lambertw(-mean * np.exp(-mean)).real
    with pm.Model():
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), observed=y)
        fit = pma.find_mle()
    assert fit.maxima["psi"].tolist() == approx([(1 - zeros) / -np.expm1(-mu)])
    assert not fit.findings


def test_a_mixture_of_regressions_has_a_spike():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 300)
    y = rng.normal(x * rng.choice([-3, 5], 300), 0.4)
    with pm.Model():
        mean = x[:, None] * pm.Normal("b", [-1, 1], 5)
        pm.NormalMixture("y", [0.5, 0.5], mean, sigma=pm.HalfNormal("s", shape=2), observed=y)
        fit = pma.find_mle()
    assert np.sort(fit.estimate["b"].values) == approx([-3, 5], abs=0.1)
    assert fit.checks["unbounded"] == "failed"


@pytest.mark.parametrize("integration", ["auto", "quadrature"])
def test_few_binary_rows_in_a_group_are_integrated_exactly(integration):
    rng = np.random.default_rng(1)
    y = rng.random((150, 2)) < special.expit(0.5 + 2.5 * rng.normal(size=(150, 1)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)

    def loss(p):
        chances = stats.bernoulli.pmf(y[..., None], special.expit(p[0] + p[1] * nodes)).prod(1)
        return -np.log(chances @ weights / weights.sum()).sum()

    exact = optimize.minimize(loss, [0.5, 2])
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("a"), pm.HalfNormal("tau"), shape=(150, 1))
        pm.Bernoulli("y", logit_p=effect, observed=y)
    fit = pma.find_mle(pma.wrap(model, integration=integration))
    assert (fit.logp, fit.estimate["tau"].item()) == approx((-exact.fun, exact.x[1]), abs=0.01)
    rough = pma.find_mle(pma.wrap(model, integration="laplace"))
    assert rough.estimate["tau"].item() < 0.9 * exact.x[1]


def test_a_normal_prior_written_by_hand_has_only_scales_to_search():
    def walk(u, scale, _):
        return -(pt.diff(u) ** 2).sum() / (2 * scale**2) - u @ u / 2 - 5 * pt.log(scale)

    with pm.Model():
        u = pm.CustomDist(
            "u", pm.HalfNormal("scale"), np.ones(6), logp=walk, signature="(),(n)->(n)"
        )
        pm.Poisson("y", pt.exp(pm.Normal("level") + u), observed=[1, 4, 2, 8, 9, 3])
        density = pma.wrap(latent=["u"]).density("likelihood")
    assert density.search_kinds(False).tolist() == [SCALE, CONCAVE]
