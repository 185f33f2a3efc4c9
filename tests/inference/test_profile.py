"""Profile intervals against closed forms, and against the test that they invert."""

import pickle
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

profile = partial(pma.profile, calibration="asymptotic")
CUTOFF = stats.chi2.ppf(0.95, 1)
NOISE = np.random.default_rng(0).normal(size=(40, 2))


def means(values, prior=pm.Normal, **options):
    """Estimates equal to `values`, independent and with standard error 1."""
    with pm.Model():
        pm.Normal("y", prior("mu", shape=len(values), **options), 1, observed=values)
        return pma.wrap()


@pytest.fixture(scope="module")
def normal():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=NOISE[:10, 0])
        return pma.wrap()


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_a_normal_mean(normal, level):
    y = NOISE[:10, 0]
    reach = y.std() * np.sqrt(np.expm1(stats.chi2.ppf(level, 1) / 10))
    result = profile("mu", normal, ci_prob=level)
    assert result.interval == approx((y.mean() - reach, y.mean() + reach), abs=1e-5)
    deviance = 10 * np.log1p((result.curve["value"] - y.mean()) ** 2 / y.var())
    assert result.curve["deviance"].to_numpy() == approx(deviance, abs=1e-6)


def test_a_simulated_cutoff_gives_the_t_interval(normal):
    options = {"n_boot": 4000, "random_seed": 0, "progressbar": False}
    expected = stats.ttest_1samp(NOISE[:10, 0], 0).confidence_interval()
    for calibration in ("bootstrap", "bartlett"):
        result = profile("mu", normal, calibration=calibration, **options)
        assert result.interval == approx(expected, abs=0.025)


def test_limits_follow_a_transformation(normal):
    limits = np.array(profile("s", normal).interval)
    assert profile("1 / s**2", normal).interval == approx(limits[::-1] ** -2, rel=1e-5)


def test_a_ratio_has_fiellers_limits():
    expected = np.sort(np.roots([25 - CUTOFF, -30, 9 - CUTOFF]))
    assert profile("mu[0] / mu[1]", means([3.0, 5.0])).interval == approx(expected, rel=1e-5)
    assert profile("mu[0] / mu[1]", means([1.0, 0.5])).interval == (-np.inf, np.inf)


def test_a_square_stops_at_zero():
    assert profile("mu**2", means([1.0])).interval == approx((0, (1 + CUTOFF**0.5) ** 2), 1e-5)


def test_a_correlation_inverts_the_test():
    with pm.Model():
        factor, _, _ = pm.LKJCholeskyCov("c", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=factor, observed=NOISE @ [[1, 1], [0, 1]])
        result = profile("c_corr[0, 1]")
    r, limits = result.estimate, np.array(result.interval)
    deviance = 40 * np.log((1 - r * limits) ** 2 / ((1 - r**2) * (1 - limits**2)))
    assert deviance == approx(CUTOFF, rel=1e-4)


def test_estimates_and_limits_on_edges():
    result = profile("mu", means([-1.0], pm.HalfNormal))
    assert result.interval == approx((0, np.sqrt(1 + CUTOFF) - 1), rel=1e-5)
    assert (result.estimate, [finding.kind for finding in result.findings]) == (0, ["boundary"])
    order = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(2.0)}
    for gap, upper in (1, 1 + np.sqrt(2 * CUTOFF)), (-1, np.sqrt(1 + 2 * CUTOFF) - 1):
        interval = profile("mu[1] - mu[0]", means([2.0, 2 + gap], **order)).interval
        assert interval == (0, approx(upper, rel=1e-5))


def test_a_sum_whose_term_reaches_its_edge():
    interval = profile("sum(mu)", means([0.2, 4.0], pm.HalfNormal)).interval
    assert interval == approx((4 - np.sqrt(CUTOFF - 0.04), 4.2 + np.sqrt(2 * CUTOFF)), rel=1e-5)


def test_an_infinite_limit():
    with pm.Model():
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), observed=NOISE[:, 0])
        lower, upper = profile("nu").interval
        assert upper == np.inf
        assert pma.lr_test({"nu": lower}).statistic == approx(CUTOFF, rel=1e-4)


def test_separation():
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("b")), observed=np.zeros(20))
        assert profile("b").interval == approx((-np.inf, np.log(CUTOFF / 40)), rel=1e-5)
        assert profile("exp(-b)").interval == approx((40 / CUTOFF, np.inf), rel=1e-5)
    x = np.linspace(-1, 1, 20)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=x > 0)
        lower, upper = profile("-a / b").interval
    assert x[10] < upper == approx(-lower, rel=1e-4)


def test_what_is_not_identified():
    with pm.Model():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), 1, observed=[1.0])
        alone, together = profile("a"), profile("a + b")
    assert alone.interval == (-np.inf, np.inf)
    assert [finding.kind for finding in alone.findings] == ["nonidentified"]
    assert together.interval == approx(1 + np.sqrt(CUTOFF) * np.array([-1, 1]), rel=1e-5)


@pytest.mark.parametrize("target", ["mu", "mu[0] = 1", "2", None])
def test_a_target_is_one_varying_number(target):
    with pytest.raises(pma.HypothesisError):
        profile(target, means([0.0, 1.0]))


def test_display(normal):
    plt = pytest.importorskip("matplotlib.pyplot")
    result = pickle.loads(pickle.dumps(profile("s", normal)))
    assert "95% profile interval" in " ".join(repr(result).split())
    assert "Wald interval" in result._repr_html_()
    axes = result.plot().get_viz("plot", panel=0)
    assert [line.get_xdata()[0] for line in axes.lines[-2:]] == approx(result.interval)
    plt.close("all")
