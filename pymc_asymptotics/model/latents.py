"""Which variables are random effects, read from the generative graph.

In the log-density every `(y - mu) / sigma` looks like a scaling, so the rule looks at the
arguments of the distributions instead.
"""

from collections import defaultdict

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.derivatives import flatten, gradient, inner
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.graph.sparsity.cut import is_linear, op_name, value_inputs
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.model.support import support_transform

SYMMETRIC = {
    *("Normal", "StudentT", "Logistic", "Laplace", "Cauchy", "MvNormal", "MvStudentT"),
    *("ZeroSumNormal", "DimZeroSumNormal", "RandomWalk", "AutoRegressive", "ICAR", "CAR", "Flat"),
}
NEVER_RANDOM = {"LKJCholeskyCov", "LKJCorr", "Wishart"}
BOUNDS_ONLY = {"Uniform"}
MULTIPLYING = {"Mul", "Dot", "TrueDiv", "SolveTriangular", "Solve", "Einsum", "Scan"}
MANY = 8  # elements from which a doubtful vector is taken for a random effect


def choose_latents(structure: Structure) -> list[str]:
    snapshot = structure.snapshot
    candidates = [name for name in snapshot.free if _may_be_random(structure, name)]
    chosen = {name for name in snapshot.free if structure.is_imputed(name)}
    siblings, scaled = defaultdict(list), defaultdict(list)
    for name in candidates:
        if parents := _learned_from(structure, name):
            if snapshot.size(name) == 1:
                siblings[snapshot.family(name), frozenset(parents)].append(name)
            elif any(snapshot.size(parent) < snapshot.size(name) for parent in parents):
                chosen.add(name)
        elif snapshot.size(name) > 1:
            products = _multiplications(structure, name)
            if products and _is_learned_scale(structure, name, products):
                scaled[frozenset(products)].append(name)
    chosen.update(name for names in siblings.values() if len(names) >= 3 for name in names)
    # In a * (ability - difficulty) the scale is learnt from the longer vector.
    chosen.update(max(names, key=snapshot.size) for names in scaled.values())
    return [name for name in snapshot.free if name in chosen]


def _may_be_random(structure: Structure, name: str) -> bool:
    snapshot = structure.snapshot
    transform = snapshot.transforms[name]
    chain = getattr(transform, "transform_list", [transform])
    if snapshot.is_discrete(name) or any(getattr(t, "name", "") == "ordered" for t in chain):
        return False
    for observed in snapshot.observed:
        if "Mixture" in snapshot.family(observed) and name in structure.parents[observed]:
            [weights] = structure.context.trace(structure.arguments[observed][:1]).outputs
            if snapshot.size(name) == weights.shape[-1]:
                return False
    return snapshot.family(name) not in NEVER_RANDOM


def _learned_from(structure: Structure, name: str) -> set[str]:
    """The free parents of a centred effect, other than bounds and the noise's own scale."""
    snapshot = structure.snapshot
    family, parents = snapshot.family(name), structure.parents[name]
    if family == "Flat":
        return _learned_in_potentials(structure, name)
    if family.startswith("Truncated") and parents:
        parents = structure.sources(without_labels(snapshot.arguments(name)[:-2]))
    parents = {parent for parent in parents if not snapshot.is_discrete(parent)}
    rows = sum(map(snapshot.size, snapshot.observed))
    conjugate = parents <= structure.in_likelihood and 4 * snapshot.size(name) < rows
    if family in BOUNDS_ONLY or (conjugate and not _is_indexed(structure, name)):
        return set()
    return parents


def _learned_in_potentials(structure: Structure, name: str) -> set[str]:
    """The parents of a flat vector whose real prior is a potential: those that no datum sees."""
    snapshot, parents = structure.snapshot, structure.parents
    seen = {parent for observed in snapshot.observed for parent in parents[observed]}
    if name not in seen or snapshot.size(name) < MANY:
        return set()
    priors = [parents[n] for n in snapshot.potentials if name in parents[n]]
    return {parent for own in priors for parent in own - seen if not snapshot.is_discrete(parent)}


def _is_indexed(structure: Structure, name: str) -> bool:
    value = structure.snapshot.values[name]
    return any(op_name(n) == "AdvancedSubtensor" and n.inputs[0] is value for n in structure.nodes)


def _multiplications(structure: Structure, name: str) -> dict[Apply, list[Variable]]:
    """Where a zero-centred vector meets a learned multiplier; empty unless every path does."""
    snapshot = structure.snapshot
    if structure.parents[name] or snapshot.family(name) not in SYMMETRIC:
        return {}
    own_prior = {n for n in snapshot.potentials if structure.parents[n] == {name}}
    if snapshot.family(name) == "Flat" and not own_prior:
        return {}
    if np.any(snapshot.start[name]) and snapshot.family(name) == "Normal":
        [mean] = structure.context.trace(structure.arguments[name][-2:-1]).outputs
        if mean.uniform != 0:
            return {}
    raw, products = {snapshot.values[name]}, {}
    regressed: set[Variable] = set()
    residuals: set[Variable] = set()  # inside a potential, (y - mu) / sigma is no random effect
    ends = [g for n, graphs in structure.arguments.items() if n not in own_prior for g in graphs]
    for node in toposort(ends) if own_prior else structure.nodes:
        if not (own := [v for v in value_inputs(node) if v in raw]):
            continue
        others = [v for v in value_inputs(node) if v not in raw and structure.sources([v]) - {name}]
        kind = op_name(node)
        linear = is_linear(node, own) or kind in ("Einsum", "Scan")
        if not linear or (kind == "TrueDiv" and others and regressed.intersection(own)):
            return {}
        if others and kind in MULTIPLYING:
            if residuals.intersection(own):
                return {}
            products[node] = others
        else:
            raw.update(node.outputs)
            if kind == "Dot" or regressed.intersection(own):
                regressed.update(node.outputs)
            data = (
                [v for v in node.inputs if v not in raw and not all(v.type.broadcastable)]
                if kind in ("Add", "Sub")
                else []
            )
            if residuals.intersection(own) or any(not structure.sources([v]) for v in data):
                residuals.update(node.outputs)
    return {} if raw.intersection(ends) else products


def _is_learned_scale(
    structure: Structure, name: str, products: dict[Apply, list[Variable]]
) -> bool:
    snapshot, size = structure.snapshot, structure.snapshot.size(name)
    multipliers = [variable for own in products.values() for variable in own]
    sources = structure.sources(multipliers) - {name}
    if not any(snapshot.size(s) < size and not snapshot.is_discrete(s) for s in sources):
        return False
    if all(support_transform(snapshot, source) is None for source in sources):
        bare = all(_is_bare(structure, multiplier) for multiplier in multipliers)
        if bare and size < MANY:
            return False
    if any(op_name(node) == "Scan" for node in products):
        return size >= MANY
    results = [node.outputs[0] for node in products]
    values = structure.context.trace([*multipliers, *results]).outputs
    if all(value.size == 1 for value in values[: len(multipliers)]):
        return True
    square = sum(value.size for value in values[len(multipliers) :]) == size
    return square or _absorbs(structure, name, sources, flatten(results))


def _is_bare(structure: Structure, variable: Variable) -> bool:
    while variable.owner and op_name(variable.owner) in ("DimShuffle", "Subtensor"):
        variable = variable.owner.inputs[0]
    return variable in structure.names


def _absorbs(structure: Structure, name: str, sources: set[str], result: Variable) -> bool:
    """Can a new vector undo any change in the multiplier? Loadings and rates fail this."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    snapshot, rng = structure.snapshot, np.random.default_rng(0)
    value, shape = snapshot.values[name], snapshot.shapes[name]

    def shaken(spread: float) -> dict[Variable, np.ndarray]:
        point = {snapshot.values[n]: x for n, x in snapshot.start.items() if n != name}
        for source in sorted(source for source in sources if not snapshot.is_discrete(source)):
            x = snapshot.start[source]
            point[snapshot.values[source]] = np.where(x, x, 0.3) * rng.uniform(
                1 - spread, 1, x.shape
            )
        return point

    before, after = (structure.context.fixing(shaken(spread)) for spread in (0.1, 0.5))
    old, new = before.program([result]), after.program([result])
    target = old(rng.normal(size=shape))[0] - old(np.zeros(shape))[0]
    offset, weights = new(np.zeros(shape))[0], result.type.clone(shape=target.shape)()
    back = after.taking(weights).program([gradient(inner(result, weights), value)])
    operator = LinearOperator(
        (target.size, snapshot.size(name)),
        matvec=lambda z: new(z.reshape(shape))[0] - offset,
        rmatvec=lambda w: back(np.zeros(shape), w.ravel())[0].ravel(),
        dtype=float,
    )
    residual = lsqr(operator, target, atol=1e-7, btol=1e-5, iter_lim=300)[3]
    return bool(residual < 2e-3 * np.linalg.norm(target))
