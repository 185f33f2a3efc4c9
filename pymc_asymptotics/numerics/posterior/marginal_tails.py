"""A marginal density far from its mode, with the other parameters integrated out."""

from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.objective import Objective, Slice
from pymc_asymptotics.numerics.optimize.newton import Style, ascend

DEEPEST = 1000.0  # a fall in log-density after which a plateau is more likely rounding than real
LOG_REACH = 12.0
DOUBLINGS = 10


@dataclass(frozen=True)
class Tail:
    """`heights` is the marginal log-density at `points`, each twice as far out as the last."""

    points: np.ndarray
    heights: np.ndarray

    @property
    def infinite(self) -> bool:
        """Whether it ends by falling no faster than 1 / distance."""
        return bool(-np.diff(self.heights[-2:])[0] / np.log(2) <= 1.02)


def follow_tail(
    objective: Objective, x: np.ndarray, step: np.ndarray, logarithmic: np.ndarray
) -> Tail | None:
    """Walk out along one coordinate, using Laplace's method for the rest at each stop.

    A line through the mode misses mass that comes from the others spreading out, as a mean's does
    when its scale grows. None if the density vanishes or the others have no maximum.
    """
    held = step != 0
    distances = 2.0 ** np.arange(2, 2 + DOUBLINGS)
    if logarithmic[held].any():
        distances *= LOG_REACH / np.abs(step).max() / distances[-1]
        distances = distances[min(np.searchsorted(distances, 4), DOUBLINGS - 4) :]
    points, heights = [x], []
    for distance in distances:
        trend = 3 * points[-1] - 2 * points[max(len(points) - 2, 0)]
        starts = np.where(held, x + distance * step, np.array([points[-1], trend]))
        if not np.isfinite(values := objective.values(starts)).any():
            return None
        start = starts[values.argmax()]
        others = Slice.holding(objective, start, held)
        top = ascend(others, start[~held], logarithmic[~held], Style(iterations=40))
        sign, volume = np.linalg.slogdet(-top.hessian)
        if not (top.converged and sign > 0):
            return None
        points.append(others.lift(top.x))
        heights.append(top.value - volume / 2)
        if heights[-1] < max(heights) - DEEPEST:
            return None
    return Tail(np.array(points[1:]), np.array(heights))
