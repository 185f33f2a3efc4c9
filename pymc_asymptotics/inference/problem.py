"""One target of one model, ready to be maximised."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_asymptotics.inference.starts import feasible_start, given_start, scattered
from pymc_asymptotics.model.density import Density, Target, total
from pymc_asymptotics.model.simulation import Simulator
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.peak import Peak, Space, maximise
from pymc_asymptotics.objectives.joint import Joint
from pymc_asymptotics.objectives.mapping import Outputs


class Problem:
    def __init__(
        self, density: Density, target: Target, initvals: Mapping[Any, Any] | None
    ) -> None:
        self.density, self.target, self.initvals = density, target, initvals
        self.snapshot = density.snapshot
        self.logp = total(density.terms(target).values())
        self.space = Space(density.logarithmic, density.start)
        self.objective = self.varying(())
        self.simulator = Simulator(density)
        self._peak: Peak | None = None
        self._lock = threading.Lock()

    def varying(self, names: Sequence[str]) -> Joint:
        """The objective, with the named variables' data replaceable through `with_data`."""
        density = self.density
        return Joint(density.context(names), self.logp, density.theta, density.logarithmic)

    @cached_property
    def resampled(self) -> Joint:
        return self.varying([*self.snapshot.observed])

    def outputs(self, graphs: Mapping[str, Any]) -> Outputs:
        return Outputs(self.density.context(), graphs, self.density.theta)

    @cached_property
    def quantities(self) -> Outputs:
        return self.outputs(self.density.quantities)

    @cached_property
    def naturals(self) -> Outputs:
        """The continuous parameters on the natural scale."""
        return self.outputs(
            {name: self.density.quantities[name] for name in self.density.parameters}
        )

    @cached_property
    def element_names(self) -> np.ndarray:
        """The labels of `naturals`' elements."""
        labels, shapes = self.snapshot.labels, self.naturals.shapes
        return np.array(
            [e for n, shape in shapes.items() for e in labels.elements(n, shape)], object
        )

    @cached_property
    def prior_width(self) -> np.ndarray:
        """About one prior standard deviation for each coordinate; a guess where it is flat."""
        density = self.density
        terms = density.terms("unconstrained")
        prior = total(term for (_, name), term in terms.items() if name in density.parameters)
        joint = Joint(density.context(), prior, density.theta, density.logarithmic)
        guess = np.maximum(np.abs(density.start), 1.0)
        with np.errstate(all="ignore"):
            width = widths(joint.values, density.start, 0.5, guess)
        return np.where(density.logarithmic, np.minimum(width, 1.5), width)

    def start(self, initvals: Mapping[Any, Any] | None = None) -> np.ndarray:
        x = given_start(self.density, self.initvals, initvals)
        return feasible_start(self.objective, self.density, self.target, x)

    def other_starts(self, start: np.ndarray) -> Iterator[np.ndarray]:
        yield from scattered(start, self.prior_width, self.space.logarithmic, self.objective)

    def peak(self, initvals: Mapping[Any, Any] | None = None) -> Peak:
        """The maximum from the given start; the default one is found only once."""
        if initvals is not None:
            return self._maximise(self.start(initvals))
        with self._lock:
            if self._peak is None:
                self._peak = self._maximise(self.start())
            return self._peak

    def _maximise(self, start: np.ndarray) -> Peak:
        return maximise(self.objective, start, self.space, self.other_starts(start))
