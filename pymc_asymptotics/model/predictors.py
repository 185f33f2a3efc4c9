"""Which parameters are coefficients of one linear predictor."""

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import value_inputs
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
    schedule = context.trace(density.express(list(predictors)))
    patterns = dependencies(schedule, [list(context.examples).index(density.theta)])
    latents = {name: density.size + i for i, name in enumerate(density.latents)}
    links = [np.zeros((2, 0), int)]
    for names, pattern in zip(predictors.values(), patterns, strict=True):
        own = [np.r_[block.span] for n, block in density.parameters.items() if n in names]
        members = np.intersect1d(pattern.columns(), np.concatenate([np.zeros(0, int), *own]))
        members = np.append(members, [latents[n] for n in names if n in latents]).astype(int)
        links.append(np.array([members, np.roll(members, 1)]))
    ends, size = np.hstack(links), density.size + len(latents)
    graph = pattern_of(ends[0], ends[1], (size, size))
    labels = connected_components(graph, directed=False)[1][: density.size]
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return sorted(groups, key=lambda group: (not density.logarithmic[group].all(), len(group)))


def _predictors(density: Density) -> dict[Variable, set[str]]:
    """What enters a nonlinear step, with the variables that it has as linear summands."""
    snapshot = density.snapshot
    graphs = snapshot.log_densities | snapshot.potentials
    terms = without_labels([graphs[n] for n in (*density.data_names, *density.latents)])
    summands = {snapshot.values[n]: {n} for n in (*density.parameters, *density.latents)}
    found = {}
    for node in toposort(terms):
        if not (varying := [v for v in value_inputs(node) if v in summands]):
            continue
        if is_linear(node, varying):
            summands |= dict.fromkeys(node.outputs, set().union(*(summands[v] for v in varying)))
        else:
            summands |= {output: set() for output in node.outputs}
            found |= {v: summands[v] for v in varying if summands[v]}
    return found
