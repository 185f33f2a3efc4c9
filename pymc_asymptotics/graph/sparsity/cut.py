"""Cut a log-density where it stops being affine in a vector: at its linear predictors."""

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import (
    LINEAR,
    LINEAR_IN,
    NEVER_NARROWS,
    PRODUCTS,
    op_name,
    value_inputs,
)


def is_linear(node: Apply, varying: Sequence[Variable]) -> bool:
    """Is the node affine in the inputs listed in `varying`?"""
    name = op_name(node)
    if not all(getattr(v.type, "dtype", "").startswith("float") for v in (*varying, *node.outputs)):
        return False
    if name in LINEAR:
        return getattr(node.op, "mode", "add") == "add"
    positions = [i for i, v in enumerate(node.inputs) if v in varying]
    return len(positions) == 1 and (name in PRODUCTS or LINEAR_IN.get(name) == positions[0])


def affine_in(nodes: Sequence[Apply], wrt: Variable) -> dict[Variable, bool]:
    """For each variable that depends on `wrt`, whether it is affine in it."""
    affine = {wrt: True}
    for node in nodes:
        if varying := [v for v in value_inputs(node) if v in affine]:
            straight = all(affine[v] for v in varying) and is_linear(node, varying)
            affine.update(dict.fromkeys(node.outputs, straight))
    return affine


def cut(logp: Variable, wrt: Variable) -> tuple[Variable, dict[Variable, Variable]]:
    """Return `logp` with a new input added to each predictor, and these inputs by predictor.

    With the new inputs at zero the value is unchanged, and derivatives in them are derivatives
    in the predictors.
    """
    nodes = list(toposort([logp]))
    affine = affine_in(nodes, wrt)
    # y * eta, -eta and (y - eta) / sigma are one predictor, so step back to eta.
    below, wanted = set(), {logp}
    for node in reversed(nodes):
        varying = [v for v in value_inputs(node) if v in affine]
        if varying and wanted.intersection(node.outputs):
            name = type(node.op).__name__
            retreat = len(varying) == 1 and (name == "Elemwise" or name in NEVER_NARROWS)
            if retreat or not affine[node.outputs[0]]:
                below.add(node)
                wanted.update(varying)
    shifts, rebuilt = {}, {}
    for node in nodes:
        if node not in below:
            continue
        for v in value_inputs(node):
            if v in affine and v not in rebuilt:
                shifts[v] = v.type()
                rebuilt[v] = v + shifts[v]
        clone = node.clone_with_new_inputs([rebuilt.get(v, v) for v in node.inputs])
        rebuilt.update(zip(node.outputs, clone.outputs, strict=True))
    return rebuilt.get(logp, logp), shifts
