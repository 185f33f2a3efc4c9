"""Derivatives of quantities that read a dense field, without a pass through its Cholesky factor."""

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_asymptotics.graph.compat import op_name
from pymc_asymptotics.graph.context import vector
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.model.fields import shaped_like
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal.dense_prior import DenseConditional, FieldMode
from pymc_asymptotics.objectives.outputs import Outputs


class FieldOutputs(Outputs):
    """`slopes` holds at one mode only, where it is known how the fields move."""

    def __init__(
        self, outputs: Outputs, spans: dict[Variable, slice], own: DenseConditional, mode: FieldMode
    ) -> None:
        vars(self).update(vars(outputs))
        spare, graphs = vector(own.size), outputs.graphs
        copies = {product: shaped_like(spare[span], product) for product, span in spans.items()}
        graphs = dict(zip(graphs, rebuild(list(graphs.values()), copies), strict=True))
        self._cut = Outputs(outputs.context.taking(spare), graphs, *outputs.wrt, spare)
        self._mode, self._motion = mode, own.motion(mode)

    def slopes(self, arguments: tuple[np.ndarray, ...], *directions: np.ndarray) -> np.ndarray:
        (ways, moves), (_, own) = directions, self._mode.factor.points[0]
        fields = own.field(own.unstep(moves - ways @ self._motion.latents))
        point = *arguments, self._mode.points[0].rest.u[0]
        return self._cut.slopes(point, ways, moves, fields + ways @ self._motion.fields)


def at_mode(outputs: Outputs, conditional: Conditional, mode: Mode) -> Outputs:
    """The same quantities, with faster `slopes` at `mode` if they read a field that is not centred.

    Their graphs are not the density's, so a field is known by its value at an arbitrary point.
    """
    if not (isinstance(conditional, DenseConditional) and isinstance(mode, FieldMode)):
        return outputs
    fields = [field for field in conditional.fields if field.mean is None]
    products = [
        node.outputs[0]
        for node in toposort(list(outputs.graphs.values()))
        if op_name(node) == "Dot" and sum(not x for x in node.outputs[0].type.broadcastable) == 1
        if conditional.u in ancestors(node.inputs)
        if any(op_name(earlier) == "Cholesky" for earlier in toposort(node.inputs))
    ]
    if not (fields and products and np.isfinite(conditional.motion(mode).latents).all()):
        return outputs
    rng = np.random.default_rng(0)
    point = (x[0] + 0.1 * rng.standard_normal(x[0].shape) for x in (mode.theta, mode.u))
    values = outputs.context.program([*products, *(field.product for field in fields)])(*point)
    spans = {
        product: field.span
        for product, value in zip(products, values, strict=False)
        for field, own in zip(fields, values[len(products) :], strict=True)
        if value.size == own.size
        and np.abs(value.ravel() - own.ravel()).max() < 1e-9 * np.abs(own).max()
    }
    return FieldOutputs(outputs, spans, conditional, mode) if spans else outputs
