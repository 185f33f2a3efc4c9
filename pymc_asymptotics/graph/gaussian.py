"""The multivariate normal density with derivatives in closed form.

Differentiating through a Cholesky factor costs about five times as much as these Ops, which take
the factor as a second input and differentiate in the matrix itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from pymc_asymptotics.numerics.linalg import dense


class Factored(Op):
    """A function of a positive definite matrix, computed by `kernel` from its factor."""

    __props__ = ()
    result_ndim = 2
    cubic = 0.02  # nanoseconds for each multiply-add

    @staticmethod
    def kernel(*arguments: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.TensorType("float64", (None,) * self.result_ndim)()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][0] = np.asarray(self.kernel(*inputs[1:]))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position != 1] for position in range(len(node.inputs))]


class FactoredInverse(Factored):
    @staticmethod
    def kernel(*arguments: np.ndarray) -> np.ndarray:
        return dense.cholesky_inverse(*arguments)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [-pt.dot(outputs[0], pt.dot(cotangents[0], outputs[0])), disconnected_type()]


class FactoredLogDeterminant(Factored):
    result_ndim, cubic = 0, 0.0

    @staticmethod
    def kernel(*arguments: np.ndarray) -> np.ndarray:
        return 2 * np.log(np.diagonal(arguments[0], axis1=-2, axis2=-1)).sum(-1)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [cotangents[0] * FactoredInverse()(*inputs), disconnected_type()]


class FactoredSolve(Factored):
    cubic = 0.0

    @staticmethod
    def kernel(*arguments: np.ndarray) -> np.ndarray:
        return dense.cholesky_solve(arguments[0], arguments[1])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        solved = self(*inputs[:2], cotangents[0])
        return [-pt.dot(solved, outputs[0].T), disconnected_type(), solved]


def normal_log_density(residual: Variable, covariance: Variable) -> Variable:
    """For one vector of residuals."""
    covariance, residual = covariance.astype("float64"), residual.astype("float64")
    matrix = covariance, pt.linalg.cholesky(disconnected_grad(covariance), lower=True)
    squares = (residual * FactoredSolve()(*matrix, residual[:, None])[:, 0]).sum()
    return -(squares + FactoredLogDeterminant()(*matrix) + residual.size * np.log(2 * np.pi)) / 2
