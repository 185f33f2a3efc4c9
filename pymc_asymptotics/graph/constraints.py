"""The inequalities beyond which a log-density is -inf."""

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise

from pymc_asymptotics.graph.compat import COPIES, op_name

COMPARISONS = {"LT", "LE", "GT", "GE"}
LOGICAL = {"AND", "OR", "Invert", "All", "Any", "MakeVector", "Mul", "ScalarFromTensor", *COPIES}


def parameter_checks(logp: Variable) -> list[Variable]:
    """The conditions that distributions put on their parameters, such as p <= 1."""
    checks = [node for node in toposort([logp]) if isinstance(node.op, CheckAndRaise)]
    return [condition for node in checks for condition in node.inputs[1:]]


def slacks(logp: Variable, wrt: Variable) -> list[Variable]:
    """Each comparison that guards the density and depends on `wrt`, as its sides' difference."""
    conditions = parameter_checks(logp)
    for node in toposort([logp]):
        if op_name(node) == "Switch" and any(map(_is_impossible, node.inputs[1:])):
            conditions.append(node.inputs[0])
    reached = walk(
        conditions, lambda v: v.owner.inputs if v.owner and op_name(v.owner) in LOGICAL else None
    )
    compared = [v.owner.inputs for v in reached if v.owner and op_name(v.owner) in COMPARISONS]
    return [a - b for a, b in compared if wrt in ancestors([a, b])]


def _is_impossible(variable: Variable) -> bool:
    while variable.owner and op_name(variable.owner) in COPIES:
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and bool(np.all(np.isneginf(variable.data)))
