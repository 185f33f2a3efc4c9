"""Cumulative sums of differences, which cancel and so leave each element with few inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import COPIES, op_name

ADDITIVE = {"Add", "Sub", "Neg", *COPIES - {"DimShuffle"}}


class Steps(Op):
    """The inverse of `cumsum`. It only marks the place, and `telescoped` writes it out."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, *_: Any) -> None:
        raise NotImplementedError


def summed_axis(node: Apply | None) -> int | None:
    """If the node is a cumulative sum."""
    if node is None or op_name(node) != "CumOp" or getattr(node.op, "mode", "") != "add":
        return None
    return node.op.axis % node.outputs[0].type.ndim


def _carriers(x: Variable, axis: int) -> list[Variable]:
    """The inputs whose cumulative sums give that of `x`."""
    if (node := x.owner) is None or not x.type.dtype.startswith("float"):
        return []
    name, op = op_name(node), node.op
    if name == "Join":
        return node.inputs if op.axis % x.type.ndim == axis else []
    if name == "Subtensor":
        first, vector = next(iter(op.idx_list), None), node.inputs[0].type.ndim == 1
        return node.inputs[:1] if vector and isinstance(first, slice) and first.step is None else []
    if name not in {*ADDITIVE, "Mul", "TrueDiv"}:
        return []
    alike = [v for v in node.inputs if getattr(v.type, "ndim", None) == x.type.ndim]
    long = [v for v in alike if v.type.shape[axis] != 1]
    linear = len(long) == 1 and (name == "Mul" or long[0] is not node.inputs[-1])
    return long if name in ADDITIVE or linear else []


def summands(x: Variable, axis: int) -> Iterator[tuple[Variable, int]]:
    """What a cumulative sum of `x` distributes over, and how often each is then summed."""
    seen, pending = set(), [(x, 1)]
    while pending:
        if (pair := pending.pop()) not in seen:
            seen.add(pair)
            yield pair
            own, order = pair
            again = summed_axis(own.owner) == axis
            inputs = own.owner.inputs if again else _carriers(own, axis)
            pending += [(v, order + again) for v in inputs]


def _along(x: Variable, axis: int, part: slice) -> Variable:
    return x[(slice(None),) * axis + (part,)]


def _cumsum(x: Variable, axis: int) -> Variable:
    steps, node = Steps(axis), x.owner
    if not any(v.owner and v.owner.op == steps for v, _ in summands(x, axis)):
        return pt.cumsum(x, axis)
    if node.op == steps:
        return node.inputs[0]
    if not (sums := {v: _cumsum(v, axis) for v in _carriers(x, axis)}):
        return pt.cumsum(x, axis)
    inputs, name = [sums.get(v, v) for v in node.inputs], op_name(node)
    if name == "Join":
        so_far = 0
        for i, piece in enumerate(inputs):
            inputs[i] = piece + so_far
            so_far = so_far + _along(piece, axis, slice(-1, None)).sum(axis, keepdims=True)
    elif name in ("Add", "Sub"):  # a drift is repeated along the axis
        shape = [x.shape[axis] if k == axis else 1 for k in range(x.type.ndim)]
        count = pt.cumsum(pt.ones(shape), axis)
        inputs = [sums[v] if v in sums else v * count for v in node.inputs]
    result = node.op(*inputs)
    if name == "Subtensor" and node.op.idx_list[0].start is not None:
        result -= node.op(inputs[0] - node.inputs[0], *inputs[1:])[:1].sum()
    return result


def telescoped(graphs: Sequence[Variable]) -> list[Variable]:
    """The same values, with `Steps` cancelled against cumulative sums or else written out."""
    for cancelling in (True, False):
        new: dict[Variable, Variable] = {}
        for node in toposort(graphs):
            inputs, old = [new.get(v, v) for v in node.inputs], node.outputs[0]
            if cancelling and (axis := summed_axis(node)) is not None:
                result = _cumsum(inputs[0], axis)
            elif not cancelling and isinstance(node.op, Steps):
                [x], axis = inputs, node.op.axis
                result = _along(x, axis, slice(1, None)).inc(-_along(x, axis, slice(-1)))
            else:
                if any(v in new for v in node.inputs):
                    clone = node.clone_with_new_inputs(inputs)
                    new.update(zip(node.outputs, clone.outputs, strict=True))
                continue
            new[old] = old.type.filter_variable(pt.cast(result, old.type.dtype))
        graphs = [new.get(graph, graph) for graph in graphs]
    return list(graphs)
