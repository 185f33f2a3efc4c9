"""Equations in the parameters, with their derivatives."""

import copy
from typing import Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import NoDerivativeError, gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.numerics.differences import along, gradient_from_values


class Equations:
    """h(x), a vector. `width` is a length on which it is smooth, for each coordinate."""

    def __init__(self, context: Context, graph: Variable, wrt: Variable, width: np.ndarray) -> None:
        self._values, self.width = context.program([graph]), width
        self.count = len(self._values(context.examples[wrt])[0])
        self._offset, self._rows = np.zeros(self.count), np.arange(self.count)
        self._pull: Program | None = None
        weights = vector(self.count)
        try:
            pulled = gradient(inner(graph, weights), wrt)
        except NoDerivativeError:
            return
        self._pull = context.taking(weights).program([graph[:0], pulled], derivative=True)

    def only(self, rows: np.ndarray) -> Self:
        other = copy.copy(self)
        other._rows, other.count = self._rows[rows], len(self._rows[rows])
        return other

    def minus(self, offset: float) -> Self:
        other = copy.copy(self)
        other._offset = self._offset + offset
        return other

    def shaken(self, x: np.ndarray, size: float) -> np.ndarray:
        """A point near `x` at which no coincidence, such as a zero slope, is likely."""
        return x + size * self.width * np.cos(np.arange(len(x)))

    def values(self, x: np.ndarray) -> np.ndarray:
        return (self._values(x)[0] - self._offset)[..., self._rows]

    def pull(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of `weights @ h`."""
        if self._pull is None:
            return np.vecmat(weights, gradient_from_values(self.values, x, 1e-5 * self.width))
        full = np.zeros((*weights.shape[:-1], len(self._offset)))
        full[..., self._rows] = weights
        return self._pull(x, full)[1]

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self.pull(x[..., None, :], np.eye(self.count))

    def curvature(self, x: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The Hessian of `weights @ h`, in the coordinates of `basis`."""
        lengths = 1e-4 / np.maximum(np.abs(basis.T / self.width).max(1), 1e-300)
        change = along(lambda points: self.pull(points, weights), x, basis.T * lengths[:, None])
        hessian = change @ basis / lengths[:, None]
        return (hessian + hessian.T) / 2
