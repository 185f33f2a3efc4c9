"""New data sets from a fitted model."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.rebuild import rebuild, without_labels
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.model.families import CENSORED, INITIAL
from pymc_asymptotics.model.snapshot import family_of, typed_like
from pymc_asymptotics.model.weights import observed_weights


class Simulator:
    """Redraws the latents and the observations; covariates and missingness stay as they are."""

    def __init__(self, density: Density, data: Mapping[str, np.ndarray] | None = None) -> None:
        """`data` replaces the snapshot's, by name."""
        self.density, self.snapshot = density, density.snapshot
        if data:
            inputs, self.snapshot = density.replaceable(), copy.copy(self.snapshot)
            self.snapshot.data = self.snapshot.data | {inputs[n][0]: x for n, x in data.items()}

    @cached_property
    def obstacle(self) -> str | None:
        """Why the model does not describe the experiment, if it does not."""
        snapshot = self.snapshot
        if self.density.potentials.likelihood:
            name = self.density.potentials.likelihood[0]
            return f"the potential {name!r} is part of the likelihood, and cannot be drawn from"
        if self.density.discrete:
            return f"the parameter {self.density.discrete[0]!r} is discrete"
        for name in observed_weights(snapshot):
            return f"the rows of {name!r} have weights, and cannot be drawn record by record"
        for name, y in snapshot.observations.items():
            arguments = [a for a in snapshot.arguments(name) if hasattr(a.type, "dtype")]
            if family_of(whole := snapshot.unmasked(name)) in CENSORED:
                ends = self.density.express(snapshot.in_values(whole.owner.inputs[-2:]))
                limits = self.density.context().trace(ends).outputs
                if any(limit.constant and limit.uniform is None for limit in limits):
                    return f"the censoring limits of {name!r} differ by row, so they are data too"
            for root in ancestors(without_labels(arguments)):
                data: Any = (
                    None if root.owner else snapshot.data.get(root, getattr(root, "data", None))
                )
                if y.size > 3 and y.std() and np.array_equal(data, y) and root.name != name:
                    return f"the data of {name!r} also appear among its own predictors"
        try:
            self._program(self.density.start, stream(np.random.default_rng(0)))
        except NotImplementedError:
            drawn = [*snapshot.observed, *self.density.latents]
            return f"there is no random generator for one of {drawn}"
        except ValueError:
            pass  # the start need not be a point that can be drawn from
        return None

    @cached_property
    def _program(self) -> Program:
        density, snapshot = self.density, self.snapshot
        names = list(density.parameters)
        values = density.express([snapshot.model_values[name] for name in names])
        held = {
            snapshot.free[n]: typed_like(x, snapshot.free[n])
            for n, x in zip(names, values, strict=True)
        }
        graphs = rebuild(list(snapshot.observed.values()), held | self._first_values())
        return snapshot.sampler({density.theta: density.start}, graphs)

    def _first_values(self) -> dict[Variable, Variable]:
        """A series keeps its start, which a diffuse `init_dist` would put far from the data."""
        snapshot, kept = self.snapshot, {}
        for name, rv in snapshot.observed.items():
            if (position := INITIAL.get(snapshot.family(name))) is None:
                continue
            start, y = rv.owner.inputs[position], snapshot.values[name]
            if set(snapshot.free.values()).isdisjoint(ancestors([start])):
                first = y[..., : rv.owner.op.ar_order] if position else y[..., 0]
                kept[start] = start.type.filter_variable(first.astype(start.dtype))
        return kept

    def __call__(self, x: np.ndarray, rng: np.random.Generator, count: int) -> list[np.ndarray]:
        """`count` values of each observed variable, along a first axis."""
        if self.obstacle:
            raise ModelError(f"The model cannot simulate its own data: {self.obstacle}.")
        try:
            return self._program(x, stream(rng, count))
        except ValueError as error:
            raise ModelError(f"The model cannot simulate at the fitted values: {error}") from error
