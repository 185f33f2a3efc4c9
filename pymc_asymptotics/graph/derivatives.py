"""Symbolic derivatives, with one exception for the many ways in which an Op can lack one."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.utils import MethodNotDefined


class NoDerivativeError(Exception):
    """Some Op on the way has no derivative, so differences must stand in."""


def gradients(cost: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    try:
        return pt.grad(cost, list(wrt), disconnected_inputs="ignore", return_disconnected="zero")
    except (NotImplementedError, NullTypeGradError, MethodNotDefined) as error:
        raise NoDerivativeError(str(error)) from error


def gradient(cost: Variable, wrt: Variable) -> Variable:
    return gradients(cost, [wrt])[0]


def inner(a: Variable, b: Variable) -> Variable:
    return (a * b).sum()


def directional(output: Variable, wrt: Variable, direction: Variable) -> Variable:
    """The Jacobian times `direction`, by two reverse passes, which more Ops support."""
    weights = pt.zeros_like(output)
    return gradient(inner(gradient(inner(output, weights), wrt), direction), weights)


def flatten(tensors: Sequence[Variable]) -> Variable:
    """All elements in one float vector."""
    parts = [pt.cast(tensor, "float64").ravel() for tensor in tensors]
    return pt.concatenate(parts) if parts else pt.zeros(0, "float64")
