"""One graph for all the models that `build` makes at one size."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import AsymptoticsError
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.solve import solve, state_modes
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.bambi import Centring, is_bambi
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.model.reading import pymc_model
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.template import Outline, leaf_name, with_replaceable
from pymc_asymptotics.numerics.optimize.classify import Optimum


@dataclass(frozen=True)
class Instance:
    """A model as a wrapped graph, and the data and starts that replace the graph's own."""

    wrapped: Wrapped
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    initvals: Mapping[Any, Any] | None = None

    def problem(self, target: Target) -> Problem:
        wrapped = self.wrapped
        base = wrapped.likelihood() if target == "likelihood" else wrapped.problem(target)
        if not self.data:
            return base
        extra = [x for name, x in self.data.items() if name not in wrapped.snapshot.observed]
        # Sparsity follows from which group each row is in, so new groups need a new analysis.
        if base.state or (base.density.latents and any(x.dtype.kind != "f" for x in extra)):
            return replace(base.rebound(self.data), initvals=self.initvals)
        return replace(base.observing(self.data), initvals=self.initvals)

    def _near(self, target: Target) -> Optimum | None:
        """The pilot's maximum, which says which one is meant."""
        if not self.data or self.initvals or self.wrapped.states:
            return None
        with suppress(AsymptoticsError):
            return self.wrapped.modes(target, None, 0)[0].optimum
        return None

    def mle(self) -> Solution:
        """As `find_mle` would find it."""
        return solve(self.problem("likelihood"), self.wrapped.states, self._near("likelihood"))

    def modes(self) -> list[Solution]:
        """The posterior's mode at each leading state."""
        target: Target = "unconstrained"
        return state_modes(self.problem(target), self.wrapped.states, 12, self._near(target))


class Recogniser:
    """Everything derives from two pilot models, so no result depends on those before it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        first = _read(make())
        self.pilot, self._options = wrap(first), _options(first)
        self._outline: Outline | None = _outline(first)
        self._templates: dict[frozenset[int], Wrapped] = {}
        self._usual: frozenset[int] = frozenset()
        second = _read(make())
        if self._outline and (outline := _outline(second)):
            self._usual = self._outline.differences(outline) or frozenset()
        # An Op may hold data out of the graph's sight, so reuse has to prove itself once.
        if (instance := self.read(second)).data and not _agrees(instance, wrap(second)):
            self._outline = None

    def read(self, built: Any) -> Instance:
        built = _read(built)
        return self._reused(built) or Instance(wrap(built))

    def _reused(self, built: Any) -> Instance | None:
        if not self._outline or _options(built) != self._options:
            return None
        outline = _outline(built)
        if not outline or (differences := self._outline.differences(outline)) is None:
            return None
        indices = differences | self._usual
        if indices not in self._templates:
            self._templates[indices] = _template(self.pilot, self._outline, indices)
        wrapped = self._templates[indices]
        snapshot = wrapped.snapshot
        arrays = {leaf_name(i): outline.arrays[i] for i in sorted(indices)}
        data = _observations(snapshot, arrays)
        if any(np.shape(y) != snapshot.shapes[name] for name, y in data.items()):
            return None
        used = wrapped.kept("predictors", snapshot.predictors)
        data |= {name: x for name, x in arrays.items() if name in used}
        return Instance(wrapped, data, _initvals(built))


def _read(built: Any) -> Any:
    return wrap(built) if is_bambi(built) else built


def _bare(built: Any) -> Any:
    return built.snapshot.model if isinstance(built, Wrapped) else pymc_model(built)


def _outline(built: Any) -> Outline | None:
    """None if a closure cannot be read, as for a CustomDist with no `logp`."""
    if isinstance(built, Wrapped):
        with built.sampling_model() as model:
            return _outline(model)
    try:
        return Outline.of(pymc_model(built))
    except NotImplementedError:
        return None


def _options(built: Any) -> Any:
    """What decides a wrapped model's meaning, besides its graph."""
    if not isinstance(built, Wrapped):
        return None
    centring = built.snapshot.centring
    return (
        built.latent,
        built.potentials,
        {name: [np.asarray(end).tolist() for end in pair] for name, pair in built.bounds.items()},
        {name: [means.tolist() for means in own.values()] for name, own in centring.items()},
    )


def _initvals(built: Any) -> dict[Any, Any] | None:
    given = _bare(built).rvs_to_initial_values.items()
    found = {rv.name: x for rv, x in given if not (x is None or isinstance(x, str | Variable))}
    return found | dict(getattr(built, "initvals", None) or {}) or None


def _template(pilot: Wrapped, outline: Outline, indices: frozenset[int]) -> Wrapped:
    centred = {
        name: Centring(tuple(own), np.concatenate(list(own.values())))
        for name, own in pilot.snapshot.centring.items()
    }
    with pilot.sampling_model() as model:
        snapshot = Snapshot(with_replaceable(model, outline, sorted(indices)), centred)
    return Wrapped(snapshot, **pilot.choices)


def _observations(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    replaced = {v: arrays[v.name] for v in snapshot.data if v.name in arrays}
    graphs = without_labels([snapshot.value_variables[name] for name in snapshot.observed])
    return dict(zip(snapshot.observed, evaluate(graphs, snapshot.data | replaced), strict=True))


def _agrees(instance: Instance, direct: Wrapped) -> bool:
    """Whether the reused graph has the model's own log-posterior, at and near its start."""
    try:
        own, reused = direct.problem("unconstrained"), instance.problem("unconstrained")
        steps = np.outer([0, 0.01, -0.1], np.random.default_rng(0).normal(size=own.density.size))
        x = own.start() + steps * own.prior_width
        return np.allclose(own.objective.values(x), reused.objective.values(x), 1e-7, 1e-4)
    except AsymptoticsError:
        return False
