"""Observations on an edge of their support, where the density is zero or infinite."""

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model import families
from pymc_asymptotics.model.snapshot import family_of
from pymc_asymptotics.model.structure import Structure


def require_interior(structure: Structure) -> None:
    """Such a density is finite only at a shape of exactly 1, which is often the start."""
    snapshot = structure.snapshot
    for name, y in snapshot.observations.items():
        rv, limits = snapshot.unmasked(name), []
        while family_of(rv) in families.CENSORED:
            limits += rv.owner.inputs[-2:]
            rv = rv.owner.inputs[0]
        if op := getattr(rv.owner.op, "base_rv_op", None):  # truncated; it ends with two limits
            family, inputs = type(op).__name__.removesuffix("RV"), rv.owner.inputs[:-2]
        else:
            family, inputs = family_of(rv), rv.owner.inputs
        for edge, position in families.EDGES.get(family, {}).items():
            if not (bad := y == edge).any():
                continue
            if not structure.sources(without_labels(snapshot.in_values([inputs[position]]))):
                continue
            for limit in limits:
                bad &= _by_observation(structure, name, limit) != edge
            if bad.any():
                raise ModelError(
                    f"{name!r} is exactly {edge} at {bad.sum()} of {y.size} values (first at "
                    f"{np.argwhere(bad)[0].tolist()}), where its density is zero or infinite, so "
                    "there is no maximum and no posterior. Give such values a probability of their "
                    "own (a hurdle, or censoring at the limit of measurement), or move them inside."
                )


def _by_observation(structure: Structure, name: str, argument: Variable) -> np.ndarray:
    """An argument at the start, for the values that are not missing."""
    snapshot, context = structure.snapshot, structure.context
    mask = snapshot.arguments(name)[1:2] if snapshot.family(name) == families.PARTIAL else []
    graphs = without_labels([*snapshot.in_values([argument]), *mask])
    x, *missing = context.program(graphs)(*context.examples.values())
    return np.broadcast_to(x, missing[0].shape)[~missing[0]] if missing else x
