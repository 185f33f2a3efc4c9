"""REML, and the limits and p-values of a fit's table."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, stats

import pymc_asymptotics as pma


def test_reml_maximises_the_likelihood_of_the_residuals():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), [3, 4, 8, 2, 5, 6])
    x = np.column_stack([np.ones(28), rng.normal(size=28) + group])
    y = rng.normal(x[:, 1] + 1.5 * rng.normal(size=6)[group])
    with pm.Model():
        effect = pm.HalfNormal("tau") * pm.Normal("z", shape=6)
        mean = x @ pm.StudentT("b", 3, shape=2) + effect[group]
        pm.Normal("y", mean, pt.exp(pm.Normal("log_sigma")), observed=y)
        fit = pma.find_mle(reml=True)

    def parts(scales):
        variance = scales[0] ** 2 * (group[:, None] == group) + np.exp(2 * scales[1]) * np.eye(28)
        covariance = np.linalg.inv(x.T @ np.linalg.solve(variance, x))
        b = covariance @ x.T @ np.linalg.solve(variance, y)
        logp = stats.multivariate_normal.logpdf(y, x @ b, variance)
        return logp + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2, b, covariance

    best = optimize.minimize(lambda scales: -parts(scales)[0], [1, 0]).x
    logp, b, covariance = parts(best)
    assert (fit.logp, fit.estimate["tau"], fit.latent) == (
        approx(logp),
        approx(best[0], 1e-3),
        ("z",),
    )
    assert fit.estimate["b"].values == approx(b, 1e-3)
    assert fit.covariance.values[1:3, 1:3] == approx(covariance, 1e-3)
    assert "Restricted" in repr(fit)


def test_reml_needs_coefficients():
    with pm.Model():
        pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=[1.0, -2.0, 0.5])
        with pytest.raises(pma.ModelError, match="linear predictor"):
            pma.find_mle(reml=True)
        with pytest.raises(pma.AsymptoticsError, match="choices"):
            pma.find_mle(reml=["beta"])


@pytest.mark.parametrize("reml", [False, True])
def test_a_linear_model_has_the_least_squares_table_after_pickling(reml):
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(10), rng.normal(size=(10, 2))])
    y = rng.normal(x[:, 1])
    with pm.Model():
        mean = pm.Deterministic("mean", x @ pm.Normal("b", shape=3))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        table = pickle.loads(pickle.dumps(pma.find_mle(reml=reml))).summary()
    peer, limits = sm.OLS(y, x).fit(), table[["lower", "upper"]].values
    assert table["p_value"].values[:3] == approx(peer.pvalues, 1e-5)
    assert limits[:3] == approx(peer.conf_int(), 1e-5)
    assert limits[3] == approx(np.sqrt(peer.ssr / stats.chi2.isf([0.025, 0.975], 7)), 1e-5)
    assert limits[4:] == approx(peer.get_prediction().conf_int(), 1e-5)
    assert np.isnan(table.loc["sigma", "p_value"])


def test_the_table_of_a_small_exponential_regression_is_exact():
    y = np.random.default_rng(2).exponential([1, 4], (5, 2))
    with pm.Model():
        pm.Exponential("y", pt.exp(-pm.Normal("a") - pm.Normal("b") * np.arange(2)), observed=y)
        row = pma.find_mle().summary().loc["b"]
    ratio, law = y[:, 1].mean() / y[:, 0].mean(), stats.f(10, 10)
    assert row[["lower", "upper"]].tolist() == approx(
        np.log(ratio / law.isf([0.025, 0.975])), abs=0.03
    )
    assert row["p_value"] == approx(2 * law.sf(ratio), 0.12)


def test_limits_stay_inside_each_quantitys_range():
    x = np.linspace(-4, 4, 400)
    y = np.random.default_rng(3).random(400) < 1 / (1 + np.exp(-2 * x))
    with pm.Model():
        risk = pm.Deterministic("risk", pm.math.invlogit(pm.Normal("a") + pm.Normal("b") * x))
        pm.Bernoulli("y", risk, observed=y)
        table, mode = pma.find_mle().summary(["risk"]), pma.find_map().summary(["risk"])
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit().get_prediction().conf_int()
    assert table[["lower", "upper"]].values == approx(peer, 0.01)
    assert mode["lower"].min() > 0 and mode["upper"].max() < 1 and "p_value" not in mode
