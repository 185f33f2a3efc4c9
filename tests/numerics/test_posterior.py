"""Corrections of a normal approximation, and tails, against closed forms."""

import numpy as np
import pytest
from closed_forms import Formula, LogGamma
from scipy import special, stats

from pymc_asymptotics.numerics.posterior.emulator import emulate
from pymc_asymptotics.numerics.posterior.skewness import shifted
from pymc_asymptotics.numerics.posterior.tails import tail_powers
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws, adapt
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
    x = np.log(rng.gamma([4, 9], size=(20_000, 2)))
    weights = special.softmax(spline(x) - target.values(x))
    assert np.abs((weights @ x - x.mean(0)) / target.sd).max() < error < 0.05


def test_a_warp_inverts_and_takes_out_a_funnel():
    rng, scales = np.random.default_rng(0), np.array([False, True])
    log_scale = np.log(rng.gamma(2, size=4000)) / 2
    x = np.column_stack([rng.normal(3, np.hypot(0.3, np.exp(log_scale))), log_scale])

    def funnel(x):
        spread = np.hypot(0.3, np.exp(x[:, 1]))
        return stats.norm.logpdf(x[:, 0], 3, spread) + stats.loggamma.logpdf(x[:, 1], 2, scale=0.5)

    start = [Normal(x.mean(0), np.diag(x.std(0)))]
    plain, warped = (adapt(funnel, start, rng, 4000, own) for own in (None, scales))
    proposal = WeightedDraws.first(funnel, start, rng, 4000).refitted(scales)
    assert proposal.warp.backward(proposal.warp.forward(x)[0]) == pytest.approx(x)
    assert WeightedDraws.draw(funnel, proposal, rng, 4000).efficiency > max(plain.efficiency, 0.85)
    assert warped.log_evidence == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("power", [0.5, 2, 5])
def test_power_of_a_students_tail(power):
    student = Formula(lambda x: -power / 2 * np.log(1 + x**2).sum(-1), 1)
    normal = Normal.at_mode(np.zeros(1), np.eye(1) / np.sqrt(power), 0.0)
    found = tail_powers(student, normal, np.array([0]), np.zeros(1, bool))
    assert found == pytest.approx(power, rel=0.02)
