"""Score statistics for many data sets, without the expected information at each one's fit.

The information is held at the real data's restricted fit. How its size changes with the nuisance
parameters is then found by regression, from one more data set at each replicate's fit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.covariance.information import simulated_scores
from pymc_asymptotics.fitting.refit import Refit, on_sets, roomy
from pymc_asymptotics.fitting.small_sample.control import curvatures, mixed
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate, null_data
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.numerics.linalg.dense import pseudo_root
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE, project
from pymc_asymptotics.numerics.objective import Objective

LEVELS_OFF = 2.5  # on the log scale: this far below a scale that is felt, it is as good as 0
PILOT = 250  # data sets for the information on an edge


@dataclass
class Scores:
    """The columns of `root` whiten the scores. Without `redraws`, its size stays as it is."""

    null: Null
    root: np.ndarray
    redraws: bool

    def __post_init__(self) -> None:
        assert self.null.fit is not None
        self.fit, problem = self.null.fit, self.null.problem
        self.narrowed = self.fit.restriction.on(problem.objective)
        self.space = problem.space.only(self.fit.restriction.free)
        self.roomy = roomy(self.narrowed, self.fit.optimum, self.space)

    @property
    def observed(self) -> float:
        return float(self._values(self.null.problem.objective, self.fit.x[None])[0])

    def _values(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        return np.square(objective.gradients(x)[1] @ self.root).sum(-1)

    def _size(self, objective: Objective, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ways = mixed(self.root.T, rng, len(x))
        return curvatures(objective, x, objective.gradients(x)[1], ways)

    def sample(
        self, objective: Objective, x: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The statistics at restricted fits `x`; and the information's size there, beside them."""
        problem, x = self.null.problem, np.where(np.isfinite(x), x, self.fit.x)
        sizes, centre = np.ones(len(x)), self.roomy[0]
        if self.redraws:
            fresh = problem.swappable(tuple(problem.snapshot.observed))
            sizes = self._size(fresh.with_data(*problem.simulator(x, rng, len(x))), x, rng)
        reach = np.where(self.space.logarithmic, LEVELS_OFF, np.inf)
        free = np.vstack([self.fit.x, x])[:, self.fit.restriction.free]
        free = np.clip(free, centre - reach, centre + reach)
        places = np.linalg.lstsq(self.roomy[1], (free[1:] - free[0]).T)[0].T
        return self._values(objective, x), np.column_stack([sizes, np.clip(places, -5, 5)])


class EdgeScores(Scores):
    """For a null on an edge, where only the part of the score that points inward counts."""

    def __init__(self, null: Null, simulate: Simulate | None) -> None:
        assert null.fit is not None
        self.at_null, self.simulate = NullScore(null.problem, null.fit), simulate
        super().__init__(null, self.at_null.basis, simulate is None)

    @cached_property
    def _whiten(self) -> np.ndarray:
        problem, rng, x = self.null.problem, np.random.default_rng(0), self.at_null.x
        scores = np.nan_to_num(simulated_scores(problem, x, rng, PILOT)(x)) @ self.root
        return pseudo_root(scores.T @ scores / PILOT)

    def _whitened(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        held = ~self.fit.restriction.free & self.fit.restriction.pinned
        held |= self.fit.everywhere(self.fit.optimum.flat.any(1))
        slopes = objective.gradients(np.where(held, self.at_null.x, x))[1]
        return np.nan_to_num(slopes) @ self.root @ self._whiten

    def _values(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        scores, edges = self._whitened(objective, x), self._whiten[self.at_null.on_boundary]
        outward = [project(step, edges @ edges.T)[1] for step in scores @ edges.T]
        values = np.square(scores).sum(1) - outward
        return np.where(values > NEGLIGIBLE, values, 0.0)

    def _size(self, objective: Objective, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        steps = self._whitened(objective, x) @ self._whiten[self.at_null.on_boundary].T
        return np.square(steps).sum(1) / np.square(self._whiten[self.at_null.on_boundary]).sum()

    @property
    def scores(self) -> Scores:
        return self

    def table(self, choice: object, rng: np.random.Generator, count: int) -> np.ndarray:
        """In the columns of `Replicates.table`."""
        problem, (start, root) = self.null.problem, self.roomy
        data, narrow = null_data(self.null, self.simulate, rng, count), self.fit.restriction.on
        refit = Refit(problem, start[None], self.space, narrow, root)
        z, heights = refit.solutions(data)
        objective = on_sets(problem.swappable(tuple(data)), data)
        values, extra = self.sample(objective, self.narrowed.lift(z), rng)
        return np.column_stack([values + 0 * heights, np.zeros((count, 2)), extra])


def rescaled(values: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Each statistic over the information at its own fit, by a gamma regression with a log link."""
    sizes, places = extra[:, 0], extra[:, 1:]
    if not places.size or len(values) < 10 * (places.shape[1] + 2):
        return values
    design = np.column_stack([np.ones(len(values)), places, np.square(places).mean(1)])
    fitted = np.zeros(design.shape[1])
    fitted[0], solver = np.log(max(sizes.mean(), 1e-300)), np.linalg.pinv(design)
    for _ in range(12):
        step = solver @ (sizes * np.exp(-design @ fitted) - 1)
        fitted += step / max(np.abs(design @ step).max(), 1)
    return values * np.exp(fitted[0] - design @ fitted)
