"""Special functions whose derivatives of every order keep their digits at large arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_asymptotics.graph.compat import op_name
from pymc_asymptotics.graph.evaluate.special import FUNCTIONS
from pymc_asymptotics.graph.rebuild import rebuild


class Special(ps.ScalarOp):
    """Evaluated by the entry of `FUNCTIONS` that has its name."""

    def output_types(self, types: Any) -> list[Any]:
        return [ps.float64]

    def impl(self, *inputs: Any) -> Any:
        with np.errstate(all="ignore"):
            return float(FUNCTIONS[type(self).__name__][0](*map(np.float64, inputs)))


class LogRising(Special):
    """Of (order, x, steps): that derivative in x of gammaln(x + steps) - gammaln(x)."""

    nin = 3

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        (order, x, steps), [weight] = inputs, cotangents
        in_steps = ps.polygamma(ps.cast(order, "int64"), x + steps)
        return [order.zeros_like(), weight * self(order + 1, x, steps), weight * in_steps]


class LogNdtr(Special):
    """The log of the standard normal distribution function."""

    nin = 1

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [cotangents[0] * InverseMills()(*inputs)]


class InverseMills(Special):
    """The standard normal density over its distribution function."""

    nin = 1

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [-cotangents[0] * outputs[0] * (inputs[0] + outputs[0])]


class OnArrays(Op):
    """The same for Numba, which would otherwise call back into Python for each element."""

    __props__ = ("function",)

    def __init__(self, function: str) -> None:
        self.function = function

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        with np.errstate(all="ignore"):
            outputs[0][0] = np.asarray(FUNCTIONS[self.function][0](*inputs), float)


def on_arrays(outputs: Sequence[Variable]) -> list[Variable]:
    """The graphs, for compiling only: these Ops have no derivatives."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        if isinstance(getattr(node.op, "scalar_op", None), Special):
            [old], inputs = node.outputs, rebuild(node.inputs, copies)
            copies[old] = Apply(OnArrays(op_name(node)), inputs, [old.type()]).outputs[0]
    return rebuild(outputs, copies)


log_ndtr = Elemwise(LogNdtr())


def log_rising(x: Variable, steps: Variable) -> Variable:
    return Elemwise(LogRising())(np.float64(0), x, steps)
