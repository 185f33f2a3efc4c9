"""Bambi, ArviZ, PyMC and pymc-extras, as sources of models and users of results."""

import ast
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from pytest import approx
from scipy import integrate, special, stats

import pymc_asymptotics as pma

QUIET = {"random_seed": 3, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(25), 8), rng.normal(10, 2, 200)
    kind = rng.choice(["a", "b", "c"], 200)
    y = 1 + 0.5 * x + (kind == "b") + rng.normal(0, 1.5, 25)[group] + rng.normal(size=200)
    return pd.DataFrame({"y": y, "x": x, "g": group, "kind": kind})


@pytest.mark.parametrize("noncentered", [True, False])
def test_bambi_mixed_model_matches_statsmodels(table, noncentered):
    bambi = pytest.importorskip("bambi")
    model = bambi.Model("y ~ x + kind + (1|g)", table, noncentered=noncentered)
    fit = pma.find_mle(model)
    peer = smf.mixedlm("y ~ x + kind", table, groups="g").fit(reml=False, method="bfgs", gtol=1e-9)
    found = fit.summary(["Intercept", "kind", "x"])
    assert list(found["estimate"]) == approx(list(peer.fe_params), rel=1e-5)
    assert list(found["se"]) == approx(list(peer.bse_fe), rel=1e-3)
    assert float(fit.estimate["1|g_sigma"]) == approx(peer.cov_re.iloc[0, 0] ** 0.5, rel=1e-4)
    without = smf.ols("y ~ x + kind", table).fit()
    result = pma.lr_test("`1|g_sigma` = 0", model, calibration="asymptotic")
    assert result.statistic == approx(2 * (peer.llf - without.llf), rel=1e-6)
    assert "50:50" in result.null_distribution
    assert model.backend is None


def test_bambi_intercept_is_uncentred_in_tests_draws_and_simulation(table):
    bambi = pytest.importorskip("bambi")
    model, peer = bambi.Model("y ~ x", table), smf.ols("y ~ x", table).fit()
    wrapped = pma.wrap(model)
    result = pma.lr_test("Intercept = 1", wrapped, calibration="bootstrap", **QUIET)
    assert result.p_value == approx(float(peer.t_test("Intercept = 1").pvalue), abs=0.05)
    draws = pma.laplace(wrapped, **QUIET)
    intercept, slope = (draws["posterior"][name] for name in ("Intercept", "x"))
    assert float(intercept.mean()) == approx(peer.params["Intercept"], abs=0.1)
    centred = draws.copy()
    centred["posterior"]["Intercept"] = intercept + table["x"].mean() * slope
    xr.testing.assert_allclose(wrapped.reported(centred)["posterior"]["Intercept"], intercept)


def test_bambi_categorical_response_has_an_intercept_for_each_level(table):
    bambi = pytest.importorskip("bambi")
    fit = pma.find_mle(bambi.Model("kind ~ x + y", table, family="categorical"))
    coded = table.assign(code=pd.factorize(table["kind"], sort=True)[0])
    peer = smf.mnlogit("code ~ x + y", coded).fit(disp=0)
    assert fit.estimate["Intercept"].values == approx(peer.params.loc["Intercept"].values, rel=1e-5)


def test_a_model_marginalised_by_pymc_extras():
    extras = pytest.importorskip("pymc_extras")
    y = np.random.default_rng(1).normal(np.repeat([0, 4], [30, 70]))
    with pm.Model() as model:
        label = pm.Bernoulli("label", pm.Beta("w", 1, 1), shape=100)
        pm.Normal("y", pm.Normal("shift", 3, 3) * label, 1, observed=y)
    fit = pma.find_mle(extras.marginalize(model, ["label"]))
    w, shift = float(fit.estimate["w"]), float(fit.estimate["shift"])
    assert (w, shift) == approx((0.7, 4), abs=0.2)
    assert fit.logp == approx(
        np.log((1 - w) * stats.norm.pdf(y) + w * stats.norm.pdf(y, shift)).sum()
    )


def regression(table, slope=True):
    with pm.Model(coords={"row": table.index}) as model:
        mean = pm.Normal("a", 0, 10) + (pm.Normal("b", 0, 5) * table["x"].values if slope else 0)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=table["y"], dims="row")
    return model


def test_arviz_takes_the_draws(table, tmp_path):
    fits = {
        str(slope): pma.laplace(regression(table, slope), log_likelihood=True, **QUIET)
        for slope in (True, False)
    }
    idata = fits["True"]
    a, b, sigma = (idata["posterior"][name].values[0, 0] for name in ("a", "b", "sigma"))
    pointwise = idata["log_likelihood"]["y"]
    assert pointwise.dims == ("chain", "draw", "row")
    assert pointwise.values[0, 0] == approx(
        stats.norm.logpdf(table["y"], a + b * table["x"], sigma)
    )
    left_out = smf.ols("y ~ x", table).fit().get_influence()
    residuals = left_out.resid_studentized_external
    spread = np.sqrt(left_out.sigma2_not_obsi / (1 - left_out.hat_matrix_diag))
    assert az.loo(idata).elpd == approx(
        np.sum(stats.t.logpdf(residuals, 197) - np.log(spread)), abs=0.4
    )
    assert list(az.compare(fits).index) == ["True", "False"]
    for plot in (az.plot_dist, az.plot_forest):
        assert plot(idata, backend="none") is not None
    idata.to_netcdf(tmp_path / "draws.nc")
    stored = xr.open_datatree(tmp_path / "draws.nc")
    assert stored.attrs["format_version"] == 1
    xr.testing.assert_equal(stored, idata)


def test_an_angle_is_counted_once():
    y = np.array([0.3, 0.5, 1, 0.2])
    with pm.Model():
        pm.VonMises("y", pm.VonMises("angle", 0, 0.5), 2, observed=y)
        fit = pma.laplace(**QUIET)["fit"]

    def joint(angle):
        return stats.vonmises.pdf(angle, 0.5) * stats.vonmises.pdf(y, 2, angle).prod()

    assert float(fit["log_evidence"]) == approx(
        np.log(integrate.quad(joint, -np.pi, np.pi)[0]), abs=0.03
    )
    assert not len(fit.attrs["findings"])


@pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value")
def test_missing_binary_covariates_are_summed_out():
    rng = np.random.default_rng(2)
    x = rng.binomial(1, 0.4, 40).astype(float)
    y = rng.normal(1.5 * x)
    x[:5] = np.nan
    with pm.Model():
        full = pm.Bernoulli("x", pm.Beta("p", 1, 1), observed=x)
        pm.Normal("y", pm.Normal("b") * full, 1, observed=y)
        fit = pma.find_mle()
    p, b = float(fit.estimate["p"]), float(fit.estimate["b"])
    both = np.log([[1 - p], [p]]) + stats.norm.logpdf(y, [[0], [b]])
    possible = np.isnan(x) | (x == [[0], [1]])
    assert fit.logp == approx(special.logsumexp(both, 0, b=possible).sum())
    assert p == approx(special.softmax(np.where(possible, both, -np.inf), 0)[1].mean(), abs=1e-6)


def test_the_core_needs_no_optional_package():
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "bambi", "distributed"]))
import pymc as pm, pymc_asymptotics as pma
with pm.Model():
    pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    assert pma.diagnose(progressbar=False).checks and pma.laplace(progressbar=False)
    pma.profile("rate").plot()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "`plot` extra" in run.stderr.splitlines()[-1]


def test_private_names_of_other_libraries_are_used_in_one_module():
    package, users = Path(pma.__file__).parent, set()
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
                if any(name.startswith("_") for name in names):
                    users.add(path.relative_to(package).as_posix())
    assert users == {"graph/compat.py"}
