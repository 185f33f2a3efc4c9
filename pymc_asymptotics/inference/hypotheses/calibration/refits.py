"""Likelihood ratios for a batch of data sets at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior, maximise
from pymc_asymptotics.numerics.optimize.support import ascend_to_support

type Data = dict[str, np.ndarray]
SEARCH_STARTS = 8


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


def unrestricted_refit(
    problem: Problem, x: np.ndarray, boundary: np.ndarray, full: Optimum, loose: np.ndarray | None
) -> Refit:
    """From the null's own values, and from across the `loose` coordinates if there are any."""
    space, width = problem.space, problem.prior_width
    start = np.where(boundary, space.neutral + boundary, space.drawn_in(x, 1))
    far = start != x
    if loose is None:
        root = full.root if full.regular and not far.any() else None
        return Refit(problem, start[None], space, root=root, kink=full.kink)
    rng, spread = np.random.default_rng(0), np.linspace(-1.6, 1.6, SEARCH_STARTS)
    noise = np.column_stack([rng.permutation(spread) for _ in x])
    # The real data's own fit began at the model's start, so every replicate's does too.
    starts = np.vstack([problem.start(), start + noise * width * np.where(loose | far, 1, 0.1)])
    lengths = np.minimum(widths(problem.objective.values, start, 0.5), width)
    return Refit(problem, starts, space, root=np.diag(lengths))


def refits(null: Null) -> tuple[Refit, Refit]:
    """For the restricted model and the whole one."""
    problem, fit = null.problem, null.fit
    assert fit is not None
    space = problem.space.only(fit.restriction.free)
    root = fit.optimum.root if fit.optimum.regular else None
    starts = interior(fit.optimum, space)[None]
    smaller = Refit(problem, starts, space, fit.restriction.on, root, fit.optimum.kink)
    loose = None
    if null.vanishing:
        moved = problem.objective.values(fit.x + np.diag(problem.prior_width))
        loose = ~fit.restriction.free | (np.abs(moved - fit.optimum.value) < 1e-3)
    return smaller, unrestricted_refit(problem, fit.x, fit.restriction.boundary, null.full, loose)


def ratios(smaller: Refit, larger: Refit, data: Data, renamed: Data | None = None) -> np.ndarray:
    gain = 2 * (larger.maxima(renamed or data) - smaller.maxima(data))
    return np.where(gain < NEGLIGIBLE, 0.0, gain)


def _responses(problem: Problem) -> Data:
    """The problem's own, as a batch of one."""
    inputs, fixed = problem.density.replaceable(), problem.context().fixed
    return {name: np.asarray(fixed[inputs[name][0]])[None] for name in problem.snapshot.observed}


def searched(statistic: float, smaller: Refit, larger: Refit) -> float:
    """The real data's ratio, after the search that every replicate gets."""
    data = [_responses(refit.problem) for refit in (smaller, larger)]
    return float(np.fmax(statistic, ratios(smaller, larger, *data)[0])) if data[0] else statistic
