"""Tape steps for the Ops that reshape, join and reduce arrays."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_asymptotics.graph.evaluate.elementwise import DTYPES, cast, kind_of
from pymc_asymptotics.graph.evaluate.rules.table import (
    constants,
    gather,
    moved,
    numbered,
    reshape,
    rule,
)
from pymc_asymptotics.graph.evaluate.tape import Step, Tape, Value, with_leading

REDUCTIONS: dict[str, Any] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
}


@rule("ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar")
@rule("SpecifyAssumptions", "Differenced")
def _same(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return inputs[:1]


@rule("Shape", "Shape_i")
def _shape(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return [tape.constant(np.array(inputs[0].shape, int)[getattr(op, "i", ...)])]


@rule("AllocEmpty")
def _empty(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    zero = tape.constant(DTYPES[kind_of(op.dtype)](0))
    return [tape.broadcast(zero, tuple(map(int, constants(inputs))))]


@rule("Alloc")
def _alloc(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return [tape.broadcast(inputs[0], tuple(map(int, constants(inputs[1:]))))]


@rule("ARange", "Nonzero", "Unique", "Eye")
def _sized_by_value(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> None:
    constants(inputs)


@rule("DimShuffle")
def _shuffle(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [x] = inputs
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in op.new_order)
    long_axes = [axis for axis in op.new_order if axis != "x" and x.shape[axis] != 1]
    if long_axes != sorted(long_axes):
        order = [axis - len(x.shape) for axis in (*op.shuffle, *op.drop)]

        def kernel(a: np.ndarray) -> np.ndarray:
            return a.transpose(*range(a.ndim - len(order)), *order)

        [x] = moved(tape, "transpose", tuple(order), kernel, x)
    return [reshape(tape, x, shape)]


@rule("Reshape", "JoinDims", "SplitDims", "Split", "ExtractDiag", "Repeat")
def _rearrange(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    """Whatever only moves elements is learnt by running it on their positions."""
    x, *rest = inputs
    if x.constant and all(value.constant for value in rest):
        return None
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, [numbered(x), *constants(rest)], storage)
    key = op, x.shape, *rest
    return [gather(tape, x, np.array(cell[0]), (i, *key)) for i, cell in enumerate(storage)]


@rule("Join", "MakeVector")
def _join(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    if not inputs:
        return None
    kind = kind_of(node.outputs[0].type.dtype)
    parts = [cast(tape, reshape(tape, value, value.shape or (1,)), kind) for value in inputs]
    ndim = len(parts[0].shape)
    axis = getattr(op, "axis", 0) % ndim - ndim

    def kernel(*arrays: np.ndarray) -> np.ndarray:
        return np.concatenate(with_leading(arrays, [ndim] * len(arrays)), axis)

    return moved(tape, "join", axis, kernel, *parts) if len(parts) > 1 else parts


@rule("CAReduce")
def _reduce(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    name = type(op.scalar_op).__name__
    if name not in REDUCTIONS:
        return None
    x = cast(tape, inputs[0], kind_of(node.outputs[0].type.dtype))
    ndim = len(x.shape)
    axes = tuple(axis % ndim - ndim for axis in (range(ndim) if op.axis is None else op.axis))
    shape = tuple(n for axis, n in enumerate(x.shape) if axis - ndim not in axes)
    if math.prod(shape) == x.size:
        return [reshape(tape, x, shape)]

    def targets() -> np.ndarray:
        numbers = np.expand_dims(np.arange(math.prod(shape)).reshape(shape), axes)
        return np.broadcast_to(numbers, x.shape).ravel()

    kernel = partial(REDUCTIONS[name].reduce, axis=axes)
    step = Step(f"reduce {name}", kernel, (x,), "merge", targets)
    return tape.record(step, axes, [(shape, x.kind)])


@rule("CumOp")
def _accumulate(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [x] = inputs
    axis = op.axis % len(x.shape) - len(x.shape)
    kernel = partial(np.cumsum if op.mode == "add" else np.cumprod, axis=axis)
    return tape.record(Step("accumulate", kernel, (x,), "blocks", [(axis,)]), op)
