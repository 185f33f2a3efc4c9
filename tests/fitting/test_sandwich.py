"""Sandwiches corrected for leverage, against the textbook's rows-by-rows matrices."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.covariance.choice import covariance_of
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions, compute
from pymc_asymptotics.inference.hypotheses.testing import NullTest
from pymc_asymptotics.numerics import leverage

pytestmark = pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")
RNG = np.random.default_rng(0)
ROWS = np.arange(60)
GROUP = np.repeat(np.arange(12), [2, 3, 4, 11] * 3)
X = np.column_stack([np.ones(60), RNG.lognormal(size=60), GROUP < 4])
Y = RNG.normal(size=12)[GROUP] + RNG.normal(size=60) * (1 + X[:, 1] / 3)


def textbook(x, y, groups, power=0.5):
    """The covariance, and a function for the Wishart degrees of freedom of some coefficients."""
    solver = np.linalg.pinv(x)
    residual, rows = np.eye(len(y)) - x @ solver, []
    for own in groups == np.unique(groups)[:, None]:
        values, vectors = np.linalg.eigh(residual[np.ix_(own, own)])
        scales = np.where(values > 1e-9, values, np.inf) ** -power
        rows.append(solver[:, own] @ (vectors * scales) @ vectors.T @ residual[own])
    rows = np.array(rows)

    def degrees(*which):
        own = rows[:, list(which)]
        own = np.linalg.inv(np.linalg.cholesky((own @ own.mT).sum(0))) @ own
        gram = np.einsum("gsi,hti->ghst", own, own)
        variance = (gram * gram.mT).sum() + np.square(np.einsum("ghss->gh", gram)).sum()
        return len(which) * (len(which) + 1) / variance

    return (rows @ y).T @ (rows @ y), degrees


def linear(x=X, y=Y, weights=None):
    with pm.Model() as model:
        mean, sigma = x @ pm.Flat("b", shape=x.shape[1]), pm.HalfFlat("sigma")
        if weights is None:
            pm.Normal("y", mean, sigma, observed=y)
        else:
            pm.Potential("y", weights * pm.logp(pm.Normal.dist(mean, sigma), y))
    return pma.wrap(model)


def errors_and_degrees(model, kind="sandwich", clusters=None):
    problem, optimum, _ = model.mle()
    covariance = covariance_of(problem, optimum, kind, clusters)
    se = delta(problem, optimum, root=covariance.root).se
    return np.array([se, covariance.degrees(delta(problem, optimum).jacobian)])


def expected(*arguments):
    covariance, degrees = textbook(*arguments)
    return np.array([np.sqrt(np.diag(covariance)), [*map(degrees, range(len(covariance)))]])


def statistic(h0, model, test, clusters):
    choice = StatisticOptions(test, "observed" if test == "wald" else "auto", "sandwich", clusters)
    return compute(NullTest(model, h0).null(choice)[0], choice, RNG)


@pytest.fixture(scope="module")
def plain():
    return linear()


@pytest.mark.parametrize(("kind", "power"), [("sandwich", 0.5), ("HC3", 1)])
@pytest.mark.parametrize("clusters", [None, GROUP])
def test_a_linear_model(plain, kind, power, clusters):
    right = expected(X, Y, ROWS if clusters is None else clusters, power)
    assert errors_and_degrees(plain, kind, clusters)[:, :3] == approx(right, rel=1e-5)


def test_the_plain_sandwich_stays_on_the_normal(plain):
    se, degrees = errors_and_degrees(plain, "HC0")
    assert se[:3] == approx(sm.OLS(Y, X).fit().HC0_se)
    assert np.isinf(degrees).all()


@pytest.mark.parametrize("test", ["wald", "score"])
@pytest.mark.parametrize("clusters", [None, GROUP])
def test_several_equations(plain, test, clusters):
    covariance, degrees = textbook(X, Y, ROWS if clusters is None else clusters)
    b, found = np.linalg.lstsq(X, Y)[0][1:], statistic("b[1:] = 0", plain, test, clusters)
    assert found.value == approx(b @ np.linalg.solve(covariance[1:, 1:], b), rel=1e-5)
    f, nu = found.reference, degrees(1, 2)
    assert (f.df, f.df_denominator, f.scale) == approx((2, nu - 1, 1 - 1 / nu), rel=1e-5)


def test_a_logistic_regression_with_a_positive_slope():
    y = np.random.default_rng(1).binomial(1, expit(X @ [-1, 0.7, 0]))
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.HalfFlat("b") * X[:, 1] + pm.Flat("c") * X[:, 2]
        pm.Bernoulli("y", logit_p=eta, observed=y)
    p = sm.Logit(y, X).fit(disp=0).predict()
    root = np.sqrt(p * (1 - p))
    right = expected(X * root[:, None], (y - p) / root, ROWS)
    assert errors_and_degrees(pma.wrap(model)) == approx(right, rel=1e-4)


@pytest.mark.parametrize("clusters", [None, GROUP])
def test_weights(clusters):
    root, groups = np.sqrt(0.5 + ROWS % 3), ROWS if clusters is None else clusters
    found = errors_and_degrees(linear(weights=root**2), clusters=clusters)
    assert found[:, :3] == approx(expected(X * root[:, None], Y * root, groups), rel=1e-5)
    each = np.repeat(ROWS, ROWS % 3)
    right = expected(X[each], Y[each], np.arange(60) if clusters is None else clusters[each])
    found = errors_and_degrees(linear(weights=ROWS % 3), clusters=clusters)
    assert found[:, :3] == approx(right, rel=1e-5)


def test_a_scale_in_the_same_vector_leaves_the_leverage_alone():
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=4)
        pm.Potential("y", pm.logp(pm.Normal.dist(X @ theta[:3], pm.math.exp(theta[3])), Y).sum())
    assert errors_and_degrees(pma.wrap(model))[:, :3] == approx(expected(X, Y, ROWS), rel=1e-5)


def test_a_mixed_model_has_the_leverage_of_its_whitened_rows():
    y = Y + np.random.default_rng(2).normal(0, 2, 12)[GROUP]
    with pm.Model() as model:
        b, effects = pm.Flat("b", shape=3), pm.HalfFlat("tau") * pm.Normal("z", shape=12)
        mean = b[0] + effects[GROUP] + X[:, 1:] @ b[1:]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
    fit = pma.find_mle(model := pma.wrap(model)).estimate
    v = fit["sigma"].item() ** 2 * np.eye(60) + fit["tau"].item() ** 2 * (GROUP[:, None] == GROUP)
    whiten = np.linalg.inv(np.linalg.cholesky(v))
    # The observed information ties the coefficients a little to the variances.
    assert errors_and_degrees(model)[:, :3] == approx(
        expected(whiten @ X, whiten @ y, GROUP), rel=0.03
    )


def test_a_score_test_on_an_edge_is_not_corrected():
    group = ROWS // 2
    y = Y - Y.mean()
    with pm.Model() as model:
        effects = pm.HalfFlat("tau") * pm.Normal("z", shape=30)
        pm.Normal("y", effects[group], 1.25, observed=y)
    scores = np.bincount(group, y) ** 2 - 2 * 1.25**2
    found = statistic("tau = 0", pma.wrap(model), "score", None)
    assert found.value == approx(scores.sum() ** 2 / (scores @ scores), rel=1e-2)
    assert found.reference is None


def test_the_expected_information_gives_the_sandwich_of_a_glm():
    y = (Y > 0.5).astype(int)
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(X @ pm.Flat("b", shape=3)), observed=y)
    fit = sm.GLM(y, X, sm.families.Binomial(sm.families.links.Probit())).fit(tol=1e-13)
    root = np.sqrt(fit.family.weights(fit.mu))
    variance = textbook(X * root[:, None], fit.resid_pearson, ROWS)[0][1, 1]
    options = {"covariance": "sandwich", "information": "expected", "calibration": "asymptotic"}
    found = pma.wald_test("b[1] = 0", model, **options)
    assert found.statistic == approx(fit.params[1] ** 2 / variance, rel=1e-4)


def test_fixed_effects_of_the_clusters():
    x = np.column_stack([X[:, 1], np.eye(12)[GROUP]])
    (covariance, degrees), model = textbook(x, Y, GROUP), linear(x)
    found = statistic("b[0] = 0", model, "wald", GROUP)
    assert found.value == approx(np.linalg.lstsq(x, Y)[0][0] ** 2 / covariance[0, 0], rel=1e-5)
    assert found.reference.df_denominator == approx(degrees(0), rel=1e-5)
    with pytest.warns(pma.AsymptoticsWarning, match="one cluster alone"):
        fit = pma.find_mle(model, covariance="sandwich", clusters=GROUP)
    own = fit.estimate["sigma"].item() ** 2 / np.bincount(GROUP)
    assert fit.se["b"].values[1:] ** 2 == approx(np.diag(covariance)[1:] + own, rel=1e-5)


def test_a_mean_of_one_row_has_the_error_of_the_model():
    model = linear(np.column_stack([ROWS == 0, ROWS > 0]).astype(float))
    with pytest.warns(pma.AsymptoticsWarning, match="Part of b is fitted by one unit alone"):
        se, degrees = errors_and_degrees(model)
    assert se[:2] == approx([pma.find_mle(model).se["b"][0].item(), Y[1:].std(ddof=1) / 59**0.5])
    assert degrees[:2] == approx([59, 58])


def test_many_quantities_take_a_sample_of_the_units(monkeypatch):
    rng = np.random.default_rng(3)
    x = np.column_stack([np.ones(5000), rng.normal(size=5000), np.arange(5000) < 4])
    found = leverage.Leverage(x, np.arange(5000), np.ones(5000), 0.5)
    slopes = np.linalg.solve(x.T @ x, x[:20].T).T[:, None]
    exact = found.degrees(slopes)
    monkeypatch.setattr(leverage, "WORK", 1e4)
    assert found.degrees(slopes) == approx(exact, rel=0.2)
