"""Maxima at kinks and at the ends of the support, where Newton's method stalls."""

import numpy as np

from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.newton import Ascent, ascend
from pymc_asymptotics.numerics.optimize.support import ascend_to_support

NUDGE = 1e-6  # in widths
SIMPLEX_SIZE = 30  # beyond which a search without derivatives does not converge
SIMPLEX_SECONDS = 5.0  # estimated work


def ascend_nonsmooth(
    objective: Objective, top: Ascent, space: Space
) -> tuple[np.ndarray, np.ndarray] | None:
    """A verified maximum and the coordinates that are not smooth there, if that is the trouble."""
    width = widths(objective.values, top.x, 0.5)
    # Among many small kinks the function bends, though the Hessian between them does not show it.
    faceted = np.abs(np.diag(top.hessian)) * width**2 < 1e-2
    if not (faceted.any() and top.decrement > 1e-3) and (
        not _nonsmooth_coordinates(objective, top.x, width, 1e-3).any()
    ):
        return None
    x = _central_path(objective, top.x, space, width)
    scaled, z = Slice(objective, x, np.diag(width)), np.zeros(len(width))
    if x is not top.x and max(_around(scaled, z, size).max() for size in (1e-2, 1e-4)) < 1e-7:
        return x, _nonsmooth_coordinates(objective, x, width, 30 * NUDGE)
    allowance = int(SIMPLEX_SECONDS / (objective.cost.value + objective.cost.call))
    slanted: set[bytes] = set()
    for _ in range(6):
        before = z
        z, on_support = _along_support(scaled, z, slanted)
        z = z if on_support else _bisecting_bfgs(scaled, z)
        if not on_support and np.isinf(_around(scaled, z, 1e-4)).any():
            if len(z) > SIMPLEX_SIZE or allowance <= 0:
                break
            z, spent = _simplex_search(scaled, z, max(allowance, 50 * len(z)))
            allowance -= spent
        if max(_around(scaled, z, size).max() for size in (1e-2, 1e-4)) < 1e-7:
            return scaled.lift(z), _nonsmooth_coordinates(
                objective, scaled.lift(z), width, 30 * NUDGE
            )
        if np.array_equal(z, before):
            break
    return None


def _central_path(
    objective: Objective, x: np.ndarray, space: Space, width: np.ndarray
) -> np.ndarray:
    """The maximum against the ends of the support, by the barrier method (Fiacco and McCormick)."""
    if np.isfinite(objective.values(x + 1e-3 * np.vstack([np.diag(width), -np.diag(width)]))).all():
        return x
    found = x
    for weight in np.geomspace(1e-2, 1e-10, 5):
        if (barrier := objective.with_barrier(found, weight)) is None:
            return x
        found = ascend(barrier, found, space.logarithmic).x
    return found if objective.values(found) > objective.values(x) else x


def _along_support(
    objective: Objective, z: np.ndarray, slanted: set[bytes]
) -> tuple[np.ndarray, bool]:
    """The maximum, if the limits in its way are each at a fixed value of one coordinate.

    `slanted` collects the sets of limits that were not, so that each is tried once.
    """
    ahead = z + np.diag(np.sign(objective.gradients(z)[1]))
    for reach in (1e-2, 10):
        limited = np.isinf(objective.values(z + reach * (ahead - z)))
        if limited.any() and limited.tobytes() not in slanted:
            [end], _, [found] = ascend_to_support(
                lambda z, _: objective.gradients(z), z[None], limited
            )
            if found:
                return end, True
            slanted.add(limited.tobytes())
    return z, False


def _around(objective: Objective, z: np.ndarray, size: float) -> np.ndarray:
    steps = np.vstack([np.eye(len(z)), np.random.default_rng(0).normal(size=(100, len(z)))])
    return objective.values(z + size * np.vstack([steps, -steps])) - objective.values(z)


def _nonsmooth_coordinates(
    objective: Objective, x: np.ndarray, width: np.ndarray, size: float
) -> np.ndarray:
    """Where the gradient jumps: its change over a step does not halve with the step."""
    steps = np.multiply.outer([[1, -1], [3, -3]], np.diag(size * width))
    values, gradients = objective.gradients(x + steps)
    slopes = np.diagonal(gradients, axis1=-2, axis2=-1) * width
    narrow, wide = np.abs(slopes[:, 0] - slopes[:, 1])
    jumps = (narrow > 0.6 * wide) & (narrow > 1e-4)
    steps_up = np.abs(values[0, 0] - values[0, 1] - size * slopes[0].sum(0)) > 1e-3
    return jumps | np.isinf(values[0]).any(0) | steps_up


def _bisecting_bfgs(objective: Objective, z: np.ndarray) -> np.ndarray:
    """BFGS with a weak Wolfe search, which converges on kinks (Lewis and Overton, 2013)."""
    inverse = np.eye(len(z))
    value, g = objective.gradients(z)
    for _ in range(100 + 60 * len(z)):
        direction = inverse @ g
        slope, low, high, length = g @ direction, 0.0, np.inf, 1.0
        if not slope > 1e-13:
            break
        for _ in range(45):
            new_value, new_g = objective.gradients(z + length * direction)
            if not new_value > value + 1e-4 * length * slope:
                high = length
            elif new_g @ direction > 0.5 * slope:
                low = length
            else:
                break
            length = 2 * low if np.isinf(high) else (low + high) / 2
        else:
            return z + low * direction
        step, change = length * direction, g - new_g
        project = np.eye(len(z)) - np.outer(step, change) / (step @ change)
        inverse = project @ inverse @ project.T + np.outer(step, step) / (step @ change)
        z, value, g = z + step, new_value, new_g
    return z


def _simplex_search(objective: Objective, z: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    from scipy.optimize import minimize

    corners = z + np.vstack([np.zeros(len(z)), np.eye(len(z))]) * 0.5
    options = {"initial_simplex": corners, "xatol": 1e-8, "fatol": 1e-10, "adaptive": len(z) > 2}
    options["maxfev"] = min(1500 * len(z), most)
    found = minimize(lambda z: -objective.values(z), z, method="Nelder-Mead", options=options)
    return found.x, found.nfev
