"""The parametric bootstrap: the statistic on data simulated from the restricted fit."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError, silenced
from pymc_asymptotics.fitting.irregular import limit_at
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.replicate import run_batches
from pymc_asymptotics.inference.hypotheses.null import Null, inland
from pymc_asymptotics.inference.hypotheses.statistics import Recipe, compute
from pymc_asymptotics.numerics.ascent import ascend_together
from pymc_asymptotics.numerics.chibar import NEGLIGIBLE
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.peak import Peak, Space, maximise
from pymc_asymptotics.numerics.threads import numerical_work

type Data = dict[str, np.ndarray]
type Simulate = Callable[[np.random.Generator, dict[str, np.ndarray]], Any]

SEARCH_STARTS = 8


@dataclass(frozen=True)
class Refit:
    """How to maximise one model on many data sets: `narrow` restricts the problem's objective."""

    problem: Problem
    starts: np.ndarray
    space: Space
    narrow: Callable[[Any], Any] = lambda objective: objective
    root: np.ndarray | None = None

    def maxima(self, data: Data) -> np.ndarray:
        """All in one batch where that converges, the rest one by one; NaN where neither does."""
        whole = self.problem.swappable(tuple(data))
        count, (starts, size) = len(next(iter(data.values()))), self.starts.shape
        root = self.root
        if root is None:
            width = widths(self.narrow(self.problem.objective).values, self.starts[0], 0.5)
            root = np.diag(np.where(self.space.logarithmic, np.minimum(width, 1), width))
        origins, template = np.tile(self.starts, (count, 1)), self.narrow(whole)

        def on(rows: Any) -> Any:
            objective = whole.with_data(*(y[rows] for y in data.values()))
            return objective if template is whole else template.over(objective)

        def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = on(rows // starts).gradients(origins[rows] + z @ root.T)
            return values, slopes @ root

        _, values, converged = ascend_together(
            gradients, np.zeros((count * starts, size)), 120, 2.0, 1e-8
        )
        best = np.where(converged, values, -np.inf).reshape(count, starts).max(1)
        for row in np.flatnonzero(np.isinf(best)):
            objective = on(row)
            tried = np.vstack([self.starts[:2], self.space.neutral])
            usable = tried[np.isfinite(objective.values(tried))]
            peaks = (maximise(objective, start, self.space) for start in usable)
            best[row] = next(
                (p.value for p in peaks if p.outcome in ("maximum", "escapes")), np.nan
            )
        return best


def unrestricted_refit(
    problem: Problem, x: np.ndarray, edge: np.ndarray, full: Peak, loose: np.ndarray | None
) -> Refit:
    """From the null's own values, and from across the `loose` coordinates if there are any."""
    space, width = problem.space, problem.prior_width
    far = (edge != 0) | (space.logarithmic & (np.abs(x - space.neutral) > 8))
    start = np.where(far, space.neutral + np.sign(x - space.neutral), x)
    if loose is None:
        root = full.root if full.regular and not far.any() else None
        return Refit(problem, start[None], space, root=root)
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
    root = fit.peak.root if fit.peak.regular else None
    smaller = Refit(problem, inland(fit.peak, space)[None], space, fit.restriction.on, root)
    loose = None
    if null.vanishing:
        moved = problem.objective.values(fit.x + np.diag(problem.prior_width))
        loose = ~fit.restriction.free | (np.abs(moved - fit.peak.value) < 1e-3)
    return smaller, unrestricted_refit(problem, fit.x, fit.restriction.edge, null.full, loose)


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


def simulated(
    problem: Problem,
    x: np.ndarray,
    edge: np.ndarray,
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
    estimate = problem.naturals.split(limit_at(problem.naturals.flat, x, edge))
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


def null_statistics(
    null: Null, recipe: Recipe, simulate: Simulate | None, rng: np.random.Generator, count: int
) -> np.ndarray:
    fit = null.fit
    assert fit is not None
    data = simulated(
        null.problem,
        fit.x,
        fit.restriction.edge + fit.everywhere(fit.peak.edge),
        simulate,
        rng,
        count,
    )
    if recipe.test == "lr":
        return ratios(*refits(null), data)
    values, start = np.full(count, np.nan), unrestricted_start(null)
    for row in range(count):
        problem = null.problem.observing({name: y[row] for name, y in data.items()})
        try:
            full = (
                maximise(problem.objective.tracking(), start, problem.space)
                if recipe.test == "wald"
                else None
            )
            replica = null.on(problem, full)
            replica.restriction, replica.persist = fit.restriction, False
            if full is not None:
                replica.full = full  # which spares the Wald test a restricted fit
            values[row] = compute(replica, recipe, rng).value
        except AsymptoticsError:
            continue
    return values


def unrestricted_start(null: Null) -> np.ndarray:
    space, fit = null.problem.space, null.fit
    assert fit is not None
    return np.where(space.logarithmic & (np.abs(fit.x - space.neutral) > 8), space.neutral, fit.x)


@dataclass(frozen=True)
class _Task:
    """A batch's work. A worker unpacks it once, and keeps its fits for the next batch."""

    batch: Callable[[np.random.Generator, int], np.ndarray]

    def __call__(self, rng: np.random.Generator, count: int) -> np.ndarray:
        with numerical_work(), silenced():
            return self.batch(rng, count)

    def __reduce__(self) -> tuple[Any, ...]:
        from joblib import wrap_non_picklable_objects

        # joblib's own pickler fails on the methods that PyMC attaches to variables.
        packed = pickle.dumps(wrap_non_picklable_objects(self.batch, keep_wrapper=False))
        return _unpacked, (packed,)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> _Task:
    return _Task(pickle.loads(packed))


def bootstrap(
    batch: Callable[[np.random.Generator, int], np.ndarray],
    problem: Problem,
    replicates: int,
    rng: np.random.Generator,
    n_jobs: int,
    progressbar: bool,
) -> np.ndarray:
    """`batch(rng, count)` gives simulated statistics; it is sent to workers, so it must pickle."""
    rows = sum(y.size for y in problem.snapshot.observations.values()) + problem.density.size**2
    size = int(np.clip(1e6 // max(rows, 1), 5, 250))
    counts = [min(size, replicates - start) for start in range(0, replicates, size)]
    results = run_batches(_Task(batch), counts, rng, n_jobs, progressbar, "Bootstrapping")
    return np.concatenate(list(results))
