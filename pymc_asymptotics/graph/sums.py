"""A graph read as a weighted sum, however its additions are nested."""

from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from pymc_asymptotics.graph.compat import op_name

type Terms = dict[Any, float]  # the weight of each variable; None stands for 1


def maker(variable: Variable | None) -> str:
    return op_name(variable.owner) if variable is not None and variable.owner else ""


def unpadded(variable: Variable) -> Variable:
    """Without the leading axes that broadcasting would add anyway."""
    while maker(variable) == "DimShuffle" and variable.owner.op.is_left_expand_dims:
        variable = variable.owner.inputs[0]
    return variable


def number(variable: Variable) -> float | None:
    """The value of a constant with one element."""
    variable = unpadded(variable)
    if isinstance(variable, Constant) and np.size(variable.data) == 1:
        return float(variable.data.item())
    return None


def terms_of(variable: Variable) -> Terms:
    found: Terms = defaultdict(float)
    pending = [(variable, 1.0)]
    while pending:
        part, weight = pending.pop()
        name = maker(part := unpadded(part))
        inputs = part.owner.inputs if name else []
        if (value := number(part)) is not None:
            found[None] += weight * value
        elif name in ("Add", "Sub", "Neg"):
            signs = {"Sub": [1, -1], "Neg": [-1]}.get(name, [1] * len(inputs))
            pending += [(v, weight * sign) for v, sign in zip(inputs, signs, strict=True)]
        elif name == "TrueDiv" and (divisor := number(inputs[1])):
            pending.append((inputs[0], weight / divisor))
        elif name == "Mul" and len(rest := [v for v in inputs if not number(v)]) == 1:
            pending.append((rest[0], weight * np.prod([number(v) or 1.0 for v in inputs])))
        else:
            found[part] += weight
    return {term: weight for term, weight in found.items() if weight}


def summed(terms: Terms) -> Variable:
    parts = [
        pt.constant(np.float64(weight))
        if term is None
        else pt.cast(term, "float64") * np.float64(weight)
        for term, weight in terms.items()
    ]
    return reduce(pt.add, parts) if parts else pt.constant(np.float64(0))


def shaped_like(new: Variable, old: Variable) -> Variable:
    """`new`, broadcast along any axes of `old` that it has lost."""
    new = pt.atleast_Nd(new, n=old.type.ndim)
    return new if new.type.broadcastable == old.type.broadcastable else pt.second(old, new)
