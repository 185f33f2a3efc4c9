"""`laplace` where mass lies away from the highest mode, against enumeration and closed forms."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")


def draws(name, count=2000, **options):
    idata = pma.laplace(draws=count, random_seed=3, progressbar=False, **options)
    return idata["posterior"][name].values[0]


def test_states_count_by_their_mass_and_not_their_height():
    y = np.array([1.9, 0.3, 1.2, 2.6])
    with pm.Model():
        slab = pm.Bernoulli("slab", 0.4, shape=4)
        pm.Normal("y", pm.Normal("effect", 0, pt.where(slab, 2, 1e-5)), observed=y)
        found = draws("slab")
    odds = 0.4 * stats.norm.pdf(y, 0, np.sqrt(5)) / (0.6 * stats.norm.pdf(y))
    assert found.mean(0) == approx(odds / (1 + odds), abs=0.03)


def test_many_slight_states_are_each_corrected():
    with pm.Model():
        exposure = pm.DiscreteUniform("exposure", 1000, 1599)
        pm.Poisson("y", pm.Exponential("rate", 50) * exposure, observed=0)
        found = draws("rate")
    rates = 50 + np.arange(1000, 1600)
    assert found.mean() == approx(np.average(1 / rates, weights=1 / rates), rel=0.08)


def test_draws_keep_to_a_constraint_in_the_tail():
    y = np.random.default_rng(0).normal(size=(2500, 50))
    with pm.Model():
        mean = pm.Normal("mean", -0.1, 10, shape=50)
        pm.Potential("cap", pt.where(mean[:2].sum() < y.mean(0)[:2].sum() + 0.06, 0, -np.inf))
        pm.Normal("y", mean, observed=y)
        assert draws("mean", 1000)[:, :2].sum(1).max() < y.mean(0)[:2].sum() + 0.06


def test_one_long_tail_among_many_coordinates():
    with pm.Model():
        pm.Normal("calm", shape=24)
        pm.NormalMixture("wild", [0.9, 0.1], 0, [1, 7])
        assert draws("wild", 4000).std() == approx(np.sqrt(0.9 + 4.9), rel=0.1)


def test_every_labelling_of_a_mixture_counts():
    y = np.random.default_rng(1).normal([[-8], [0], [9]], 1, (3, 200))
    with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="has 6 modes"):
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("mu", 0, 6, shape=3), 1, observed=y.ravel())
        idata = pma.laplace(random_seed=0, progressbar=False)
    one = stats.multivariate_normal.logpdf(y, cov=np.eye(200) + 36).sum() - 600 * np.log(3)
    assert idata["fit"]["log_evidence"].item() == approx(one + np.log(6), abs=0.1)


def test_the_evidence_of_many_slightly_heavy_tails():
    with pm.Model():
        pm.StudentT("effect", nu=50, shape=700)
        evidence = pma.laplace(random_seed=0, progressbar=False)["fit"]["log_evidence"]
    assert evidence.item() == approx(0, abs=0.3)


def test_latents_are_drawn_from_both_signs_of_a_square():
    y, u, mu = np.array([1.2, 0.9, 2.1, 0.1]), np.linspace(-4, 4, 801), np.linspace(-1, 2, 121)
    with pm.Model() as model:
        effect = pm.Normal("u", pm.Normal("mu", 0.5, 0.2), shape=4)
        pm.Normal("y", effect**2, 0.2, observed=y)
        found = draws("u", model=pma.wrap(model, latent=["u"]))
    joint = stats.norm.pdf(u, mu[:, None, None]) * stats.norm.pdf(y[:, None], u**2, 0.2)
    weights = stats.norm.pdf(mu, 0.5, 0.2) * joint.sum(2).prod(1)
    means = np.average(joint @ u / joint.sum(2), 0, weights)
    assert found.mean(0) == approx(means, abs=0.1)


def test_a_smaller_tolerance_buys_accuracy():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 1, 1, shape=3), observed=[0, 1, 4])
        fine, rough = (
            pma.laplace(tolerance=tolerance, random_seed=0, progressbar=False)["fit"].attrs
            for tolerance in (0.01, 0.2)
        )
        assert fine["estimated_error"] < min(0.02, rough["estimated_error"] / 2)
        with pytest.raises(pma.OptionError, match="tolerance"):
            pma.laplace(tolerance=0)


@pytest.mark.parametrize(("order", "drift"), itertools.product([1, 2], [0, 0.1]))
def test_a_trend_of_running_sums_is_banded_and_exact(order, drift):
    y = np.random.default_rng(0).normal(size=80).cumsum()
    with pm.Model():
        trend = drift + pm.HalfNormal("step") * pm.Normal("z", shape=80)
        for _ in range(order):
            trend = trend.cumsum()
        pm.Normal("y", trend, pm.HalfNormal("noise"), observed=y)
        problem = pma.wrap().likelihood()
    sums, x = np.linalg.matrix_power(np.tri(80), order), np.log([0.3, 0.8])
    covariance = 0.09 * sums @ sums.T + 0.64 * np.eye(80)
    right = stats.multivariate_normal.logpdf(y, drift * sums.sum(1), covariance)
    assert problem.objective.values(x) == approx(right, abs=1e-6)
    assert len(problem.marginal.conditional.gram.rows) < 80 * (order + 2)


def test_an_items_slope_is_no_horseshoe():
    rng = np.random.default_rng(0)
    right = rng.binomial(1, special.expit(rng.normal(size=(40, 1)) - rng.normal(size=5)))
    with pm.Model():
        gap = pm.Normal("ability", shape=(40, 1)) - pm.Normal(
            "hard", 0, pm.HalfNormal("s"), shape=5
        )
        pm.Bernoulli("right", logit_p=pm.LogNormal("slope", 0, 0.3, shape=5) * gap, observed=right)
        assert list(pma.wrap().problem("unconstrained").density.latents) == ["ability", "hard"]
