"""Ops that have no rule of their own, run through `perform` one point at a time."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.utils import MethodNotDefined
from scipy.linalg import LinAlgWarning

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.evaluate.elementwise import DTYPES
from pymc_asymptotics.graph.evaluate.tape import (
    Kernel,
    Step,
    Tape,
    Value,
    describe,
    leading,
    several,
    widen,
    with_leading,
)
from pymc_asymptotics.graph.rebuild import no_compiler

NONE = object()  # on a tape, None means "not a constant"
CALL_NANOSECONDS = 15_000


class DomainError(ValueError):
    """An Op refused its arguments: a singular matrix, an index out of range, a failed solver."""


class Call:
    """One node's Python implementation. Results that are not arrays are boxed in object arrays."""

    def __init__(self, node: Apply) -> None:
        self.node, self.ready = node, False
        core = getattr(node.op, "core_op", node.op)
        self.linear_algebra = core.__module__.startswith("pytensor.tensor.linalg")

    def __call__(self, *arguments: Any) -> Any:
        node = self.node
        typed = [_typed(x, v.type) for x, v in zip(arguments, node.inputs, strict=True)]
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        # A search visits ill-conditioned points, and Ops with an inner graph link it on first use.
        quiet = self.linear_algebra and warnings.catch_warnings(
            action="ignore", category=LinAlgWarning
        )
        try:
            with quiet or nullcontext(), nullcontext() if self.ready else no_compiler():
                node.op.perform(node, typed, storage)
        except (NotImplementedError, MethodNotDefined) as error:
            raise ModelError(
                f"The Op {node.op} has no Python implementation. Give it a `perform` method."
            ) from error
        except (ArithmeticError, IndexError, ValueError) as error:
            raise DomainError(f"{node.op}: {error}") from error
        self.ready = True
        results = tuple(_boxed(widen(cell[0])) for cell in storage)
        return results if len(results) > 1 else results[0]


def _typed(x: Any, declared: Any) -> Any:
    if x is NONE:
        return None
    if not isinstance(x, np.ndarray | np.generic):
        return x
    return x[()] if x.dtype == object else np.array(x, declared.dtype)


def _boxed(x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray):
        return x
    box = np.empty((), object)
    box[()] = x
    return box


def any_result(call: Kernel, inputs: Sequence[Value], examples: Sequence[Any]) -> tuple[Any, ...]:
    """A result to learn shapes from: at the start or, if that is outside the domain, near it."""
    rng = np.random.default_rng(0)

    def moved(value: Value, x: Any, distance: float) -> Any:
        if value.constant or value.kind == "O":
            return x
        if value.kind != "f":
            return value.stand_in()
        return np.nan_to_num(x, posinf=1, neginf=-1) + distance * rng.random(value.shape)

    point = examples
    for distance in (0.1, -0.1, 2.0, -2.0):
        try:
            return several(call(*point))
        except DomainError:
            point = [moved(*pair, distance) for pair in zip(inputs, examples, strict=True)]
    return several(call(*point))


def lower_foreign(
    tape: Tape, node: Apply, inputs: Sequence[Value], example: Callable[[Value], Any]
) -> Sequence[Value]:
    call = Call(node)
    if all(value.constant for value in inputs):
        results = several(call(*(value.data for value in inputs)))
        return [tape.constant(x[()] if x.dtype == object else x) for x in results]
    step = Step("foreign", call, tuple(inputs), nanoseconds=CALL_NANOSECONDS)
    if not tape.static:
        return tape.record(step, node.op, [((), "f")] * len(node.outputs))
    kinds = [describe(x) for x in any_result(call, inputs, [*map(example, inputs)])]
    varying = [i for i, value in enumerate(inputs) if not value.constant]
    ndims = [len(inputs[i].shape) for i in varying]

    def each(*arguments: Any) -> Any:
        batched = with_leading([np.asarray(arguments[i]) for i in varying], ndims)
        batch = leading(batched[0], ndims[0])
        outputs: list[np.ndarray] = [
            np.zeros(batch + shape, DTYPES.get(kind, object)) for shape, kind in kinds
        ]
        point = list(arguments)
        for at in np.ndindex(batch):
            for i, array in zip(varying, batched, strict=True):
                point[i] = array[*at, ...]
            try:
                found = several(call(*point))
            except DomainError:
                found = tuple(np.nan if kind in "fc" else 0 for _, kind in kinds)
            for output, x in zip(outputs, found, strict=True):
                output[*at, ...] = x
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    step.kernel = each
    return tape.record(step, node.op, kinds)
