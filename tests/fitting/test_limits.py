"""Maxima at infinity or against a constraint, and designs that are nearly collinear."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import optimize, special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")
EXACT = {"calibration": "asymptotic"}


def limit_of(model):
    with pytest.raises(pma.NoMaximumError) as caught:
        pma.find_mle(model)
    return caught.value.fit


@pytest.fixture(scope="module")
def empty_cell():
    """Three traps, of which the last caught nothing."""
    y = np.array([[4, 7, 5, 3], [9, 12, 8, 13], [0, 0, 0, 0]])
    with pm.Model() as model:
        shift = pt.concatenate([[0.0], pm.Normal("shift", shape=2)])
        pm.Poisson("y", pt.exp(pm.Normal("level") + shift)[:, None], observed=y)
    return pma.wrap(model), y.sum(1)[:2], y


def test_the_limit_keeps_the_estimates_that_are_finite(empty_cell):
    model, (first, second), y = empty_cell
    fit, table = limit_of(model), limit_of(model).summary()
    assert fit.estimate["shift"].values == approx([np.log(second / first), -np.inf])
    assert fit.se["shift"].values == approx(
        [np.hypot(first**-0.5, second**-0.5), np.nan], nan_ok=True
    )
    assert fit.se["level"].item() == approx(first**-0.5)
    assert fit.logp == approx(stats.poisson.logpmf(y, y.mean(1, keepdims=True)).sum())
    assert np.isfinite(table.loc["level", ["lower", "upper"]].astype(float)).all()


def test_what_stays_finite_can_be_tested(empty_cell):
    model, (first, second), _ = empty_cell
    wald = np.log(second / first) ** 2 / (1 / first + 1 / second)
    lr = stats.power_divergence([first, second], lambda_=0).statistic
    assert pma.wald_test("shift[0] = 0", model, **EXACT).statistic == approx(wald, rel=1e-4)
    result = pma.lr_test("shift[0] = 0", model, **EXACT)
    assert (result.statistic, result.df) == approx((lr, 1), rel=1e-4)
    with pytest.raises(pma.NoMaximumError):
        pma.wald_test("shift[1] = 0", model)


@pytest.mark.parametrize("unused", [0, 3])
def test_a_rating_that_nobody_gave_has_an_infinite_cutpoint(unused):
    counts = np.insert([11, 25, 14], unused, 0)
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", 0, cuts, compute_p=False, observed=np.repeat(range(4), counts))
    exact = special.logit(counts.cumsum()[:3] / counts.sum())
    assert limit_of(model).estimate["cuts"].values == approx(exact, abs=1e-4)


def test_a_risk_that_reaches_one_is_a_boundary():
    dose, y = np.arange(4.0), np.array([5, 9, 16, 20])

    def loss(b):
        return -stats.binom.logpmf(y, 20, np.exp(b * (dose - 3))).sum()

    exact = optimize.minimize_scalar(loss, bounds=(0.01, 2), options={"xatol": 1e-9})
    with pm.Model():
        pm.Binomial("y", 20, pt.exp(pm.Normal("a", -2) + pm.Normal("b") * dose), observed=y)
        fit = pma.find_mle()
    assert (fit.logp, fit.estimate["b"].item()) == approx((-exact.fun, exact.x), abs=3e-4)
    assert fit.checks["boundary"] == "failed"


def test_a_skew_normal_can_be_highest_as_a_half_normal():
    y = -stats.skewnorm.rvs(4, 100, 20, size=150, random_state=np.random.default_rng(7))
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", y.mean(), 100), pm.HalfNormal("sigma", y.std())
        pm.SkewNormal("y", mu=mu, sigma=sigma, alpha=pm.Normal("alpha", 0, 5), observed=y)
    fit, depth = limit_of(model), y.max() - y
    assert fit.logp == approx(
        stats.halfnorm.logpdf(depth, 0, np.mean(depth**2) ** 0.5).sum(), abs=1e-3
    )
    assert fit.estimate["alpha"].item() == -np.inf
    assert fit.maxima["alpha"][1] == approx(stats.skewnorm.fit(y)[0], rel=0.01)


def test_the_wald_test_takes_the_estimable_part_of_a_hypothesis():
    y = np.random.default_rng(0).normal([0, 0.5, 1], size=(9, 3))
    with pm.Model():
        pm.Normal("y", pm.Normal("level") + pm.Normal("effect", shape=3), 1, observed=y)
        result = pma.wald_test("effect = 0", **EXACT)
        with pytest.raises(pma.HypothesisError):
            pma.wald_test("effect[0] = 0")
    assert (result.statistic, result.df) == approx((27 * y.mean(0).var(), 2))


@pytest.mark.parametrize(("origin", "degree"), [(1980, 3), (2e5, 2), (1.7e9, 1)])
def test_a_polynomial_far_from_its_origin_is_as_exact_as_by_qr(origin, degree):
    t = np.arange(40.0)
    y = np.random.default_rng(degree).normal(np.sin(t / 12), 0.2)
    centred = np.vander(t - t.mean(), degree + 1)
    b, [squares], *_ = np.linalg.lstsq(centred, y)
    se = np.sqrt(squares / 40 * np.linalg.inv(centred.T @ centred)[0, 0])
    with pm.Model():
        mean = np.vander(origin + t, degree + 1) @ pm.Normal("b", shape=degree + 1)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        fit = pma.find_mle()
    assert (fit.estimate["b"].values[0], fit.se["b"].values[0]) == approx((b[0], se), rel=1e-4)
    assert not fit.findings
