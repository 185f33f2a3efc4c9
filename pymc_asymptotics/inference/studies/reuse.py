"""One graph for all the models that `build` makes at one size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.errors import AsymptoticsError
from pymc_asymptotics.graph.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.wrap import Wrapped, pymc_model, wrap
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.template import Outline, leaf_name, with_replaceable
from pymc_asymptotics.numerics.peak import Peak


@dataclass(frozen=True)
class Instance:
    """A model as a wrapped graph, and the data that replace the graph's own."""

    wrapped: Wrapped
    data: Mapping[str, np.ndarray]

    def problem(self, target: Target) -> Problem:
        wrapped = self.wrapped
        base = wrapped.likelihood() if target == "likelihood" else wrapped.problem(target)
        if not self.data:
            return base
        extra = [x for name, x in self.data.items() if name not in wrapped.snapshot.observed]
        # Sparsity follows from which group each row is in, so new groups need a new analysis.
        if base.state or (base.density.latents and any(x.dtype.kind != "f" for x in extra)):
            return base.rebound(self.data)
        return base.observing(self.data, wrapped.kept(("pilot", target), lambda: _pilot(base)))


def _pilot(problem: Problem) -> Peak | None:
    try:
        return problem.peak()
    except AsymptoticsError:
        return None


class Recogniser:
    """Everything is derived from two pilot models, so no result depends on what came before it."""

    def __init__(self, first: Any, second: Any) -> None:
        self.pilot = wrap(first)
        self.outline = Outline.of(self.pilot.snapshot.model)
        self._templates: dict[frozenset[int], Wrapped] = {}
        self._usual = self.outline.differences(Outline.of(_bare(second))) or frozenset()

    def _template(self, indices: frozenset[int]) -> Wrapped:
        if indices not in self._templates:
            pilot = self.pilot
            model = with_replaceable(pilot.snapshot.model, self.outline, sorted(indices))
            prior = None if pilot.potentials.ambiguous else pilot.potentials.prior
            self._templates[indices] = Wrapped(
                Snapshot(model), pilot.latent, prior, pilot.bounds, pilot.initvals, pilot.backend
            )
        return self._templates[indices]

    def read(self, built: Any) -> Instance:
        outline = Outline.of(_bare(built))
        differences = self.outline.differences(outline)
        same_options = not isinstance(built, Wrapped) or built.bounds == self.pilot.bounds
        if differences is None or not same_options:
            return Instance(wrap(built), {})
        indices = differences | self._usual
        wrapped = self._template(indices)
        snapshot = wrapped.snapshot
        inputs = {v.name: v for v in snapshot.data if v.name}
        data = {leaf_name(i): outline.arrays[i] for i in sorted(indices)}
        graphs = without_labels([snapshot.value_variables[name] for name in snapshot.observed])
        observed = evaluate(
            graphs, snapshot.data | {inputs[name]: x for name, x in data.items() if name in inputs}
        )
        if any(
            np.shape(y) != snapshot.shapes[name]
            for name, y in zip(snapshot.observed, observed, strict=True)
        ):
            return Instance(wrap(built), {})
        used = wrapped.kept("predictors", snapshot.predictors)
        return Instance(
            wrapped,
            dict(zip(snapshot.observed, observed, strict=True))
            | {n: x for n, x in data.items() if n in used},
        )


def _bare(built: Any) -> Any:
    return built.snapshot.model if isinstance(built, Wrapped) else pymc_model(built)
