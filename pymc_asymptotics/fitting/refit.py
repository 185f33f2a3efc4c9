"""One model's maxima on a batch of data sets at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import maximise
from pymc_asymptotics.numerics.optimize.support import ascend_to_support

type Data = dict[str, np.ndarray]


@dataclass(frozen=True)
class Refit:
    """How to maximise one model on many data sets: `narrow` restricts the problem's objective."""

    problem: Problem
    starts: np.ndarray
    space: Space
    narrow: Callable[[Objective], Objective] = lambda objective: objective
    root: np.ndarray | None = None
    kink: np.ndarray | None = None

    def maxima(self, data: Data) -> np.ndarray:
        """All in one batch where that converges, the rest one by one; NaN where neither does."""
        whole = self.narrow(self.problem.swappable(tuple(data)))
        count, (starts, size) = len(next(iter(data.values()))), self.starts.shape
        root = self.root
        if root is None:
            width = widths(self.narrow(self.problem.objective).values, self.starts[0], 0.5)
            root = np.diag(np.where(self.space.logarithmic, np.minimum(width, 1), width))
        origins = np.tile(self.starts, (count, 1))

        def on(rows: Any) -> Objective:
            return whole.with_data(*(y[rows] for y in data.values()))

        def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = on(rows // starts).gradients(origins[rows] + z @ root.T)
            return values, slopes @ root

        z = np.zeros((count * starts, size))
        if self.kink is not None and self.kink.any():
            _, values, converged = ascend_to_support(gradients, z, self.kink)
        else:
            _, values, converged = ascend_together(gradients, z, 120, 2.0, 1e-8)
        best = np.where(converged, values, -np.inf).reshape(count, starts).max(1)
        for row in np.flatnonzero(np.isinf(best)):
            objective = on(row)
            tried = np.vstack([self.starts[:2], self.space.neutral])
            usable = tried[np.isfinite(objective.values(tried))]
            optima = (maximise(objective, start, self.space) for start in usable)
            best[row] = next((each.value for each in optima if not each.failed), np.nan)
        return best
