"""Samplers against the moments and integrals of log-gamma and Pareto distributions."""

import numpy as np
import pytest
from closed_forms import LogGamma
from scipy import stats

from pymc_asymptotics.numerics.sampling import bridge, importance
from pymc_asymptotics.numerics.sampling.hmc import Chains
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal
from pymc_asymptotics.numerics.sampling.smc import temper

SHAPES = 1.5, 3, 10
TARGET = LogGamma(*SHAPES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_moments(mean, sd):
    assert (mean - TARGET.mean) / TARGET.sd == pytest.approx(0, abs=0.08)
    assert sd == pytest.approx(TARGET.sd, rel=0.08)


def test_importance_sampling(rng):
    weighted = importance.adapt(TARGET.values, [TARGET.normal], rng, 4000)
    assert_moments(*importance.moments(weighted.points, weighted.log_weights))
    assert weighted.log_evidence == pytest.approx(TARGET.log_mass, abs=0.03)


def test_effective_size():
    assert importance.effective_size(np.log([1, 1, 2]) + 900) == pytest.approx(16 / 6)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_shape(shape):
    weights = stats.genpareto.ppf((np.arange(20_000) + 0.5) / 20_000, shape)
    assert importance.smooth_tail(np.log(weights))[1] == pytest.approx(shape, abs=0.05)


def test_resampling_rounds_each_expected_count(rng):
    weights = rng.dirichlet(np.ones(30))
    counts = np.bincount(importance.resample(rng, np.log(weights), 500), minlength=30)
    assert np.abs(counts - 500 * weights).max() < 1


def test_hamiltonian_moves_reach_the_target(rng):
    normal = TARGET.normal

    def gradients(z):
        values, slopes = TARGET.gradients(normal.place(z))
        return values, slopes @ normal.root

    chains = Chains(gradients, rng.normal(size=(3000, 3)))
    with np.errstate(all="ignore"):
        for _ in range(25):
            chains.move(rng)
    x = normal.place(chains.z)
    assert_moments(x.mean(0), x.std(0))


def test_tempering_from_a_poor_proposal(rng):
    poor = Normal(TARGET.mode + 2, TARGET.normal.root / 2)
    with np.errstate(all="ignore"):
        sample = temper(TARGET, Proposal([poor], 5), rng, 2000, lambda: None)
    assert_moments(sample.draws.mean(0), sample.draws.std(0))
    assert sample.log_evidence == pytest.approx(TARGET.log_mass, abs=0.1)


def test_bridge_from_exact_draws(rng):
    path = np.log(rng.gamma(SHAPES, size=(10, 200, 3)))
    found = bridge.log_evidence(TARGET, TARGET.normal, path, 0.5, rng)
    assert found == pytest.approx(TARGET.log_mass, abs=0.05)
