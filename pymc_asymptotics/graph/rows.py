"""A graph with a value for each row of the data, cut down to some of the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import no_compiler
from pymc_asymptotics.graph.sparsity.cut import value_inputs


@no_compiler()
def on_rows(
    term: Variable, point: Mapping[Variable, Any], data: Mapping[Variable, Any], kept: np.ndarray
) -> Variable | None:
    """`term[kept]` from the kept rows of the data alone; None if its rows depend on each other.

    Whatever has the data's length is taken to be a row. Each step that could mix rows is then
    compared at `point`, since a later one, such as a clip, may hide a difference.
    """
    copies, from_rows, compared = {}, set(), [term]
    for leaf in graph_inputs([term]):
        x = np.asarray(leaf.data if isinstance(leaf, Constant) else data.get(leaf))
        if x.shape[:1] == kept.shape:
            copies[leaf] = pt.constant(x[kept], dtype=leaf.type.dtype)
            from_rows.add(leaf)
        elif x.dtype.kind == "i" and x.size <= 4 and (x == len(kept)).any():  # a shape
            copies[leaf] = pt.constant(np.where(x == len(kept), kept.sum(), x), dtype=x.dtype.name)
    try:
        for node in toposort([term]):
            if copies.keys().isdisjoint(node.inputs):
                continue
            outputs = _remade(node, [copies.get(v, v) for v in node.inputs])
            if any(len(kept) in getattr(v.type, "shape", ()) for v in outputs):
                return None
            copies.update(zip(node.outputs, outputs, strict=True))
            if not from_rows.isdisjoint(value_inputs(node)):
                from_rows.update(node.outputs)
            # Integers that come from shapes alone are meant to change, until they are used.
            if not (isinstance(node.op, Elemwise) and all(map(_is_float, node.inputs))):
                compared += [v for v in node.outputs if v in from_rows or _is_float(v)]
        whole = evaluate(compared, {**data, **point})
        part = evaluate([copies[v] for v in compared], {**data, **point})
    except AssertionError, LookupError, TypeError, ValueError:  # shapes that no longer fit
        return None
    same = all(_agree(*pair, kept) for pair in zip(whole, part, strict=True))
    return copies[term] if same and len(part[0]) == kept.sum() else None


def _remade(node: Apply, inputs: list[Variable]) -> list[Variable]:
    if isinstance(node.op, SymbolicOp):  # only a call builds it for new shapes
        return node.op(*inputs, return_list=True)
    return node.op.make_node(*inputs).outputs


def _is_float(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith("float")


def _agree(whole: np.ndarray, part: np.ndarray, kept: np.ndarray) -> bool:
    whole, part = np.asarray(whole), np.asarray(part, float)
    for axis in np.flatnonzero(np.not_equal(whole.shape, part.shape)):
        if whole.shape[axis] != len(kept):
            return False
        whole = whole.compress(kept, axis)
    rounding = 1e-13 * np.abs(part[np.isfinite(part)]).max(initial=0)
    return whole.shape == part.shape and np.allclose(whole, part, 1e-12, rounding, equal_nan=True)
