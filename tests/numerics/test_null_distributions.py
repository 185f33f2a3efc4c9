"""Chi-bar-square tails and weights against closed forms."""

import numpy as np
import pytest
from scipy import stats

from pymc_asymptotics.numerics.null_distributions import ChiBarSquare, cone_weights, project


def test_tails_and_means():
    assert ChiBarSquare(2).sf(5) == pytest.approx(np.exp(-2.5))
    one_sided = ChiBarSquare(1, (0.5, 0.5))
    assert one_sided.sf(4) == pytest.approx(stats.norm.sf(2))
    assert (one_sided.sf(0), one_sided.mean) == (1, 0.5)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_independent_edges_have_binomial_weights(size):
    expected = stats.binom.pmf(np.arange(size + 1), size, 0.5)
    found = cone_weights(np.diag(np.arange(1.0, size + 1)))
    assert found == pytest.approx(expected, abs=1e-12 if size < 4 else 0.01)


@pytest.mark.parametrize("stirling", [[2, 3, 1], [6, 11, 6, 1], [24, 50, 35, 10, 1]])
def test_ordered_means_have_stirling_weights(stirling):
    steps = np.diff(np.eye(len(stirling)), axis=0)
    expected = np.array(stirling) / sum(stirling)
    found = cone_weights(steps @ steps.T)
    assert found == pytest.approx(expected, abs=1e-12 if len(stirling) < 5 else 0.01)


def test_projection_is_the_conditional_mean():
    nearest, distance = project(np.array([-1.0, 2.0]), np.array([[1, 0.5], [0.5, 1]]))
    assert (*nearest, distance) == pytest.approx((0, 2.5, 1))
