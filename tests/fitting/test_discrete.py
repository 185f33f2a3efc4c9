"""Discrete parameters, against exact sums."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_asymptotics as pma

pytestmark = [
    pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning"),
    pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast"),
]
DRAWING = {"draws": 4000, "random_seed": 1, "progressbar": False}


def assert_posterior(result, states, log_joint):
    """`states` numbers each draw's state; `log_joint` has the exact density of each."""
    found = np.bincount(np.ravel(states), minlength=len(log_joint)) / np.size(states)
    np.testing.assert_allclose(found, special.softmax(log_joint), atol=0.015)
    evidence = float(result["fit"]["log_evidence"])
    assert evidence == pytest.approx(special.logsumexp(log_joint), abs=0.03)


def test_change_point():
    y = np.array([5, 3, 6, 4, 4, 2, 3, 1, 2, 0, 1, 2])
    with pm.Model() as model:
        rates, last = pm.Gamma("rates", 2, 1, shape=2), pm.DiscreteUniform("last", 0, 10)
        pm.Poisson("y", pt.switch(np.arange(12) <= last, rates[0], rates[1]), observed=y)
    lengths = np.array([np.arange(1, 12), np.arange(11, 0, -1)])
    totals = np.array([y.cumsum()[:-1], y.sum() - y.cumsum()[:-1]])
    constant = -special.gammaln(y + 1).sum()
    parts = special.gammaln(totals + 2) - (totals + 2) * np.log(lengths + 1)
    result = pma.laplace(model, **DRAWING)
    assert_posterior(result, result["posterior"]["last"], parts.sum(0) + constant - np.log(11))

    profile = (totals * np.log(totals / lengths) - totals).sum(0) + constant
    fit = pma.find_mle(model)
    assert fit.logp == pytest.approx(profile.max())
    assert fit.estimate["last"] == profile.argmax()
    assert np.isnan(fit.se["last"])


def test_model_indicators():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 2))
    y = rng.normal(x @ [0.5, 0.1])
    with pm.Model() as model:
        pm.Normal(
            "y", x @ (pm.Bernoulli("used", 0.5, shape=2) * pm.Normal("b", shape=2)), observed=y
        )
    designs = [x * used for used in ([0, 0], [0, 1], [1, 0], [1, 1])]
    exact = [stats.multivariate_normal(cov=np.eye(25) + d @ d.T).logpdf(y) for d in designs]
    result = pma.laplace(model, **DRAWING)
    assert_posterior(result, result["posterior"]["used"].values @ [2, 1], exact - np.log(4))


def test_indicator_with_random_effects():
    y = np.random.default_rng(1).normal(0, 2.5, 12)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=12)
        pm.Normal("y", pm.Bernoulli("shifted", 0.5) + u, observed=y)
    tau = np.arange(0.005, 7, 0.01)
    likelihood = stats.norm.logpdf(y, [[[0]], [[1]]], np.hypot(1, tau)[:, None]).sum(-1)
    exact = special.logsumexp(likelihood + stats.halfnorm.logpdf(tau), 1) + np.log(0.01 / 2)
    result = pma.laplace(model, **DRAWING)
    assert_posterior(result, result["posterior"]["shifted"], exact)
    assert pma.find_mle(model).logp == pytest.approx(likelihood.max(), abs=1e-3)


def test_only_discrete_parameters_and_one_bounds_the_other():
    with pm.Model() as model:
        present = pm.Binomial("present", pm.DiscreteUniform("size", 1, 6), 0.6)
        pm.Binomial("seen", present, 0.5, observed=[2, 1, 2])
    size, present = np.arange(1, 7)[:, None], np.arange(7)
    likelihood = stats.binom.logpmf([2, 1, 2], present[:, None], 0.5).sum(1)
    exact = stats.binom.logpmf(present, size, 0.6) + likelihood - np.log(6)
    result = pma.laplace(model, **DRAWING)
    posterior = result["posterior"]
    assert_posterior(result, 7 * (posterior["size"] - 1) + posterior["present"], exact.ravel())
    assert pma.find_map(model).logp == pytest.approx(exact.max())


def test_missing_binary_covariate_is_summed_over():
    x, y = np.array([0, 1, 1, np.nan]), np.array([0.1, 1.2, 0.7, 0.6])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Bernoulli("x", 0.5, observed=x), observed=y)
    filled = [np.nan_to_num(x, nan=value) for value in (0, 1)]
    exact = [stats.multivariate_normal(cov=np.eye(4) + np.outer(v, v)).logpdf(y) for v in filled]
    result = pma.laplace(model, **DRAWING)
    assert_posterior(result, result["posterior"]["x_unobserved"], exact - np.log(16))
    fit = pma.find_mle(model)
    each = [stats.norm.pdf(y, float(fit.estimate["slope"]) * v).prod() for v in filled]
    assert fit.logp == pytest.approx(np.log(sum(each) / 16))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: pm.Bernoulli("k", 0.5, shape=200), "joint states"),
        (lambda: pm.Poisson("k", 3), "finite range"),
    ],
)
def test_too_many_states_are_refused(make, reason):
    with pm.Model() as model:
        pm.Normal("y", make(), observed=np.zeros(200))
    with pytest.raises(pma.ModelError, match=rf"{reason}.*pm\.Mixture"):
        pma.laplace(model, **DRAWING)


@pytest.mark.filterwarnings("ignore:Data in", "error::pymc_asymptotics.AsymptoticsWarning")
def test_missing_discrete_values_are_summed_out_beside_latents_and_discrete_parameters():
    rng = np.random.default_rng(0)
    group, x = np.arange(40) % 8, rng.binomial(1, 0.5, 40)
    y = 0.8 * x + 2 * (np.arange(40) >= 20) + rng.normal(0, 1, 8)[group] + rng.normal(0, 0.7, 40)
    with pm.Model():
        p, b, tau, s = pm.Beta("p", 1, 1), pm.Normal("b"), pm.HalfNormal("tau"), pm.HalfNormal("s")
        late = np.arange(40) >= pm.DiscreteUniform("change", 19, 21)
        filled = pm.Bernoulli("x", p, observed=np.ma.array(x, mask=np.arange(40) < 3))
        effects = pm.Normal("u", 0, tau, shape=8)
        pm.Normal("y", b * filled + 2 * late + effects[group], s, observed=y)
        fit = pma.find_mle()
        assert pma.diagnose(progressbar=False).checks["integration_error"] == "passed"

    def log_likelihood(p, b, tau, s):
        covariance = tau**2 * (group[:, None] == group) + s**2 * np.eye(40)
        xs = np.array([[*state, *x[3:]] for state in np.ndindex(2, 2, 2)])
        residuals = y - b * xs - 2 * (np.arange(40) >= fit.estimate["change"].item())
        terms = stats.multivariate_normal(cov=covariance).logpdf(residuals)
        return special.logsumexp(terms + stats.bernoulli.logpmf(xs, p).sum(1))

    found = [fit.estimate[name].item() for name in ("p", "b", "tau", "s")]
    best = optimize.minimize(lambda v: -log_likelihood(*v), found, method="Nelder-Mead")
    assert fit.logp == pytest.approx(-best.fun, abs=1e-5)
    assert found == pytest.approx(best.x, abs=2e-3)
