"""Symbolic derivatives, with one exception for the many ways in which an Op can lack one."""

from collections.abc import Mapping, Sequence
from functools import reduce

import pytensor.tensor as pt
from pytensor.compile.ops import view_op
from pytensor.gradient import NullTypeGradError, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.graph.utils import MethodNotDefined

from pymc_asymptotics.graph.compat import op_name
from pymc_asymptotics.graph.rebuild import no_compiler
from pymc_asymptotics.graph.reverse import reverse


class NoDerivativeError(Exception):
    """Some Op on the way has no derivative, so differences must stand in."""


@no_compiler()
def gradients(cost: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    try:
        _require_whole_pullbacks(cost, wrt)
        return reverse(cost, wrt)
    except (NotImplementedError, NullTypeGradError, MethodNotDefined, TypeError) as error:
        raise NoDerivativeError(str(error)) from error


def _differentiated_inputs(variable: Variable) -> list[Variable]:
    node = variable.owner
    return [] if node is None else node.inputs[op_name(node) == "Differenced" :]


def _require_whole_pullbacks(cost: Variable, wrt: Sequence[Variable]) -> None:
    """Refuse Ops that return their gradient as an extra output, and treat that as a constant.

    `pm.ode` and many wrapped solvers do so, which would make second derivatives silently wrong.
    """
    for output in walk([cost], _differentiated_inputs):
        node = output.owner
        if node is None or len(node.outputs) == 1:
            continue
        if op_name(node) == "Eigh" and output.index and set(wrt) & set(ancestors([output])):
            raise NoDerivativeError("eigenvectors have none where eigenvalues repeat")
        is_float = getattr(output.type, "dtype", "").startswith("float")
        if not is_float or getattr(node.op, "core_op", node.op).__module__.startswith("pytensor."):
            continue
        if set(wrt).isdisjoint(ancestors(node.inputs)):
            continue
        cotangents = [
            each.type() if i in (0, output.index) else disconnected_type()
            for i, each in enumerate(node.outputs)
        ]
        pulled = node.op.pullback(node.inputs, node.outputs, cotangents)
        if cotangents[output.index] not in set(ancestors(pulled)):
            raise NoDerivativeError(f"{node.op} has no derivative of its output {output.index}")


def gradient(cost: Variable, wrt: Variable) -> Variable:
    return gradients(cost, [wrt])[0]


def inner(a: Variable, b: Variable) -> Variable:
    """On a subset of rows `a` is shorter than its type says, so `b` then has its length hidden."""
    if a.type.ndim == b.type.ndim == 1 and len({*a.type.shape, *b.type.shape} - {None, 1}) > 1:
        [b] = Apply(view_op, [b], [pt.vector(dtype=b.type.dtype)]).outputs
    return (a * b).sum()


def directional(output: Variable, directions: Mapping[Variable, Variable]) -> Variable:
    """The change along each input's direction, by two reverse passes, which more Ops support."""
    weights = pt.ones_like(output)  # any value serves, but sparse Ops would drop zeros
    slopes = gradients(inner(output, weights), list(directions))
    return gradient(reduce(pt.add, map(inner, slopes, directions.values(), strict=True)), weights)


def flatten(tensors: Sequence[Variable]) -> Variable:
    """All elements in one float vector."""
    parts = [pt.cast(tensor, "float64").ravel() for tensor in tensors]
    return pt.concatenate(parts) if parts else pt.zeros(0, "float64")
