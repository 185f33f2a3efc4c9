"""From a normal approximation to draws of the posterior, by the cheapest means that is enough."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics.objective import Batched, Objective
from pymc_asymptotics.numerics.posterior import emulator
from pymc_asymptotics.numerics.posterior.skewness import shifted
from pymc_asymptotics.numerics.posterior.variational import WIDE, nearest_normal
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
from pymc_asymptotics.numerics.sampling.sample import Sample, plain
from pymc_asymptotics.numerics.sampling.smc import temper

CHEAP = 0.08  # estimated seconds of importance sampling that are not worth avoiding
SLOW, AFFORDABLE = 1.5, 8.0
SCOUTED = 20  # dimensions up to which random directions can find a long tail


def correct(
    objective: Objective,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None] = lambda: None,
    smooth: bool = True,
    otherwise: Callable[[], Sample | None] = lambda: None,
) -> Sample:
    """`smooth` says that the first normal comes from the exact curvature at a regular mode.

    `otherwise` is another way to a sample, tried where weights would be slow or have failed.
    """
    normal, size, cost = modes[0], objective.size, objective.cost
    if not size:
        return plain(normal, rng, draws, 0.0)
    wanted = max(2.5 * draws, 2500)
    seconds = 2 * wanted * cost.value
    tolerance = min(1.5 / np.sqrt(draws), 0.05)

    def values(x: np.ndarray) -> np.ndarray:
        advance()
        return objective.values(x)

    with np.errstate(all="ignore"):
        if smooth and len(modes) == 1:
            if _is_normal(objective, normal, rng):
                return plain(normal, rng, draws, 0.0)
            costly = seconds > CHEAP * max(draws / 1000, 1) or size > 40
            # In very few dimensions an emulator costs little more, and is exact to all orders.
            if (
                costly
                and size > 3
                and (sample := shifted(objective, normal, rng, draws, tolerance))
            ):
                return sample
            if size > WIDE and objective.exact:
                modes = [normal := nearest_normal(objective, normal, rng)]
                if sample := shifted(objective, normal, rng, draws, tolerance, recentred=True):
                    return sample
            dear = size <= emulator.MAX_SIZE and cost.value > 4e-5 * (1 + size / 4)
            if dear and (sample := _emulated(values, normal, rng, draws, wanted, tolerance)):
                return sample
        if seconds > SLOW * max(draws / 1000, 1) and (sample := otherwise()):
            return sample
        sample, weighted = _weigh(values, modes, rng, draws, wanted, cost.value)
        if sample:
            return sample
        sample = otherwise() or temper(objective, weighted.proposal, rng, draws, advance)
        shape = smooth_tail(weighted.log_weights)[1] if weighted.efficiency else np.inf
    return replace(sample, pareto_k=shape)


def _is_normal(objective: Objective, normal: Normal, rng: np.random.Generator) -> bool:
    z = rng.standard_normal((2, objective.size)) * [[1], [2]]
    for scale in (1, 3):
        points = scale * np.vstack([z, -z, 0 * z[:1]])
        if not np.ptp(objective.values(normal.place(points)) + np.square(points).sum(1) / 2) < 1e-6:
            return False
        z = rng.standard_normal((16, objective.size))
    return True


def _emulated(
    target: Batched,
    normal: Normal,
    rng: np.random.Generator,
    draws: int,
    wanted: float,
    tolerance: float,
) -> Sample | None:
    """Draws from an emulator; if that is only rough, they are weighed against the target."""
    found = emulator.emulate(target, normal, rng, 2 * tolerance, 150 + 60 * len(normal.mean))
    if found is None:
        return None
    spline, error = found
    if error < 2 * tolerance and (
        sample := _weigh(spline, [spline.normal], rng, draws, wanted, 1e-5)[0]
    ):
        error, method = np.hypot(sample.error, error / 2), "importance sampling of an emulator"
        return replace(sample, method=method, error=error, pareto_k=np.nan)
    weighted = adapt(spline, [spline.normal], rng, 2000).extended(spline, rng, int(5 * wanted))
    # Each point is kept with a chance that follows its weight, and makes up for that if it is.
    chances = np.minimum(0.7 * wanted * softmax(weighted.log_weights) + 0.02, 1)
    kept = np.unique(resample(rng, np.log(chances), int(chances.sum())))
    points = weighted.points[kept]
    ratios = target(points) - weighted.proposal.values(points) - np.log(chances[kept])
    if effective_size(ratios) < 0.4 * wanted or softmax(ratios).max() > 0.01:
        return None
    evidence = float(logsumexp(ratios) - np.log(len(weighted.points)))
    return _resampled(points, *smooth_tail(ratios), evidence, rng, draws)


def _weigh(
    target: Batched,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    wanted: float,
    seconds: float,
) -> tuple[Sample | None, WeightedDraws]:
    """Importance sampling, unless its weights show that it has failed."""
    size = len(modes[0].mean)
    count = 1000 + 10 * size if seconds > 2e-5 else 2000 + 20 * size
    weighted = WeightedDraws.first(target, modes, rng, 1000) if size > WIDE else None
    adaptable = size <= WIDE or count * (seconds + 2e-10 * size**2) < SLOW / 3
    if weighted is None or (weighted.efficiency < 0.3 and adaptable):
        weighted = adapt(target, modes, rng, count)
    if weighted.efficiency < 0.03:
        return None, weighted
    most = max(min(AFFORDABLE / max(seconds, 1e-7), 4e7 / size), 0.6 * wanted)
    for last in (False, True):
        weighted = weighted.extended(target, rng, int(min(wanted / weighted.efficiency, most)))
        log_weights, shape = smooth_tail(weighted.log_weights)
        effective = effective_size(log_weights)
        # The shape says little when no weight stands out.
        even = weighted.efficiency > 0.3 and softmax(weighted.log_weights).max() < 0.004
        light = shape < (0.7 if weighted.efficiency > 0.1 else 0.55)
        if (even or light) and effective > min(0.4 * draws, 1000):
            break
        last = last or not adaptable
        if not last:
            weighted = WeightedDraws.draw(target, replace(weighted.refitted(), df=3), rng, 2000)
        if last or weighted.efficiency < 0.03:
            return None, weighted
    error = 0.0
    if (
        weighted.efficiency < 0.7
        and size <= SCOUTED
        and (wide := _widened(target, weighted, rng, most))
    ):
        error = 2 * mean_error(wide.points, wide.log_weights)
        weighted, (log_weights, shape) = wide, smooth_tail(wide.log_weights)
    sample = _resampled(weighted.points, log_weights, shape, weighted.log_evidence, rng, draws)
    return replace(sample, error=max(sample.error, error)), weighted


def _widened(
    target: Batched, weighted: WeightedDraws, rng: np.random.Generator, most: float
) -> WeightedDraws | None:
    """A pool with Cauchy tails, if the target has a long tail that this one missed."""
    parts = [replace(part, root=3 * part.root) for part in weighted.proposal.parts]
    scouts = WeightedDraws.draw(
        target, Proposal(parts, 1), rng, min(len(weighted.points) // 6, 2000)
    )
    if not unseen_variance(weighted, scouts) > 0.2:
        return None
    count, own = len(weighted.points), weighted.proposal.parts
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


def _resampled(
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
