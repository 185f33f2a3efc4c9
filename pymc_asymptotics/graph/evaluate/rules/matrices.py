"""Tape steps for products, factorisations and solves."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from scipy import sparse

from pymc_asymptotics.graph.evaluate.elementwise import DTYPES, cast, kind_of
from pymc_asymptotics.graph.evaluate.rules.table import constants, rule
from pymc_asymptotics.graph.evaluate.tape import Step, Tape, Value
from pymc_asymptotics.numerics.linalg import dense


@rule("Dot")
def _dot(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    a, b = (cast(tape, value, kind_of(node.outputs[0].type.dtype)) for value in inputs)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.uniform == 0 or b.uniform == 0:
        return [tape.broadcast(tape.constant(DTYPES[a.kind](0)), shape)]
    cost = math.prod(shape) * (1 + 0.05 * a.shape[-1])
    step = Step("dot", dense.matmul, (a, b), "dot", nanoseconds=cost)
    return tape.record(step, None, [(shape, a.kind)])


def sparse_dot(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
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
    kernel, cost = partial(dense.cholesky, lower=op.lower), a.size * (3 + 0.01 * a.shape[-1])
    step = Step("cholesky", kernel, (a,), "blocks", [(-2, -1)], cost)
    return tape.record(step, op, [(a.shape, "f")])


@rule("SolveTriangular", "CholeskySolve")
def _solve(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    a, b = inputs
    solve = partial(dense.cholesky_solve, lower=op.lower)
    if type(op).__name__ == "SolveTriangular":
        solve = partial(dense.solve_triangular, lower=op.lower, unit=op.unit_diagonal)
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
        return dense.solve(a, b) if op.b_ndim == 2 else dense.solve(a, b[..., None])[..., 0]

    cost = 100 + (a.size + b.size) * (3 + 0.04 * a.shape[-1])
    step = Step("general solve", kernel, (a, b), "blocks", [(-2, -1), (-op.b_ndim,)], cost)
    return tape.record(step, op, [(b.shape, "f")])


@rule("MatrixInverse", "Det", "SLogDet")
def _of_matrix(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    [a], name = inputs, type(op).__name__
    kernels: dict[str, Any] = {
        "MatrixInverse": lambda a: dense.solve(a, np.eye(a.shape[-1])),
        "Det": np.linalg.det,
        "SLogDet": lambda a: tuple(np.linalg.slogdet(a)),
    }
    step = Step(name, kernels[name], (a,), nanoseconds=100 + a.size * (3 + 0.04 * a.shape[-1]))
    return tape.record(step, None, [(a.shape[: out.type.ndim], "f") for out in node.outputs])


@rule("Edges")
def _edges(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    return [*map(tape.constant, op.read(*constants(inputs)))]


@rule("EdgeLogDeterminant")
def _of_edges(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    t, *edges = inputs
    kernel = op.function(*constants(edges))
    step = Step("edge log-determinant", kernel, (t,), "each", nanoseconds=300 * t.size, calls=60)
    return tape.record(step, (op, *edges), [(t.shape, "f")])


@rule("Factored")
def _factored(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    factor, *rest = inputs[1:]
    shape = (rest[0] if rest else factor).shape if op.result_ndim else ()
    cost = factor.size * (op.result_ndim + op.cubic * factor.shape[-1])
    step = Step("factored", op.kernel, (factor, *rest), nanoseconds=cost)
    return tape.record(step, op, [(shape, "f")])
