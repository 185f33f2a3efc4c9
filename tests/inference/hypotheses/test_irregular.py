"""Tests on edges, under separation, and where parameters vanish or set the support."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma
from pymc_asymptotics.numerics.null_distributions import cone_weights

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

THEORY = {"calibration": "asymptotic"}
SEEDED = {"random_seed": 1, "progressbar": False}
GROUP, TIME = np.repeat(np.arange(25), 6), np.tile(np.arange(6.0) - 2, 25)


def student(y):
    with pm.Model():
        pm.StudentT(
            "y", pm.Gamma("nu", 2, 0.1), mu=pm.Normal("mu"), sigma=pm.HalfNormal("s"), observed=y
        )
        return pma.wrap()


def test_a_zero_variance_against_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.5, 25)[GROUP] + rng.normal(size=150)
    with pm.Model():
        effect = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=25)
        pm.Normal("y", pm.Normal("mu") + effect[GROUP], pm.HalfNormal("s"), observed=y)
        model = pma.wrap()
    between = 6 * y.reshape(25, 6).mean(1).var() / y.var()
    ratio = -25 * np.log(between) - 125 * np.log((6 - between) / 5)
    for h0 in ("tau = 0", "tau**2 / (tau**2 + s**2) = 0"):
        result = pma.lr_test(h0, model, **THEORY)
        assert result.p_value == approx(stats.chi2.sf(ratio, 1) / 2, rel=1e-4)
    score = pma.score_test("tau = 0", model, **THEORY)
    assert score.statistic == approx(150 * (between - 1) ** 2 / 10, rel=0.05)
    with pytest.raises(pma.HypothesisError, match="edge"):
        pma.wald_test("tau = 0", model)


@pytest.mark.parametrize("which", [0, 1])
def test_a_random_effect_takes_its_correlation_with_it(which):
    rng = np.random.default_rng(1)
    y = rng.normal(0, 0.5, 25)[GROUP] + rng.normal(0, 0.2, 25)[GROUP] * TIME + rng.normal(size=150)

    def cholesky():
        return pm.LKJCholeskyCov("c", n=2, eta=1, sd_dist=pm.Exponential.dist(1))[0]

    def separate():
        r, scales = pm.Uniform("r", -1, 1), pm.HalfNormal("c_stds", shape=2)
        return scales[:, None] * pt.stacklists([[1.0, 0.0], [r, pt.sqrt(1 - r**2)]])

    results = []
    for factor in (cholesky, separate):
        with pm.Model():
            u = pm.Normal("z", shape=(25, 2)) @ factor().T
            mean = pm.Normal("mu") + u[GROUP, 0] + u[GROUP, 1] * TIME
            pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
            results.append(pma.lr_test(f"c_stds[{which}] = 0", **THEORY))
    for result in results:
        assert result.df == 2
        assert result.p_value == approx(stats.chi2.sf(results[0].statistic, [1, 2]).mean(), 1e-3)


def test_ordered_means_have_the_weights_of_isotonic_regression():
    y = np.random.default_rng(2).normal([0, 0.3, 0.6, 0.9], size=(50, 4))
    with pm.Model():
        order = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(4.0)}
        pm.Normal("y", pm.Normal("mu", shape=4, **order), 1, observed=y)
        model = pma.wrap()
    means, weights = y.mean(0), np.array([6, 11, 6, 1]) / 24
    assert (np.diff(means) > 0).all()
    for h0, df, ratio in ("mu[0] = mu[3]", 3, 200 * means.var()), ("mu = 0", 4, 50 * means @ means):
        tails = np.nan_to_num(stats.chi2.sf(ratio, np.arange(df - 3, df + 1)))
        for test in (pma.lr_test, pma.score_test):
            result = test(h0, model, **THEORY)
            assert (result.df, result.p_value) == (df, approx(weights @ tails, rel=1e-3))


def test_simulated_cone_weights():
    assert cone_weights(np.eye(4)) == approx(stats.binom.pmf(range(5), 4, 0.5), abs=0.01)


def test_infinite_degrees_of_freedom():
    y = np.random.default_rng(3).standard_t(6, 200)
    score = pma.score_test("nu = inf", student(y), **THEORY)
    assert score.statistic == approx(200 * stats.kurtosis(y) ** 2 / 24, rel=2e-3)
    light = pma.hypothesis("nu = inf", student(np.random.default_rng(3).uniform(size=100)))
    assert [test.p_value for test in light.tests.values()] == [1, 1]


def test_the_score_for_overdispersion():
    y = np.random.default_rng(4).negative_binomial(10, 0.7, 150)
    with pm.Model():
        pm.NegativeBinomial("y", pm.Exponential("mu", 1), pm.Exponential("alpha", 1), observed=y)
        result = pma.score_test("alpha = inf", **THEORY)
    assert result.statistic == approx(75 * (y.var() / y.mean() - 1) ** 2, rel=2e-3)


def test_bounds_decide_whether_a_test_is_one_sided():
    y = np.random.default_rng(5).normal(0.6, 1, 50)
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu"), 1, observed=y)
    one_sided = stats.norm.sf(np.sqrt(50) * y.mean())
    for bounds, expected in (
        ((0, np.inf), one_sided),
        ((-np.inf, np.inf), 2 * one_sided),
        ((-1, 0), 1),
    ):
        wrapped = pma.wrap(model, bounds={"mu": bounds})
        for test in (pma.lr_test, pma.score_test):
            assert test("mu = 0", wrapped).p_value == approx(expected, rel=1e-3)


def test_separation_leaves_two_tests():
    x = np.linspace(-1, 1, 20)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=x > 0)
        table = pma.hypothesis("b = 0").table
    expected = [40 * np.log(2), np.nan, 20 * np.corrcoef(x, x > 0)[0, 1] ** 2]
    assert table["statistic"].to_numpy() == approx(expected, rel=1e-5, nan_ok=True)


def test_a_second_component_is_bootstrapped():
    y = np.random.default_rng(6).normal(size=100)
    with pm.Model() as single:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=y)
    with pm.Model():
        weights, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", [-1, 1], 2)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("s"), observed=y)
        model = pma.wrap()
    for h0 in ("w[1] = 0", "mu[0] = mu[1]", single):
        result = pma.lr_test(h0, model, n_boot=99, **SEEDED)
        assert 1.3 < np.nanmean(result.replicates) < 2.8  # about chi-square with 2
    assert list(pma.hypothesis("w[1] = 0", model, n_boot=9, **SEEDED).tests) == ["lr"]


def test_a_support_that_depends_on_the_parameter():
    y = np.random.default_rng(7).uniform(0, 2, 30)
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("top", 5, initval=4), observed=y)
        model = pma.wrap()
    result = pma.lr_test("top = 2.05", model, n_boot=59, **SEEDED)
    assert result.p_value == approx((y.max() / 2.05) ** 30, abs=0.15)
    assert [finding.kind for finding in result.findings] == ["nonsmooth"]
    assert pma.lr_test("top = 1", model).p_value == 0
    with pytest.raises(pma.ModelError, match="support"):
        pma.score_test("top = 2.05", model)
