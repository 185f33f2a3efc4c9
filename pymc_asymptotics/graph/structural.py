"""Tape steps for the Ops that reshape, index, reduce and multiply arrays."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy import sparse

from pymc_asymptotics.graph.elementwise import DTYPES, apply, cast, kind_of
from pymc_asymptotics.graph.tape import (
    DynamicShapeError,
    Step,
    Tape,
    Value,
    leading,
    with_leading,
)
from pymc_asymptotics.numerics import linalg
from pymc_asymptotics.numerics.segments import Summer

type Rule = Callable[[Tape, Any, Apply, Sequence[Value]], Sequence[Value] | None]
RULES: dict[str, Rule] = {}
REDUCTIONS: dict[str, Any] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register how Ops of these classes are recorded; a rule may decline by returning None."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rule_for(op: Any, inputs: Sequence[Value]) -> Rule | None:
    """Rules go by name, which a user's Op or a sparse one may share with a dense one."""
    if op.__module__.startswith("pytensor.sparse"):
        return _sparse_dot if type(op).__name__ in ("Dot", "StructuredDot") else None
    if not op.__module__.startswith(("pytensor.", __package__)) or (
        inputs and inputs[0].kind == "O"
    ):
        return None
    return next((RULES[c.__name__] for c in type(op).__mro__ if c.__name__ in RULES), None)


def _fixed(values: Sequence[Value]) -> list[Any]:
    if not all(value.constant for value in values):
        raise DynamicShapeError
    return [value.data for value in values]


def _numbered(value: Value) -> np.ndarray:
    return np.arange(value.size).reshape(value.shape)


def _move(tape: Tape, name: str, key: Any, kernel: Any, *inputs: Value) -> Sequence[Value]:
    results = tape.record(Step(name, kernel, inputs, "move"), key)
    if len(inputs) == 1:
        for result in results:
            result.low, result.high = inputs[0].low, inputs[0].high
    return results


def reshape(tape: Tape, x: Value, shape: tuple[int, ...]) -> Value:
    x = step.inputs[0] if (step := x.made_by("reshape")) else x
    if shape == x.shape:
        return x
    ndim = len(x.shape)
    [result] = _move(tape, "reshape", shape, lambda a: a.reshape(leading(a, ndim) + shape), x)
    if result.step:
        result.step.nanoseconds = 0
    return result


def gather(tape: Tape, x: Value, positions: np.ndarray, key: Any) -> Value:
    """Pick elements of `x` by their flat positions."""
    if positions.size == x.size and np.array_equal(positions.ravel(), np.arange(x.size)):
        return reshape(tape, x, positions.shape)
    flat = reshape(tape, x, (x.size,))
    return _move(tape, "gather", key, lambda a: a.take(positions, axis=-1), flat)[0]


@rule("ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar")
def _same(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return inputs[:1]


@rule("Shape", "Shape_i")
def _shape(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return [tape.constant(np.array(inputs[0].shape, int)[getattr(op, "i", ...)])]


@rule("AllocEmpty")
def _empty(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    zero = tape.constant(DTYPES[kind_of(op.dtype)](0))
    return [tape.broadcast(zero, tuple(map(int, _fixed(inputs))))]


@rule("Alloc")
def _alloc(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return [tape.broadcast(inputs[0], tuple(map(int, _fixed(inputs[1:]))))]


@rule("ARange", "Nonzero", "Unique", "Eye")
def _sized_by_value(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> None:
    _fixed(inputs)


@rule("DimShuffle")
def _shuffle(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [x] = inputs
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in op.new_order)
    long_axes = [axis for axis in op.new_order if axis != "x" and x.shape[axis] != 1]
    if long_axes != sorted(long_axes):
        order = [axis - len(x.shape) for axis in (*op.shuffle, *op.drop)]

        def kernel(a: np.ndarray) -> np.ndarray:
            return a.transpose(*range(a.ndim - len(order)), *order)

        [x] = _move(tape, "transpose", tuple(order), kernel, x)
    return [reshape(tape, x, shape)]


@rule("Reshape", "JoinDims", "SplitDims", "Split", "ExtractDiag", "Repeat")
def _rearrange(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    """Whatever only moves elements is learnt by running it on their positions."""
    x, *rest = inputs
    if x.constant and all(value.constant for value in rest):
        return None
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, [_numbered(x), *_fixed(rest)], storage)
    return [gather(tape, x, np.array(cell[0]), (op, i, *rest)) for i, cell in enumerate(storage)]


def _index(op: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    plain = [x.item() if np.ndim(x) == 0 else x for x in arguments]
    return unflatten_index_variables(plain, op.idx_list)


def _positions(tape: Tape, op: Any, x: Value, indices: Sequence[Value]) -> Value:
    """Flat positions picked by indices that are only known at run time; -1 if out of range."""
    entries = unflatten_index_variables(indices, op.idx_list)
    parts = [p for e in entries if isinstance(e, slice) for p in (e.start, e.stop, e.step) if p]
    _fixed(parts + [index for index in indices if index.kind == "b"])
    numbers, ndims = _numbered(x), [len(index.shape) for index in indices]
    nowhere = np.full_like(numbers[_index(op, [index.stand_in() for index in indices])], -1)

    def one(*point: np.ndarray) -> np.ndarray:
        try:
            return numbers[_index(op, point)]
        except IndexError:
            return nowhere

    def kernel(*arguments: Any) -> np.ndarray:
        arguments = tuple(with_leading(arguments, ndims))
        batch = leading(arguments[0], ndims[0])
        picked = [one(*(a[at] for a in arguments)) for at in np.ndindex(batch)]
        return np.reshape(picked, batch + nowhere.shape)

    return tape.record(Step("positions", kernel, tuple(indices)), (op, x.shape))[0]


@rule("Subtensor", "AdvancedSubtensor")
def _subtensor(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    x, *indices = inputs
    if not all(value.constant for value in indices):
        positions = _positions(tape, op, x, indices)

        def take(flat: np.ndarray, where: np.ndarray) -> np.ndarray:
            flat, where = with_leading([flat, where], [1, len(positions.shape)])
            picked = np.take_along_axis(flat, where.reshape((*flat.shape[:-1], -1)), -1)
            picked = picked.reshape(where.shape)
            return np.where(where < 0, np.nan, picked) if x.kind == "f" else picked

        return tape.record(Step("take", take, (reshape(tape, x, (x.size,)), positions)))
    index = _index(op, _fixed(indices))
    if x.constant:
        return [tape.constant(x.data[index])]
    if any(isinstance(entry, np.ndarray) for entry in index):
        return [gather(tape, x, _numbered(x)[index], (op, x.shape, *indices))]
    index = (..., *index, *[slice(None)] * (len(x.shape) - len(index)))
    return _move(tape, "slice", (op, *indices), lambda a: a[index], x)


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _update(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    x, y, *indices = inputs
    if not all(value.constant for value in indices):
        _positions(tape, op, x, indices)
        return None
    positions = np.asarray(_numbered(x)[_index(op, _fixed(indices))])
    y = reshape(tape, y, y.shape[max(len(y.shape) - positions.ndim, 0) :])
    y = reshape(tape, tape.broadcast(cast(tape, y, x.kind), positions.shape), (positions.size,))
    positions, key, size = positions.ravel(), (op, x.shape, *indices), x.size
    if op.set_instead_of_inc:

        def overwrite(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            a = np.array(with_leading([a, b], [1, 1])[0])
            a[..., positions] = b
            return a

        [result] = _move(tape, "set", key, overwrite, reshape(tape, x, (size,)), y)
        return [reshape(tape, result, x.shape)]
    step = Step("scatter", Summer(positions, size), (y,), "merge", lambda: positions)
    [added] = tape.record(step, key, [((size,), x.kind)])
    return [apply(tape, "Add", x, reshape(tape, added, x.shape), kind=x.kind)]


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

    return _move(tape, "join", axis, kernel, *parts) if len(parts) > 1 else parts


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


@rule("Dot")
def _dot(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    a, b = (cast(tape, value, kind_of(node.outputs[0].type.dtype)) for value in inputs)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.uniform == 0 or b.uniform == 0:
        return [tape.broadcast(tape.constant(DTYPES[a.kind](0)), shape)]
    cost = math.prod(shape) * (1 + 0.05 * a.shape[-1])
    step = Step("dot", linalg.matmul, (a, b), "dot", nanoseconds=cost)
    return tape.record(step, None, [(shape, a.kind)])


def _sparse_dot(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    """A constant sparse matrix, such as a design, on either side of a dense array."""
    if sparse.issparse(inputs[0].data) and inputs[1].kind == "f":
        matrix, x, axis = inputs[0].data, inputs[1], -len(inputs[1].shape)
    elif sparse.issparse(inputs[1].data) and inputs[0].kind == "f":
        matrix, x, axis = inputs[1].data.T, inputs[0], -1
    else:
        return None
    matrix = sparse.csr_array(matrix, dtype=float)

    def kernel(a: np.ndarray) -> np.ndarray:
        a = np.moveaxis(a, axis, 0)
        product = matrix @ a.reshape(len(a), math.prod(a.shape[1:]))
        return np.moveaxis(product.reshape(len(product), *a.shape[1:]), 0, axis)

    cost = 2 * matrix.nnz * x.size / max(x.shape[axis], 1)
    step = Step("sparse dot", kernel, (x,), nanoseconds=cost, detail=(matrix, axis))
    return tape.record(step, tuple(inputs))


@rule("Cholesky")
def _cholesky(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [a] = inputs
    kernel, cost = partial(linalg.cholesky, lower=op.lower), a.size * (3 + 0.01 * a.shape[-1])
    return tape.record(
        Step("cholesky", kernel, (a,), "blocks", [(-2, -1)], cost), op, [(a.shape, "f")]
    )


@rule("SolveTriangular", "CholeskySolve")
def _solve(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    a, b = inputs
    solve = partial(linalg.cholesky_solve, lower=op.lower)
    if type(op).__name__ == "SolveTriangular":
        solve = partial(linalg.solve_triangular, lower=op.lower, unit=op.unit_diagonal)
    core = b.shape[-op.b_ndim :]
    shape = np.broadcast_shapes(a.shape[:-2], b.shape[: -op.b_ndim]) + core
    kernel = solve if op.b_ndim == 2 else lambda a, b: solve(a, b[..., None])[..., 0]
    cost = a.size + math.prod(shape) * (3 + 0.04 * core[0])
    step = Step("solve", kernel, (a, b), "blocks", [(-2, -1), (-op.b_ndim,)], cost)
    return tape.record(step, op, [(shape, "f")])


@rule("Solve")
def _general_solve(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    if op.assume_a not in ("gen", "sym", "pos"):
        return None
    a, b = inputs

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if op.assume_a != "gen":  # only one triangle is read
            a = np.where(np.tri(a.shape[-1], dtype=bool) == op.lower, a, a.mT)
        return linalg.solve(a, b) if op.b_ndim == 2 else linalg.solve(a, b[..., None])[..., 0]

    cost = 100 + (a.size + b.size) * (3 + 0.04 * a.shape[-1])
    step = Step("general solve", kernel, (a, b), "blocks", [(-2, -1), (-op.b_ndim,)], cost)
    return tape.record(step, op, [(b.shape, "f")])


@rule("MatrixInverse", "Det", "SLogDet")
def _of_matrix(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [a], name = inputs, type(op).__name__
    kernels: dict[str, Any] = {
        "MatrixInverse": lambda a: linalg.solve(a, np.eye(a.shape[-1])),
        "Det": np.linalg.det,
        "SLogDet": lambda a: tuple(np.linalg.slogdet(a)),
    }
    step = Step(name, kernels[name], (a,), nanoseconds=100 + a.size * (3 + 0.04 * a.shape[-1]))
    return tape.record(step, None, [(a.shape[: out.type.ndim], "f") for out in node.outputs])


@rule("Factored")
def _factored(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    factor, *rest = inputs[1:]
    shape = (rest[0] if rest else factor).shape if op.result_ndim else ()
    cost = factor.size * (op.result_ndim + op.cubic * factor.shape[-1])
    step = Step("factored", op.kernel, (factor, *rest), nanoseconds=cost)
    return tape.record(step, op, [(shape, "f")])
