"""The parametric bootstrap: the statistic on data simulated from the restricted fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np

from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError, silenced
from pymc_asymptotics.fitting.covariance.units import by_record
from pymc_asymptotics.fitting.delta import limit_at
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Data
from pymc_asymptotics.fitting.replicate import run_batches
from pymc_asymptotics.inference.hypotheses.calibration.refits import ratios, refits
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions, compute
from pymc_asymptotics.numerics.optimize.classify import maximise
from pymc_asymptotics.numerics.threads import numerical_work, users_settings

type Simulate = Callable[[np.random.Generator, dict[str, np.ndarray]], Any]


def simulated(
    problem: Problem,
    x: np.ndarray,
    boundary: np.ndarray,
    simulate: Simulate | None,
    rng: np.random.Generator,
    count: int,
) -> Data:
    snapshot = problem.snapshot
    if simulate is None:
        if obstacle := problem.simulator.obstacle:
            raise ModelError(
                f"A bootstrap needs new data, and the model cannot simulate them: {obstacle}. Pass "
                "`simulate=`, a function of `(rng, estimate)` that returns a dict of new values "
                "for observed variables and `pm.Data`."
            )
        return dict(zip(snapshot.observed, problem.simulator(x, rng, count), strict=True))
    estimate = problem.naturals.split(limit_at(problem.naturals.flat, x, boundary))
    with users_settings():
        sets = [simulate(rng, estimate) for _ in range(count)]
    if not isinstance(sets[0], Mapping) and len(snapshot.observed) == 1:
        sets = [dict.fromkeys(snapshot.observed, each) for each in sets]
    current = problem.density.replaceable()
    for name in sets[0] if isinstance(sets[0], Mapping) else [None]:
        if name not in current:
            raise OptionError(f"`simulate` must return a dict with keys among {list(current)}.")
        if any(np.shape(each.get(name)) != current[name][1].shape for each in sets):
            raise OptionError(f"`simulate` must give {name!r} its shape, {current[name][1].shape}.")
    return {
        name: np.array([each[name] for each in sets], current[name][1].dtype) for name in sets[0]
    }


def redrawable(null: Null, choice: StatisticOptions, simulate: Simulate | None) -> Null:
    """With a row for each record that a weight counts."""
    plain = simulate is None and choice.clusters is None
    if plain and (records := by_record(null.problem)) is not null.problem:
        return null.on(records, None if choice.test == "score" else null.full)
    return null


def null_data(null: Null, simulate: Simulate | None, rng: np.random.Generator, count: int) -> Data:
    fit = null.fit
    assert fit is not None
    boundary = fit.restriction.boundary + fit.everywhere(fit.optimum.boundary)
    return simulated(null.problem, fit.x, boundary, simulate, rng, count)


def null_statistics(
    null: Null,
    choice: StatisticOptions,
    simulate: Simulate | None,
    rng: np.random.Generator,
    count: int,
) -> np.ndarray:
    data = null_data(null, simulate, rng, count)
    return (
        ratios(*refits(null), data) if choice.test == "lr" else one_by_one(null, choice, data, rng)
    )


def one_by_one(
    null: Null, choice: StatisticOptions, data: Data, rng: np.random.Generator
) -> np.ndarray:
    """A Wald or score statistic, by the same steps as for the real data."""
    fit = null.fit
    assert fit is not None
    values = np.full(len(next(iter(data.values()))), np.nan)
    start = null.problem.space.drawn_in(fit.x, 0)
    for row in range(len(values)):
        problem = null.problem.observing({name: y[row] for name, y in data.items()})
        try:
            replica = null.on(problem, None)
            replica.restriction, replica.persist = fit.restriction, False
            if choice.test == "wald":  # which is then spared a restricted fit
                replica.full = maximise(problem.objective.warm_started(), start, problem.space)
            values[row] = compute(replica, choice, rng).value
        except AsymptoticsError:
            continue
    return values


@dataclass(frozen=True)
class _Task:
    """A batch's work. A worker unpacks it once, and keeps its fits for the next batch."""

    batch: Callable[[np.random.Generator, int], np.ndarray]

    def __call__(self, rng: np.random.Generator, count: int) -> np.ndarray:
        with numerical_work(), silenced():
            return self.batch(rng, count)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (cloudpickle.dumps(self.batch),)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> _Task:
    return _Task(cloudpickle.loads(packed))


def batch_size(problem: Problem, most: int) -> int:
    rows = sum(y.size for y in problem.snapshot.observations.values()) + problem.density.size**2
    return int(np.clip(1e6 // max(rows, 1), 5, most))


def bootstrap(
    batch: Callable[[np.random.Generator, int], np.ndarray],
    replicates: int,
    size: int,
    rng: np.random.Generator,
    n_jobs: int,
    progressbar: bool,
) -> np.ndarray:
    """`batch(rng, count)` gives simulated statistics; it is sent to workers, so it must pickle."""
    counts = [min(size, replicates - start) for start in range(0, replicates, size)]
    results = run_batches(_Task(batch), counts, rng, n_jobs, progressbar, "Bootstrapping")
    return np.concatenate(list(results))
