"""Which variables are random effects, read from the generative graph.

In the log-density every `(y - mu) / sigma` looks like a scaling, so the rule looks at the
arguments of the distributions instead.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import (
    COPIES,
    MULTIPLYING,
    POWERS,
    SELECTING,
    op_name,
    value_inputs,
)
from pymc_asymptotics.graph.derivatives import gradient, inner
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.graph.sparsity.cut import is_linear
from pymc_asymptotics.model import families
from pymc_asymptotics.model.structure import Structure

FEWEST_SIBLINGS = 3  # two scalars with one prior are more often a pair of coefficients than groups
ROWS_PER_COEFFICIENT = 4  # with fewer, a conjugate prior is needed to estimate the vector at all
FEWEST_PERSONS = 30  # nothing else tells a Rasch model from a two-way table with N(0, 1) priors
ABSORBED = 2e-3  # the relative residual that an iterative solver may leave of an exact solution


class Effect:
    """A variable, and the nodes through which it stays affine on its way into distributions."""

    def __init__(self, structure: Structure, name: str) -> None:
        self.structure, self.snapshot, self.name = structure, structure.snapshot, name
        self.value, self.size = self.snapshot.values[name], self.snapshot.size(name)
        limit = max(self.size, 2)  # a scalar may be one of many with a common scale
        self.smaller = {n for n in structure.continuous - {name} if self.snapshot.size(n) < limit}

    @cached_property
    def path(self) -> dict[Apply, dict[Variable, float]]:
        """Each node, with the learned factors by which it multiplies, and their powers."""
        affine, path = {self.value}, {}
        for node in self.structure.nodes:
            own, kind = [v for v in value_inputs(node) if v in affine], op_name(node)
            if own and (is_linear(node, own) or kind in ("Einsum", "Scan")):
                affine.update(node.outputs)
                factors = _factors(node, 1, own) if kind in MULTIPLYING else ()
                path[node] = {v: p for v, p in factors if self.structure.sources([v]) - {self.name}}
        return path

    @cached_property
    def multipliers(self) -> set[str]:
        return self.structure.sources([v for factors in self.path.values() for v in factors])

    @cached_property
    def read_directly(self) -> set[str]:
        """What the likelihood depends on, other than through a product with this variable."""
        beside = {node.outputs[0] for node, factors in self.path.items() if factors}
        return self.structure.sources(self.structure.likelihood, beside)

    @cached_property
    def is_coefficients(self) -> bool:
        """Whether the elements go with columns of data, and not with groups of rows."""
        kinds = {op_name(node) for node in self.path}
        return "AdvancedSubtensor" not in kinds and bool(kinds & {"Dot", "Sum", "Subtensor"})

    def is_conjugate(self, scales: set[str]) -> bool:
        """Whether these are regression coefficients whose prior has only the noise's scale."""
        rows = sum(map(self.snapshot.size, self.snapshot.observed))
        few = ROWS_PER_COEFFICIENT * self.size < rows
        return few and self.is_coefficients and scales <= self.read_directly

    def scales(self, node: Apply, among: set[str]) -> set[str]:
        """The variables in a product whose change a new vector can undo; not loadings or rates."""
        sources, factors = self.structure.sources, self.path[node]
        # X @ b / s is a standardised predictor.
        factors = {v: p for v, p in factors.items() if p != -1 or not self.is_coefficients}
        if not (found := among & sources(list(factors))):
            return found
        if op_name(node) == "Scan":  # innovations have an element for each step
            return found if self.size >= (self.structure.uniform(node.inputs[0]) or 0) else set()
        if scalars := found & sources([v for v in factors if all(v.type.broadcastable)]):
            return scalars
        [result] = self.structure.context.trace(node.outputs).outputs
        return found if result.size == self.size else set(self._absorbed(node.outputs[0], found))

    def _absorbed(self, result: Variable, sources: set[str]) -> Iterator[str]:
        from scipy.sparse.linalg import LinearOperator, lsqr

        snapshot, context, rng = self.snapshot, self.structure.context, np.random.default_rng(0)

        def shaken(x: np.ndarray) -> np.ndarray:
            return np.where(x, x, 0.3) * rng.uniform(0.5, 1, x.shape)

        start, zero = snapshot.start, np.zeros(snapshot.shapes[self.name])
        point = start | {n: shaken(start[n]) for n in start if n in self.structure.continuous}
        held = context.fixing({snapshot.values[n]: point[n] for n in point if n != self.name})
        anywhere, forward = context.program([result]), held.program([result])
        [offset] = forward(zero)
        weights, z = result.type.clone(shape=offset.shape)(), rng.normal(size=zero.shape)
        back = held.taking(weights).program([gradient(inner(result, weights), self.value)])
        operator = LinearOperator(
            (offset.size, self.size),
            matvec=lambda z: (forward(z.reshape(zero.shape))[0] - offset).ravel(),
            rmatvec=lambda w: back(zero, w.reshape(offset.shape))[0].ravel(),
            dtype=float,
        )
        for source in sorted(sources):
            moved = point | {source: shaken(point[source])}
            new, base = (anywhere(*(moved | {self.name: x}).values())[0] for x in (z, zero))
            change = (new - base).ravel() - operator @ z.ravel()
            residual = lsqr(operator, change, atol=1e-7, btol=1e-5, iter_lim=300)[3]
            if residual < ABSORBED * np.linalg.norm(change):
                yield source


def _factors(node: Apply, power: float, skip: list[Variable]) -> Iterator[tuple[Variable, float]]:
    """A product's factors and their powers, whatever their order and grouping."""
    kind = op_name(node)
    for position, variable in enumerate(node.inputs):
        own = power * (-1 if kind == "TrueDiv" and position else POWERS.get(kind, 1))
        if variable in skip:
            continue
        if variable.owner and op_name(variable.owner) in {"Mul", "TrueDiv", *POWERS, *COPIES}:
            yield from _factors(variable.owner, own, skip)
        else:
            yield variable, own


def choose_latents(structure: Structure) -> list[str]:
    """The names that `latent="auto"` integrates out, in the model's order."""
    snapshot = structure.snapshot
    chosen = set(filter(structure.is_imputed, snapshot.free))
    siblings, summed = defaultdict(list), defaultdict(list)
    for name in snapshot.free:
        if name in chosen or not _may_be_random(structure, name):
            continue
        effect = Effect(structure, name)
        if parents := _learned_from(effect):
            if effect.size == 1:
                siblings[snapshot.family(name), frozenset(parents)].append(name)
            elif parents & effect.smaller:
                chosen.add(name)
        elif effect.size > 1 and not structure.parents[name]:
            if (sums := _scaled_sums(effect)) is not None and _is_zero_centred(effect):
                summed[sums or name].append(name)
            elif _is_scores(effect) or _is_powered(effect):
                chosen.add(name)
        elif not structure.parents[name] and _is_offset(effect):
            siblings[snapshot.family(name), frozenset(effect.multipliers)].append(name)
    chosen.update(*(names for names in siblings.values() if len(names) >= FEWEST_SIBLINGS))
    # In a * (ability - difficulty) the scale is learnt from the longer vector.
    chosen.update(max(names, key=snapshot.size) for names in summed.values())
    return [name for name in snapshot.free if name in chosen]


def _may_be_random(structure: Structure, name: str) -> bool:
    snapshot = structure.snapshot
    chain = getattr(snapshot.transforms[name], "transform_list", [snapshot.transforms[name]])
    if snapshot.is_discrete(name) or families.ORDERED in (getattr(t, "name", "") for t in chain):
        return False
    for child in structure.children(name):
        if child in snapshot.observed and snapshot.family(child) in families.MIXTURES:
            [weights] = structure.context.trace(structure.arguments[child][:1]).outputs
            if snapshot.size(name) == weights.shape[-1]:
                return False
    return snapshot.family(name) not in {*families.COVARIANCES, "Uniform"}


def _learned_from(effect: Effect) -> set[str]:
    """The free parents of a centred effect, other than bounds and the noise's own scale."""
    structure, snapshot, name = effect.structure, effect.snapshot, effect.name
    family, parents = snapshot.family(name), structure.parents[name]
    if family == "Flat":  # its real prior may be a potential, with parents that no datum sees
        seen = set().union(*(structure.parents[observed] for observed in snapshot.observed))
        priors = [n for n in snapshot.potentials if name in seen & structure.parents[n]]
        parents = structure.sources([g for n in priors for g in _prior(effect, n)]) - seen
        return parents & structure.continuous
    if family in families.TRUNCATED and parents:
        parents = structure.sources(without_labels(snapshot.arguments(name)[:-2]))
    parents = parents & structure.continuous
    return set() if parents and effect.is_conjugate(parents) else parents


def _prior(effect: Effect, potential: str) -> list[Variable]:
    """A potential's graph, unless it sets the variable against a longer array of data."""
    sources, graphs = effect.structure.sources, effect.structure.arguments[potential]
    nodes = (n for n in toposort(graphs) if op_name(n) in ("Add", "Sub", "Mul"))
    operands = (v for n in nodes if effect.name in sources(n.inputs) for v in n.inputs)
    values = effect.structure.context.trace([v for v in operands if not sources([v])]).outputs
    return [] if any(v.size > effect.size and v.uniform is None for v in values) else graphs


def _is_zero_centred(effect: Effect) -> bool:
    structure, family = effect.structure, effect.snapshot.family(effect.name)
    if family in families.LOCATION_SCALE:
        return structure.uniform(structure.arguments[effect.name][-2]) == 0
    has_prior = {effect.name} in (structure.parents[n] for n in effect.snapshot.potentials)
    return family in families.CORRELATED or (family == "Flat" and has_prior)


def _scaled_sums(effect: Effect) -> frozenset[Apply] | None:
    """None unless every path meets a learned scale; else the last sum on the way to one, if any."""
    structure = effect.structure
    priors = {n for n in effect.snapshot.potentials if structure.parents[n] == {effect.name}}
    if not effect.multipliers:
        return None
    ends = [g for n, graphs in structure.arguments.items() if n not in priors for g in graphs]
    raw, sums = {effect.value}, []
    for node in toposort(ends) if priors else structure.nodes:
        if raw.isdisjoint(value_inputs(node)):
            continue
        if node not in effect.path:
            return None
        if effect.scales(node, effect.smaller):
            continue
        if op_name(node) in ("Add", "Sub"):
            sums.append(node)
            others = [v for v in node.inputs if v not in raw and not all(v.type.broadcastable)]
            if not all(structure.sources([v]) for v in others):
                return None  # inside a potential, (y - mu) / sigma is no random effect
        raw.update(node.outputs)
    unscaled = raw.intersection(ends) or effect.is_conjugate(effect.multipliers)
    return None if unscaled else frozenset(sums[-1:])


def _is_offset(effect: Effect) -> bool:
    """A scalar with a learned scale of its own, unlike the terms of `(a + b * x + c * z) / s`."""
    if effect.snapshot.family(effect.name) not in families.LOCATION_SCALE:
        return False
    return _scaled_sums(effect) == frozenset() and _is_zero_centred(effect)


def _is_powered(effect: Effect) -> bool:
    """A log-normal that only appears as `z ** tau`, which is `exp(tau * log(z))`."""
    structure, raw = effect.structure, {effect.value}
    if effect.snapshot.family(effect.name) != "LogNormal":
        return False
    powered = False
    for node in structure.nodes:
        if raw.isdisjoint(value_inputs(node)):
            continue
        if op_name(node) in SELECTING:
            raw.update(node.outputs)
        elif op_name(node) == "Pow" and (scales := structure.sources(node.inputs[1:])):
            if not (powered := scales <= effect.smaller):
                return False
        else:
            return False
    ends = (graph for graphs in structure.arguments.values() for graph in graphs)
    location = structure.arguments[effect.name][-2]
    return powered and raw.isdisjoint(ends) and structure.uniform(location) == 0


def _is_scores(effect: Effect) -> bool:
    """Standard normals, one for each unit, where a unit responds at most once to each item."""
    structure, snapshot, name = effect.structure, effect.snapshot, effect.name
    responses = [child for child in structure.children(name) if child in snapshot.observed]
    if snapshot.family(name) != "Normal" or not responses:
        return False
    each = sum(map(snapshot.size, responses)) / effect.size
    loadings = effect.multipliers
    # One loading may be fixed, to set the factor's sign.
    found = loadings <= effect.smaller and 0 < sum(map(snapshot.size, loadings)) >= each - 1
    if not found and effect.size >= FEWEST_PERSONS and not effect.is_coefficients:
        beside = effect.smaller & set().union(*(structure.parents[child] for child in responses))
        items = (Effect(structure, n) for n in beside if 1 < snapshot.size(n) >= each)
        found = any(not item.is_coefficients for item in items)
    with_data = any(op_name(node) == "Dot" and not by for node, by in effect.path.items())
    moments = map(structure.uniform, structure.arguments[name][-2:])
    return found and not with_data and list(moments) == [0, 1]
