"""A budget chooses how much is done, and never nothing."""

import pytest

from pymc_asymptotics.numerics.budget import afford


@pytest.mark.parametrize(("each", "steps"), [(0.03, 33), (1e9, 2), (float("inf"), 2), (0, 100)])
def test_steps_stay_within_the_jobs_limits(each, steps):
    assert afford(1.0, each, at_least=2, at_most=100) == steps
