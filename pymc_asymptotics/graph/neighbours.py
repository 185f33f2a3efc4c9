"""A matrix of neighbours as a list of edges, and the log-determinant that normalises a CAR."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from scipy import sparse

from pymc_asymptotics.numerics.linalg.log_determinant import LogDeterminant


def as_sparse(links: Any) -> sparse.csr_array:
    """In one pass over a dense matrix, several times faster than SciPy's conversion."""
    if sparse.issparse(links):
        return sparse.csr_array(links, dtype=float)
    links = links.reshape(links.shape[-2:])
    rows, columns = np.divmod(np.flatnonzero(links != 0), links.shape[1])
    return sparse.csr_array((links[rows, columns].astype(float), (rows, columns)), links.shape)


class Edges(Op):
    """The ends and weights of one triangle's entries, the row sums, and whether W is symmetric."""

    __props__ = ()

    def __init__(self) -> None:
        self._last: tuple[Any, list[np.ndarray]] = None, []

    def read(self, links: Any) -> list[np.ndarray]:
        """Every program of a model reads the same array, so the last result is kept."""
        known, found = self._last
        if known is not links:
            matrix = as_sparse(links)
            lower = sparse.tril(matrix, format="coo")
            symmetric = np.allclose((matrix - matrix.T).data, 0)
            ends = lower.row.astype("int64"), lower.col.astype("int64")
            found = [*ends, lower.data, matrix.sum(1), np.array(symmetric)]
            self._last = links, found
        return found

    def make_node(self, *inputs: Variable) -> Apply:
        outputs = [pt.lvector(), pt.lvector(), pt.dvector(), pt.dvector(), pt.scalar(dtype="bool")]
        return Apply(self, inputs, outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for cell, x in zip(outputs, self.read(inputs[0]), strict=True):
            cell[0] = x.copy()


@lru_cache(maxsize=8)
def _log_determinant(first: bytes, second: bytes, weights: bytes) -> LogDeterminant:
    ends = np.frombuffer(first, "int64"), np.frombuffer(second, "int64")
    return LogDeterminant(*ends, np.frombuffer(weights))


class EdgeLogDeterminant(Op):
    """A derivative in t of log det(D - tanh(t) W), given t and the edges' ends and weights."""

    __props__ = ("order",)

    def __init__(self, order: int = 0) -> None:
        self.order = order

    def function(self, *edges: np.ndarray) -> Any:
        table = _log_determinant(*(x.tobytes() for x in edges))
        return lambda t: table(t, self.order)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][0] = self.function(*inputs[1:])(inputs[0])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[not position] for position in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        slope = EdgeLogDeterminant(self.order + 1)(*inputs)
        return [cotangents[0] * slope, *(disconnected_type() for _ in inputs[1:])]
