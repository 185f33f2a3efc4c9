"""A graph as a function of arrays: run by NumPy at once, and by Numba when compiling pays."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.display.progress import tick
from pymc_asymptotics.graph.evaluate.compiled import compile_with_numba
from pymc_asymptotics.graph.evaluate.elementwise import DTYPES
from pymc_asymptotics.graph.evaluate.foreign import DomainError, any_result
from pymc_asymptotics.graph.evaluate.schedule import run
from pymc_asymptotics.graph.evaluate.tape import leading, widen
from pymc_asymptotics.graph.evaluate.trace import trace

type Backend = Literal["auto", "numpy", "numba"]

CHUNK_ELEMENTS = 2**17  # keeps intermediate arrays in the processor's cache
SECONDS_PER_CALL = 1e-6
SECONDS_TO_COMPILE = 10.0


class Program:
    """A function from `examples`' variables to `outputs`, with `fixed` inputs folded in.

    Arguments may have extra leading axes, which broadcast against each other and lead every
    result. With `derivative`, the first output is a value and the others are derivatives of it.
    """

    def __init__(
        self,
        examples: Mapping[Variable, Any],
        outputs: Sequence[Variable],
        fixed: Mapping[Variable, Any],
        backend: Backend = "numpy",
        derivative: bool = False,
    ) -> None:
        self.schedule = schedule = trace(examples, outputs, fixed)
        self._graph = list(examples), list(outputs), fixed
        self._ndims = [len(value.shape) for value in schedule.inputs]
        self._examples = [widen(x) for x in examples.values()]
        self._derivative = derivative
        self._compiled: Callable[..., list[np.ndarray]] | None = None
        self._lock = threading.Lock()
        self.overhead = schedule.calls * SECONDS_PER_CALL
        self.seconds = schedule.nanoseconds * 1e-9 + (0 if schedule.tape.static else self.overhead)
        loops = any(step.name == "scan" for step in schedule.steps)
        # Rent until the interpreter has cost as much as buying; only loops make that happen.
        self._patience = SECONDS_TO_COMPILE if loops and backend == "auto" else math.inf
        self._forced = backend == "numba"
        given = set(schedule.inputs)  # arguments and their transposes take no new memory
        for step in schedule.steps:
            if step.name == "transpose" and step.inputs[0] in given:
                given.update(step.outputs)
        made = (v.size for v in schedule.slot if not (v.constant or v in given))
        varying = max(made, default=1) or 1
        largest = max(value.size for value in schedule.slot)
        # A design matrix is read once a chunk, which is worth arrays larger than the cache.
        shared = min(largest // varying, 32, max(32 * CHUNK_ELEMENTS // varying, 6))
        self.chunk = max(CHUNK_ELEMENTS // varying, shared, 1)
        if loops:
            self.chunk = max(self.chunk, 32 * CHUNK_ELEMENTS // varying)

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        return self.given()(*arguments)

    def seconds_after(self, count: int) -> float:
        """The part of `seconds` that is left for each call, `given` the first `count` inputs."""
        if not self.schedule.tape.static:
            return self.seconds
        later, nanoseconds = set(self.schedule.inputs[count:]), 0.0
        for step in self.schedule.steps:
            if not later.isdisjoint(step.inputs):
                later.update(step.outputs)
                nanoseconds += step.cost
        return nanoseconds * 1e-9

    def given(self, *first: Any) -> Callable[..., list[np.ndarray]]:
        """A function of the remaining inputs, which does the work on `first` only once."""
        ready: dict[Any, list[Any]] = {}

        def call(*rest: Any) -> list[np.ndarray]:
            tick()
            arguments = [*first, *map(np.asarray, rest)]
            batches = list(map(leading, arguments, self._ndims, strict=True))
            batch = np.broadcast_shapes(*batches) if any(batches) else ()
            if 0 in batch:
                return [np.zeros(batch + shape) for shape in self._shapes]
            try:
                with np.errstate(all="ignore"):
                    interpret = partial(self._run, arguments, batches, batch, len(first), ready)
                    if self._compiles(batch):
                        results = self._one_by_one(self._run_compiled, arguments, batch)
                        # Only the interpreter can mask 0 * inf.
                        if not (self._derivative and _broken(results, batch).any()):
                            return results
                    results = interpret()
                    if self._derivative and self._mend(arguments, batch, results):
                        results = interpret()
            except DomainError:  # only a tape without shapes lets one through
                return [np.full(batch + shape, np.nan) for shape in self._shapes]
            return results

        return call

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        if self.schedule.tape.static:
            return [value.shape for value in self.schedule.outputs]
        function, inputs = self.schedule.given_last([], False), self.schedule.inputs
        with np.errstate(all="ignore"):
            results = any_result(lambda *x: tuple(function(x)), inputs, self._examples)
        return [np.shape(x) for x in results]

    def _compiles(self, batch: tuple[int, ...]) -> bool:
        interpreter_bound = self.overhead > math.prod(batch) * self.seconds / 2
        return self._forced or (self._patience <= 0 and interpreter_bound)

    def _run(
        self,
        arguments: list[Any],
        batches: list[tuple[int, ...]],
        batch: tuple[int, ...],
        bound: int,
        ready: dict[Any, list[Any]],
    ) -> list[np.ndarray]:
        schedule = self.schedule
        if batch and not schedule.tape.static:
            return self._one_by_one(self, arguments, batch)
        self._patience -= self.overhead
        size = max(self.chunk // max(math.prod(batch[1:]), 1), 1)
        splits = [bool(batch) and len(own) == len(batch) and own[0] > size for own in batches]
        if any(splits[:bound]):
            splits = [False] * len(splits)
        stages = tuple(0 if i < bound else 1 + split for i, split in enumerate(splits))
        once, shared, each = schedule.plan(stages)
        if schedule.masked not in ready:
            ready[schedule.masked] = run(once, [*arguments[:bound], *schedule.blank[bound:]])
        slots = ready[schedule.masked].copy()
        slots[bound : len(arguments)] = arguments[bound:]
        run(shared, slots)
        pairs = zip(schedule.results(slots), schedule.outputs, strict=True)
        if not any(splits):
            if not batch:
                return [np.asarray(x) for x, _ in pairs]
            shaped = [(x, batch + value.shape) for x, value in pairs]
            return [x if x.shape == shape else np.broadcast_to(x, shape) for x, shape in shaped]
        results: list[Any] = [np.empty(batch + v.shape, DTYPES[v.kind]) for v in schedule.outputs]
        for start in range(0, batch[0], size):
            part, own = slice(start, start + size), slots.copy()
            for i in np.flatnonzero(splits):
                own[i] = arguments[i][part]
            for result, x in zip(results, schedule.results(run(each, own)), strict=True):
                result[part] = x
        return results

    def _mend(self, arguments: list[Any], batch: tuple[int, ...], results: list[Any]) -> bool:
        """Look for 0 * inf at a point whose value is finite and whose derivative is not."""
        if not any(np.isnan(x).any() for x in results[1:]):
            return False
        if batch and not self.schedule.tape.static:  # each point has been mended on its own
            return False
        mended = False
        for at in np.argwhere(_broken(results, batch))[:3]:
            point = self._point(arguments, batch, tuple(at))
            mended |= self.schedule.mask_zeros(point, self.schedule.outputs[:1])
        return mended

    def _point(
        self, arguments: list[Any], batch: tuple[int, ...], at: tuple[int, ...]
    ) -> list[Any]:
        index: Any = (*at, ...)  # the ellipsis keeps a single element an array
        return [
            np.broadcast_to(x, batch + x.shape[x.ndim - ndim :])[index]
            for x, ndim in zip(arguments, self._ndims, strict=True)
        ]

    def _one_by_one(
        self,
        function: Callable[..., list[np.ndarray]],
        arguments: list[Any],
        batch: tuple[int, ...],
    ) -> list[np.ndarray]:
        rows = [function(*self._point(arguments, batch, at)) for at in np.ndindex(batch)]
        return [np.reshape(each, batch + np.shape(each[0])) for each in zip(*rows, strict=True)]

    def _run_compiled(self, *point: Any) -> list[np.ndarray]:
        with self._lock:
            if self._compiled is None:
                self._compiled = compile_with_numba(*self._graph)
        try:
            return self._compiled(*point)
        except ArithmeticError, IndexError, ValueError:  # the point is outside an Op's domain
            return [np.full(shape, np.nan) for shape in self._shapes]


def _broken(results: list[Any], batch: tuple[int, ...]) -> np.ndarray:
    """The points whose value is finite and whose derivative is NaN."""
    lost = np.any([np.isnan(x).reshape(*batch, -1).any(-1) for x in results[1:]], axis=0)
    return lost & np.isfinite(results[0]).reshape(*batch, -1).all(-1)


def evaluate(outputs: Sequence[Variable], fixed: Mapping[Variable, Any]) -> list[np.ndarray]:
    """The values of graphs with no free input."""
    return trace({}, outputs, fixed).given_last([], False)([])
