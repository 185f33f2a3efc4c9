"""Default p-values in small samples, against exact laws and textbook matrices."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma

QUIET = {"progressbar": False}
GROUP = np.repeat(np.arange(7), [2, 3, 6, 4, 9, 3, 5])


def f_test(y, x, kept):
    full, reduced = (np.sum((y - each @ np.linalg.lstsq(each, y)[0]) ** 2) for each in (x, kept))
    rank, other = map(np.linalg.matrix_rank, (x, kept))
    return stats.f.sf(
        (reduced / full - 1) * (len(y) - rank) / (rank - other), rank - other, len(y) - rank
    )


@pytest.mark.filterwarnings("ignore:Data in y")
@pytest.mark.parametrize("spelling", ["plain", "bounded", "log-normal", "potential", "missing"])
def test_a_linear_model_has_its_exact_f_test_however_it_is_written(spelling):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(9), rng.normal(size=(9, 3))])
    y = x @ [1, 0.5, 3, 0] + rng.normal(size=9)
    rows = np.arange(9) != (4 if spelling == "missing" else -1)
    with pm.Model() as model:
        b = pm.Uniform("b", -20, 30, shape=4) if spelling == "bounded" else pm.Normal("b", shape=4)
        if spelling == "log-normal":
            pm.LogNormal("y", x @ b, tau=pm.Exponential("precision"), observed=np.exp(y))
        elif spelling == "potential":
            pm.Potential("y", pm.logp(pm.Normal.dist(x @ b, pt.exp(pm.Normal("log_s"))), y))
        else:
            pm.Normal("y", x @ b, pm.HalfNormal("s"), observed=np.where(rows, y, np.nan))
    table = pma.hypothesis("b[2:] = 0", model).table
    tests = 3 - (spelling == "potential")  # which has no expected information for a score
    assert table["p_value"].tolist()[:tests] == approx(
        [f_test(y[rows], x[rows], x[rows, :2])] * tests, 1e-4
    )
    assert "exact" in table.loc["lr", "null_distribution"]


def test_a_wald_test_that_is_not_linear_as_written_is_not_called_exact():
    y = np.random.default_rng(1).normal(0.8, 1, 8)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=y)
        ratio, wald = pma.lr_test("exp(mu) = 1"), pma.wald_test("exp(mu) = 1", n_boot=200, **QUIET)
        interval = pma.profile("exp(mu)").interval
    exact = stats.ttest_1samp(y, 0)
    assert ratio.p_value == approx(exact.pvalue, 1e-5)
    assert interval == approx(np.exp(exact.confidence_interval()), 1e-3)
    assert "simulated" in wald.null_distribution


def kenward_roger(y, x, parts, variances, contrast):
    """The 1997 paper's matrices, for one contrast: F and its denominator's degrees of freedom."""
    inverse = np.linalg.inv(np.tensordot(variances, parts, 1))
    phi = np.linalg.inv(x.T @ inverse @ x)
    weights = phi @ x.T @ inverse
    projection = inverse - inverse @ x @ weights
    w = np.linalg.inv(np.einsum("aij,bji->ab", projection @ parts, projection @ parts) / 2)
    pulls = contrast @ weights @ parts
    plain, slopes = contrast @ phi @ contrast, pulls @ weights.T @ contrast
    adjusted = plain + 2 * np.sum(w * (pulls @ projection @ pulls.T))
    return (contrast @ weights @ y) ** 2 / adjusted, 2 * plain**2 / (slopes @ w @ slopes)


@pytest.fixture(scope="module")
def unbalanced():
    """With an intercept beside both arms' effects, so that one column is aliased."""
    rng, arm = np.random.default_rng(2), GROUP % 2
    dose = rng.normal(size=len(GROUP)) + GROUP / 2
    y = rng.normal(1.5 * arm + 0.3 * dose + rng.normal(size=7)[GROUP])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("level"), pm.HalfNormal("tau"), shape=7)
        mean = u[GROUP] + pm.Normal("arm", shape=2)[arm] + pm.Uniform("slope", -5, 5) * dose
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return pma.wrap(model), y, np.column_stack([arm == 0, arm == 1, dose])


@pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")
def test_kenward_and_rogers_test_is_that_of_their_matrices(unbalanced):
    model, y, x = unbalanced
    fit = pma.find_mle(model, reml=True)
    parts = np.array([GROUP[:, None] == GROUP, np.eye(len(y))])
    variances = np.array([fit.estimate["tau"], fit.estimate["sigma"]]) ** 2
    for h0, contrast in (
        ("arm[0] = arm[1]", [1, -1, 0]),
        ("arm = 0", [1, -1, 0]),
        ("slope = 0", [0, 0, 1]),
    ):
        f, degrees = kenward_roger(y, x, parts, variances, np.array(contrast))
        test = pma.wald_test(h0, model, calibration="kenward_roger")
        assert (test.statistic, test.df, test.df_denominator) == approx((f, 1, degrees), 1e-3)
        assert pma.lr_test(h0, model).p_value == approx(stats.f.sf(f, 1, degrees), 1e-3)
    row = pma.find_mle(model).summary().loc["slope"]
    assert row["p_value"] == approx(test.p_value, 1e-3)
    assert pma.profile("slope", model).interval == approx((row["lower"], row["upper"]), abs=1e-3)


def test_satterthwaites_test_of_two_groups_is_welchs():
    y = np.random.default_rng(3).normal([0] * 4 + [3] * 9, [3] * 4 + [1] * 9)
    group = (np.arange(13) > 3).astype(int)
    with pm.Model():
        pm.Normal(
            "y", pm.Normal("mu", shape=2)[group], pm.HalfNormal("s", shape=2)[group], observed=y
        )
        test = pma.wald_test("mu[0] = mu[1]", calibration="satterthwaite")
        with pytest.raises(pma.HypothesisError, match="involves a variance"):
            pma.wald_test("s[0] = s[1]", calibration="satterthwaite")
    welch = stats.ttest_ind(y[:4], y[4:], equal_var=False)
    assert (test.p_value, test.df_denominator) == approx((welch.pvalue, welch.df), 1e-4)


@pytest.mark.parametrize(("ratio", "factor"), [(3.2, 1.15), (14, 1.5)])
def test_two_exponential_samples_have_the_f_tests_p_value(ratio, factor):
    """With equal sizes all three statistics rise with the ratio of the means."""
    y = np.random.default_rng(4).exponential(size=(6, 2))
    y *= [ratio, 1] / y.mean(0)
    with pm.Model():
        pm.Exponential("y", pt.exp(pm.Normal("b", shape=2)), observed=y)
        table = pma.hypothesis("b[0] = b[1]", **QUIET).table
        with pytest.raises(pma.ModelError, match="normal models"):
            pma.wald_test("b[0] = b[1]", calibration="kenward_roger")
    assert np.abs(np.log(table["p_value"] / (2 * stats.f.sf(ratio, 12, 12)))).max() < np.log(factor)


def test_a_variance_component_has_the_analysis_of_variances_p_value():
    rng = np.random.default_rng(5)
    y = rng.normal(0, 0.8, (6, 1)) + rng.normal(size=(6, 4))
    with pm.Model():
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=(6, 1))
        pm.Normal("y", effect, pm.HalfNormal("sigma"), observed=y)
        table = pma.hypothesis("tau = 0", n_boot=2000, **QUIET).table
    assert table["p_value"].dropna().tolist() == approx([stats.f_oneway(*y).pvalue] * 2, 0.25)


def test_a_large_sample_keeps_its_chi_square():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(3000, 2))
    with pm.Model():
        pm.Poisson("y", pt.exp(x @ pm.Normal("b", shape=2)), observed=rng.poisson(1, 3000))
        table = pma.hypothesis("b[0] = 0.03").table
    assert table["p_value"].tolist() == approx(stats.chi2.sf(table["statistic"], 1))


def test_a_model_that_cannot_simulate_is_corrected_by_formula():
    """Limits that differ by row and are never reached leave a linear model, with its t test."""
    rng = np.random.default_rng(7)
    x = np.column_stack([np.ones(14), rng.normal(size=(14, 3))])
    y = x[:, 3] + rng.normal(size=14)
    with pm.Model():
        latent = pm.Normal.dist(x @ pm.Normal("b", shape=4), pm.HalfNormal("s"))
        pm.Censored("y", latent, lower=None, upper=50 + np.arange(14.0), observed=y)
        test = pma.lr_test("b[3] = 0")
    assert test.p_value == approx(f_test(y, x, x[:, :3]), 0.1)
    assert "nothing was simulated" in test.findings[0].message
