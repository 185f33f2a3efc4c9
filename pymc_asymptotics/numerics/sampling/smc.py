"""Sequential Monte Carlo from an approximation to its target, for when weights alone fail."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_asymptotics.numerics.objective import Differentiable
from pymc_asymptotics.numerics.sampling.bridge import tempered_chains
from pymc_asymptotics.numerics.sampling.importance import effective_size, resample
from pymc_asymptotics.numerics.sampling.population import Population, chain_count
from pymc_asymptotics.numerics.sampling.proposal import Proposal, matched
from pymc_asymptotics.numerics.sampling.sample import Sample

METHOD = "sequential Monte Carlo"
MANY = 300  # chains that can share themselves out between modes
MOST_STAGES = 30


def temper(
    objective: Differentiable,
    proposal: Proposal,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
    tolerance: float = 0.05,
) -> Sample:
    """Stages weigh one region against another. A few chains around one mode need only the first."""
    count = max(chain_count(objective), MANY * (len(proposal.parts) > 1))
    frame = max(proposal.parts, key=lambda part: part.log_mass)
    x, beta, step = proposal.draw(rng, max(count, min(4 * count, MANY))), 0.0, 0.5
    for stage in range(MOST_STAGES):
        ratios, rise = objective.values(x) - proposal.values(x), 1 - beta
        if not np.isfinite(ratios).any():
            return Sample(np.tile(frame.mean, (draws, 1)), METHOD, np.nan, np.inf, 1)
        last = stage == MOST_STAGES - 1
        while effective_size(rise * ratios) < 0.5 * np.isfinite(ratios).sum() and not last:
            rise *= 0.7
        x = x[resample(rng, rise * ratios, count)]
        if rise == 1 - beta or count < MANY:
            break
        beta, frame = beta + rise, matched(frame, x, np.ones(count))
        sampler = tempered_chains(objective, proposal, beta, frame, x, step)
        for _ in range(2):
            sampler.move(rng)
        x, step = frame.place(sampler.z), sampler.step
        advance()
    sample = Population(objective, frame, x, rng, advance, step).sample(draws, tolerance)
    return replace(sample, method=METHOD)
