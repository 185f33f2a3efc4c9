"""Ascents that never end: the way to infinity, and what stays finite along it."""

import numpy as np

from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.newton import Ascent
from pymc_asymptotics.numerics.optimize.scans import NEGLIGIBLE, VISIBLE, best_across

FADED = 1e-6  # of the steepest curvature met on the way; what is left is that of a limit


def divergence(
    objective: Objective, top: Ascent, space: Space, faded: np.ndarray, doubtful: float
) -> np.ndarray | None:
    """A direction in which the function never falls, though it falls the opposite way."""
    curvatures, vectors = np.linalg.eigh(faded)
    weak, steepest = vectors[:, curvatures < doubtful], np.maximum(top.steepest, 1e-300)
    ways = [
        weak @ (weak.T @ (d * steepest)) / steepest for d in (top.approach, top.x - space.neutral)
    ]
    if has_cholesky(-top.hessian):
        root = inverse_root(-top.hessian)
        onward = 8 * root @ (top.gradient @ root)
        if objective.values(top.x - 4 * onward) < top.value - VISIBLE:
            ways.append(onward)
    way = _straight_divergence(objective, top, ways)
    return _curved_divergence(objective, top, space) if way is None else way


def _straight_divergence(
    objective: Objective, top: Ascent, ways: list[np.ndarray]
) -> np.ndarray | None:
    """The first of `ways` in which the function never falls, though it falls the opposite way."""
    for way in ways:
        if way.any():
            change = objective.values(top.x + np.outer([0.5, 2, -1, -2, -4], way)) - top.value
            if change[:2].min() > -NEGLIGIBLE and change[2:].min() < -VISIBLE:
                return way
    return None


def _curved_divergence(objective: Objective, top: Ascent, space: Space) -> np.ndarray | None:
    """Push out a coordinate that has come far and lost its curvature, and let the others follow."""
    travelled, scale = top.x - space.neutral, np.sqrt(np.abs(np.diag(top.hessian))) + 1e-150
    faded = ~space.logarithmic & (scale < 1e-2 * top.steepest)
    if not faded.any():
        return None
    # A ridge is level once the others follow as well, so there only a coordinate's own bend counts.
    curvatures, vectors = np.linalg.eigh(-top.hessian / np.outer(scale, scale))
    inverse = (vectors / curvatures) @ vectors.T if curvatures[0] > 1e-6 else np.eye(len(scale))
    predicted = (scale * travelled) ** 2 / np.diag(inverse)
    spent, axes = faded & (predicted < 0.1), np.eye(len(scale))
    for j in np.flatnonzero(spent)[np.argsort(-np.abs(travelled * top.steepest)[spent])][:3]:
        alone, others = axes[j] * travelled, np.delete(axes, j, 1)
        floor = top.value - VISIBLE - 10 * predicted[j]
        if objective.values(top.x - alone) > floor:
            continue
        if (way := _straight_divergence(objective, top, [travelled * spent, alone])) is not None:
            return way
        followed = inverse[j] / scale * (scale[j] * travelled[j] / inverse[j, j])
        step = followed / 4  # a logarithmic coordinate may well grow in proportion on its own scale
        proportional = np.where(space.logarithmic & (step > -1), np.log1p(step), step)
        starts = top.x + np.array([step, proportional])
        x, value = best_across(objective, starts[objective.values(starts).argmax()], others)
        outward = value > top.value - NEGLIGIBLE
        if outward and best_across(objective, top.x - followed, others)[1] < floor:
            return x - top.x
    return None


def at_limit(
    objective: Objective, top: Ascent, space: Space, way: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bases of the directions that keep their curvature, that never had any, and that lost it."""
    steepest = np.maximum(top.steepest, 1e-150)
    curvatures, vectors = np.linalg.eigh(-top.hessian / np.outer(steepest, steepest))
    along = np.abs(vectors.T @ (way * steepest))
    lost = (curvatures < (FADED if objective.exact else 1e-4)) | (along == along.max())
    root = vectors[:, ~lost] / np.sqrt(curvatures[~lost]) / steepest[:, None]
    loose = vectors[:, lost] / steepest[:, None]
    inside = top.x - loose @ (vectors[:, lost].T @ ((top.x - space.neutral) * steepest))
    sizes, ways = np.linalg.eigh(np.nan_to_num(loose.T @ objective.hessian(inside) @ loose, nan=1))
    flat = np.abs(sizes) < (1e-11 if objective.exact else 1e-6) * min(np.abs(sizes).max(), 1)
    return root, loose @ ways[:, flat], loose @ ways[:, ~flat]
