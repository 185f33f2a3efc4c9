"""A fit's quantities at some rows, with its latents fitted, typical or averaged."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.rebuild import no_compiler, rebuild, without_labels
from pymc_asymptotics.inference.estimation.source import Source
from pymc_asymptotics.model.new_data import Rows, new_rows
from pymc_asymptotics.model.new_frame import group_effects, new_frame
from pymc_asymptotics.model.new_groups import centre, from_normals
from pymc_asymptotics.model.responses import mean, plain
from pymc_asymptotics.model.snapshot import family_of, typed_like
from pymc_asymptotics.objectives.averaged import Averaged
from pymc_asymptotics.objectives.outputs import Outputs

LATENT = "fitted", "typical", "averaged"


def estimands_at(source: Source, data: Any, coords: Any, latent: str) -> Estimands:
    options.one_of("latent", latent, LATENT)
    if not isinstance(coords, Mapping | None):
        raise OptionError("`coords` must be a dict of labels by dim.")
    if (snapshot := source.wrapped.snapshot).formula is None:
        return Estimands(source, new_rows(snapshot, data, coords), latent)
    return Estimands(source, new_frame(snapshot, data, latent == "fitted"), latent)


class Estimands:
    """Its graphs are over the snapshot's placeholders. With "drawn" latents they stay random."""

    def __init__(self, source: Source, rows: Rows, latent: str) -> None:
        self.source, self.rows, self.latent = source, rows, latent
        self.problem = problem = source.solution.problem
        self.structure, self.snapshot = problem.density.structure, copy.copy(problem.snapshot)
        self.snapshot.data = self.snapshot.data | dict(rows.data)
        # An imputed value belongs to its row, and is no group's effect.
        self.effects = [n for n in source.wrapped.latent if not self.structure.is_imputed(n)]
        if self.snapshot.formula is not None:
            self.effects = [
                name for name in self.snapshot.free if name in group_effects(self.snapshot)
            ]
        self.start = dict(self.structure.context.examples)
        self._normals: dict[Variable, np.ndarray] = {}
        self._unknown: dict[Variable, str] = {}
        self._copies = self.snapshot.placeholders() | dict(rows.given)
        for name in self.effects if latent != "fitted" else ():
            self._copies[self.snapshot.free[name]] = self._new_effect(name)

    def having(self, latent: str) -> Estimands:
        return self if latent == self.latent else Estimands(self.source, self.rows, latent)

    def _parents_replaced(self, rv: Variable) -> Variable:
        inputs = rebuild(rv.owner.inputs, self._copies)
        return plain(rv.owner.clone_with_new_inputs(inputs).outputs[rv.index])

    @no_compiler()
    def _new_effect(self, name: str) -> Variable:
        """One that cannot be written is an error only for the quantities that read it."""
        rv = self.snapshot.free[name]
        own = self._parents_replaced(rv)
        try:
            if self.latent != "drawn":
                own = centre(own) if self.latent == "typical" else from_normals(own, self._normal)
        except NotImplementedError:
            self._unknown[own := own.type()] = name
        return typed_like(own, rv)

    def sampler(self, graphs: list[Variable]) -> Program:
        """A program of the placeholders, of any normals and then of a `stream`."""
        return self.snapshot.sampler(self.start | self._normals, graphs)

    def shape(self, graph: Variable) -> tuple[int, ...]:
        return self.sampler([graph]).schedule.outputs[0].shape

    def evaluate(self, graph: Variable) -> np.ndarray:
        """At the model's start, which shows an index that is out of range."""
        point = *self.snapshot.start.values(), *self._normals.values()
        return self.sampler([graph])(*point, stream(np.random.default_rng(0)))[0]

    def _normal(self, like: Variable) -> Variable:
        z = pt.tensor(shape=(shape := self.shape(like)), dtype="float64")
        self._normals[z] = np.zeros(shape)
        return z

    def placed(self, graph: Variable) -> Variable:
        """From a graph over the model's own random variables."""
        return without_labels(rebuild([graph], self._copies))[0]

    def response(self, name: str) -> Variable:
        return self._parents_replaced(self.rows.responses[name])

    def by_row(self, name: str, graph: Variable) -> Variable:
        """An argument of a response, with a value for each row that is wanted."""
        graph = pt.broadcast_to(graph, self.rows.shapes[name])
        return graph if self.rows.kept is None else graph[: self.rows.kept]

    @cached_property
    def names(self) -> list[str]:
        return [*self.snapshot.free, *self.rows.deterministics, *self.rows.responses]

    @no_compiler()
    def graph(self, name: str) -> Variable:
        """A variable; for an observed one, its mean."""
        if name in self.rows.responses:
            family = family_of(rv := self.response(name))
            try:
                return self.by_row(name, mean(rv))
            except NotImplementedError:
                raise ModelError(
                    f"No mean is known for {name!r}, which is a {family}. Record the quantity that "
                    "you want with `pm.Deterministic`, and name that."
                ) from None
        if name in self.snapshot.free and name not in self.effects:
            return self.snapshot.values[name]
        return self.placed(self.rows.deterministics.get(name, self.snapshot.free.get(name)))

    def reads_effects(self, graph: Variable) -> bool:
        return not self._normals.keys().isdisjoint(ancestors([graph]))

    def varies(self, graph: Variable) -> bool:
        return bool(self.structure.sources([graph])) or self.reads_effects(graph)

    @contextmanager
    def checked(self, name: str) -> Iterator[Variable]:
        """A variable's graph. Arrays that do not fit together give a message that names them."""
        rows = self.rows
        read = [self.response(name) if name in rows.responses else self.graph(name)]
        roots = set(ancestors(read))
        if unknown := [effect for v, effect in self._unknown.items() if v in roots]:
            raise ModelError(
                f"{name!r} reads {listing(map(repr, unknown))}, whose distribution gives no "
                f"{self.latent} value. Use `latent='fitted'`."
            )
        if omitted := self.structure.sources(read) & set(self.problem.density.omitted):
            raise ModelError(f"{name!r} reads the missing responses in {listing(omitted)}.")
        behind = rows.left_behind(self.problem.snapshot, read)
        try:
            graph = self.graph(name)
            # A single new row would otherwise be broadcast against the old ones.
            if behind and {old for old, _ in rows.resized.values()} & {*self.shape(graph)}:
                raise ValueError
            yield graph
        except AsymptoticsError:
            raise
        except (AssertionError, IndexError, TypeError, ValueError) as error:
            if not (new := [repr(v.name) for v in rows.data if v in roots]):
                raise
            reason = behind or f"The new {listing(new)} do not fit the model: {error}."
            if isinstance(error, IndexError):
                reason += " For a new group, give any known one with `latent='typical'`."
            raise OptionError(f"{name!r} cannot be computed. {reason}") from error

    def outputs(self, graphs: Mapping[str, Variable], then: Outputs | None = None) -> Outputs:
        """`then` is a function of the graphs laid end to end, to be taken after any average."""
        problem, density = self.problem, self.problem.density
        base, latent = (
            problem.context(),
            self.structure.sources([*graphs.values()]) & {*density.latents},
        )
        context = Context(base.examples, {**base.fixed, **self.rows.data}, base.backend)
        averaging = then or any(map(self.reads_effects, graphs.values()))
        if latent and not averaging:
            return Outputs(context, density.reported(graphs), density.theta, density.u)
        u = (
            problem.marginal.mode(self.source.solution.optimum.x).u[0]
            if latent
            else density.latent_start
        )
        context = context.fixing({density.u: u})
        if not averaging:
            return Outputs(context, density.reported(graphs), density.theta)
        if self.source.pool:
            raise ModelError("Latents cannot be averaged while a discrete parameter is uncertain.")
        z, slices = sliced({v: x.shape for v, x in self._normals.items()})
        graphs = dict(zip(graphs, rebuild([*graphs.values()], slices), strict=True))
        context = Context(
            {z: np.zeros(z.type.shape), **context.examples}, dict(context.fixed), context.backend
        )
        averaged = Averaged(Outputs(context, density.reported(graphs), density.theta), z, then)
        if not averaged.is_finite(self.source.solution.optimum.x):
            raise ModelError(
                f"The average of {listing(map(repr, graphs))} over {listing(self.effects)} is "
                "infinite or undefined, since their tails are too heavy. Use `latent='typical'`."
            )
        return averaged


def sliced(shapes: Mapping[Variable, tuple[int, ...]]) -> tuple[Variable, dict[Variable, Variable]]:
    """One new vector, and the piece of it that stands for each variable."""
    whole, start, pieces = vector(sum(map(math.prod, shapes.values()))), 0, {}
    for variable, shape in shapes.items():
        pieces[variable] = whole[start : (start := start + math.prod(shape))].reshape(shape)
    return whole, pieces
