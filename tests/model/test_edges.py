"""Observations on the edge of their support."""

import numpy as np
import pymc as pm
import pytest

import pymc_asymptotics as pma

Y = np.array([0.3, 0.0, 0.6, 0.8, 0.1, 0.5])
REFUSED = {
    "Beta": lambda k: pm.Beta("share", 2, k, observed=1 - Y),
    "Kumaraswamy": lambda k: pm.Kumaraswamy("share", k, 2, observed=Y),
    "Gamma": lambda k: pm.Gamma("share", mu=k, sigma=1, observed=Y),
    "censored": lambda k: pm.Censored("share", pm.Weibull.dist(k, 1), None, 0.8, observed=Y),
    "truncated": lambda k: pm.Truncated("share", pm.Gamma.dist(k, 1), upper=2, observed=Y),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_edge_under_a_free_shape_is_named(name):
    with pm.Model():
        REFUSED[name](pm.HalfNormal("k"))
        with pytest.raises(pma.ModelError, match=r"'share' is exactly . at 1 of 6 .* \[1\]"):
            pma.find_mle()


def test_an_edge_with_a_finite_density_is_kept():
    with pm.Model():
        pm.Gamma("y", 1, pm.HalfNormal("rate"), observed=Y)
        assert pma.find_mle().estimate["rate"].item() == pytest.approx(1 / Y.mean())


def test_censoring_at_the_edge_is_no_observation_of_it():
    found = []
    for y in (Y, Y[Y > 0]):
        with pm.Model():
            life = pm.Weibull.dist(pm.HalfNormal("k"), 1)
            pm.Censored("y", life, None, np.where(y > 0, np.inf, 0), observed=y)
            found.append(pma.find_mle().logp)
    assert found[0] == pytest.approx(found[1])
