"""Files written by release 0.1.0 open whole, and today's results have their layout."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_asymptotics as pma

COUNTS, EXPOSURE = np.array([3, 1, 4, 12]), np.arange(1.0, 5.0)
PRIOR, POSTERIOR = stats.gamma(2), stats.gamma(22, scale=1 / 11)


def stored(name):
    tree = xr.load_datatree(Path(__file__).parent / "stored" / f"{name}.nc")
    for group in tree.subtree:
        assert group.attrs["inference_library"] == "pymc_asymptotics"
        assert group.attrs["inference_library_version"] == "0.1.0"
        assert group.attrs["format_version"] == 1
    return tree


def log_likelihood(rate):
    return stats.poisson.logpmf(COUNTS, np.multiply.outer(rate, EXPOSURE))


def layout(tree):
    return {
        group.path: (
            set(group.attrs),
            {name: (x.dims, x.shape, x.dtype.kind) for name, x in group.variables.items()},
            {name: x.values.tolist() for name, x in group.coords.items()},
        )
        for group in tree.subtree
    }


def test_stored_posterior():
    tree = stored("laplace")
    groups = {"posterior", "fit", "log_likelihood", "observed_data", "constant_data"}
    assert set(tree.children) == groups
    fit, rate = tree["fit"], tree["posterior"]["rate"].values
    assert (fit.attrs["correction"], fit.attrs["scale"]) == ("importance sampling", "unconstrained")
    assert fit["mean_vector"].sel(rows="rate_log__").item() == pytest.approx(np.log(2), abs=1e-5)
    assert fit["covariance_matrix"].item() == pytest.approx(1 / 22, rel=1e-4)
    evidence = log_likelihood(2).sum() + PRIOR.logpdf(2) - POSTERIOR.logpdf(2)
    assert fit["log_evidence"].item() == pytest.approx(evidence, abs=0.02)
    assert stats.kstest(rate.ravel(), POSTERIOR.cdf).pvalue > 0.05
    assert tree["log_likelihood"]["counts"].values == pytest.approx(log_likelihood(rate))
    assert tree["observed_data"]["counts"].values.tolist() == COUNTS.tolist()
    assert tree["constant_data"]["exposure"].values.tolist() == EXPOSURE.tolist()


def test_stored_estimate():
    tree = stored("find_mle")
    assert set(tree.children) == {"posterior", "standard_error", "fit"}
    fit = tree["fit"]
    assert (fit.attrs["objective"], fit.attrs["covariance"]) == ("likelihood", "observed")
    assert tree["posterior"]["rate"].item() == fit["mean_vector"].item() == pytest.approx(2)
    assert tree["standard_error"]["rate"].item() == pytest.approx(np.sqrt(0.2), rel=1e-5)
    assert fit["covariance_matrix"].item() == pytest.approx(0.2, rel=1e-5)
    assert fit["logp"].item() == pytest.approx(log_likelihood(2).sum())


@pytest.mark.parametrize("name", ["laplace", "find_mle"])
def test_layout_is_unchanged(name, tmp_path):
    with pm.Model(coords={"site": list("abcd")}):
        exposure = pm.Data("exposure", EXPOSURE, dims="site")
        pm.Poisson("counts", pm.Gamma("rate", 2, 1) * exposure, observed=COUNTS, dims="site")
        if name == "laplace":
            tree = pma.laplace(draws=200, log_likelihood=True, random_seed=1, progressbar=False)
        else:
            tree = pma.find_mle().to_datatree()
    tree.to_netcdf(tmp_path / "today.nc")
    today = xr.load_datatree(tmp_path / "today.nc")
    assert layout(today) == layout(stored(name))
    assert today.attrs["format_version"] == 1
