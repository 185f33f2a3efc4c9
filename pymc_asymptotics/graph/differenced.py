"""Central differences inside a graph, for the Ops whose derivatives stop too soon.

A density without latents is differenced as a whole. An integral over latents needs third
derivatives, so there only the Op that lacks them is.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.scalar import basic as scalar
from pytensor.scalar import math as special
from pytensor.tensor.elemwise import Elemwise

from pymc_asymptotics.graph.compat import MAY_LACK_DERIVATIVE, op_name, value_inputs
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.derivatives import NoDerivativeError, directional
from pymc_asymptotics.graph.differentiable import rewritten
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.graph.sparsity.pattern import dependencies

SHAPE_STEP = 1e-3  # nested three deep, it leaves truncation and rounding errors of about 1e-7
PARAMETER_STEP = 1e-5  # about the cube root of the rounding error, as suits a single difference


class _DifferencedInShapes:
    """A special function whose derivatives in all but its last argument are differences.

    They are written with the function itself, so they have derivatives of every order.
    """

    output_types_preference = staticmethod(scalar.upgrade_to_float)

    def pullback(self: Any, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        found = []
        for i, shape in enumerate(inputs[:-1]):
            step = SHAPE_STEP * scalar.minimum(shape, scalar.sqrt(shape))
            up, down = (self(*inputs[:i], shape + h, *inputs[i + 1 :]) for h in (step, -step))
            found.append(cotangents[0] * (up - down) / (2 * step))
        return [*found, cotangents[0] * self.slope(*inputs)]


class DifferencedGammaInc(_DifferencedInShapes, special.GammaInc):
    @staticmethod
    def slope(k: Any, x: Any) -> Variable:
        return scalar.exp((k - 1) * scalar.log(x) - x - special.gammaln(k))


class DifferencedGammaIncC(_DifferencedInShapes, special.GammaIncC):
    @staticmethod
    def slope(k: Any, x: Any) -> Variable:
        return -DifferencedGammaInc.slope(k, x)


class DifferencedBetaInc(_DifferencedInShapes, special.BetaInc):
    @staticmethod
    def slope(a: Any, b: Any, x: Any) -> Variable:
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
        return scalar.exp((a - 1) * scalar.log(x) + (b - 1) * scalar.log1p(-x) - log_beta)


SPECIAL_FUNCTIONS = {
    "GammaInc": DifferencedGammaInc,
    "GammaIncC": DifferencedGammaIncC,
    "BetaInc": DifferencedBetaInc,
}


class Differenced(Op):
    """Its first input, a function of the second, with a derivative in that one's `columns`."""

    __props__ = ("columns",)

    def __init__(self, columns: tuple[int, ...]) -> None:
        self.columns = columns

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][0] = np.array(inputs[0])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        value, theta = inputs
        slopes = []
        for j in self.columns:
            step = PARAMETER_STEP * pt.maximum(pt.abs(theta[j]), 0.1)
            up, down = (rebuild([value], {theta: theta[j].inc(h)})[0] for h in (step, -step))
            slopes.append((cotangents[0] * pt.where(pt.eq(up, down), 0, up - down)).sum() / step)
        pulled = pt.zeros_like(theta)[list(self.columns)].inc(pt.stack(slopes) / 2)
        return [disconnected_type(), pulled]


def with_differences(
    outputs: Sequence[Variable], context: Context, theta: Variable, u: Variable
) -> list[Variable]:
    """Differences for the shapes of special functions, and for black boxes that do not read `u`."""
    latent, varying, read = {u}, {theta}, set(outputs)
    suspect: set[Variable] = set()
    for node in toposort(outputs):
        inputs = value_inputs(node)
        if latent.intersection(inputs):
            latent.update(node.outputs)
            read.update(inputs)
        elif varying.intersection(inputs):
            varying.update(node.outputs)
            if suspect.intersection(inputs) or _may_lack_derivative(node):
                suspect.update(node.outputs)
    boxes = {v for v in suspect & read if _lacks_derivative(v, theta)}

    def rewrite(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if function := SPECIAL_FUNCTIONS.get(op_name(node)):
            results = [Elemwise(function())(*inputs)]
        elif op_name(node) == "I0e":  # von Mises; PyMC's own Op has only one derivative
            results = [pt.ive(0, *inputs)]
        elif boxes.isdisjoint(node.outputs):
            return None
        else:
            results = node.clone_with_new_inputs(inputs).outputs
        pairs = zip(node.outputs, results, strict=True)
        return [differenced(new) if old in boxes else new for old, new in pairs]

    def differenced(value: Variable) -> Variable:
        [pattern] = dependencies(context.trace([value]), [list(context.examples).index(theta)])
        return Differenced(tuple(pattern.columns().tolist()) or (0,))(value, theta)

    return rewritten(outputs, rewrite)


def _may_lack_derivative(node: Apply) -> bool:
    module = getattr(node.op, "core_op", getattr(node.op, "scalar_op", node.op)).__module__
    shipped = module.startswith(("pytensor.", "pymc_asymptotics."))
    return not shipped or op_name(node) in MAY_LACK_DERIVATIVE


def _lacks_derivative(value: Variable, theta: Variable) -> bool:
    if not getattr(value.type, "dtype", "").startswith("float"):
        return False
    try:
        directional(value, {theta: theta.type()})
    except NoDerivativeError:
        return True
    return False
