"""Where Bambi's model differs from the PyMC model behind it."""

import numpy as np
import pandas as pd
import pytest

import pymc_asymptotics as pma
from pymc_asymptotics.graph.evaluate.program import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:::bambi")
bmb = pytest.importorskip("bambi")
RNG = np.random.default_rng(2)
DATA = pd.DataFrame({"x": RNG.normal(2, 1, 60), "site": np.arange(60) % 4})
DATA["y"] = DATA["x"] + RNG.normal(size=60)
DATA["kind"] = RNG.choice(list("abc"), 60)


def test_a_model_changed_after_building_is_built_again():
    model = bmb.Model("y ~ x", DATA)
    model.build()
    model.set_alias({"x": "slope"})
    assert "slope" in pma.wrap(model).parameters
    assert not model.built


def test_the_intercept_is_uncentred_with_a_horseshoe_slope():
    snapshot = pma.wrap(bmb.Model("y ~ x", DATA, priors={"x": bmb.Prior("Horseshoe")})).snapshot
    point = {"Intercept": 1.0, "x_raw": 2.0, "x_tau": 0.5, "x_lam": 3.0}
    values = {snapshot.values[name]: x for name, x in point.items()}
    centred = evaluate([snapshot.model_values["Intercept"]], values)[0]
    assert centred == pytest.approx(1 + 3 * DATA["x"].mean())


@pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")
def test_group_effects_of_a_categorical_response_have_their_groups_last():
    model = bmb.Model("kind ~ 1 + (1|site)", DATA, family="categorical")
    draws = pma.laplace(model, draws=10, correction=None, random_seed=0, progressbar=False)
    assert draws["posterior"]["1|site"].dims[2:] == ("kind_reduced_dim", "site__factor_dim")


@pytest.mark.parametrize("family", ["cumulative", "sratio"])
def test_an_unused_ordinal_level_is_named(family):
    data = DATA.assign(kind=pd.Categorical(DATA["kind"], list("azbc"), ordered=True))
    with pytest.raises(pma.ModelError, match="'kind' has the level 'z'"):
        pma.wrap(bmb.Model("kind ~ x", data, family=family))


def test_clusters_may_be_a_column_or_a_series_in_any_order():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "site": np.arange(40) % 8}, np.arange(40) + 100)
    data["y"] = rng.normal(data["site"])
    data.loc[103, "x"] = np.nan
    model = pma.wrap(bmb.Model("y ~ x", data, dropna=True))
    errors = [
        float(pma.find_mle(model, covariance="sandwich", clusters=clusters).se["x"])
        for clusters in (data.dropna()["site"].to_numpy(), "site", data["site"][::-1])
    ]
    assert errors[1:] == pytest.approx([errors[0]] * 2)
    with pytest.raises(pma.AsymptoticsError, match="choices"):
        pma.find_mle(model, covariance="sandwich", clusters="town")
