"""The three statistics on data simulated from a regular null, each beside its likelihood ratio."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.refit import Data, Refit, on_sets, roomy, shortened
from pymc_asymptotics.fitting.small_sample.control import STEP, curvatures, mixed
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import (
    Simulate,
    null_data,
    one_by_one,
)
from pymc_asymptotics.inference.hypotheses.calibration.frame import Frame
from pymc_asymptotics.inference.hypotheses.calibration.scores import Scores
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions
from pymc_asymptotics.numerics.linalg.dense import solve
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.objective import Objective

PILOT = 32  # data sets over which the information is averaged


def is_batched(choice: StatisticOptions) -> bool:
    """Whether the statistic has a form for many data sets at once."""
    kinds = ("observed",) if choice.test == "wald" else ("auto", "expected")
    return choice.information in kinds and not choice.robust


@dataclass(frozen=True)
class Batch:
    """`objective` is on the `data`; each set has a `restricted` and a `full` maximum."""

    data: Data
    objective: Objective
    restricted: np.ndarray
    full: np.ndarray
    ratios: np.ndarray
    control: np.ndarray


class Replicates:
    """Batches are kept by their seed, so that the three tests share their refits."""

    def __init__(self, null: Null, simulate: Simulate | None) -> None:
        assert null.fit is not None
        self.null, self.fit, self.simulate = null, null.fit, simulate
        self._batches: dict[tuple[int, int], Batch] = {}

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Data, Objective]:
        data = null_data(self.null, self.simulate, rng, count)
        return data, on_sets(self.null.problem.swappable(tuple(data)), data)

    @cached_property
    def frame(self) -> Frame:
        return Frame.of(self.null, self._draw(np.random.default_rng(0), PILOT)[1])

    @cached_property
    def _refits(self) -> tuple[Refit, Refit]:
        problem, restriction = self.null.problem, self.fit.restriction
        narrowed, space = restriction.on(problem.objective), problem.space.only(restriction.free)
        start, root = roomy(narrowed, self.fit.optimum, space)
        whole = np.hstack([restriction.tangent(self.fit.x) @ root, self.frame.directions.T])
        whole = shortened(whole, problem.space.logarithmic & (np.linalg.norm(whole, axis=1) > 1))
        return (
            Refit(problem, start[None], space, restriction.on, root),
            Refit(problem, narrowed.lift(start)[None], problem.space, root=whole),
        )

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.null, self.frame.directions.T, self.simulate is None)

    def _batch(self, seed: int, count: int) -> Batch:
        if (seed, count) in self._batches:
            return self._batches[seed, count]
        data, objective = self._draw(rng := np.random.default_rng(seed), count)
        (z, lower), (full, upper) = (refit.solutions(data) for refit in self._refits)
        ratios, control = 2 * (upper - lower), np.zeros(count)
        if self.simulate is None:  # other data need not obey the information identity
            slopes = objective.gradients(x := np.tile(self.fit.x, (count, 1)))[1]
            control = np.square(slopes @ self.frame.directions.T).sum(1)
            control -= curvatures(objective, x, slopes, mixed(self.frame.directions, rng, count))
        restricted = self.fit.restriction.on(objective).lift(z)
        ratios = np.where(ratios < NEGLIGIBLE, 0.0, ratios)
        batch = Batch(data, objective, restricted, full, ratios, np.nan_to_num(control))
        return self._batches.setdefault((seed, count), batch)

    def table(self, choice: StatisticOptions, rng: np.random.Generator, count: int) -> np.ndarray:
        """For each data set: the statistic, the ratio, the control, and what scores need."""
        batch, extra = self._batch(int(rng.integers(2**63)), count), np.zeros((count, 0))
        if choice.test == "lr":
            values = batch.ratios
        elif not is_batched(choice):
            values = one_by_one(self.null, choice, batch.data, rng)
        elif choice.test == "wald":
            values = self._wald(batch)
        else:
            values, extra = self.scores.sample(batch.objective, batch.restricted, rng)
        return np.column_stack([values, batch.ratios, batch.control, extra])

    def _wald(self, batch: Batch) -> np.ndarray:
        root, equations = self._refits[1].root, self.fit.restriction.equations
        assert root is not None
        slopes = batch.objective.gradients(batch.full)[1]
        moved = [batch.objective.gradients(batch.full + STEP * way)[1] for way in root.T]
        information = np.stack([(slopes - each) @ root / STEP for each in moved], 1)
        # The ridge is for a scale that has gone to its edge, and has no curvature left.
        information = (information + information.mT) / 2 + 1e-5 * np.eye(len(moved))
        jacobian = self.frame.estimable @ equations.jacobian(batch.full) @ root
        values = np.matvec(self.frame.estimable, equations.values(batch.full))[..., None]
        variance = jacobian @ solve(information, jacobian.mT)
        return np.maximum((values * solve(variance, values)).sum((1, 2)), 0)
