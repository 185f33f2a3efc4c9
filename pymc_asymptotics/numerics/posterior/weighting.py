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
from pymc_asymptotics.numerics.sampling.proposal import Normal, matched
from pymc_asymptotics.numerics.sampling.sample import Sample

SLOW, AFFORDABLE = 1.5, 8.0  # estimated seconds
UNEVEN = 0.15  # an efficiency below which rare large weights make a quick rival the safer way
SERVICEABLE = 0.2  # in sds: an error of widened weights that leaves chains nothing to gain
SCOUTED = 20  # dimensions up to which random directions can find a long tail


def weigh(
    target: Batched,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    wanted: float,
    seconds: float,
    scales: np.ndarray | None = None,
    rival: float = np.inf,
) -> tuple[Sample | None, WeightedDraws]:
    """Importance sampling, unless its weights show that it has failed.

    `seconds` is the cost of a point, and `rival` that of another way to a sample.
    """
    size = len(modes[0].mean)
    count = (100 + size) * (3 if seconds > 1e-4 else 8 if seconds > 5e-6 else 20)
    found = WeightedDraws.first(target, modes, rng, 1000) if size > WIDE else None
    adaptable = size <= WIDE or count * (seconds + 2e-10 * size**2) < SLOW / 3
    if found is None or (found.efficiency < 0.3 and adaptable):
        found = adapt(target, modes, rng, count, scales, wanted)
    most = max(min(AFFORDABLE / max(seconds, 1e-7), 4e7 / size), 0.6 * wanted)
    for last in (not adaptable, True):
        if found.efficiency < (UNEVEN if rival < 2 * SLOW else 0.03):
            return None, found
        lacking = (wanted - effective_size(found.log_weights)) / found.efficiency
        if (more := int(min(lacking, most - len(found.points)))) > 50:
            found = found.joined(WeightedDraws.draw(target, found.proposal, rng, more))
        log_weights, shape = smooth_tail(found.log_weights)
        # The shape says little when no weight stands out.
        even = found.efficiency > 0.3 and softmax(found.log_weights).max() < max(0.004, 5 / wanted)
        light = shape < (0.7 if found.efficiency > 0.1 else 0.55)
        trusted = (even or light) and effective_size(log_weights) > min(0.4 * wanted, 1000)
        if trusted or last:
            break
        heavy = replace(found.refitted(scales), df=3)
        found = found.joined(WeightedDraws.draw(target, heavy, rng, max(count, int(wanted))))
    error = 0.0
    if (
        found.efficiency < 0.7
        and size <= SCOUTED
        and (wide := _widened(target, found, rng, most, wanted))
    ):
        error = 2 * mean_error(wide.points, wide.log_weights)
        found, (log_weights, shape) = wide, smooth_tail(wide.log_weights)
        # If a long tail made the weights fail, short chains would miss it too.
        trusted = trusted or error < SERVICEABLE
    if not trusted:
        return None, found
    sample = resampled(found.points, log_weights, shape, found.log_evidence, rng, draws)
    return replace(sample, error=max(sample.error, error)), found


def _widened(
    target: Batched, found: WeightedDraws, rng: np.random.Generator, most: float, wanted: float
) -> WeightedDraws | None:
    """With draws from Cauchy tails as well, if the target has a long tail that these missed."""
    count, own = len(found.points), replace(found.proposal, df=1)
    far = replace(own, parts=[replace(part, root=3 * part.root) for part in own.parts])
    scouts = WeightedDraws.draw(target, far, rng, min(count // 8, 2000))
    if not unseen_variance(found, scouts) > 0.2:
        return None
    first = WeightedDraws.draw(target, own, rng, int(np.clip(most / 100, count / 2, 3 * count)))
    wide = found.joined(first)
    # One more part has the moments that the tail gives the whole, and as much weight as the rest.
    mass = float(logsumexp([part.log_mass for part in own.parts]))
    whole = matched(own.parts[0], own.warped(wide.points)[0], softmax(wide.log_weights), mass)
    proposal, more = replace(own, parts=[*own.parts, whole]), count
    while True:
        wide = wide.joined(WeightedDraws.draw(target, proposal, rng, more))
        more = len(wide.points)
        settled = more > most / 100 and mean_error(wide.points, wide.log_weights) < 2 / np.sqrt(
            wanted
        )
        if settled or more > min(10 * count, max(most / 8, 2 * count)) / 1.5:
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
