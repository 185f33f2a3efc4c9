"""Subsets of a model's data, as switches on the terms of its likelihood."""

import copy

import numpy as np
import pytensor.tensor as pt

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.potentials import summands


def with_switches(wrapped: Wrapped) -> tuple[Wrapped, dict[str, tuple[int, ...]]]:
    """The model with a switch on each term of its likelihood, and the switches' shapes."""
    snapshot = copy.copy(wrapped.snapshot)
    densities, potentials = dict(snapshot.log_densities), dict(snapshot.potentials)
    start = {snapshot.values[name]: x for name, x in snapshot.start.items()}
    snapshot.data, shapes = dict(snapshot.data), {}
    for name in (*snapshot.observed, *wrapped.potentials.likelihood):
        table = densities if name in snapshot.observed else potentials
        [term] = without_labels([table[name]])
        if table is potentials:
            term = summands(term)
        shape = Context(start, snapshot.data).trace([term]).outputs[0].shape
        mask = pt.TensorType("bool", shape)(f"{name} is included")
        table[name] = pt.switch(mask, term, 0.0)
        snapshot.data[mask], shapes[mask.name] = np.ones(shape, bool), shape
    snapshot.log_densities, snapshot.potentials = densities, potentials
    return wrapped.changed(snapshot=snapshot), shapes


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
