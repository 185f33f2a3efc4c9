"""A model's log-density terms as graphs of two flat vectors: parameters and latents."""

import copy
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.differenced import with_differences
from pymc_asymptotics.graph.differentiable import flat_at_infinity, whole_gradients
from pymc_asymptotics.graph.evaluate.program import Backend, Program
from pymc_asymptotics.graph.evaluate.tape import leading
from pymc_asymptotics.graph.rebuild import (
    is_labelled,
    may_overflow,
    rebuild,
    stabilise,
    without_labels,
)
from pymc_asymptotics.graph.telescoping import telescoped
from pymc_asymptotics.model import families
from pymc_asymptotics.model.concavity import search_kinds
from pymc_asymptotics.model.edges import require_interior
from pymc_asymptotics.model.potentials import PotentialRoles
from pymc_asymptotics.model.snapshot import Snapshot, typed_like
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.model.transforms import Transforms
from pymc_asymptotics.model.trends import RunningSum

# "posterior" is the density on the natural scale; "unconstrained" adds the Jacobian.
type Target = Literal["likelihood", "posterior", "unconstrained"]
type Terms = Mapping[tuple[str, str], Variable]


@dataclass(frozen=True)
class Block:
    """Where one variable's unconstrained values lie in a flat vector."""

    start: int
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + int(np.prod(self.shape)))


def _lay_out(shapes: Mapping[str, tuple[int, ...]]) -> tuple[dict[str, Block], int]:
    blocks, size = {}, 0
    for name, shape in shapes.items():
        blocks[name] = Block(size, shape)
        size = blocks[name].span.stop
    return blocks, size


def total(terms: Iterable[Variable]) -> Variable:
    sums = [term.sum(dtype="float64") for term in terms]
    return pt.add(*sums) if len(sums) > 1 else sums[0] if sums else pt.zeros((), "float64")


class Density:
    """The graphs of one snapshot in one set of coordinates.

    Discrete variables stay as their placeholders. `omitted` variables integrate to one on their
    own, and are left out of the density.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        structure: Structure,
        transforms: Transforms,
        latent: Sequence[str],
        omitted: Sequence[str],
        potentials: PotentialRoles,
        backend: Backend,
    ) -> None:
        require_interior(structure)
        self.snapshot, self.transforms, self.backend = snapshot, transforms, backend
        self.structure, self.potentials, self.omitted = structure, potentials, tuple(omitted)
        self.cache: dict[Hashable, Any] = {}  # what the problems on it have traced and can share
        kept = [name for name in snapshot.free if name not in omitted]
        self.discrete = [name for name in kept if snapshot.is_discrete(name)]
        self.summed = [name for name in self.discrete if name in latent]
        self._continuous = [name for name in kept if name not in self.discrete]
        forward = [self._transformed("forward", n, snapshot.values[n]) for n in self._continuous]
        naturals = {snapshot.values[name]: x for name, x in snapshot.start.items()}
        self._forward = Program(naturals, without_labels(forward), snapshot.data)
        shapes = dict(
            zip(self._continuous, map(np.shape, self._forward(*naturals.values())), strict=True)
        )
        self.parameters, self.size = _lay_out({n: s for n, s in shapes.items() if n not in latent})
        self.latents, self.latent_size = _lay_out({n: s for n, s in shapes.items() if n in latent})
        self.theta, self.u = vector(self.size, "parameters"), vector(self.latent_size, "latents")
        self._mixed, self._basis = np.zeros(0, int), np.zeros((0, 0))
        self.start, self.latent_start = map(_finite, self.unconstrain({}))
        self._origin, self._raw_parameters = self.start, self.theta
        self._build()

    def in_basis(self, coordinates: np.ndarray, basis: np.ndarray) -> Density:
        """With these coordinates as steps from their start along the columns of `basis`."""
        other = copy.copy(self)
        for name in ("_terms", "_deferred", "quantities"):
            vars(other).pop(name, None)
        other._mixed, other._basis, other.cache = coordinates, basis, {}
        other.start = np.where(np.isin(np.arange(self.size), coordinates), 0.0, self.start)
        mixed = self.start[coordinates] + pt.dot(basis, self.theta[coordinates])
        other._raw_parameters = self.theta[coordinates].set(mixed)
        other._build()
        return other

    def unmixed(self, x: np.ndarray) -> np.ndarray:
        """Points in the transforms' own coordinates, whatever the basis."""
        x, own = np.array(x), self._mixed
        x[..., own] = self._origin[own] + x[..., own] @ self._basis.T
        return x

    def _build(self) -> None:
        self._copies: dict[Variable, Variable] = {}
        self._jacobians: dict[str, Variable] = {}
        for name in self._continuous:
            self._substitute(name)

    def _transformed(self, method: str, name: str, value: Variable) -> Variable:
        snapshot, transform = self.snapshot, self.transforms[name]
        if transform is None:
            return value
        if is_labelled(snapshot.free[name]) and type(transform).__module__.startswith("pymc.dims"):
            like = snapshot.free[name] if method == "forward" else snapshot.value_variables[name]
            return getattr(transform, method)(
                typed_like(value, like), *snapshot.arguments(name)
            ).values
        return pt.as_tensor(getattr(transform, method)(value, *snapshot.arguments(name)))

    def unconstrained(self, name: str, value: Variable) -> Variable:
        return self._transformed("forward", name, value)

    def raw(self, name: str) -> Variable:
        """A variable's unconstrained values."""
        flat, block = (
            (self.u, self.latents[name])
            if name in self.latents
            else (self._raw_parameters, self.parameters[name])
        )
        if not block.shape:
            return flat[block.start]
        piece = flat[block.span]
        return piece if len(block.shape) == 1 else piece.reshape(block.shape)

    def _substitute(self, name: str) -> None:
        raw, value = self.raw(name), self.snapshot.values[name]
        self._copies |= {v: v for v in (self.theta, self.u, self._raw_parameters)}
        [natural] = rebuild([self._transformed("backward", name, raw)], self._copies)
        self._copies[value] = pt.cast(natural, value.type.dtype)
        if hasattr(self.transforms[name], "log_jac_det"):
            self._jacobians[name] = self._transformed("log_jac_det", name, raw)

    def express(self, graphs: Sequence[Variable], kept: bool = True) -> list[Variable]:
        """Graphs over the snapshot's placeholders, as graphs over the two vectors."""
        return without_labels(self._substituted(graphs, kept))

    def _substituted(self, graphs: Sequence[Variable], kept: bool = True) -> list[Variable]:
        """Those that are `kept` share their nodes with later ones, and are never freed."""
        graphs = rebuild(graphs, self._copies if kept else dict(self._copies))
        summing = any(isinstance(each, RunningSum) for each in self.transforms.values())
        return telescoped(graphs) if summing else graphs

    @cached_property
    def _terms(self) -> dict[tuple[str, str], Variable]:
        snapshot = self.snapshot
        densities = {n: g for n, g in snapshot.log_densities.items() if n not in self.omitted}
        for name in self.latents:
            if standard := getattr(self.transforms[name], "log_density", None):
                densities[name] = standard(self.raw(name), *snapshot.arguments(name))
        graphs = {("density", name): g for name, g in (densities | snapshot.potentials).items()}
        graphs |= {
            ("jacobian", name): g
            for name, g in self._jacobians.items()
            if name not in snapshot.deferred
        }
        if len(self._mixed):
            graphs["jacobian", ""] = pt.constant(np.linalg.slogdet(self._basis)[1])
        return self._prepared(graphs)

    @cached_property
    def _deferred(self) -> dict[tuple[str, str], Variable]:
        densities, jacobians = self.snapshot.deferred_densities, self._jacobians
        graphs = {("density", name): graph for name, graph in densities.items()}
        graphs |= {("jacobian", name): jacobians[name] for name in densities if name in jacobians}
        return self._prepared(graphs) if graphs else {}

    def _prepared(self, graphs: Terms) -> dict[tuple[str, str], Variable]:
        private = rebuild(self._substituted(list(graphs.values())), {})
        terms = flat_at_infinity(stabilise(whole_gradients(private)), self.snapshot.data)
        if self.latents:
            terms = with_differences(terms, self.context(), self.theta, self.u)
        return dict(zip(graphs, terms, strict=True))

    def term(self, name: str) -> Variable:
        """The elementwise log-density of one variable or potential, without any Jacobian."""
        return (self._deferred if name in self.snapshot.deferred else self._terms)["density", name]

    @property
    def data_names(self) -> list[str]:
        """The observed variables and the potentials that belong to the likelihood."""
        return [*self.snapshot.observed, *self.potentials.likelihood]

    def terms(self, target: Target) -> dict[tuple[str, str], Variable]:
        """Keyed by "density" or "jacobian", and name. The latents' priors count in every target."""
        always = {*self.data_names, *self.potentials.constraints, *self.latents, *self.summed}
        always.update(n for n in self.potentials.prior if self.u in ancestors([self.term(n)]))
        optional = {"likelihood": (), "posterior": ("density",)}.get(
            target, ("density", "jacobian")
        )
        deferred = self._deferred if optional or always & {*self.snapshot.deferred} else {}
        return {
            (part, name): term
            for (part, name), term in (self._terms | deferred).items()
            if name in always or part in optional
        }

    def replaceable(self) -> dict[str, tuple[Variable, np.ndarray]]:
        """The observed variables and `pm.Data` by name: each one's graph input and value."""
        pairs = self.snapshot.data.items()
        return {v.name: (v, np.asarray(x)) for v, x in pairs if v.name and hasattr(v.type, "dtype")}

    def context(self, varying: Sequence[str] = ()) -> Context:
        """Programs take the data named in `varying`, then the parameters, then any latents."""
        snapshot = self.snapshot
        current = snapshot.start | snapshot.observations
        inputs = self.replaceable() | {
            n: (snapshot.values[n], x) for n, x in snapshot.start.items()
        }
        examples = dict(inputs[name] for name in varying)
        examples[self.theta] = self.start
        if self.latents:
            examples[self.u] = self.latent_start
        held = {snapshot.values[name]: current[name] for name in (*self.discrete, *self.omitted)}
        fixed = {k: v for k, v in (snapshot.data | held).items() if k not in examples}
        context = Context(examples, fixed, self.backend)
        return context if varying else self.cache.setdefault("context", context)

    def unconstrain(self, natural: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Parameters and latents for natural values; the model's start fills the gaps."""
        found = self._forward(*(natural.get(n, x) for n, x in self.snapshot.start.items()))
        values = dict(zip(self._continuous, found, strict=True))
        first = next(iter(self.parameters | self.latents), None)
        own = (self.parameters | self.latents)[first].shape if first else ()
        batch = leading(values[first], len(own)) if first else ()
        theta, u = (
            np.concatenate(
                [
                    np.zeros((*batch, 0)),
                    *(values[n].reshape(*batch, math.prod(b.shape)) for n, b in blocks.items()),
                ],
                -1,
            )
            for blocks in (self.parameters, self.latents)
        )
        if len(mixed := self._mixed):
            theta[..., mixed] = np.linalg.solve(
                self._basis, (theta - self._origin)[..., mixed, None]
            )[..., 0]
        return theta, u

    @cached_property
    def quantities(self) -> dict[str, Variable]:
        """Every free variable and Deterministic, on the natural scale."""
        snapshot = self.snapshot
        graphs = {name: snapshot.values[name] for name in snapshot.free} | snapshot.deterministics
        return self.reported(graphs, True)

    def reported(self, graphs: Mapping[str, Variable], kept: bool = False) -> dict[str, Variable]:
        """Like `express`, and fit to be differentiated."""
        expressed = self.express([*graphs.values()], kept)
        found = dict(zip(graphs, whole_gradients(expressed), strict=True))
        risky = [name for name, graph in graphs.items() if may_overflow(graph)]
        stable = stabilise(rebuild([found[name] for name in risky], {}))
        return found | dict(zip(risky, stable, strict=True))

    @cached_property
    def circular(self) -> np.ndarray:
        """The coordinates that are angles, in which the density repeats."""
        flags = np.zeros(self.size, bool)
        for name, block in self.parameters.items():
            flags[block.span] = getattr(self.transforms[name], "name", "") == "circular"
        return flags

    @cached_property
    def logarithmic(self) -> np.ndarray:
        """The coordinates that reach a boundary of the natural range at infinity."""
        flags = np.zeros(self.size, bool)
        for name, block in self.parameters.items():
            if self.transforms[name] is None or self.circular[block.span].all():
                continue
            program = self.context().program([self.quantities[name]])
            own = np.arange(self.size)[block.span]
            points = np.tile(self.start, (3, len(own), 1))
            points[..., block.span] = np.multiply.outer([0.3, 0.8, 1.3], np.eye(len(own)))
            [x] = program(points, *[self.latent_start] * bool(self.latents))
            low, middle, high = x.reshape(3, len(own), -1)
            bend = np.abs(low + high - 2 * middle).max(-1, initial=0)
            flags[own] = bend > 1e-6 * np.abs(high - low).max(-1, initial=0)
            if getattr(self.transforms[name], "name", "") == families.SOFTPLUS:  # linear when large
                flags[own] = self.start[own] < 20
        return flags

    def search_kinds(self, priors: bool) -> np.ndarray:
        """What each coordinate may hide from an ascent."""
        if (key := ("kinds", priors)) not in self.cache:
            kinds = search_kinds(self.structure, [*self.latents], priors)
            own = [np.full(math.prod(b.shape), kinds[n]) for n, b in self.parameters.items()]
            self.cache[key] = np.concatenate([np.zeros(0, int), *own])
        return self.cache[key]

    def owners(self, coordinates: np.ndarray) -> tuple[str, ...]:
        """The parameters that have any of the marked coordinates."""
        return tuple(n for n, block in self.parameters.items() if np.any(coordinates[block.span]))

    def coordinate_names(self) -> list[str]:
        """As PyMC names them: `sigma_log__`, `beta[age]`."""
        snapshot = self.snapshot
        return [
            label
            for name, block in self.parameters.items()
            for label in snapshot.labels.elements(
                name, block.shape, snapshot.value_variables[name].name
            )
        ]


def _finite(x: np.ndarray) -> np.ndarray:
    """An ordered vector of equal support points has no image; zero is as good a start."""
    return np.where(np.isfinite(x), x, 0.0)
