"""How Ops other than elementwise ones become tape steps. Importing a module enters its rules."""

from collections.abc import Sequence
from typing import Any

from pymc_asymptotics.graph.evaluate.rules import indexing, matrices, shapes  # noqa: F401
from pymc_asymptotics.graph.evaluate.rules.table import RULES, Rule
from pymc_asymptotics.graph.evaluate.tape import Value


def rule_for(op: Any, inputs: Sequence[Value]) -> Rule | None:
    """Rules go by name, which a user's Op or a sparse one may share with a dense one."""
    if op.__module__.startswith("pytensor.sparse"):
        return matrices.sparse_dot if type(op).__name__ in ("Dot", "StructuredDot") else None
    if not op.__module__.startswith(("pytensor.", "pymc_asymptotics.")) or (
        inputs and inputs[0].kind == "O"
    ):
        return None
    return next((RULES[c.__name__] for c in type(op).__mro__ if c.__name__ in RULES), None)
