"""From a normal approximation to draws of the posterior, by the cheapest means that is enough."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics import emulator
from pymc_asymptotics.numerics.importance import (
    LogDensity,
    Pool,
    adapt,
    effective_size,
    mean_error,
    resample,
    smooth_tail,
    unseen_variance,
)
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.proposal import Normal, Proposal, balanced_normal, matched
from pymc_asymptotics.numerics.tempering import temper

CHEAP = 0.08  # estimated seconds of importance sampling that are not worth avoiding
AFFORDABLE = 8.0
SCOUTED = 20  # dimensions up to which random directions can find a long tail


@dataclass(frozen=True)
class Sample:
    """Equally weighted draws. `error` estimates the worst mean's error in posterior sds."""

    draws: np.ndarray
    method: str
    log_evidence: float
    error: float
    effective_draws: float
    pareto_k: float = np.nan


def plain(normal: Normal, rng: np.random.Generator, draws: int, error: float = np.nan) -> Sample:
    points = normal.place(balanced_normal(rng, draws, len(normal.mean)))
    return Sample(points, "none", normal.log_mass, error, draws)


def correct(
    objective: Objective,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None] = lambda: None,
    smooth: bool = True,
) -> Sample:
    """`smooth` says that the first normal comes from the exact curvature at a regular mode."""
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
            if costly and size > 3 and (sample := _shift(objective, normal, rng, draws, tolerance)):
                return sample
            dear = size <= emulator.MAX_SIZE and cost.value > 4e-5 * (1 + size / 4)
            if dear and (sample := _emulated(values, normal, rng, draws, wanted, tolerance)):
                return sample
        sample, pool = _weigh(values, modes, rng, draws, wanted, cost.value)
        if sample:
            return sample
        run = temper(objective, pool.proposal, rng, draws, advance)
        shape = smooth_tail(pool.log_weights)[1] if pool.efficiency else np.inf
    method = "sequential Monte Carlo"
    return Sample(run.draws, method, run.log_evidence, run.error, run.effective_draws, shape)


def _is_normal(objective: Objective, normal: Normal, rng: np.random.Generator) -> bool:
    z = rng.standard_normal((2, objective.size)) * [[1], [2]]
    for scale in (1, 3):
        points = scale * np.vstack([z, -z, 0 * z[:1]])
        if not np.ptp(objective.values(normal.place(points)) + np.square(points).sum(1) / 2) < 1e-6:
            return False
        z = rng.standard_normal((16, objective.size))
    return True


def _shift(
    objective: Objective,
    normal: Normal,
    rng: np.random.Generator,
    draws: int,
    tolerance: float,
    recentred: bool = False,
) -> Sample | None:
    """Move and stretch the normal by first-order theory, if the target is close enough for that.

    With r the log-ratio of target to normal, Stein's identity makes E[grad r] the shift of the
    mean and E[z grad r'] the change in covariance. What is left of grad r bounds the error.
    """
    size = objective.size
    margins = normal.root / normal.sd[:, None]
    z = np.zeros((0, size))
    even: list[np.ndarray] = []
    odd: list[np.ndarray] = []
    ratios: list[float] = []
    while len(z) < 400:
        # Orthogonal directions of a fixed length make the mean exact for a cubic.
        pairs = min(size, 16) if len(z) else min(size, 6)
        frames = [
            np.linalg.qr(rng.standard_normal((size, pairs)))[0].T for _ in range(-(-4 // pairs))
        ]
        new = np.vstack(frames) * np.sqrt(size + 1)
        values, gradients = objective.gradients(normal.place(np.array([new, -new])))
        if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
            return None
        ahead, behind = gradients @ normal.root + [new, -new]
        z = np.vstack([z, new])
        even.extend((ahead + behind) / 2 * size / (size + 1))
        odd.extend((ahead - behind) / 2)
        ratios.extend(values.mean(0) + (size + 1) / 2)
        shifts = np.array(even) @ margins.T
        spread = np.sqrt(
            np.square(shifts - shifts.mean(0)).mean(0) + np.square(odd @ margins.T).mean(0)
        )
        largest = np.abs(shifts.mean(0)).max()
        skew = np.abs((shifts * (np.square(z @ margins.T) - 1)).mean(0)) - 2 * spread / np.sqrt(
            len(z)
        )
        if largest > 0.25 and spread.max() < 2 * tolerance and not recentred:
            # Many slight skews add up to a long shift. Measuring again from there verifies it.
            moved = replace(normal, mean=normal.place(np.mean(even, 0)))
            return _shift(objective, moved, rng, draws, tolerance, recentred=True)
        if spread.max() > (2 if recentred else 6) * tolerance:
            return None
        if largest > 0.25 or skew.max() > 4 * tolerance:
            return None
        noise = 2 * spread.max() / np.sqrt(len(z))
        if noise < tolerance and len(z) >= min(size, 12):
            break
    error = float(np.hypot(noise, spread.max() * (largest + spread.max())))
    if error > 1.5 * tolerance:
        return None
    shift = np.mean(even, 0)
    stretch = 1 + ((odd @ margins.T) * (z @ margins.T)).mean(0) / 2 + np.square(spread) / 2
    stretch = stretch if size <= len(z) / 2 else np.ones(size)
    points = normal.place(shift) + balanced_normal(rng, draws, size) @ normal.root.T * stretch
    top = normal.log_mass - normal.log_determinant - size / 2 * np.log(2 * np.pi)
    cubic = shift @ shift / 2 + np.var(even, axis=0).sum() / 6
    return Sample(points, "skewness", normal.log_mass + np.mean(ratios) - top + cubic, error, draws)


def _emulated(
    target: LogDensity,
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
    pool = adapt(spline, [spline.normal], rng, 2000).extended(spline, rng, int(5 * wanted))
    # Each point is kept with a chance that follows its weight, and makes up for that if it is.
    chances = np.minimum(0.7 * wanted * softmax(pool.log_weights) + 0.02, 1)
    kept = np.unique(resample(rng, np.log(chances), int(chances.sum())))
    points = pool.points[kept]
    ratios = target(points) - pool.proposal.values(points) - np.log(chances[kept])
    if effective_size(ratios) < 0.4 * wanted or softmax(ratios).max() > 0.01:
        return None
    evidence = float(logsumexp(ratios) - np.log(len(pool.points)))
    return _resampled(points, *smooth_tail(ratios), evidence, rng, draws)


def _weigh(
    target: LogDensity,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    draws: int,
    wanted: float,
    seconds: float,
) -> tuple[Sample | None, Pool]:
    """Importance sampling, unless its weights show that it has failed."""
    size = len(modes[0].mean)
    pool = adapt(target, modes, rng, 1000 + 10 * size if seconds > 2e-5 else 2000 + 20 * size)
    if pool.efficiency < 0.03:
        return None, pool
    most = max(min(AFFORDABLE / max(seconds, 1e-7), 4e7 / size), 0.6 * wanted)
    for last in (False, True):
        pool = pool.extended(target, rng, int(min(wanted / pool.efficiency, most)))
        log_weights, shape = smooth_tail(pool.log_weights)
        effective = effective_size(log_weights)
        # The shape says little when no weight stands out.
        even = pool.efficiency > 0.3 and softmax(pool.log_weights).max() < 0.004
        light = shape < (0.7 if pool.efficiency > 0.1 else 0.55)
        if (even or light) and effective > min(0.4 * draws, 1000):
            break
        if not last:
            pool = Pool.draw(target, replace(pool.refitted(), df=3), rng, 2000)
        if last or pool.efficiency < 0.03:
            return None, pool
    error = 0.0
    if pool.efficiency < 0.7 and size <= SCOUTED and (wide := _widened(target, pool, rng, most)):
        error = 2 * mean_error(wide.points, wide.log_weights)
        pool, (log_weights, shape) = wide, smooth_tail(wide.log_weights)
    sample = _resampled(pool.points, log_weights, shape, pool.log_evidence, rng, draws)
    return replace(sample, error=max(sample.error, error)), pool


def _widened(target: LogDensity, pool: Pool, rng: np.random.Generator, most: float) -> Pool | None:
    """A pool with Cauchy tails, if the target has a long tail that this one missed."""
    parts = [replace(part, root=3 * part.root) for part in pool.proposal.parts]
    scouts = Pool.draw(target, Proposal(parts, 1), rng, min(len(pool.points) // 6, 2000))
    if not unseen_variance(pool, scouts) > 0.2:
        return None
    count, own = int(max(min(10 * len(pool.points), most), len(pool.points))), pool.proposal.parts
    first = Pool.draw(target, Proposal(own, 1), rng, count // 3)
    # One more part has the moments that the tail gives the whole, and as much weight as the rest.
    mass = float(logsumexp([part.log_mass for part in own]))
    whole = matched(own[0], first.points, softmax(first.log_weights), mass)
    return Pool.draw(target, Proposal([*own, whole], 1), rng, count)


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
