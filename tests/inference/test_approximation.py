"""`laplace`, against conjugate posteriors."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma

pytestmark = [
    pytest.mark.usefixtures("no_compiler"),
    pytest.mark.filterwarnings(
        "error::RuntimeWarning", "error::pymc_asymptotics.AsymptoticsWarning"
    ),
]
QUIET = {"random_seed": 1, "progressbar": False}

rng = np.random.default_rng(7)
X = rng.normal(size=(20, 2))
Y = X @ [1, -1] + rng.normal(size=20)


def binomial(successes):
    with pm.Model() as model:
        pm.Binomial("y", 8, pm.Beta("p", 1, 1), observed=successes)
    return pma.wrap(model)


def assert_moments(draws, mean, sd):
    draws = draws.values[0]
    assert (draws.mean(0) - mean) / sd == approx(0, abs=0.06)
    assert draws.std(0) / sd == approx(1, abs=0.08)


@pytest.fixture(scope="module")
def linear():
    with pm.Model(coords={"term": ["age", "dose"]}) as model:
        b = pm.Normal("b", dims="term")
        pm.Deterministic("total", b.sum())
        pm.Normal("y", pm.Data("x", X) @ b, observed=Y)
    return pma.wrap(model)


@pytest.mark.parametrize("correction", ["auto", None])
@pytest.mark.parametrize("scale", ["unconstrained", "natural"])
def test_a_normal_posterior_is_exact(linear, correction, scale):
    result = pma.laplace(linear, draws=4000, correction=correction, scale=scale, **QUIET)
    covariance = np.linalg.inv(X.T @ X + np.eye(2))
    mean, evidence = covariance @ X.T @ Y, stats.multivariate_normal(cov=X @ X.T + np.eye(20))
    assert list(result.fit.rows.values) == ["b[age]", "b[dose]"]
    assert result.fit.mean_vector.values == approx(mean)
    assert result.fit.covariance_matrix.values == approx(covariance)
    assert result.fit.log_evidence.item() == approx(evidence.logpdf(Y), abs=0.01)
    assert_moments(result.posterior["b"], mean, np.sqrt(np.diag(covariance)))
    assert result.posterior["total"].values == approx(result.posterior["b"].sum("term").values)


def test_the_plain_normal_includes_the_jacobian():
    fit = pma.laplace(binomial(0), correction=None, **QUIET).fit
    assert fit.mean_vector.item() == approx(special.logit(0.1))
    assert fit.covariance_matrix.item() == approx(1 / 0.9, 1e-5)


def test_the_correction_recovers_a_skewed_posterior():
    result, exact = pma.laplace(binomial(0), draws=4000, **QUIET), stats.beta(1, 9)
    assert_moments(result.posterior["p"], exact.mean(), exact.std())
    assert result.fit.log_evidence.item() == approx(-np.log(9), abs=0.03)
    assert result.fit.attrs["estimated_error"] < 0.05


def test_the_textbook_normal_warns_of_mass_outside_the_support():
    with pytest.warns(pma.AsymptoticsWarning, match="outside"):
        fit = pma.laplace(binomial(1), correction=None, scale="natural", **QUIET).fit
    assert fit.mean_vector.item() == approx(1 / 8)
    assert fit.covariance_matrix.item() == approx(7 / 8**3, 1e-5)


def test_transforms_keep_their_priors():
    """With no data, a wrong Jacobian shows as wrong prior moments."""
    with pm.Model():
        pm.Dirichlet("simplex", [2.0, 3, 5])
        pm.ZeroSumNormal("zero_sum", shape=3)
        pm.Normal("ordered", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Uniform("below", 0, pm.Uniform("limit", 0, 1))
        pm.Gamma("untransformed", 30, 1, default_transform=None)
        draws = pma.laplace(pma.wrap(latent=[]), draws=4000, **QUIET).posterior
    simplex = stats.dirichlet([2, 3, 5])
    assert_moments(draws["simplex"], simplex.mean(), np.sqrt(simplex.var()))
    assert_moments(draws["zero_sum"], 0, np.sqrt(2 / 3))
    assert_moments(draws["ordered"], np.array([-1, 1]) / np.sqrt(np.pi), np.sqrt(1 - 1 / np.pi))
    assert_moments(draws["below"], 1 / 4, np.sqrt(7) / 12)
    assert_moments(draws["untransformed"], 30, np.sqrt(30))


def test_a_wishart_posterior():
    with pm.Model():
        pm.MvNormal("y", np.zeros(2), tau=pm.Wishart("w", nu=4, V=np.eye(2)), observed=X)
        draws = pma.laplace(draws=4000, **QUIET).posterior
    exact = stats.wishart(24, np.linalg.inv(np.eye(2) + X.T @ X))
    assert_moments(draws["w"], exact.mean(), np.sqrt(exact.var()))


def test_a_flat_prior_has_no_evidence():
    with pm.Model():
        pm.Normal("y", pm.Flat("m"), observed=Y)
        result = pma.laplace(draws=4000, **QUIET)
    assert_moments(result.posterior["m"], Y.mean(), 20**-0.5)
    assert np.isnan(result.fit.log_evidence.item())


def test_an_improper_posterior_raises():
    with pm.Model(), pytest.raises(pma.AsymptoticsError, match=r"improper|does not integrate"):
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=Y)
        pma.laplace(**QUIET)


def test_several_modes_are_announced():
    with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="2 modes"):
        pm.Normal("y", pm.Normal("a", 0, 3) ** 2, 0.5, observed=[4.0])
        draws = pma.laplace(**QUIET).posterior["a"].values
    assert np.abs(draws).mean() == approx(1.985, abs=0.02)


def test_results_are_reproducible_and_can_be_saved(linear, tmp_path):
    first, second = (pma.laplace(linear, draws=50, **QUIET) for _ in range(2))
    first.to_netcdf(tmp_path / "posterior.nc")
    with xr.open_datatree(tmp_path / "posterior.nc") as saved:
        assert saved.posterior.equals(second.posterior)
        assert saved.observed_data["y"].values == approx(Y)
        assert saved.constant_data["x"].values == approx(X)


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"correction": "yes"}, {"scale": "log"}, {"var_names": ["none"]}]
)
def test_bad_options(linear, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pma.laplace(linear, **options)


def test_a_margin_with_infinite_mass_raises_although_the_mode_is_regular():
    with pm.Model(), pytest.raises(pma.ModelError, match="does not integrate"):
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=[1, 2.5])
        pma.laplace(random_seed=1, progressbar=False)


def test_more_coefficients_than_rows_have_a_posterior_though_no_joint_mode():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 20)), rng.normal(0, 6, size=8)
    with pm.Model():
        pm.Normal("y", x @ pm.Normal("beta", shape=20), pm.HalfNormal("sigma", 3), observed=y)
        sigma = pma.laplace(draws=4000, random_seed=1, progressbar=False)["posterior"]["sigma"]
    grid = np.linspace(0.01, 15, 600)
    weights = stats.norm.pdf(grid, 0, 3) * [
        stats.multivariate_normal(cov=x @ x.T + s**2 * np.eye(8)).pdf(y) for s in grid
    ]
    assert float(sigma.mean()) == approx(np.average(grid, weights=weights), abs=0.1)


def test_many_slight_skews_add_up_to_a_long_shift():
    rng = np.random.default_rng(0)
    counts = rng.poisson(400, size=300)
    # The first parameter is the sum of the log rates, so its mean is far from its mode.
    mixing = np.linalg.qr(np.column_stack([np.ones(300), rng.normal(size=(300, 299))]))[0]
    with pm.Model():
        pm.Poisson("y", pm.math.exp(mixing @ pm.Normal("b", 0, 1e4, shape=300)), observed=counts)
        idata = pma.laplace(random_seed=1, progressbar=False)
    mean, sd = special.digamma(counts) @ mixing, np.sqrt(special.polygamma(1, counts) @ mixing**2)
    assert abs(idata["fit"]["mean_vector"][0] - mean[0]) > 0.4 * sd[0]
    assert idata["fit"].attrs["correction"] == "skewness"
    draws = idata["posterior"]["b"].values[0]
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.05
    assert draws.std(0) == approx(sd, rel=0.03)


@pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")
def test_latents_that_are_far_from_normal_are_sampled_with_the_parameters():
    """Empty cells of a Dirichlet have long tails, which a correction at the mode cannot see."""
    rng = np.random.default_rng(1)
    y = rng.multinomial(30, rng.dirichlet(np.full(6, 0.3), 15))
    with pm.Model():
        p = pm.Dirichlet("p", np.ones(6) * pm.Exponential("a", 1), shape=(15, 6))
        pm.Multinomial("y", 30, p, observed=y)
        idata = pma.laplace(random_seed=0, progressbar=False)
    a = np.arange(0.01, 2, 0.002)
    heights = stats.dirichlet_multinomial.logpmf(y, a[:, None, None] * np.ones(6), 30).sum(1) - a
    weights = special.softmax(heights)
    mean, sd = weights @ a, np.sqrt(np.cov(a, aweights=weights, ddof=0))
    assert idata.posterior["a"].mean() == approx(
        mean, abs=2 * idata["fit"].attrs["estimated_error"] * sd
    )
    assert idata["fit"].attrs["estimated_error"] < 0.1
    evidence = special.logsumexp(heights) + np.log(0.002)
    assert idata["fit"]["log_evidence"] == approx(evidence, abs=0.3)


@pytest.mark.filterwarnings("error::pymc_asymptotics.AsymptoticsWarning")
def test_an_angle_is_not_said_to_have_infinite_variance():
    with pm.Model():
        pm.VonMises("y", pm.VonMises("mu", 0, 0.1), 1, observed=[3.0, -2.9, 2.5, 2.8, -3.1, 2.2])
        mu = pma.laplace(random_seed=0, progressbar=False).posterior["mu"]
    assert np.abs(np.angle(np.exp(1j * mu).mean())) == approx(2.85, abs=0.1)


def wide_regression(rows, columns):
    """The model, and sigma's exact posterior mean, sd and log evidence, on a grid."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=(rows, columns))
    y = rng.normal(x @ rng.normal(0, 0.1, columns))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", shape=columns), pm.HalfNormal("sigma"), observed=y)
    eigenvalues, vectors = np.linalg.eigh(x @ x.T)
    grid, step = np.linspace(0.3, 2, 2000, retstep=True)
    spread = np.sqrt(np.maximum(eigenvalues, 0) + grid[:, None] ** 2)
    density = stats.norm.logpdf(y @ vectors, 0, spread).sum(1) + stats.halfnorm.logpdf(grid)
    weights = special.softmax(density)
    mean = weights @ grid
    evidence = special.logsumexp(density) + np.log(step)
    return model, mean, np.sqrt(weights @ (grid - mean) ** 2), evidence


@pytest.mark.parametrize("rows, columns", [(1500, 150), (900, 80), (600, 200), (520, 410)])
@pytest.mark.slow
def test_a_scale_that_many_coefficients_push_far_from_its_mode(rows, columns):
    model, mean, sd, evidence = wide_regression(rows, columns)
    idata = pma.laplace(model, random_seed=1, progressbar=False)
    sigma = idata.posterior["sigma"]
    assert abs(sigma.mean() - mean) < 0.12 * sd
    assert float(sigma.std()) == approx(sd, rel=0.1)
    assert float(idata["fit"]["log_evidence"]) == approx(evidence, abs=0.3)


@pytest.mark.slow
def test_hundreds_of_skewed_parameters_and_their_evidence():
    y, grid = np.random.default_rng(0).poisson(1, 400), np.linspace(-25, 8, 3301)
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("b", 0, 3, shape=400)), observed=y)
        idata = pma.laplace(random_seed=1, progressbar=False)
    density = stats.norm.logpdf(grid, 0, 3) + stats.poisson.logpmf(y[:, None], np.exp(grid))
    weights = special.softmax(density, 1)
    mean = weights @ grid
    sd = np.sqrt(weights @ grid**2 - mean**2)
    assert np.abs((idata.posterior["b"].values[0].mean(0) - mean) / sd).max() < 0.2
    evidence = (special.logsumexp(density, 1) + np.log(0.01)).sum()
    assert float(idata["fit"]["log_evidence"]) == approx(evidence, abs=1)
