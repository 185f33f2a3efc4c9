"""A graph with a value for each row of the data, cut down to some of the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort

from pymc_asymptotics.graph.program import Program
from pymc_asymptotics.graph.rebuild import no_compiler


@no_compiler()
def on_rows(
    term: Variable,
    points: Mapping[Variable, np.ndarray],
    data: Mapping[Variable, Any],
    kept: np.ndarray,
) -> Variable | None:
    """`term[kept]` from the kept rows of the data alone; None if its rows depend on each other.

    Whatever has the data's length is taken to be a row, and the result is checked at `points`,
    a batch of values for the other inputs.
    """
    copies = {}
    for leaf in graph_inputs([term]):
        x = np.asarray(leaf.data if isinstance(leaf, Constant) else data.get(leaf))
        if x.shape[:1] == kept.shape:
            copies[leaf] = pt.constant(x[kept], dtype=leaf.type.dtype)
        elif x.dtype.kind == "i" and x.size <= 4 and (x == len(kept)).any():  # a shape
            copies[leaf] = pt.constant(np.where(x == len(kept), kept.sum(), x), dtype=x.dtype.name)
    try:
        for node in toposort([term]):
            if not copies.keys().isdisjoint(node.inputs):
                inputs = [copies.get(v, v) for v in node.inputs]
                if isinstance(node.op, SymbolicOp):  # only a call builds it for new shapes
                    outputs = node.op(*inputs, return_list=True)
                else:
                    outputs = node.op.make_node(*inputs).outputs
                if any(len(kept) in getattr(v.type, "shape", ()) for v in outputs):
                    return None
                copies.update(zip(node.outputs, outputs, strict=True))
        examples = {variable: x[0] for variable, x in points.items()}
        whole, part = Program(examples, [term, copies.get(term, term)], data)(*points.values())
    except (AssertionError, IndexError, TypeError, ValueError):  # shapes that no longer fit
        return None
    same = whole[:, kept].shape == part.shape and np.allclose(whole[:, kept], part, 1e-12, 1e-12)
    return copies[term] if same and np.isfinite(part).all() else None
