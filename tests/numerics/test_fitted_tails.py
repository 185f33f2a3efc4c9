import numpy as np
import pytest
from pytest import approx
from scipy import stats

from pymc_asymptotics.numerics.fitted_tails import Bartlett, PeaksOverThreshold, control_weights
from pymc_asymptotics.numerics.null_distributions import ChiBarSquare


@pytest.mark.parametrize(("p", "tolerance"), [(0.03, 0.1), (1e-4, 0.4)])
def test_a_heavy_tailed_statistic_follows_its_likelihood_ratio(p, tolerance):
    """t squared with 10 degrees of freedom, beside 12 log(1 + t**2 / 10)."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=8000)
    wald = z**2 / rng.chisquare(10, 8000) * 10
    tail = Bartlett(wald, 12 * np.log1p(wald / 10), z**2 - 1, 1)
    assert tail(stats.f.isf(p, 1, 10))[0] == approx(p, tolerance)


def test_a_tail_is_followed_beyond_the_last_simulation():
    values = 0.8 * np.maximum(np.random.default_rng(1).normal(size=4000), 0) ** 2
    p, error = PeaksOverThreshold(values, ChiBarSquare(1, (0.5, 0.5)))(0.8 * 4**2)
    assert abs(np.log(p / stats.norm.sf(4))) < 2 * error < 0.7


def test_a_control_gets_its_mean_unless_it_is_plainly_off_centre():
    control = np.random.default_rng(2).normal([[0], [1]], size=(2, 100))
    weights = control_weights(control)
    assert weights.sum(1) == approx(1)
    assert np.vecdot(weights, control) == approx([0, control[1].mean()])
