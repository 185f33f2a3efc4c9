"""Fits and posteriors with latents, against closed forms, brute force and statsmodels."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from pymc import HalfNormal, Normal
from scipy import optimize, special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.inference.approximation import latent_draws
from pymc_asymptotics.objectives.marginal import quadrature

pytestmark = [
    pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning"),
    pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast"),
]
DRAWING = {"random_seed": 1, "progressbar": False}
GRID = np.linspace(-8, 8, 161)
GRID_WEIGHTS = special.softmax(-(GRID**2) / 2)


def grouped(groups, size):
    rng = np.random.default_rng(groups)
    group, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    return group, x, 1 + 0.5 * x + rng.normal(size=groups)[group] + rng.normal(0, 0.7, len(x))


def intercepts(group, x, y, centred=True):
    with pm.Model() as model:
        beta, tau, sigma = Normal("beta", 0, 5, shape=2), HalfNormal("tau", 2), HalfNormal("sigma")
        size = int(group.max()) + 1
        if centred:
            u = Normal("u", 0, tau, shape=size)
        else:
            u = pm.Deterministic("u", tau * Normal("z", shape=size))
        Normal("y", beta[0] + beta[1] * x + u[group], sigma, observed=y)
    return model


def jacobian(function, x, step=1e-5):
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    )


def parameters(fit):
    return np.hstack([fit.estimate[name] for name in fit.parameters])


@pytest.mark.parametrize("centred", [True, False])
def test_linear_mixed_model_matches_statsmodels(centred):
    group, x, y = grouped(30, 4)
    fit = pma.find_mle(intercepts(group, x, y, centred))
    theirs = sm.MixedLM(y, sm.add_constant(x), group).fit(reml=False)
    assert fit.logp == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.estimate["beta"], theirs.fe_params, atol=1e-4)
    np.testing.assert_allclose(fit.se["beta"], theirs.bse_fe, rtol=1e-3)
    np.testing.assert_allclose(
        fit.estimate["u"], np.hstack([*theirs.random_effects.values()]), atol=1e-3
    )


@pytest.mark.parametrize("groups", [20, 400], ids=["directions", "selected inverse"])
def test_errors_of_latents_and_deterministics(groups):
    _, x, y = grouped(groups, 3)
    group = np.arange(len(x)) // 3
    other = np.random.default_rng(0).integers(6, size=len(x))
    y = y + np.linspace(-1, 1, 6)[other]
    with pm.Model() as model:
        slope, tau, omega, sigma = Normal("slope"), *map(HalfNormal, ["tau", "omega", "sigma"])
        u, v = Normal("u", 0, tau, shape=groups), Normal("v", 0, omega, shape=6)
        pm.Deterministic("contrast", u[1:] - u[:-1] + slope)
        pm.Deterministic("average", u.mean() + v.mean())
        Normal("y", pm.Deterministic("mean", slope * x + u[group] + v[other]), sigma, observed=y)
    fit = pma.find_mle(model)
    design, each = np.hstack([np.eye(groups)[group], np.eye(6)[other]]), np.eye(groups + 6)
    average = np.repeat([1 / groups, 1 / 6], [groups, 6])
    rows = np.vstack([each, np.diff(each[:groups], axis=0), average, design])
    direct = np.hstack([np.zeros(groups + 6), np.ones(groups - 1), 0, x])

    def covariance(theta):
        prior = np.diag(np.repeat(theta[1:3], [groups, 6]) ** -2.0)
        return np.linalg.inv(design.T @ design / theta[3] ** 2 + prior)

    def estimates(theta):
        latents = covariance(theta) @ (design.T @ (y - theta[0] * x)) / theta[3] ** 2
        return rows @ latents + direct * theta[0]

    theta, names = parameters(fit), ["u", "v", "contrast", "average", "mean"]
    slopes = jacobian(estimates, theta).T
    variance = (rows @ covariance(theta) * rows).sum(1) + (
        slopes @ fit.covariance.values * slopes
    ).sum(1)
    np.testing.assert_allclose(
        np.hstack([fit.estimate[n] for n in names]), estimates(theta), atol=1e-7
    )
    np.testing.assert_allclose(np.hstack([fit.se[n] for n in names]), np.sqrt(variance), rtol=1e-5)


def test_sandwich_sums_scores_over_groups_or_clusters():
    group, x, y = grouped(80, 3)
    wrapped = pma.wrap(intercepts(group, x, y))
    plain = pma.find_mle(wrapped)

    def by_group(theta):
        normal = stats.multivariate_normal(cov=theta[2] ** 2 + theta[3] ** 2 * np.eye(3))
        return normal.logpdf((y - theta[0] - theta[1] * x).reshape(80, 3))

    scores = plain.covariance.values @ jacobian(by_group, parameters(plain))
    for clusters, units in (None, scores), (group // 2, scores.reshape(4, 40, 2).sum(-1)):
        fit = pma.find_mle(wrapped, covariance="HC0", clusters=clusters)
        np.testing.assert_allclose(fit.covariance, units @ units.T, rtol=1e-4, atol=1e-8)
    with pytest.raises(pma.AsymptoticsError, match="in one cluster"):
        pma.find_mle(wrapped, covariance="sandwich", clusters=np.arange(240) // 2)


def binary_pairs(pairs):
    rng = np.random.default_rng(5)
    y = rng.binomial(1, special.expit(rng.normal(0, 2, (pairs, 1)) + np.arange(2)))
    with pm.Model() as model:
        shift, tau = Normal("shift", 0, 3), HalfNormal("tau", 3)
        u = Normal("u", 0, tau, shape=(pairs, 1))
        pm.Bernoulli("y", logit_p=u + shift * np.arange(2), observed=y)
    patterns, counts = np.unique(y, axis=0, return_counts=True)

    def log_likelihood(shift, tau):
        u = np.multiply.outer(tau, GRID)[..., None, :]
        signs = 2 * patterns.T[..., None] - 1
        second = special.expit(signs[1] * (u + np.asarray(shift)[..., None, None]))
        return np.log((special.expit(signs[0] * u) * second) @ GRID_WEIGHTS) @ counts

    return model, log_likelihood


def test_quadrature_removes_the_bias_of_binary_pairs():
    model, log_likelihood = binary_pairs(400)
    fit, best = pma.find_mle(model), optimize.minimize(lambda x: -log_likelihood(*x), [1, 2])
    assert fit.integration == "adaptive quadrature"
    assert fit.logp == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_allclose(parameters(fit), best.x, atol=1e-3)
    hessian = jacobian(lambda x: jacobian(lambda x: log_likelihood(*x), x, 1e-3), best.x, 1e-3)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(-hessian), rtol=0.01)


def test_error_is_reported_where_quadrature_cannot_remove_it(monkeypatch):
    monkeypatch.setattr(quadrature, "NODES", {})
    with pytest.warns(pma.AsymptoticsWarning, match="only roughly"):
        [finding] = pma.find_mle(binary_pairs(400)[0]).findings
    assert finding.kind == "integration_error"
    assert finding.evidence["shift_in_se"]["tau"] > 1


def assert_moments(draws, values, weights, tolerance=0.08):
    mean = (weights * values).sum()
    sd = np.sqrt((weights * (values - mean) ** 2).sum())
    assert float(draws.mean()) == pytest.approx(mean, abs=tolerance * sd)
    assert float(draws.std()) == pytest.approx(sd, rel=tolerance)


@pytest.mark.parametrize("nodes", [quadrature.NODES, {}], ids=["quadrature", "sampled remainder"])
def test_posterior_is_corrected_for_the_integral(monkeypatch, nodes):
    monkeypatch.setattr(quadrature, "NODES", nodes)
    model, log_likelihood = binary_pairs(80)
    shift, tau = np.meshgrid(np.arange(-1, 3.5, 0.1), np.arange(0.05, 7, 0.1))
    density = log_likelihood(shift, tau) + stats.norm(0, 3).logpdf([shift, tau]).sum(0) + np.log(2)
    result = pma.laplace(model, draws=2000, **DRAWING)
    assert_moments(result["posterior"]["shift"], shift, special.softmax(density), 0.1)
    assert_moments(result["posterior"]["tau"], tau, special.softmax(density), 0.1)
    evidence = special.logsumexp(density) + np.log(0.01)
    assert float(result["fit"]["log_evidence"]) == pytest.approx(
        evidence, abs=0.05 if nodes else 0.6
    )


def test_few_groups_give_the_exact_skewed_posterior():
    y, se = np.array([11.0, -4, 6, 21, 2, -1, 9]), np.array([9.0, 8, 12, 10, 7, 11, 14])
    with pm.Model() as model:
        Normal("y", Normal("u", 0, HalfNormal("tau", 10), shape=7), se, observed=y)
    tau = np.arange(0.01, 60, 0.02)
    spread = np.hypot(tau[:, None], se)
    weights = special.softmax(stats.norm(0, spread).logpdf(y).sum(1) - tau**2 / 200)
    posterior = pma.laplace(model, draws=4000, **DRAWING)["posterior"]
    assert_moments(posterior["tau"], tau, weights)
    share = (tau / spread[:, 3]) ** 2
    effect = (share * y[3])[:, None] + (np.sqrt(share) * se[3])[:, None] * GRID
    assert_moments(posterior["u"][..., 3], effect, np.outer(weights, GRID_WEIGHTS))


@pytest.mark.parametrize("cheap", [latent_draws.CHEAP, 0], ids=["moves", "bend"])
def test_latents_without_parameters_keep_their_skew(monkeypatch, cheap):
    monkeypatch.setattr(latent_draws, "CHEAP", cheap)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=10), observed=np.full(10, 3))
    wrapped = pma.wrap(model, latent=["rate"])
    assert pma.find_mle(wrapped).logp == pytest.approx(
        10 * stats.nbinom(2, 0.5).logpmf(3), abs=1e-4
    )
    draws = np.log(pma.laplace(wrapped, draws=4000, **DRAWING)["posterior"]["rate"].values.ravel())
    exact, levels = stats.loggamma(5, loc=-np.log(2)), [0.025, 0.5, 0.975]
    np.testing.assert_allclose(
        np.quantile(draws, levels), exact.ppf(levels), atol=0.17 * exact.std()
    )
    assert stats.skew(draws) == pytest.approx(exact.stats("s"), abs=0.1)


def slopes_model(y, group, x):
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        u = pm.MvNormal("u", np.zeros(2), chol=chol, shape=(group.max() + 1, 2))
        Normal("y", u[group, 0] + u[group, 1] * x, 1, observed=y)
    return model


def test_slopes_that_the_data_say_nothing_about_keep_their_prior():
    group, x, y = grouped(12, 4)
    posterior = pma.laplace(slopes_model(y, group, 0 * x), draws=3000, **DRAWING)["posterior"]
    sd, correlation = np.arange(0.005, 15, 0.01), np.linspace(-1, 1, 201)
    assert_moments(posterior["c_stds"][..., 1], sd, special.softmax(-sd), 0.1)
    weights = 1 - correlation**2
    assert_moments(posterior["c_corr"][..., 0, 1], correlation, weights / weights.sum())


ALIKE = np.repeat(np.arange(10), 4), np.tile([-1.0, 0.3, 0.4, 1.5], 10)
VANISHING = {
    "centred": lambda tau: Normal("u", 0, tau, shape=10),
    "non-centred": lambda tau: tau * Normal("u", shape=10),
    "walk": lambda tau: pm.GaussianRandomWalk("u", 0, tau, init_dist=Normal.dist(0, tau), shape=10),
    "zero-sum": lambda tau: pm.ZeroSumNormal("u", tau, shape=10),
}


@pytest.mark.parametrize("name", VANISHING)
def test_a_scale_of_zero_is_exact(name):
    group, y = ALIKE
    with pm.Model() as model:
        mean = Normal("mean") + VANISHING[name](HalfNormal("tau"))[group]
        Normal("y", mean, HalfNormal("sigma"), observed=y)
    with pytest.warns(pma.AsymptoticsWarning, match="tau = 0"):
        fit = pma.find_mle(model)
    assert fit.estimate["tau"] == 0
    assert np.isnan(fit.se["tau"])
    assert fit.logp == pytest.approx(stats.norm(y.mean(), y.std()).logpdf(y).sum(), abs=1e-6)
    assert float(fit.se["mean"]) == pytest.approx(y.std() / np.sqrt(40), rel=1e-3)


def test_beta_binomial_without_overdispersion_is_binomial():
    y = np.tile([5, 6, 7], 4)
    with pm.Model() as model:
        mean, size = pm.Beta("mean", 1, 1), pm.Gamma("size", 2, 0.1)
        pm.Binomial("y", 20, pm.Beta("p", mean * size, (1 - mean) * size, shape=12), observed=y)
    with pytest.warns(pma.AsymptoticsWarning, match="size = inf"):
        fit = pma.find_mle(model)
    assert fit.logp == pytest.approx(stats.binom(20, 0.3).logpmf(y).sum(), abs=1e-4)


MISSING = {
    "normal": (lambda m, y: Normal("y", m, 2, observed=y), lambda m: stats.norm(m, 2).logpdf),
    "counts": (lambda m, y: pm.Poisson("y", m, observed=y), lambda m: stats.poisson(m).logpmf),
    "waits": (
        lambda m, y: pm.Exponential("y", 1 / m, observed=y),
        lambda m: stats.expon(scale=m).logpdf,
    ),
}


@pytest.mark.parametrize("name", MISSING)
def test_missing_responses_add_nothing(name):
    observe, density = MISSING[name]
    seen = np.array([2.0, 5, 3, 1, 4, 6, 2, 3])
    with pm.Model() as model:
        observe(HalfNormal("mean", 9), np.append(seen, [np.nan] * 2))
    fit = pma.find_mle(model)
    assert fit.logp == pytest.approx(density(seen.mean())(seen).sum())
    np.testing.assert_allclose(fit.estimate["y_unobserved"], seen.mean(), rtol=0.1)
    assert np.all(fit.se["y_unobserved"] > 2 * fit.se["mean"])


def test_missing_covariates_are_integrated_out():
    _, x, y = grouped(15, 2)
    seen = np.arange(30) >= 5
    with pm.Model() as model:
        covariate = Normal("x", observed=np.where(seen, x, np.nan))
        Normal("y", Normal("slope") * covariate, observed=y)

    def loss(slope):
        responses = stats.norm(slope * x * seen, np.hypot(1, slope * ~seen)).logpdf(y)
        return -responses.sum() - stats.norm.logpdf(x[seen]).sum()

    assert pma.find_mle(model).logp == pytest.approx(-optimize.minimize_scalar(loss).fun)


@pytest.mark.parametrize("discordant", [0, 1])
@pytest.mark.slow
def test_an_improper_posterior_that_laplaces_method_hides_is_refused(discordant):
    """The likelihood falls no faster than 1 / tau, though its Laplace approximation does."""
    y = np.array([0, 2] * 5 + [1] * discordant)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfFlat("tau"), shape=len(y))
        pm.Binomial("y", 2, logit_p=effects, observed=y)
    with pytest.raises(pma.NoMaximumError, match="No maximum" if discordant else "improper"):
        pma.laplace(model, random_seed=0)
    with pytest.warns(pma.AsymptoticsWarning, match="At n = "):
        path = pma.normality_path(model, sizes=[len(y)], random_seed=0)
    assert path.table["median"].isna().all()
