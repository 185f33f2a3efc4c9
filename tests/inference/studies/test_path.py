import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pymc_asymptotics as pma
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.rows import on_rows
from pymc_asymptotics.inference.studies import subsets

QUIET = {"random_seed": 2, "progressbar": False}


def total_variation(first, second, grid):
    return np.abs(np.diff(first(grid) - second(grid))).sum() / 2


def test_beta_bernoulli_on_both_scales():
    y = np.r_[np.ones(4), np.zeros(26)]
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=y)
        row = pma.normality_path(sizes=[30], **QUIET).table.loc[(30, "p")]
    exact, p = stats.beta(6, 28), 4 / 30
    assert list(row[["mode", "mle", "median", "sd"]]) == approx(
        [5 / 32, p, exact.median(), exact.std()], rel=2e-3
    )
    natural = total_variation(
        exact.cdf, stats.norm(p, np.sqrt(p * (1 - p) / 30)).cdf, np.linspace(-1, 1, 4001)
    )
    on_logit = stats.norm(np.log(4 / 26), np.sqrt(1 / 4 + 1 / 26)).cdf
    logit = total_variation(
        lambda t: exact.cdf(1 / (1 + np.exp(-t))), on_logit, np.linspace(-9, 5, 4001)
    )
    assert (row["distance"], row["transformed_distance"]) == approx((natural, logit), abs=0.003)


def test_marginals_of_a_normal_sample_get_there_before_the_joint():
    y = np.random.default_rng(0).normal(3, 2, 10)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
        table = pma.normality_path(sizes=[10], **QUIET).table.loc[10]
    squares, sd = 10 * y.var(), y.std()
    mu = stats.t(8, y.mean(), np.sqrt(squares / 80)).cdf
    variance, grid = stats.invgamma(4, scale=squares / 2).cdf, np.linspace(-30, 40, 20_001)
    want = [
        total_variation(mu, stats.norm(y.mean(), sd / np.sqrt(10)).cdf, grid),
        total_variation(
            lambda s: variance(s * np.abs(s)), stats.norm(sd, sd / np.sqrt(20)).cdf, grid
        ),
    ]
    assert list(table["distance"]) == approx(want, abs=0.01)
    assert (table["joint_distance"] > table["distance"]).all()


def test_the_cells_of_a_simplex():
    y = np.repeat([0, 1, 2], [20, 12, 8])
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=y)
        table = pma.normality_path(sizes=[40], **QUIET).table.loc[40]
    for count, distance in zip([20, 12, 8], table["distance"], strict=True):
        normal = stats.norm(count / 40, np.sqrt(count * (40 - count) / 40**3))
        want = total_variation(
            stats.beta(count + 1, 42 - count).cdf, normal.cdf, np.linspace(-1, 2, 6001)
        )
        assert distance == approx(want, abs=0.01)


def test_groups_are_the_units_of_a_hierarchical_model():
    rng = np.random.default_rng(1)
    y = rng.normal(0, 2, (60, 1)) + rng.normal(size=(60, 4))
    with pm.Model():
        effect = pm.Normal("effect", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5), shape=(60, 1))
        pm.Normal("y", effect, 1, observed=y)
        path = pma.normality_path(sizes=[10, 60], **QUIET)
    assert path.table.loc[(60, "tau"), "mle"] == approx(np.sqrt(y.mean(1).var() - 1 / 4), rel=1e-5)
    assert path.table.loc[(10, "tau"), "distance"] > 1.5 * path.table.loc[(60, "tau"), "distance"]
    assert [axes.get_title() for axes in path.plot().get_viz("figure").axes] == ["mu", "tau"]
    assert "Path to normality" in repr(path)


def test_one_term_has_no_subsets():
    with pm.Model(), pytest.raises(pma.ModelError, match="successes"):
        pm.Binomial("successes", 50, pm.Beta("p", 1, 1), observed=20)
        pma.normality_path(**QUIET)


def test_sizes_beyond_the_data_are_refused():
    with pm.Model(), pytest.raises(pma.OptionError, match="20 units"):
        pm.Normal("y", pm.Normal("mu"), observed=np.linspace(-1, 1, 20))
        pma.normality_path(sizes=[10, 50], **QUIET)


@pytest.mark.parametrize("kind", ["logistic", "classes", "centred", "grouped"])
def test_leaving_rows_out_equals_switching_them_off(kind, monkeypatch):
    rng = np.random.default_rng(1)
    x, group = rng.normal(1, 1, (240, 2)), np.arange(240) % 40
    with pm.Model() as model:
        data = pm.Data("x", x)
        # Centring inside the graph ties each row to the others, so none may be left out.
        eta = (data - data.mean(0) if kind == "centred" else data) @ pm.Normal("b", shape=2)
        if kind == "classes":
            logits = pm.math.stack([0 * eta, eta, -eta], 1)
            pm.Categorical("y", logit_p=logits, observed=rng.integers(3, size=240))
        elif kind == "grouped":
            effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=40)
            pm.Normal("y", eta + effect[group], observed=rng.normal(rng.normal(size=40)[group]))
        else:
            pm.Bernoulli("y", logit_p=eta, observed=rng.integers(2, size=240))
    tables = []
    for threshold in (0, np.inf):
        monkeypatch.setattr(subsets, "WORTH_TRACING", threshold)
        sizes = [15 if kind == "grouped" else 80]
        tables.append(pma.normality_path(model, sizes=sizes, var_names=["b"], **QUIET).table)
    exact = ["mode", "mle", "se"]
    assert tables[0][exact].values == approx(tables[1][exact].values, rel=1e-4)
    assert tables[0]["sd"].values == approx(tables[1]["sd"].values, rel=0.03)


def test_rows_stay_together_where_a_clip_hides_that_they_mix():
    x, a, kept = pt.vector("x"), pt.scalar("a"), np.arange(10) < 4
    context = Context({a: np.array(-50.0)}, {x: np.arange(10.0)})
    assert on_rows(context, [pt.clip(a + x - x.mean(), 1, 9)], kept) is None
    assert on_rows(context, [pt.clip(a + x.cumsum(), 1, 9)], ~kept) is None
    assert on_rows(context, [pt.clip(a + x * pt.arange(x.shape[0]), 1, 9)], ~kept) is None
    assert on_rows(context, [a + x], kept).program([a + x])(1.0)[0] == approx([1, 2, 3, 4])


def test_a_quantity_that_only_rounding_moves_has_no_distance():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("one", pm.math.exp(mu) / pm.math.sqrt(pm.math.exp(mu) ** 2))
        pm.Normal("y", mu, 1, observed=np.linspace(-1, 2, 30))
    distances = pma.normality_path(model, sizes=[5, 12, 30], random_seed=0).table["distance"]
    assert distances.isna().tolist() == [False, True] * 3
