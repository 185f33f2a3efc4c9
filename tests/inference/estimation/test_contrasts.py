"""Contrasts, `anova` and information criteria, against SciPy and statsmodels."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.numerics.largest_t import LargestT

pytestmark = pytest.mark.usefixtures("no_compiler")
rng = np.random.default_rng(5)
YIELDS = rng.normal([0, 0.5, 1.5, 1.6, 3], size=(5, 5)) + rng.normal(0, 1.5, (5, 1))
TABLE = pd.DataFrame({"a": rng.choice(list("pqr"), 300), "b": rng.choice(list("uv"), 300)})
TABLE["x"] = rng.normal(size=300)
TABLE["y"] = rng.normal(0.3 * (TABLE["a"] == "q") + 0.2 * TABLE["x"] * (TABLE["b"] == "v"))
TABLE["n"] = rng.poisson(np.exp(2 + 0.2 * TABLE["y"]))


def varieties(blocks=False, levels=5):
    with pm.Model(coords={"variety": ["$a$", "b", "c", "d", "e"][:levels]}) as model:
        mean = pm.Normal("mu", dims="variety")
        if blocks:
            mean += pm.Normal("block", 0, pm.HalfNormal("tau"), shape=(5, 1))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=YIELDS)
    return model


@pytest.mark.parametrize(("levels", "df"), [(3, 4), (10, 30), (40, 200)])
def test_the_largest_t_of_all_pairs_is_the_studentised_range(levels, df):
    first, second = np.triu_indices(levels, 1)
    law = LargestT(np.eye(levels)[:, first] - np.eye(levels)[:, second])
    t, right = np.array([2.5, 3.5, 4.5, 6]), stats.studentized_range(levels, df)
    assert law.sf(t, df + 0 * t) == approx(right.sf(t * np.sqrt(2)), rel=0.1)
    assert law.isf(0.05, np.array([df])) == approx(right.isf(0.05) / np.sqrt(2), rel=5e-3)


def test_pairs_in_random_blocks_use_the_error_within_blocks():
    table = pma.find_mle(varieties(blocks=True)).pairwise("mu")
    residuals = YIELDS - YIELDS.mean(0) - YIELDS.mean(1)[:, None] + YIELDS.mean()
    se = np.sqrt(2 / 5 * np.square(residuals).sum() / 16)
    assert table["se"].values == approx(se, rel=1e-4) and table["df"].values == approx(16, rel=1e-3)
    right = stats.studentized_range.sf(np.abs(table["estimate"]) / se * np.sqrt(2), 5, 16)
    assert table["p_value"].values == approx(right, rel=0.03)
    label = table.plot().get_viz("plot", panel=0).get_yticklabels()[0]
    assert (label.get_text(), label.get_parse_math()) == ("mu[$a$] - mu[b]", False)


def test_a_contrast_of_one_coefficient_is_its_row_of_the_summary():
    with pm.Model():
        eta = pm.Normal("b", shape=2) @ np.array([[1, 1, 1, 1], [0, 1, 2, 3]])
        pm.Binomial("y", 6, logit_p=eta, observed=[1, 1, 4, 5])
        fit = pma.find_mle()
    columns = ["estimate", "lower", "upper", "p_value"]
    assert fit.contrast("b")[columns].values == approx(fit.summary()[columns].values, rel=0.02)
    ratio = fit.contrast({"odds ratio": "exp(b[1])"}).loc["odds ratio"]
    assert ratio["lower"] == approx(np.exp(fit.summary().loc["b[1]", "lower"]), rel=0.1)


def test_an_effect_averaged_over_new_groups():
    own = np.random.default_rng(0)
    arm, site = np.arange(400) % 2, np.repeat(np.arange(20), 20)
    y = own.random(400) < special.ndtr(0.6 * arm + own.normal(size=20)[site])
    with pm.Model():
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=20)[pm.Data("site", site)]
        pm.Bernoulli("y", pm.math.invprobit(u + pm.Normal("b") * pm.Data("arm", arm)), observed=y)
        fit = pma.find_mle()
    a, tau, b = (fit.estimate[name].item() for name in ("a", "tau", "b"))
    found = fit.contrast("y[1] - y[0]", {"arm": [0, 1], "site": 0}, latent="averaged")
    assert found["estimate"].item() == approx(np.diff(special.ndtr([a, a + b] / np.hypot(1, tau))))


def test_a_sandwich_reaches_the_contrast():
    fit = pma.find_mle(varieties(), covariance="sandwich")
    row, welch = fit.contrast("mu[b] - mu[e]").iloc[0], stats.ttest_ind(*YIELDS.T[[1, 4]])
    assert row["estimate"] / row["se"] == approx(welch.statistic, rel=1e-4)
    assert row["df"] == approx(8, rel=1e-3)


def test_a_factors_marginal_means_include_its_reference_level():
    table = pma.find_mle(bmb.Model("y ~ a * b + x", TABLE)).pairwise("a", adjust=None)
    peer = smf.ols("y ~ a * b + x", TABLE).fit()
    right = peer.t_test("a[T.r] + 0.5 * a[T.r]:b[T.v] = 0")
    assert list(table.index) == ["a[p] - a[q]", "a[p] - a[r]", "a[q] - a[r]"]
    assert table.iloc[1][["estimate", "p_value"]].tolist() == approx(
        [-right.effect[0], right.pvalue.item()]
    )


def test_criteria_count_identified_parameters():
    with pm.Model():
        mean = pm.Normal("level") + pm.Normal("mu", shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=YIELDS)
        with pytest.warns(pma.AsymptoticsWarning, match="flat"):
            fit = pma.find_mle()
    logp = stats.norm.logpdf(r := YIELDS - YIELDS.mean(0), 0, r.std()).sum()
    assert (fit.n_parameters, fit.aic, fit.bic) == approx(
        (6, 12 - 2 * logp, 6 * np.log(25) - 2 * logp)
    )
    assert fit.contrast("mu[1] - mu[0]")["df"].item() == 20
    with pytest.warns(pma.AsymptoticsWarning, match="level has no standard error"):
        assert np.isnan(fit.contrast("level")["p_value"].item())


def test_nested_models_get_the_f_test():
    table = pma.anova(varieties(levels=1), varieties()).table
    assert table.iloc[1][["F", "p_value"]].tolist() == approx(list(stats.f_oneway(*YIELDS.T)))


def test_reml_fits_need_the_same_coefficients():
    pooled, plain, blocked = (
        pma.find_mle(model, reml=True)
        for model in (varieties(levels=1), varieties(), varieties(blocks=True))
    )
    row = pma.anova(plain, blocked).table.iloc[1]
    assert row["p_value"] == approx(stats.chi2.sf(2 * (blocked.logp - plain.logp), 1) / 2)
    with pytest.raises(pma.HypothesisError, match="different coefficients"):
        pma.anova(pooled, plain)
    with pytest.raises(pma.HypothesisError, match="REML fit cannot"):
        pma.anova(varieties(), blocked)


def test_type_two_tests_of_a_linear_model():
    table = pma.anova(bmb.Model("y ~ a * b + b * x", TABLE)).table
    right = sm.stats.anova_lm(smf.ols("y ~ a * b + b * x", TABLE).fit(), typ=2).loc[table.index]
    assert table[["F", "p_value"]].values == approx(right[["F", "PR(>F)"]].values, rel=1e-4)


def test_type_two_tests_of_counts_drop_the_interaction():
    table = pma.anova(
        bmb.Model("n ~ a * y", TABLE, family="poisson"), calibration="asymptotic"
    ).table
    without, additive = (smf.poisson(f, TABLE).fit(disp=0).llf for f in ("n ~ y", "n ~ a + y"))
    assert table.loc["a", ["statistic", "df"]].tolist() == approx([2 * (additive - without), 2])


def test_a_print_unpacks_a_covariance():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[4, 1], [1, 1]], 200)
    with pm.Model():
        sd = pm.HalfNormal.dist()
        chol = pm.LKJCholeskyCov("packed", n=2, eta=1, sd_dist=sd, store_in_trace=False)[0]
        pm.MvNormal("y", pm.Normal("mean", shape=2), chol=chol, observed=y)
        text = repr(pma.find_mle())
    [row] = (line for line in text.splitlines() if line.startswith("packed: corr[1, 0]"))
    assert float(row.split()[3]) == approx(np.corrcoef(y.T)[0, 1], abs=1e-4)
    assert "packed[" not in text


def test_what_the_defaults_correct_is_a_note():
    report = pma.diagnose(varieties(blocks=True), progressbar=False)
    assert report.checks["non_normal"] == "passed"
    assert any("few groups (5 in block)" in note for note in report.notes)
