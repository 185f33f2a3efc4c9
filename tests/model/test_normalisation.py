"""Densities that PyMC leaves unnormalised, against SciPy and closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats

import pymc_asymptotics as pma
from pymc_asymptotics.model.normalisation import log_prior_mass

LINKS = sum(np.eye(9, k=k, dtype=int) for k in (-3, -1, 1, 3))
LAPLACIAN = np.diag(LINKS.sum(0)) - LINKS
Y = np.random.default_rng(1).normal(0, 2, (2, 9))
ORDERED = pm.distributions.transforms.ordered


@pytest.mark.parametrize("links", [LINKS, sparse.csr_matrix(LINKS * 1.0)])
def test_an_observed_car(links):
    with pm.Model():
        pm.CAR("y", np.zeros(9), links, 0.6, pm.HalfNormal("tau"), observed=Y[0])
        fit = pma.find_mle(covariance="expected")
    tau = fit.estimate["tau"].item()
    covariance = np.linalg.inv(tau * (LAPLACIAN + 0.4 * LINKS))
    assert fit.logp == pytest.approx(stats.multivariate_normal(None, covariance).logpdf(Y[0]))
    assert fit.se["tau"].item() == pytest.approx(tau * np.sqrt(2 / 9), rel=0.15)


def test_an_icar_with_its_own_scale():
    with pm.Model(), pytest.warns(pma.AsymptoticsWarning, match="ICAR"):
        pm.Normal("y", pm.ICAR("u", LINKS, pm.HalfNormal("s")), 0.5, observed=Y[0])
        fit = pma.find_mle()
    covariance = fit.estimate["s"].item() ** 2 * np.linalg.pinv(LAPLACIAN) + 1e-6 + np.eye(9) / 4
    assert fit.logp == pytest.approx(stats.multivariate_normal(None, covariance).logpdf(Y[0]))


@pytest.mark.parametrize(
    ("mu", "mass"),
    [(0.0, 1 / 2), ([0.0, 1.0], stats.norm.cdf(0.5**0.5)), ([3.0, 0.0], stats.norm.sf(4.5**0.5))],
)
def test_the_mass_of_an_ordered_prior(mu, mass):
    with pm.Model():
        pm.Normal("c", mu, shape=2, transform=ORDERED, initval=[0, 1])
        assert log_prior_mass(pma.wrap().snapshot) == pytest.approx(np.log(mass), abs=0.05)


def test_the_evidence_of_an_ordered_prior_alone_is_one():
    with pm.Model():
        pm.Normal("c", [-1, 0, 1], transform=ORDERED)
        fit = pma.laplace(random_seed=0, progressbar=False)["fit"]
    assert fit["log_evidence"].item() == pytest.approx(0, abs=0.05)
