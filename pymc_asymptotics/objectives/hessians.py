"""The exact Hessian of a log-density, in two ways."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import gradient, inner
from pymc_asymptotics.graph.sparsity.curvature import Curvature


class CutHessian:
    """J' D J, for predictors whose Jacobian J is constant."""

    def __init__(self, curvature: Curvature, logp: Variable) -> None:
        self.curvature, self.gram = curvature, curvature.gram
        self.program = curvature.context.program([logp, curvature.product], derivative=True)
        self.vectors, full = curvature.probes.vectors, len(self.gram.full)
        products = len(self.vectors) * self.program.seconds + self.program.overhead
        self.seconds = products + curvature.size * full * (2 + 0.04 * full) * 1e-9
        self._last: tuple[object, tuple[np.ndarray, ...]] = None, ()

    def __call__(self, data: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        known, side = self._last
        if known is not data:
            j = self.curvature.jacobian.at(*data, x)
            side = j, self.gram.pairs(j)
            self._last = data, side
        d = self.curvature.entries(self.program(*data, x, self.vectors)[1])
        hessian, rows, columns = np.zeros((len(x), len(x))), self.gram.rows, self.gram.columns
        hessian[rows, columns] = hessian[columns, rows] = self.gram(d, *side)
        return hessian


class ProbedHessian:
    """One Hessian-vector product for each coordinate, in a single batch."""

    def __init__(self, context: Context, logp: Variable, slope: Variable, wrt: Variable) -> None:
        direction = vector(wrt.type.shape[0])
        product = gradient(inner(slope, direction), wrt)
        self.program = context.taking(direction).program([logp, product], derivative=True)
        self.seconds = wrt.type.shape[0] * self.program.seconds * 0.6 + self.program.overhead

    def __call__(self, data: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        hessian = self.program(*data, x, np.eye(len(x)))[1]
        return (hessian + hessian.T) / 2
