"""Corrections of a normal approximation, and tails, against closed forms."""

import numpy as np
import pytest
from closed_forms import Formula, LogGamma

from pymc_asymptotics.numerics.posterior.emulator import emulate
from pymc_asymptotics.numerics.posterior.skewness import shifted
from pymc_asymptotics.numerics.posterior.tails import tail_powers
from pymc_asymptotics.numerics.sampling.proposal import Normal


def test_skewness_moves_the_mode_to_the_mean():
    target = LogGamma(80, 120, 160, 200, 300)
    sample = shifted(target, target.normal, np.random.default_rng(0), 2000, 0.05)
    assert np.abs((target.mode - target.mean) / target.sd).max() > 0.05
    assert (sample.draws.mean(0) - target.mean) / target.sd == pytest.approx(0, abs=0.005)
    assert sample.draws.std(0) == pytest.approx(target.sd, rel=0.02)
    assert sample.log_evidence == pytest.approx(target.log_mass, abs=0.02)


def test_skewness_declines_a_target_far_from_normal():
    target = LogGamma(0.5, 1, 1, 2)
    assert shifted(target, target.normal, np.random.default_rng(0), 1000, 0.05) is None


def test_emulator_is_as_accurate_as_it_says():
    target, rng = LogGamma(4, 9), np.random.default_rng(0)
    spline, error = emulate(target.values, target.normal, rng, 0.05, 300)
    x = np.log(rng.gamma([4, 9], size=(2000, 2)))
    assert error < 0.05 and np.std(spline(x) - target.values(x)) < 0.05


@pytest.mark.parametrize("power", [0.5, 2, 5])
def test_power_of_a_students_tail(power):
    student = Formula(lambda x: -power / 2 * np.log(1 + x**2).sum(-1), 1)
    normal = Normal.at_mode(np.zeros(1), np.eye(1) / np.sqrt(power), 0.0)
    found = tail_powers(student, normal, np.array([0]), np.zeros(1, bool))
    assert found == pytest.approx(power, rel=0.02)
