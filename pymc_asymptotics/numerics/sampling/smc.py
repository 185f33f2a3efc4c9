"""Sequential Monte Carlo from an approximation to its target, for when weights alone fail."""

from collections.abc import Callable

import numpy as np

from pymc_asymptotics.numerics.objective import Differentiable
from pymc_asymptotics.numerics.sampling.bridge import log_evidence, tempered_chains
from pymc_asymptotics.numerics.sampling.importance import effective_size, resample
from pymc_asymptotics.numerics.sampling.proposal import Proposal, matched, rescaled
from pymc_asymptotics.numerics.sampling.sample import Sample

SECONDS = 30.0  # estimated work after which the run stops and reports what it has
METHOD = "sequential Monte Carlo"


def temper(
    objective: Differentiable,
    proposal: Proposal,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
    most_tempered: int = 250,
) -> Sample:
    """Beyond `most_tempered` dimensions a metric fitted at each stage closes in on the chains.

    There they start on the target itself, in the proposal's metric.
    """
    cost = objective.cost
    each = cost.gradient + 2e-8 * objective.size * (1 + 0.01 * objective.size)
    count = int(np.clip(0.004 / each, np.clip(3 * objective.size, 100, 300), 1000))
    adaptable = objective.size <= most_tempered
    count = count if adaptable else 100
    allowance = max(SECONDS / (count * each + cost.call), 200)
    x, frame = proposal.draw(rng, count), max(proposal.parts, key=lambda part: part.log_mass)
    beta, step, spent = 0.0 if adaptable else 1.0, 0.5, 0

    while beta < 1:
        ratios, rise = objective.values(x) - proposal.values(x), 1 - beta
        if not np.isfinite(ratios).any():
            return Sample(np.tile(frame.mean, (draws, 1)), METHOD, np.nan, np.inf, 1)
        while effective_size(rise * ratios) < 0.6 * np.isfinite(ratios).sum() and spent < allowance:
            rise *= 0.7
        beta = 1.0 if rise == 1 - beta else beta + rise
        x = x[resample(rng, rise * ratios, count)]
        frame = matched(frame, x, np.ones(count))
        sampler = tempered_chains(objective, proposal, beta, frame, x, step)
        for _ in range(2):
            sampler.move(rng)
        x, step, spent = frame.place(sampler.z), sampler.step, spent + sampler.evaluations
        advance()

    sweeps = max(-(-2 * draws // count), 8)
    while True:  # the earlier runs are warm-up for the last
        frame = matched(frame, x, np.ones(len(x))) if adaptable else rescaled(frame, x)
        sampler = tempered_chains(objective, proposal, 1, frame, x[-count:], step)
        path, levels, diverged = [], [], 0.0
        for _ in range(sweeps):
            diverged += sampler.move(rng).mean() / sweeps
            path.append(frame.place(sampler.z))
            levels.append(sampler.values)
            advance()
        x, step, spent = np.vstack(path), sampler.step, spent + sampler.evaluations
        effective, drift = _mixing(np.array(path))
        # A spread that is slightly off in every coordinate shows only in the density.
        drift = max(drift, _mixing(np.array(levels)[..., None])[1])
        warm = adaptable or spent > sampler.evaluations
        settled = warm and drift < 0.1 and effective > max(0.7 * draws, 3 * count)
        if settled or spent + 2 * sampler.evaluations > allowance:
            break
        # Where the target is much steeper than the metric, a walker can stay for ever.
        moving = np.flatnonzero((path[0] != path[-1]).any(1))
        if not adaptable and len(moving):
            frozen = np.setdiff1d(np.arange(count), moving)
            x[frozen - count] = path[-1][rng.choice(moving, len(frozen))]
        sweeps *= 2
    stuck = 0.25 if effective < 1.5 * count else min(5 * diverged, 0.25)
    evidence = log_evidence(objective, frame, np.array(path), step, rng)
    chosen = rng.permutation(np.linspace(0, len(x) - 1, draws).astype(int))
    return Sample(
        np.stack(path, 1).reshape(x.shape)[chosen],  # by chain, so that each is thinned evenly
        METHOD,
        evidence,
        max(2 / np.sqrt(effective), drift, stuck, 0.25 * np.isnan(evidence)),
        min(1 / (1 / effective + 0.5 / draws), draws),
    )


def _mixing(path: np.ndarray) -> tuple[float, float]:
    """The worst effective size across coordinates, and any drift beyond its noise."""
    sweeps, count, _ = path.shape
    standard = (path - path.mean((0, 1))) / (path.std((0, 1)) + 1e-300)
    between = standard.mean(0).var(0)
    change = standard[sweeps // 2 :].mean(0) - standard[: sweeps // 2].mean(0)
    drift = np.abs(change.mean(0)) - 3 * change.std(0) / np.sqrt(count)
    return float(count / max(between.max(), 1 / sweeps)), float(max(drift.max(), 0))
