"""Sequential Monte Carlo from an approximation to its target, for when weights alone fail."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_expit, logsumexp

from pymc_asymptotics.numerics.hamiltonian import Walkers
from pymc_asymptotics.numerics.importance import effective_size, resample
from pymc_asymptotics.numerics.objective import Differentiable
from pymc_asymptotics.numerics.proposal import Normal, Proposal, matched
from pymc_asymptotics.numerics.sample import Sample

SECONDS = 30.0  # estimated work after which the run stops and reports what it has
ADAPTABLE = 400  # dimensions; beyond them a metric fitted to the walkers closes in on them
BRIDGE_POINTS = 4000
METHOD = "sequential Monte Carlo"


def temper(
    objective: Differentiable,
    proposal: Proposal,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
) -> Sample:
    cost = objective.cost
    each = cost.gradient + 2e-8 * objective.size * (1 + 0.01 * objective.size)
    count = int(np.clip(0.004 / each, np.clip(3 * objective.size, 100, 300), 1000))
    adaptable = objective.size <= ADAPTABLE
    count = count if adaptable else 100
    allowance = max(SECONDS / (count * each + cost.call), 200)
    x, frame = proposal.draw(rng, count), max(proposal.parts, key=lambda part: part.log_mass)
    heat, step, spent = 0.0 if adaptable else 1.0, 0.5, 0

    def walkers_at(x: np.ndarray, frame: Normal, heat: float) -> Walkers:
        def gradients(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = objective.gradients(frame.place(z))
            if heat < 1:
                base, base_slopes = proposal.gradients(frame.place(z))
                values, slopes = (
                    base + heat * (values - base),
                    base_slopes + heat * (slopes - base_slopes),
                )
            return values, slopes @ frame.root

        return Walkers(gradients, frame.whiten(x), step)

    while heat < 1:
        ratios, rise = objective.values(x) - proposal.values(x), 1 - heat
        if not np.isfinite(ratios).any():
            return Sample(np.tile(frame.mean, (draws, 1)), METHOD, np.nan, np.inf, 1)
        while effective_size(rise * ratios) < 0.6 * np.isfinite(ratios).sum() and spent < allowance:
            rise *= 0.7
        heat = 1.0 if rise == 1 - heat else heat + rise
        x = x[resample(rng, rise * ratios, count)]
        frame = matched(frame, x, np.ones(count))
        walkers = walkers_at(x, frame, heat)
        for _ in range(2):
            walkers.move(rng)
        x, step, spent = frame.place(walkers.z), walkers.step, spent + walkers.evaluations
        advance()

    sweeps = max(-(-2 * draws // count), 8)
    while True:  # the earlier runs are warm-up for the last
        frame = _fitted(frame, x)
        walkers, path, diverged = walkers_at(x[-count:], frame, 1), [], 0.0
        levels = []
        for _ in range(sweeps):
            diverged += walkers.move(rng).mean() / sweeps
            path.append(frame.place(walkers.z))
            levels.append(walkers.values)
            advance()
        x, step, spent = np.vstack(path), walkers.step, spent + walkers.evaluations
        effective, drift = _mixing(np.array(path))
        # A spread that is slightly off in every coordinate shows only in the density.
        drift = max(drift, _mixing(np.array(levels)[..., None])[1])
        settled = drift < 0.1 and effective > max(0.7 * draws, 3 * count)
        if settled or spent + 2 * walkers.evaluations > allowance:
            break
        sweeps *= 2
    stuck = 0.25 if effective < 1.5 * count else min(5 * diverged, 0.25)
    chosen = rng.permutation(np.linspace(0, len(x) - 1, draws).astype(int))
    return Sample(
        x[chosen],
        METHOD,
        _bridged(objective, frame, np.array(path), rng),
        max(2 / np.sqrt(effective), drift, stuck),
        min(1 / (1 / effective + 0.5 / draws), draws),
    )


def _fitted(frame: Normal, x: np.ndarray) -> Normal:
    if len(x) > 10 * x.shape[1] or x.shape[1] <= ADAPTABLE:
        return matched(frame, x, np.ones(len(x)))
    return frame


def _bridged(
    objective: Differentiable, frame: Normal, path: np.ndarray, rng: np.random.Generator
) -> float:
    """The log evidence by Meng and Wong's bridge, to a proposal fitted to half of the chains."""
    fitted, held = (np.vstack(list(half)) for half in np.array_split(path, 2, axis=1))
    held = held[rng.permutation(len(held))[:BRIDGE_POINTS]]
    proposal = Proposal([_fitted(frame, fitted)], 5 + objective.size / 2)
    own, drawn = (
        objective.values(x) - proposal.values(x) for x in (held, proposal.draw(rng, len(held)))
    )
    level = float(np.median(own))
    for _ in range(100):
        up, down = (logsumexp(log_expit(ratios)) for ratios in (drawn - level, level - own))
        level += (up - down) / 2
    return level


def _mixing(path: np.ndarray) -> tuple[float, float]:
    """The worst effective size across coordinates, and any drift beyond its noise."""
    sweeps, count, _ = path.shape
    standard = (path - path.mean((0, 1))) / (path.std((0, 1)) + 1e-300)
    between = standard.mean(0).var(0)
    change = standard[sweeps // 2 :].mean(0) - standard[: sweeps // 2].mean(0)
    drift = np.abs(change.mean(0)) - 3 * change.std(0) / np.sqrt(count)
    return float(count / max(between.max(), 1 / sweeps)), float(max(drift.max(), 0))
