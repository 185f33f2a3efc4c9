"""A straight-line record of array operations with known shapes.

Every kernel on a tape accepts extra leading axes on any argument and broadcasts them, so one tape
evaluates one point, many points, or many points times many directions.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

type Shape = tuple[int, ...]
type Kernel = Callable[..., Any]


class DynamicShapeError(Exception):
    """A shape depends on a run-time value, so the graph must be run one point at a time."""


@dataclass(eq=False)
class Value:
    """One array on a tape: a constant (`data` is set), an input, or the result of a step."""

    shape: Shape
    kind: str  # NumPy's dtype kind: "f", "i", "b" or "c"; "O" for what is not an array
    data: Any = None
    step: Step | None = None
    low: float = -math.inf
    high: float = math.inf

    @property
    def constant(self) -> bool:
        return self.data is not None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def uniform(self) -> Any:
        """The number that fills a constant, if there is only one."""
        if not self.constant or self.kind == "O" or not self.size:
            return None
        distinct = self.data[tuple(slice(None if s else 1) for s in self.data.strides)]
        first = distinct.flat[0]
        return first if distinct.flat[-1] == first and (distinct == first).all() else None

    def made_by(self, name: str) -> Step | None:
        return self.step if self.step is not None and self.step.name == name else None

    def stand_in(self) -> Any:
        """An array of the right shape, from which a kernel's output shapes can be learnt."""
        if self.constant:
            return self.data
        return np.broadcast_to({"f": 1.0, "i": 0, "b": False, "c": 1 + 0j}[self.kind], self.shape)


@dataclass(eq=False)
class Step:
    """A kernel applied to values.

    `flow` says how elements of the inputs reach the outputs, for sparsity analysis: "each"
    (elementwise), "move" (copied), "merge" (the last input is accumulated at `detail()`), "dot",
    "blocks" (mixed along the axes `detail[i]` of input i), "choice" (an index read at run time;
    `detail()` has the possible targets and sources, if they are few) or "dense".
    """

    name: str
    kernel: Kernel
    inputs: tuple[Value, ...]
    flow: str = "dense"
    detail: Any = None
    nanoseconds: float | None = None
    calls: int = 1
    outputs: tuple[Value, ...] = field(init=False)

    @property
    def cost(self) -> float:
        """Estimated nanoseconds: one for each element, unless the rule knows better."""
        if self.nanoseconds is None:
            return max(value.size for value in (*self.inputs, *self.outputs))
        return self.nanoseconds


def widen(data: Any) -> Any:
    """Everything is computed in 64 bits, whatever the graph declares."""
    if not isinstance(data, np.ndarray | np.generic | int | float):
        return data
    data = np.asarray(data)
    wide = {"f": np.float64, "i": np.int64, "u": np.int64}.get(data.dtype.kind, data.dtype)
    return data.astype(wide, copy=False)


def describe(data: Any) -> tuple[Shape, str]:
    return (data.shape, data.dtype.kind) if isinstance(data, np.ndarray) else ((), "O")


def several(result: Any) -> tuple[Any, ...]:
    """A kernel's results as a tuple, which a kernel with one result does not return."""
    return result if isinstance(result, tuple) else (result,)


def leading(array: Any, ndim: int) -> Shape:
    """The batch axes of an array whose own rank is `ndim`."""
    return array.shape[: array.ndim - ndim]


def with_leading(arrays: Sequence[Any], ndims: Sequence[int]) -> list[np.ndarray]:
    """Give all arrays the same batch axes."""
    batches = [leading(array, ndim) for array, ndim in zip(arrays, ndims, strict=True)]
    if all(batch == batches[0] for batch in batches):
        return list(arrays)
    common = np.broadcast_shapes(*batches)
    return [
        np.broadcast_to(array, common + array.shape[len(batch) :])
        for array, batch in zip(arrays, batches, strict=True)
    ]


class Tape:
    """Records steps, folding constants and merging repeats as they arrive."""

    def __init__(self, static: bool = True) -> None:
        self.static = static
        self.steps: list[Step] = []
        self._seen: dict[Hashable, tuple[Value, ...]] = {}
        self._small: dict[Hashable, Value] = {}

    def constant(self, data: Any) -> Value:
        data = widen(data)
        value = Value(*describe(data), data)
        if value.kind != "O" and value.size <= 16:
            return self._small.setdefault((value.shape, value.kind, data.tobytes()), value)
        return value

    def record(
        self, step: Step, key: Hashable = None, results: Sequence[tuple[Shape, str]] | None = None
    ) -> tuple[Value, ...]:
        """Add a step. `key` tells apart steps of one name; `results` are shapes and kinds."""
        key = step.name, key, step.inputs
        if key in self._seen:
            return self._seen[key]
        constant = all(value.constant for value in step.inputs)
        if constant or not results:
            trial = several(step.kernel(*(value.stand_in() for value in step.inputs)))
            results = [describe(widen(data)) for data in trial]
        if constant:
            step.outputs = tuple(map(self.constant, trial))
        else:
            step.outputs = tuple(Value(shape, kind, step=step) for shape, kind in results)
            self.steps.append(step)
        self._seen[key] = step.outputs
        return step.outputs

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        value = unbroadcast(value)
        own = len(value.shape)
        padded = (1,) * (len(shape) - own) + value.shape

        def kernel(x: Any) -> np.ndarray:
            batch = leading(x, own)
            return np.broadcast_to(x.reshape(batch + padded), batch + shape)

        step = Step("broadcast", kernel, (value,), "move", nanoseconds=0)
        [result] = self.record(step, shape, [(shape, value.kind)])
        result.low, result.high = value.low, value.high
        return result

    def needed_for(self, values: Iterable[Value]) -> list[Step]:
        """The steps that lead to `values`, in order."""
        wanted = {value.step for value in values}
        kept = []
        for step in reversed(self.steps):
            if step in wanted:
                kept.append(step)
                wanted.update(value.step for value in step.inputs)
        return kept[::-1]


def unbroadcast(value: Value) -> Value:
    """The smaller array of the same rank that `value` only repeats, if there is one."""
    step = value.made_by("broadcast")
    return step.inputs[0] if step and len(step.inputs[0].shape) == len(value.shape) else value
