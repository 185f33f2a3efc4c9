"""Which parameters are coefficients of one linear predictor."""

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import op_name, value_inputs
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.graph.sparsity.cut import is_linear
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.numerics.linalg.segments import pattern_of


def predictor_groups(density: Density) -> list[np.ndarray]:
    """The coordinates that are added to each other or to the same latent, scales first."""
    if "predictor groups" not in density.cache:
        density.cache["predictor groups"] = _groups(density)
    return density.cache["predictor groups"]


def _groups(density: Density) -> list[np.ndarray]:
    from scipy.sparse.csgraph import connected_components

    predictors, context = _predictors(density), density.context()
    values = density.snapshot.values
    members = {values[name]: np.array([density.size + i]) for i, name in enumerate(density.latents)}
    size, parts = density.size + len(members), list(set().union(*predictors) - set(members))
    schedule = context.trace(density.express(parts))
    patterns = dependencies(schedule, [list(context.examples).index(density.theta)])
    members |= {part: pattern.columns() for part, pattern in zip(parts, patterns, strict=True)}
    rings = [np.concatenate([members[part] for part in own]) for own in predictors]
    ends = np.hstack([np.zeros((2, 0), int), *([ring, np.roll(ring, 1)] for ring in rings)])
    graph = pattern_of(ends[0], ends[1], (size, size))
    labels = connected_components(graph, directed=False)[1][: density.size]
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return sorted(groups, key=lambda group: (not density.logarithmic[group].all(), len(group)))


def _predictors(density: Density) -> list[set[Variable]]:
    """For all that enters a nonlinear step, the variables or slices of them that it adds up."""
    snapshot = density.snapshot
    graphs = snapshot.log_densities | snapshot.potentials
    terms = without_labels([graphs[n] for n in (*density.data_names, *density.latents)])
    parameters = {snapshot.values[name] for name in density.parameters}
    summands = {v: {v} for v in (*parameters, *(snapshot.values[n] for n in density.latents))}
    found = []
    for node in toposort(terms):
        if not (varying := [v for v in value_inputs(node) if v in summands]):
            continue
        if op_name(node) == "Subtensor" and node.inputs[0] in parameters:
            summands[node.outputs[0]] = {node.outputs[0]}
        elif is_linear(node, varying):
            summands |= {v: set().union(*(summands[v] for v in varying)) for v in node.outputs}
        else:
            summands |= {output: set() for output in node.outputs}
            found += [summands[v] for v in varying if summands[v]]
    return found
