"""The three tests where chi-square theory holds, against statsmodels and closed forms."""

import pickle

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.covariance.information import exact_information

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

SEEDED = {"random_seed": 1, "progressbar": False}
X = np.column_stack([np.ones(200), np.random.default_rng(0).normal(size=(200, 3))])
Y = np.random.default_rng(1).binomial(1, expit(X @ [0.2, 0.6, -0.5, 0]))
GROUP = np.repeat(np.arange(3), 20)


def regression(x=X, prior=3):
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, prior, shape=x.shape[1]), observed=Y)
        return pma.wrap()


def multinomial(counts):
    with pm.Model():
        pm.Multinomial("y", sum(counts), pm.Dirichlet("p", np.ones(len(counts))), observed=counts)
        return pma.wrap()


def statistics(h0, model):
    return pma.hypothesis(h0, model, calibration="asymptotic").table["statistic"].to_numpy()


@pytest.fixture(scope="module")
def logistic():
    return regression()


def test_against_statsmodels(logistic):
    full, null = (sm.GLM(Y, x, sm.families.Binomial()).fit(tol=1e-12) for x in (X, X[:, :2]))
    ratio = 2 * (full.llf - null.llf)
    wald = full.wald_test(np.eye(4)[2:], scalar=True).statistic
    score = null.score_test(exog_extra=X[:, 2:])[0].item()
    assert statistics("b[2:] = 0", logistic) == approx([ratio, wald, score], rel=1e-6)
    nested = pma.lr_test(regression(X[:, :2]), logistic, calibration="asymptotic")
    assert (nested.df, nested.p_value) == (2, approx(stats.chi2.sf(ratio, 2), rel=1e-5))


@pytest.mark.parametrize("clusters", [None, np.arange(200) // 4])
def test_sandwich_forms(logistic, clusters):
    groups = np.arange(200) if clusters is None else clusters
    options = {"covariance": "HC0", "clusters": clusters}
    robust = {"groups": groups, "use_correction": False}
    full = sm.Logit(Y, X).fit(disp=False, cov_type="cluster", cov_kwds=robust)
    wald = pma.wald_test("b[3] = 0", logistic, **options)
    assert wald.statistic == approx(full.tvalues[3] ** 2, rel=1e-6)
    p = sm.Logit(Y, X[:, :3]).fit(disp=False).predict()
    efficient = sm.WLS(X[:, 3], X[:, :3], p * (1 - p)).fit().resid * (Y - p)
    expected = efficient.sum() ** 2 / np.square(np.bincount(groups, efficient)).sum()
    assert pma.score_test("b[3] = 0", logistic, **options).statistic == approx(expected, rel=1e-5)


def test_information_at_the_null():
    with pm.Model():
        pm.Binomial("y", 50, pm.Beta("p", 1, 1), observed=35)
        result = pma.wald_test("p = 0.5", information="null")
    assert result.statistic == approx(0.2**2 / (0.25 / 50), rel=1e-6)


@pytest.mark.parametrize(("prior", "unit"), [(3, 1), (1e6, 1), (1, 1e-4)])
def test_a_product_on_its_better_branch_in_any_units(prior, unit):
    plain = sm.Logit(Y, X)
    best = minimize(
        lambda b: -plain.loglike(np.array([b[0], b[1], -0.1 / b[1], b[2]])), [0, 0.4, 0]
    )
    expected = 2 * (plain.fit(disp=False).llf + best.fun)
    ratio, _, score = statistics(f"b[1] * b[2] * {unit**2} = -0.1", regression(X * unit, prior))
    assert (ratio, score) == (approx(expected, rel=1e-5), approx(expected, rel=0.1))


@pytest.mark.parametrize(
    ("h0", "message"),
    [
        ("b[1] = b[1]", "tests nothing"),
        ("b[1] = 0, b[1] = 1", "contradict"),
        ("b[1]**2 = -1", "holds nowhere"),
        ("b[1]**2 + b[2]**2 = 0", "no slope"),
        ("sqrt(b[1]) = 0", "no slope"),
    ],
)
def test_nulls_that_cannot_be_tested(logistic, h0, message):
    with pytest.raises(pma.HypothesisError, match=message):
        pma.hypothesis(h0, logistic)


def test_wald_is_refused_where_the_equation_is_undefined(logistic):
    table = pma.hypothesis("log(b[2]) = 0", logistic).table
    assert "undefined" in table.loc["wald", "reason"]
    assert table.loc["lr", "statistic"] == approx(pma.lr_test("b[2] = 1", logistic).statistic)


def test_simplex():
    counts = np.array([20, 31, 9, 40])
    model = multinomial(counts)
    assert pma.lr_test("p = 0.25", model).df == 3
    assert pma.score_test("p = 0.25", model).statistic == approx(stats.chisquare(counts)[0])
    pearson = stats.chi2_contingency(counts.reshape(2, 2), correction=False)[0]
    assert pma.score_test("p[0] * p[3] = p[1] * p[2]", model).statistic == approx(pearson)
    assert pma.lr_test("p[0] + p[1] = 1", model).p_value == 0
    with pytest.raises(pma.HypothesisError, match="tests nothing"):
        pma.lr_test("sum(p) = 1", model)


def test_simplex_with_an_empty_cell():
    model = multinomial([20, 31, 9, 40, 0])
    assert pma.score_test("p[0] = p[1]", model).statistic == approx(11**2 / 51, rel=1e-5)
    with pytest.raises(pma.HypothesisError, match="edge"):
        pma.wald_test("p = 0.2", model)


def test_correlations_of_a_cholesky_factor():
    y = np.random.default_rng(2).normal(size=(80, 3)) @ np.triu(np.full((3, 3), 0.2) + np.eye(3))
    with pm.Model():
        factor, _, _ = pm.LKJCholeskyCov("c", n=3, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=3), chol=factor, observed=y)
        model = pma.wrap()
    r = np.corrcoef(y.T)
    ratio, _, score = statistics("c_corr[0, 1] = 0", model)
    assert (ratio, score) == approx((-80 * np.log(1 - r[0, 1] ** 2), 80 * r[0, 1] ** 2), rel=1e-5)
    every = pma.lr_test({"c_corr": np.eye(3)}, model)
    assert (every.df, every.statistic) == (3, approx(-80 * np.log(np.linalg.det(r))))
    assert pma.lr_test("c_corr[0, 1] = 1", model).p_value == 0


def test_degrees_of_freedom_count_identified_dimensions():
    y = np.random.default_rng(3).normal(0.4 * GROUP)
    with pm.Model():
        mean = pm.Normal("mu") + pm.Normal("a", shape=3)[GROUP]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
        model = pma.wrap()
    result, f = pma.hypothesis("a = 0", model), stats.f_oneway(*y.reshape(3, 20)).statistic
    assert [test.df for test in result.tests.values()] == [2, 2, 2]
    assert result.tests["lr"].statistic == approx(60 * np.log1p(2 * f / 57))
    assert result.tests["wald"].statistic == approx(60 * 2 * f / 57)
    with pytest.raises(pma.HypothesisError, match="no identified dimension"):
        pma.lr_test("a[0] = 0", model)


@pytest.mark.slow
def test_a_median_between_two_observations_is_identified():
    y = np.random.default_rng(4).laplace(size=40)
    with pm.Model():
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
        result = pma.lr_test("mu = 0.5")
    expected = 80 * np.log(np.abs(y - 0.5).sum() / np.abs(y - np.median(y)).sum())
    assert (result.df, result.statistic) == (1, approx(expected, rel=1e-5))


def test_expected_information_of_censored_data_is_exact():
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("rate")), None, 1, observed=[0.3, 1.0])
        problem = pma.wrap().likelihood()
    # On the log scale it is the expected number of events.
    assert exact_information(problem, np.zeros(1), np.eye(1)) == approx(2 * -np.expm1(-1), 1e-5)


@pytest.mark.parametrize("test", [pma.lr_test, pma.wald_test, pma.score_test])
def test_simulated_statistics_are_near_chi_square(logistic, test):
    result = test("b[3] = 0", logistic, calibration="bootstrap", n_boot=99, **SEEDED)
    assert stats.kstest(result.replicates, stats.chi2(1).cdf).pvalue > 0.01
    assert result.p_value == (1 + np.sum(result.replicates >= result.statistic)) / 100


def test_bartlett_factor_of_a_normal_mean():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=X[:8, 1] + 0.5)
        result = pma.lr_test("mu = 0", calibration="bartlett", n_boot=4000, **SEEDED)
    assert result.p_value == approx(stats.ttest_1samp(X[:8, 1] + 0.5, 0).pvalue, rel=0.15)


@pytest.mark.slow
def test_processes_do_not_change_the_answer(logistic):
    one, two = (
        pma.lr_test("b[3] = 0", logistic, calibration="bootstrap", n_boot=300, n_jobs=n, **SEEDED)
        for n in (1, 2)
    )
    assert one.replicates == approx(two.replicates, abs=1e-9)


def test_a_supplied_simulator_and_its_failures():
    with pm.Model():
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu")), pm.Data("y", X[:50, 1])))
        model = pma.wrap()
    with pytest.raises(pma.ModelError, match="simulate="):
        pma.lr_test("mu = 0", model, calibration="bootstrap")

    def simulate(rng, estimate):
        return {"y": rng.normal(estimate["mu"], 1, 50) * (np.nan if rng.random() < 0.1 else 1)}

    result = pma.lr_test("mu = 0", model, calibration="bootstrap", simulate=simulate, **SEEDED)
    assert result.p_value == approx(stats.chi2.sf(result.statistic, 1), abs=0.05)
    [finding] = result.findings
    assert finding.evidence["failed"] == np.isnan(result.replicates).sum() > 50


def test_results_pickle_and_print(logistic):
    for test in (pma.score_test, pma.hypothesis):
        result = test("b[3] = 0", logistic, calibration="asymptotic")
        copy = pickle.loads(pickle.dumps(result))
        assert repr(copy) == repr(result)
        for text in (" ".join(repr(copy).split()), copy._repr_html_()):
            assert "b[3] = 0" in text
            assert "chi-square with 1 degree of freedom" in text


def test_a_null_along_a_curved_ridge():
    y = X[:60, 1] + 0.3
    with pm.Model():
        pm.Normal("y", pm.Normal("a", 1) * pm.Normal("b", 1), 1, observed=y)
        result = pma.hypothesis("a * b = 0.6")
    assert [test.df for test in result.tests.values()] == [1, 1, 1]
    assert result.table["statistic"].to_numpy() == approx(60 * (y.mean() - 0.6) ** 2, rel=1e-5)
