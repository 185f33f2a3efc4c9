"""Walks from the end of an ascent, which show what derivatives at one point cannot."""

import numpy as np

from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.newton import Ascent, Style, ascend

NEGLIGIBLE = 1e-6  # a change in log-density that no inference can see
VISIBLE = 1e-3


def is_pointed(objective: Objective, top: Ascent) -> bool:
    """Is the ascent exactly on the tip of a coordinate that has no curvature?"""
    blank = np.flatnonzero(np.diag(top.hessian) == 0)
    steps = np.eye(len(top.x))[blank] * 1e-6 * np.maximum(np.abs(top.x), 1)
    if not len(blank):
        return False
    drops = top.value - objective.values(top.x + np.array([steps, -steps]))
    return bool((drops.min(0) > 1e-10).any())


def scan_boundaries(
    objective: Objective, x: np.ndarray, value: float, weak: np.ndarray, space: Space
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Look along each weak logarithmic coordinate for a higher point, an edge, or no effect."""
    sides, level = np.zeros(len(x), int), np.zeros(len(x), bool)
    if not len(weak):
        return None, sides, level
    away = x[weak] - space.neutral[weak]
    outward = np.where(away < 0, -1, 1)
    fractions = np.linspace(0, 1, 13)[1:, None]
    # From very far out, even steps would pass over the few e-folds in which the function moves.
    nearer = fractions * np.clip(away / 2, -12, 12) - away
    beyond = -away - outward * np.array([[1.5], [3], [6]])
    offsets = np.vstack(
        [outward, -fractions * away, nearer[: 12 * (np.abs(away).max() > 24)], beyond]
    )
    points = x + offsets[..., None] * np.eye(len(x))[weak]
    change = objective.values(points) - value
    noise = NEGLIGIBLE + 1e-12 * abs(value)
    if change[1:].max() > 1e3 * noise:
        return points[1:].reshape(-1, len(x))[change[1:].argmax()], sides, level
    level[weak] = np.abs(change).max(0) < 10 * noise
    falls_inward = (change[1:].min(0) < -10 * noise) & (
        (np.abs(away) > 3) | (np.abs(change[0]) < noise)
    )
    sides[weak] = outward * (falls_inward & (np.abs(change[0]) < 1e3 * noise))
    for i in np.flatnonzero(sides[weak]):  # a shallow interior maximum also falls outward
        if change[0, i] < -noise and change[1:, i].max() < -noise and abs(away[i]) < 8:
            sides[weak[i]] = 0
    return None, sides, level


def scan_steps(
    objective: Objective, x: np.ndarray, value: float, blank: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Look along each coordinate without curvature for a higher point, or a fall on each side.

    A threshold between two observations, or the median of an even number, is level only that far.
    """
    cornered = np.zeros(len(x), bool)
    count = int(np.clip(0.05 / (objective.cost.value * max(len(blank), 1)), 20, 200))
    offsets = np.multiply.outer([1, -1], np.geomspace(1e-5, 10, count))
    for j in blank:
        points = x + offsets[..., None] * reach[j] * np.eye(len(x))[j]
        change = objective.values(points) - value
        if change.max() > VISIBLE:
            return points.reshape(-1, len(x))[change.argmax()], cornered
        first = (change < -1e-10 * max(abs(value), 1)).argmax(1)
        cornered[j] = (change.min(1) < -VISIBLE).all() and change[[0, 1], first].min() < -1e-6
    return None, cornered


def believable_scale(objective: Objective, top: Ascent, steepest: np.ndarray) -> np.ndarray:
    """Each coordinate's own curvature, unless it is so slight that it may be noise, and is."""
    scale = np.sqrt(np.abs(np.diag(top.hessian)))
    slight = (scale < 1e-5 * steepest) | ((scale < 1e-3) & (not objective.exact))
    if slight.any():
        steps = 0.03 * np.diag(1 / np.maximum(scale, 1e-100))[slight]
        drops = top.value - objective.values(top.x + np.array([steps, -steps]))
        slight[slight] = ~(np.abs(np.log(drops / (0.03**2 / 2))) < 1).all(0)
    return np.where(slight, np.maximum(steepest, 1e8 * scale), scale)


def past_inflection(
    objective: Objective, x: np.ndarray, flat: np.ndarray, root: np.ndarray
) -> np.ndarray | None:
    """A higher point along a direction with no curvature, as a skew-normal has at zero skewness."""
    if not 0 < flat.shape[1] <= 2 or objective.cost.hessian > 0.02:
        return None
    value = objective.values(x)
    for way in flat.T:
        # As far as the straight line takes to fall, which it never does along a straight ridge.
        steps = np.outer(np.geomspace(0.1, 1e3, 13), way)
        for side in (steps, -steps):
            if (fallen := objective.values(x + side) < value - 1).any():
                point, height = best_across(objective, x + side[fallen.argmax()], root)
                if height > value + VISIBLE:
                    return point
    return None


def rounding_noise(objective: Objective, x: np.ndarray, logarithmic: np.ndarray) -> float:
    """How much the function jitters here; far out on a log scale, cancellation can swamp it."""
    values = objective.values(x + np.outer(1e-8 * np.arange(8), logarithmic + 0.1 * x))
    return float(np.abs(np.diff(values, 2)).max()) if np.isfinite(values).all() else 0.0


def best_across(objective: Objective, x: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, float]:
    """Where a short ascent from `x` along the columns of `basis` ends, and how high."""
    if not np.isfinite(objective.values(x)):
        return x, -np.inf
    across, zero = Slice(objective, x, basis), np.zeros(basis.shape[1])
    top = ascend(across, zero, zero > 0, Style(iterations=25))
    return across.lift(top.x), top.value
