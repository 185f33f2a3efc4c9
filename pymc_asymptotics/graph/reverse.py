"""Reverse-mode differentiation of a graph, several times as fast as `pytensor.grad`.

That builds a derivative for every input of every node, data included, and derives each elementwise
rule anew. Here only what depends on the variables is built, from rules that are kept.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, NullTypeGradError, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.traversal import toposort
from pytensor.scalar import add, get_scalar_type
from pytensor.tensor.elemwise import Elemwise

KEPT = 1024  # rules, types and constants

_tensor_type = lru_cache(KEPT)(pt.TensorType)
_elemwise = lru_cache(KEPT)(Elemwise)


def _is_continuous(variable: Variable) -> bool:
    return not getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))


@lru_cache(KEPT)
def _rule(op: Any, *dtypes: str) -> tuple[list[Variable], list[Variable]]:
    """Scalar inputs, output and cotangent, and each input's cotangent in terms of those."""
    *inputs, output, cotangent = leaves = [get_scalar_type(dtype)() for dtype in dtypes]
    return leaves, op.pullback(inputs, [output], [cotangent])


@lru_cache(KEPT)
def _constant(scalar: Variable, ndim: int) -> Variable:
    return pt.constant(np.full((1,) * ndim, scalar.data), dtype=scalar.type.dtype)


def _lifted(scalar: Variable, known: dict[Variable, Variable], ndim: int) -> Variable:
    if scalar not in known:
        if (node := scalar.owner) is None:
            return _constant(scalar, ndim)
        inputs = [_lifted(v, known, ndim) for v in node.inputs]
        shape = tuple(
            max((n for n in lengths if n != 1), key=lambda n: n is not None, default=1)
            for lengths in zip(*(v.type.shape for v in inputs), strict=True)
        )
        outputs = [pt.TensorVariable(_tensor_type(v.type.dtype, shape), None) for v in node.outputs]
        Apply(_elemwise(node.op), inputs, outputs)
        known.update(zip(node.outputs, outputs, strict=True))
    return known[scalar]


def _elementwise(node: Apply, cotangent: Variable, wanted: list[int]) -> list[Variable]:
    tensors, shape = [*node.inputs, *node.outputs, cotangent], node.outputs[0].type.shape
    leaves, scalars = _rule(node.op.scalar_op, *(v.type.dtype for v in tensors))
    known, terms = dict(zip(leaves, tensors, strict=True)), []
    for i in wanted:
        if not isinstance((term := scalars[i]).type, NullType | DisconnectedType):
            term, own = _lifted(term, known, len(shape)), node.inputs[i].type.shape
            if axes := [k for k, n in enumerate(own) if n == 1 != shape[k]]:
                term = term.sum(axes, keepdims=True)
        terms.append(term)
    return terms


def _total(variable: Variable, terms: list[Variable]) -> Variable:
    if not terms:
        return disconnected_type()
    if len(terms) > 1 and all(type(term.type) is pt.TensorType for term in terms):
        leaves = [get_scalar_type(term.type.dtype)() for term in terms]
        terms = [_lifted(add(*leaves), dict(zip(leaves, terms, strict=True)), terms[0].type.ndim)]
    total = sum(terms[1:], terms[0])
    return total if total.type.dtype == variable.type.dtype else total.astype(variable.type.dtype)


def reverse(cost: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    """The gradient of a scalar in each variable; zeros for those that it does not depend on."""
    varying, steps = set(wrt), []
    for node in toposort([cost]):
        if varying.isdisjoint(node.inputs) or not any(map(_is_continuous, node.outputs)):
            continue
        pattern = getattr(node.op, "connection_pattern", None)
        links = pattern(node) if pattern else [[True] * len(node.outputs)] * len(node.inputs)
        links = {i: links[i] for i, v in enumerate(node.inputs) if v in varying}
        for k, output in enumerate(node.outputs):
            if _is_continuous(output) and any(row[k] for row in links.values()):
                varying.add(output)
        steps.append((node, links))
    terms: dict[Variable, list[Variable]] = defaultdict(list)
    terms[cost].append(pt.constant(1.0, dtype="float64"))
    for node, links in reversed(steps):
        reached = [k for k, output in enumerate(node.outputs) if terms[output]]
        if not (wanted := [i for i, row in links.items() if any(row[k] for k in reached)]):
            continue
        cotangents = [_total(output, terms[output]) for output in node.outputs]
        if type(node.op) is Elemwise and len(node.outputs) == 1:
            pulled = _elementwise(node, cotangents[0], wanted)
        else:
            every = node.op.pullback(node.inputs, node.outputs, cotangents)
            pulled = [every[i] for i in wanted]
        for i, term in zip(wanted, pulled, strict=True):
            if isinstance(term.type, NullType):
                raise NullTypeGradError(term.type.why_null)
            if not isinstance(term.type, DisconnectedType):
                terms[node.inputs[i]].append(term)
    return [_total(v, terms[v]) if terms[v] else v.zeros_like(dtype="float64") for v in wrt]
