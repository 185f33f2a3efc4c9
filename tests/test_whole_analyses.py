"""Steps of ordinary analyses, each against a closed form."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_asymptotics as pma
from pymc_asymptotics.graph.evaluate.special import clip


def test_a_left_censored_draw_is_raised_to_its_limit():
    x = np.array([-2.0, 0.5, 3.0])
    assert clip(x, 1.0, x).tolist() == pt.clip(x, 1.0, x).eval().tolist() == [1, 1, 3]


def test_a_ratio_gets_fiellers_limits():
    rng = np.random.default_rng(0)
    a, b = rng.normal(2, 1, 16), rng.normal(1, 1, 16)
    with pm.Model():
        pm.Normal("ya", pm.Flat("a"), 1, observed=a)
        pm.Normal("yb", pm.Flat("b"), 1, observed=b)
        [row] = pma.find_mle().contrast("a / b").itertuples()
    k = stats.chi2.ppf(0.95, 1) / 16
    limits = np.sort(np.roots([b.mean() ** 2 - k, -2 * a.mean() * b.mean(), a.mean() ** 2 - k]))
    assert [row.lower, row.upper] == pytest.approx(limits, rel=0.02)


def test_a_difference_of_risks_may_be_negative():
    arm = np.array([0, 1])
    with pm.Model():
        risk = pm.Deterministic("risk", pm.math.sigmoid(pm.Flat("a") + pm.Flat("b") * arm))
        pm.Binomial("y", 2000, risk, observed=[800, 810])
        [row] = pma.find_mle().contrast("risk[1] - risk[0]").itertuples()
    half = 1.96 * np.sqrt((0.4 * 0.6 + 0.405 * 0.595) / 2000)
    assert [row.lower, row.upper] == pytest.approx([0.005 - half, 0.005 + half], abs=5e-4)
