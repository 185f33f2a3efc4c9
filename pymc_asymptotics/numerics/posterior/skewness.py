"""A first-order correction of the normal approximation, from a few gradients."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.linalg.dense import matmul
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.sampling.proposal import Normal, balanced_normal
from pymc_asymptotics.numerics.sampling.sample import Sample

FEW = 8  # dimensions
ROUGH = 0.3  # a variance of r from which a few gradients leave the evidence uncertain


def shifted(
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
    noise = 0.0
    while len(z) < 400:
        # Orthogonal directions of a fixed length make the mean exact for a cubic.
        pairs = min(size, 6 if noise < tolerance else 16)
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
        if largest > 0.25 and largest * spread.max() < tolerance and not recentred:
            # Many slight skews add up to a long shift, over which the curvature must hardly change.
            moved = replace(normal, mean=normal.place(np.mean(even, 0)))
            return shifted(objective, moved, rng, draws, tolerance, recentred=True)
        # In few dimensions an emulator takes fewer points than so much noise would.
        if spread.max() > (6 if size > FEW else 2.5) * tolerance:
            return None
        noise = 2 * spread.max() / np.sqrt(len(z))
        enough = noise < tolerance and len(z) >= min(size, 12)
        # Among many coordinates, the worst of a few gradients is mostly noise.
        if (enough or not recentred) and (largest > 0.25 or skew.max() > 4 * tolerance):
            return None
        if enough:
            break
    error = float(np.hypot(noise, spread.max() * (largest + spread.max())))
    if error > 1.5 * tolerance:
        return None
    doubtful = np.argsort(-spread)[:4]
    if size > len(z) and _bends_far_out(
        objective, normal, z[0], margins[doubtful[spread[doubtful] > tolerance]]
    ):
        return None
    shift = np.mean(even, 0)
    stretch = 1 + ((odd @ margins.T) * (z @ margins.T)).mean(0) / 2 + np.square(spread) / 2
    points = balanced_normal(rng, draws, size)
    if recentred:
        # Directions of one length hide how the shift grows with the distance from the centre.
        bend = shift - objective.gradients(normal.mean)[1] @ normal.root
        if np.square(margins @ bend).max() > 0.075 * size or bend @ bend > 0.25 * size:
            return None
        points += (np.square(points).mean(1, keepdims=True) - 1) * bend
    elif size > len(z) / 2:
        stretch = np.ones(size)
    points = normal.place(shift) + matmul(points, normal.root.T) * stretch
    top = normal.log_mass - normal.log_determinant - size / 2 * np.log(2 * np.pi)
    variance = np.var(even, axis=0).sum() / 3 + np.square(odd).sum(1).mean() / 2  # of r
    level = np.mean(ratios) + shift @ shift / 2 + variance / 2
    if variance > ROUGH:
        level = _level(objective, replace(normal, mean=normal.place(shift)), rng)
    return Sample(points, "skewness", normal.log_mass + level - top, error, draws)


def _level(objective: Objective, normal: Normal, rng: np.random.Generator) -> float:
    """log E exp(r) from values alone. As a sum of many small terms, r is near normal."""
    each = objective.cost.value + 1e-10 * objective.size**2
    z = balanced_normal(rng, afford(0.3, each, 100, 2000), objective.size)
    ratios = objective.values(normal.place(z)) + np.square(z).sum(1) / 2
    ratios = ratios[np.isfinite(ratios)]
    return float(ratios.mean() + ratios.var() / 2)


def _bends_far_out(
    objective: Objective, normal: Normal, typical: np.ndarray, units: np.ndarray
) -> bool:
    """A few random directions seldom reach any one coordinate's tail, so go there."""
    feet = np.multiply.outer([1, -1], typical - (units @ typical)[:, None] * units)
    lines = feet + np.multiply.outer([-3, 0, 3], units)[:, None]
    low, middle, high = objective.values(normal.place(lines)).mean(1)
    return not (np.abs((low + high) / 2 - middle + 4.5) < 0.7).all()
