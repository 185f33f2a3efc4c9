"""Graphs with the same values, whose derivatives are whole and finite where PyTensor's are not."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import graph_inputs, toposort

from pymc_asymptotics.graph.compat import (
    ALTERS_GRADIENT,
    INCOMPLETE_GAMMA,
    KEEPS_INFINITY,
    SATURATING,
    op_name,
)

type Rewrite = Callable[[Apply, list[Variable]], Sequence[Variable] | None]

MOST_FACTORS = 30


def rewritten(outputs: Sequence[Variable], rewrite: Rewrite) -> list[Variable]:
    """With each node's outputs replaced by any that `rewrite` makes from its new inputs."""
    new: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        inputs = [new.get(v, v) for v in node.inputs]
        results = rewrite(node, inputs)
        if results is None and inputs != node.inputs:
            results = node.clone_with_new_inputs(inputs).outputs
        if results is not None:
            new.update(zip(node.outputs, results, strict=True))
    return [new.get(output, output) for output in outputs]


def whole_gradients(outputs: Sequence[Variable]) -> list[Variable]:
    """Without what cuts a gradient short for a sampler's sake; a curvature needs the true one."""

    def rewrite(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if op_name(node) in ALTERS_GRADIENT:
            return inputs
        if op_name(node) == "Prod":
            return _by_factors(inputs[0], node)
        if getattr(node.op, "truncate_gradient", -1) == -1:
            return None
        whole = copy.copy(node.op)
        whole.truncate_gradient = -1
        return Apply(whole, inputs, [output.type() for output in node.outputs]).outputs

    return rewritten(outputs, rewrite)


def _by_factors(x: Variable, node: Apply) -> list[Variable] | None:
    """PyTensor's product has one derivative, so a short one is written out."""
    axes = sorted(range(x.type.ndim) if node.op.axis is None else node.op.axis, reverse=True)
    if not all(0 < (x.type.shape[axis] or 0) <= MOST_FACTORS for axis in axes):
        return None
    for axis in axes:
        x = reduce(pt.mul, (x[(*[slice(None)] * axis, k)] for k in range(x.type.shape[axis])))
    return [node.outputs[0].type.filter_variable(x.astype(node.outputs[0].type.dtype))]


def flat_at_infinity(outputs: Sequence[Variable], data: Mapping[Variable, Any]) -> list[Variable]:
    """A distribution function at an infinite datum is constant; the chain rule says inf / inf."""
    arrays = {v: data.get(v, getattr(v, "data", None)) for v in graph_inputs(outputs)}
    infinite = {
        v
        for v, x in arrays.items()
        if isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isinf(x).any()
    }

    def rewrite(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if infinite.isdisjoint(node.inputs):
            return None
        if (name := op_name(node)) in KEEPS_INFINITY:
            infinite.update(node.outputs)
        if name in INCOMPLETE_GAMMA:  # its derivative in the shape is a series that never ends
            shape, x = inputs
            inside = node.op(shape, pt.where(pt.isinf(x), 1.0, x))
            return [pt.where(pt.isinf(x), float(name == "GammaInc"), inside)]
        if name in SATURATING:
            [x] = inputs
            return [node.op(pt.where(pt.isinf(x), disconnected_grad(x), x))]
        return None

    return rewritten(outputs, rewrite)


def exact_complement(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    """The forms of log(1 - p) that PyTensor leaves to become -inf once p rounds to one."""
    found = _log_survival(inputs[0]) if op_name(node) == "Log1mexp" else None
    return [found] if found is not None and node.outputs[0].type.is_super(found.type) else None


def _made_by(variable: Variable, name: str) -> list[Variable]:
    return variable.owner.inputs if variable.owner and op_name(variable.owner) == name else []


def _log_survival(logcdf: Variable) -> Variable | None:
    """What a log distribution function was made from, through its checks and special cases."""
    if inputs := _made_by(logcdf, "Log1mexp"):
        return inputs[0]
    if inputs := _made_by(logcdf, "CheckParameterValue"):
        inner = _log_survival(inputs[0])
        return None if inner is None else logcdf.owner.op(inner, *inputs[1:])
    if (inputs := _made_by(logcdf, "Switch")) and inputs[1].owner is None:
        inner = _log_survival(inputs[2])
        return None if inner is None else pt.switch(inputs[0], pt.log1mexp(inputs[1]), inner)
    return None
