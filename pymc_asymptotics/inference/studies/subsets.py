"""Subsets of a model's data, as switches on the terms of its likelihood, or as fewer rows."""

import copy
from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.graph.rows import on_rows
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.model.potentials import summands

WORTH_TRACING = 4e-5  # estimated seconds an evaluation that leaving rows out must save


class Subsets:
    """A model's problems on some of its likelihood's terms, whose `shapes` are by name."""

    def __init__(self, wrapped: Wrapped) -> None:
        self.wrapped, snapshot = wrapped, wrapped.snapshot
        graphs = snapshot.log_densities | snapshot.potentials
        names = [*snapshot.observed, *wrapped.potentials.likelihood]
        self.terms = {
            name: term if name in snapshot.observed else summands(term)
            for name in names
            for term in without_labels([graphs[name]])
        }
        start = {snapshot.values[name]: x for name, x in snapshot.start.items()}
        traced = Context(start, snapshot.data).trace(list(self.terms.values())).outputs
        self.shapes = {name: value.shape for name, value in zip(names, traced, strict=True)}
        self.switched = self._with_switches(self.terms, self.shapes)

    def problems(self, included: np.ndarray, *targets: Target) -> list[Problem]:
        """`included` has a flag for each term."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), np.split(included, ends[:-1]), strict=True)
        masks = {name: piece.reshape(shape) for (name, shape), piece in pieces}
        model, whole = self.switched, self.wrapped.likelihood()
        if included.mean() < 0.5 and whole.objective.cost.value > WORTH_TRACING:
            terms = dict(self.terms)
            for name, mask in masks.items():
                kept = mask.reshape(len(mask), -1).any(1) if mask.ndim else mask
                if kept.sum() > 1 and (short := self._shortened(name, kept)) is not None:
                    terms[name], masks[name] = short, mask[kept]
            if terms != self.terms:
                model = self._with_switches(terms, {n: mask.shape for n, mask in masks.items()})
        switches = {_switch_name(name): mask for name, mask in masks.items()}
        return [model.problem(target).observing(switches) for target in targets]

    def _shortened(self, name: str, kept: np.ndarray) -> Variable | None:
        problem, snapshot = self.wrapped.likelihood(), self.wrapped.snapshot
        density, rng = problem.density, np.random.default_rng(0)
        starts = [problem.start(), *[density.latent_start] * bool(density.latents)]
        free = [n for n in snapshot.free if n not in density.omitted]
        graphs = density.express([snapshot.values[n] for n in free])
        naturals = problem.joint_outputs(dict(zip(free, graphs, strict=True)))
        values = naturals(*(x + rng.normal(0, 0.01, len(x)) for x in starts))
        point = {snapshot.values[n]: x for n, x in (snapshot.start | values).items()}
        return on_rows(self.terms[name], point, snapshot.data, kept)

    def _with_switches(
        self, terms: Mapping[str, Variable], shapes: Mapping[str, tuple[int, ...]]
    ) -> Wrapped:
        snapshot = copy.copy(self.wrapped.snapshot)
        densities, potentials = dict(snapshot.log_densities), dict(snapshot.potentials)
        snapshot.data = dict(snapshot.data)
        for name, term in terms.items():
            mask = pt.TensorType("bool", shapes[name])(_switch_name(name))
            table = densities if name in snapshot.observed else potentials
            table[name] = pt.switch(mask, term, 0.0)
            snapshot.data[mask] = np.ones(shapes[name], bool)
        snapshot.log_densities, snapshot.potentials = densities, potentials
        return self.wrapped.changed(snapshot=snapshot)


def _switch_name(name: str) -> str:
    return f"{name} is included"


def units_of(problem: Problem, terms: int) -> np.ndarray:
    """A number for each term: its own, or one shared by all the terms of a block of latents."""
    if problem.density.latents and (blocks := problem.blocks).count >= 5:
        of_term = np.concatenate(
            [blocks.of_term["density", name] for name in problem.density.data_names]
        )
        if len(of_term) == terms:
            shared = np.where(of_term < blocks.count, of_term, blocks.count + np.arange(terms))
            return np.unique(shared, return_inverse=True)[1]
    return np.arange(terms)
