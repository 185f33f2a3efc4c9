"""The correction by importance weights, with a search for tails that they have missed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics.objective import Batched
from pymc_asymptotics.numerics.posterior.variational import WIDE
from pymc_asymptotics.numerics.sampling.importance import (
    WeightedDraws,
    adapt,
    effective_size,
    mean_error,
    resample,
    smooth_tail,
    unseen_variance,
)
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched
from pymc_asymptotics.numerics.sampling.sample import Sample

SLOW, AFFORDABLE = 1.5, 8.0  # estimated seconds
SCOUTED = 20  # dimensions up to which random directions can find a long tail


def weigh(
    target: Batched,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    wanted: float,
    seconds: float,
    scouted: bool = True,
) -> tuple[Sample | None, WeightedDraws]:
    """Importance sampling, unless its weights show that it has failed."""
    size = len(modes[0].mean)
    count = (100 + size) * (5 if seconds > 1e-4 else 10 if seconds > 5e-6 else 20)
    found = WeightedDraws.first(target, modes, rng, 1000) if size > WIDE else None
    adaptable = size <= WIDE or count * (seconds + 2e-10 * size**2) < SLOW / 3
    if found is None or (found.efficiency < 0.3 and adaptable):
        found = adapt(target, modes, rng, count)
    if found.efficiency < 0.03:
        return None, found
    most = max(min(AFFORDABLE / max(seconds, 1e-7), 4e7 / size), 0.6 * wanted)
    for last in (False, True):
        found = found.extended(target, rng, int(min(wanted / found.efficiency, most)))
        log_weights, shape = smooth_tail(found.log_weights)
        effective = effective_size(log_weights)
        # The shape says little when no weight stands out.
        even = found.efficiency > 0.3 and softmax(found.log_weights).max() < 0.004
        light = shape < (0.7 if found.efficiency > 0.1 else 0.55)
        if (even or light) and effective > min(0.4 * draws, 1000):
            break
        last = last or not adaptable
        if not last:
            found = WeightedDraws.draw(target, replace(found.refitted(), df=3), rng, 2000)
        if last or found.efficiency < 0.03:
            return None, found
    error = 0.0
    if (
        scouted
        and found.efficiency < 0.7
        and size <= SCOUTED
        and (wide := _widened(target, found, rng, most))
    ):
        error = 2 * mean_error(wide.points, wide.log_weights)
        found, (log_weights, shape) = wide, smooth_tail(wide.log_weights)
    sample = resampled(found.points, log_weights, shape, found.log_evidence, rng, draws)
    return replace(sample, error=max(sample.error, error)), found


def _widened(
    target: Batched, found: WeightedDraws, rng: np.random.Generator, most: float
) -> WeightedDraws | None:
    """Draws with Cauchy tails, if the target has a long tail that these missed."""
    parts = [replace(part, root=3 * part.root) for part in found.proposal.parts]
    scouts = WeightedDraws.draw(target, Proposal(parts, 1), rng, min(len(found.points) // 6, 2000))
    if not unseen_variance(found, scouts) > 0.2:
        return None
    count, own = len(found.points), found.proposal.parts
    first = WeightedDraws.draw(
        target, Proposal(own, 1), rng, int(np.clip(most / 20, count / 2, 3 * count))
    )
    # One more part has the moments that the tail gives the whole, and as much weight as the rest.
    mass = float(logsumexp([part.log_mass for part in own]))
    whole = matched(own[0], first.points, softmax(first.log_weights), mass)
    wide = WeightedDraws.draw(target, Proposal([*own, whole], 1), rng, int(1.5 * count))
    while len(wide.points) < min(10 * count, most) / 1.5:
        cheap = len(wide.points) < most / 40
        if not cheap and mean_error(wide.points, wide.log_weights) < 0.03:
            break
        wide = wide.extended(target, rng, 2 * len(wide.points))
    return wide


def resampled(
    points: np.ndarray,
    log_weights: np.ndarray,
    shape: float,
    log_evidence: float,
    rng: np.random.Generator,
    draws: int,
) -> Sample:
    chosen, effective = resample(rng, log_weights, draws), effective_size(log_weights)
    worth = min(draws**2 / np.square(np.bincount(chosen)).sum(), effective)
    error = 2 / np.sqrt(effective)
    return Sample(points[chosen], "importance sampling", log_evidence, error, worth, shape)
