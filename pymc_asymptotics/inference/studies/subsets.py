"""Subsets of a model's data, as switches on the terms of its likelihood, or as fewer rows."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.rows import summands

WORTH_TRACING = 4e-5  # estimated seconds an evaluation that leaving rows out must save


class Subsets:
    """A model's problems on some of its likelihood's terms."""

    def __init__(self, wrapped: Wrapped) -> None:
        self.whole, snapshot = wrapped.likelihood(), copy.copy(wrapped.snapshot)
        densities, potentials = dict(snapshot.log_densities), dict(snapshot.potentials)
        snapshot.data = dict(snapshot.data)
        for name, shape in data_terms(self.whole).shapes.items():
            mask = pt.TensorType("bool", shape)(f"{name} is included")
            table = densities if name in snapshot.observed else potentials
            [term] = without_labels([table[name]])
            table[name] = pt.switch(
                mask, term if table is densities else summands(snapshot, name), 0.0
            )
            snapshot.data[mask] = np.ones(shape, bool)
        snapshot.log_densities, snapshot.potentials = densities, potentials
        self.switched = wrapped.changed(snapshot=snapshot)

    def problems(self, included: np.ndarray) -> Iterator[Problem]:
        """For the posterior on both scales, and the likelihood; `included` flags each term."""
        masks = data_terms(self.whole).split(included)
        switches = {f"{name} is included": mask for name, mask in masks.items()}
        length = max(mask.shape[:1] for mask in masks.values())
        rows = [m.reshape(*length, -1).any(-1) for m in masks.values() if m.shape[:1] == length]
        kept, costly = np.any(rows, 0), self.whole.objective.cost.value > WORTH_TRACING
        for target in ("unconstrained", "posterior", "likelihood"):
            problem = self.switched.problem(target).observing(switches)
            short = problem.on_rows(kept) if costly and 1 < kept.sum() < kept.size / 2 else None
            yield replace(problem, objective=short) if short else problem
