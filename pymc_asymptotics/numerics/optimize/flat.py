"""Directions in which a function is flat, from three kinds of evidence: walks, ranks and edges."""

import numpy as np

from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.newton import Ascent
from pymc_asymptotics.numerics.optimize.scans import NEGLIGIBLE, best_across

RIDGE = 0.05  # of the fall that curvature predicts; a smaller one is that of a curved ridge


def flat_by_walking(
    objective: Objective,
    top: Ascent,
    space: Space,
    scale: np.ndarray,
    spurious: float,
    doubtful: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """The polished point, its Hessian, and bases of the flat and the curved directions.

    Each `doubtful` curvature is tested by a step along it. None if the point is no maximum.
    """
    x, hessian = top.x, top.hessian
    for _ in range(2):
        curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
        kept = curvatures > spurious
        firm = vectors[:, kept] / scale[:, None] / np.sqrt(curvatures[kept])
        x = x + firm @ (objective.gradients(x)[1] @ firm)
        hessian = objective.hessian(x, hessian)
        if not np.isfinite(hessian / np.outer(scale, scale)).all():
            return None
    curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
    vectors = vectors / scale[:, None]
    flat = curvatures < 2e-15 * len(x)
    for k in np.flatnonzero(~flat & (curvatures < doubtful)):
        others = vectors[:, k + 1 :] / np.sqrt(curvatures[k + 1 :])
        step = 0.1 * vectors[:, k] / np.sqrt(curvatures[k])
        step /= max(2 * np.abs(step[space.logarithmic]).max(initial=0), 1)
        expected = -step @ hessian @ step / 2
        drop = top.value - max(best_across(objective, x + s, others)[1] for s in (step, -step))
        flat[k] = expected < 1e-3 * NEGLIGIBLE or drop < RIDGE * expected
        if flat[k] and drop < -1e-4:
            return None
    if curvatures[0] < -min(100 * doubtful, 3e-3):
        return None
    return x, hessian, vectors[:, flat], vectors[:, ~flat] / np.sqrt(curvatures[~flat])


def flat_by_rank(matrix: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """A basis of a symmetric matrix's eigenvectors in its own scale, and which are null."""
    scale = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-18 * np.abs(matrix).max(1))) + 1e-150
    sizes, vectors = np.linalg.eigh(np.nan_to_num(matrix / np.outer(scale, scale)))
    return vectors / np.where(scale > 1e-150, scale, 1)[:, None], np.abs(sizes) < tolerance


def flat_off_boundary(objective: Objective, inside: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Which of the `steps`, flat on a boundary, still change nothing at a point inside."""
    change = objective.values(inside + np.array([steps, -steps])) - objective.values(inside)
    return np.abs(change).max(0) < NEGLIGIBLE
