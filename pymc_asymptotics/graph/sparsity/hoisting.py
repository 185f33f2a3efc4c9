"""Products of effects, as in `exp(a)[item] * ability[person]`, written row by row.

Cut where it is written, each item's slope is tied to all of its rows, and the curvature takes a
probe for each item. With `exp(a[item])` in its place, every row stands alone.
"""

from collections.abc import Callable
from functools import partial

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import op_name, value_inputs
from pymc_asymptotics.graph.sparsity.cut import affine_in


def _gathered(x: Variable, shape: Variable) -> Variable:
    """`x` broadcast by indexing, which `cut` does not step back through."""
    return x.ravel()[pt.broadcast_to(pt.arange(x.size).reshape(x.shape), shape)]


def row_by_row(logp: Variable, wrt: Variable) -> Variable:
    """The same value; `logp` itself if there is no such product."""
    nodes, new = list(toposort([logp])), dict[Variable, Variable]()
    affine = affine_in(nodes, wrt)

    def spread(v: Variable, index: Callable[[Variable], Variable]) -> Variable:
        """`index(v)`, with the indexing moved below any elementwise function."""
        node = v.owner
        if affine.get(v, True) or v in new:
            return index(new.get(v, v))
        if op_name(node) in ("DimShuffle", "AdvancedSubtensor"):
            return spread(node.inputs[0], lambda x: index(node.op(x, *node.inputs[1:])))
        if type(node.op).__name__ != "Elemwise" or len(node.outputs) > 1:
            return index(v)
        return node.op(
            *(spread(x, lambda x: index(pt.broadcast_to(x, v.shape))) for x in node.inputs)
        )

    for node in nodes:
        inputs, output = [new.get(v, v) for v in node.inputs], node.outputs[0]
        varying = [v for v in value_inputs(node) if v in affine]
        if type(node.op).__name__ == "Elemwise" and len(varying) > 1 and not affine[output]:
            for i, v in enumerate(node.inputs):
                narrow = v.type.broadcastable != output.type.broadcastable
                if v in affine and narrow:
                    inputs[i] = spread(v, partial(_gathered, shape=output.shape))
                elif not affine.get(v, True) and op_name(v.owner) == "AdvancedSubtensor":
                    inputs[i] = spread(v, lambda x: x)
        if any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            clone = node.clone_with_new_inputs(inputs)
            new.update(zip(node.outputs, clone.outputs, strict=True))
    return new.get(logp, logp)
