"""One target of one model, ready to be maximised."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.starts import feasible_start, given_start, higher_point, scattered
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.derivatives import NoDerivativeError
from pymc_asymptotics.graph.sparsity.curvature import TooDenseError
from pymc_asymptotics.model.density import Density, Target, total
from pymc_asymptotics.model.faults import blaming_shapes
from pymc_asymptotics.model.simulation import Simulator
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.linalg.elimination import TooMuchFillError
from pymc_asymptotics.numerics.objective import Space
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.objectives.log_density import LogDensity
from pymc_asymptotics.objectives.marginal.blocks import Blocks
from pymc_asymptotics.objectives.marginal.conditional import Conditional
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.quadrature import Quadrature
from pymc_asymptotics.objectives.outputs import Outputs


class NotIntegrableError(ModelError):
    """Laplace's method cannot integrate this model's latents out."""

    def __init__(self, latent: Sequence[str], reason: str) -> None:
        super().__init__(
            f"Laplace's method cannot integrate out {listing(map(repr, latent))}: "
            f"{reason}. Use `pm.sample`, or choose other variables with `pma.wrap(model, "
            "latent=[...])`; `latent=[]` gives joint modes."
        )
        self.latent, self.reason = latent, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.latent, self.reason)


class Problem:
    """An objective, with the names and starts that go with it.

    `state` holds the values of any discrete parameters, which are the objective's first data.
    """

    def __init__(
        self, density: Density, target: Target, initvals: Mapping[Any, Any] | None
    ) -> None:
        self.density, self.target, self.initvals = density, target, initvals
        self.snapshot = density.snapshot
        self.logp = total(density.terms(target).values())
        self.space = Space(density.logarithmic, density.start)
        self._data: Mapping[str, np.ndarray] = {}
        self.state = {name: self.snapshot.start[name] for name in density.discrete}
        self.objective: Any = self._objective(density.context(density.discrete))
        self.simulator = Simulator(density)
        self._swappable: dict[Any, Any] = {}
        self._reads: dict[tuple[str, ...], set[str]] = {}
        self._chosen: dict[tuple[str, ...], Outputs] = {}
        self._by_response: dict[str, Outputs] = {}
        self._own_chosen: dict[tuple[str, ...], Outputs] = {}
        self._start: np.ndarray | None = None
        self._near: np.ndarray | None = None
        self._optimum: Optimum | None = None
        self._lock = threading.Lock()

    def _objective(self, context: Context) -> LogDensity | Marginal:
        density = self.density
        if not density.latents:
            return LogDensity(context, self.logp, density.theta, density.logarithmic)
        try:
            conditional = Conditional(context, self.logp, density.theta, density.u)
            conditional.prepare()
        except NoDerivativeError as error:
            reason = f"an Op that they pass through has too few derivatives ({error})"
        except TooDenseError, TooMuchFillError:
            reason = "too many of them depend on each other, so their Hessian is too dense"
        else:
            return Marginal(conditional, density.logarithmic)
        raise NotIntegrableError([*density.latents], reason)

    def variant(self, objective: Any, near: Optimum | None = None) -> Problem:
        """The same problem with another objective, to be maximised from `near`."""
        other = copy.copy(self)
        other.objective, other._optimum, other._lock = objective, None, threading.Lock()
        other._own_chosen = {}
        if near is not None and near.regular:
            other._start, other._near = near.x, near.hessian
        return other

    def given(self, *state: np.ndarray, near: Optimum | None = None) -> Problem:
        """At one value of the discrete parameters."""
        other = self.variant(self.objective.with_data(*state), near)
        other.state = dict(zip(self.state, state, strict=True))
        other._swappable = {}
        vars(other).pop("quantities", None)
        return other

    def observing(self, data: Mapping[str, np.ndarray], near: Optimum | None = None) -> Problem:
        """With other values, of the same shapes, for some observed variables or `pm.Data`."""
        other = self.variant(self.swappable(tuple(data)).with_data(*data.values()), near)
        return other._holding(data)

    def rebound(self, data: Mapping[str, np.ndarray]) -> Problem:
        """Like `observing`, but traced again with the new data as constants."""
        other = self.variant(None)._holding(data)
        inputs, density = self.density.replaceable(), self.density
        context = density.context(density.discrete)
        other.objective = self._objective(
            context.fixing({inputs[n][0]: x for n, x in data.items()})
        )
        other._swappable = {}
        return other

    def _holding(self, data: Mapping[str, np.ndarray]) -> Problem:
        self._data = {**self._data, **data}
        for name in ("blocks", "quantities"):
            vars(self).pop(name, None)
        if not data.keys() <= self.snapshot.observed.keys():
            self._swappable = {}
            self.simulator = Simulator(self.density, self._data)
            vars(self).pop("prior", None)
        return self

    def reads_new_data(self, names: tuple[str, ...]) -> bool:
        """Whether these quantities depend on data that `observing` has replaced."""
        if names not in self._reads:
            graphs = [self.density.quantities[name] for name in names]
            self._reads[names] = {
                variable.name for variable in ancestors(graphs) if not variable.owner
            }
        return not self._reads[names].isdisjoint(self._data)

    def chosen(self, names: tuple[str, ...]) -> Outputs:
        """Quantities that are free of the latents, traced once for all variants if possible."""
        own = self.reads_new_data(names) or self.state
        cache = self._own_chosen if own else self._chosen
        if names not in cache:
            cache[names] = self.outputs({name: self.density.quantities[name] for name in names})
        return cache[names]

    def context(self, varying: Sequence[str] = ()) -> Context:
        held = {self.snapshot.values[name]: x for name, x in self.state.items()}
        inputs = self.density.replaceable()
        held |= {inputs[name][0]: x for name, x in self._data.items() if name not in varying}
        return self.density.context(varying).fixing(held)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.objective.conditional, self.density.terms(self.target))

    def swappable(self, names: tuple[str, ...]) -> Any:
        """The objective with the named data replaceable through `with_data`."""
        key = names, type(self.objective)
        if key not in self._swappable:
            objective = self._objective(self.context(names))
            if isinstance(objective, Marginal):
                objective.warm_start = self.objective.warm_start
                if isinstance(self.objective, Quadrature):
                    terms = self.density.terms(self.target)
                    objective = Quadrature(objective, Blocks(objective.conditional, terms))
            self._swappable[key] = objective
        return self._swappable[key]

    @property
    def resampled(self) -> Any:
        return self.swappable(tuple(self.snapshot.observed))

    def _without_latents(self) -> Context:
        return self.context().fixing({self.density.u: self.density.latent_start})

    def outputs(self, graphs: Mapping[str, Any]) -> Outputs:
        """For functions of the parameters alone."""
        return Outputs(self._without_latents(), graphs, self.density.theta)

    def joint_outputs(self, graphs: Mapping[str, Any], varying: Sequence[str] = ()) -> Outputs:
        """For functions of the parameters and, if there are any, the latents."""
        density = self.density
        return Outputs(
            self.context(varying), graphs, density.theta, *[density.u] * bool(density.latents)
        )

    @cached_property
    def quantities(self) -> Outputs:
        return self.joint_outputs(self.density.quantities)

    @property
    def naturals(self) -> Outputs:
        """The continuous parameters on the natural scale."""
        return self.chosen(tuple(self.density.parameters))

    def kept_with(self, response: str, make: Callable[[], Outputs]) -> Outputs:
        """Outputs that take `response` as an input, shared by variants that replace only that."""
        if self.state or not self._data.keys() <= {response}:
            return make()
        if response not in self._by_response:
            self._by_response[response] = make()
        return self._by_response[response]

    @cached_property
    def element_names(self) -> np.ndarray:
        """The labels of `naturals`' elements."""
        labels, shapes = self.snapshot.labels, self.naturals.shapes
        return np.array(
            [e for n, shape in shapes.items() for e in labels.elements(n, shape)], object
        )

    @cached_property
    def prior(self) -> LogDensity:
        """The parameters' prior, with the Jacobian if the chart has one."""
        density = self.density
        terms = density.terms("unconstrained")
        prior = total(term for (_, name), term in terms.items() if name in density.parameters)
        return LogDensity(self._without_latents(), prior, density.theta, density.logarithmic)

    @cached_property
    def prior_width(self) -> np.ndarray:
        """About one prior standard deviation for each coordinate; a guess where it is flat."""
        start = self.density.start
        with np.errstate(all="ignore"):
            width = widths(self.prior.values, start, 0.5, np.maximum(np.abs(start), 1.0))
        return np.where(self.space.logarithmic, np.minimum(width, 1.5), width)

    def start(self, initvals: Mapping[Any, Any] | None = None, objective: Any = None) -> np.ndarray:
        x = given_start(self.density, self.initvals, initvals)
        if initvals is None and self._start is not None:
            x = self._start
        with blaming_shapes(self.snapshot):
            found = feasible_start(objective or self.objective, self.density, self.target, x)
        if found is None:
            raise NotIntegrableError([*self.density.latents], "their density has no maximum")
        return found

    @property
    def is_guided(self) -> bool:
        """Whether the user or an earlier fit has said which maximum is meant."""
        return self.initvals is not None or self._start is not None

    def other_starts(self, start: np.ndarray) -> Iterator[np.ndarray]:
        yield from scattered(start, self.prior_width, self.space.logarithmic, self.objective)

    def optimum(self, initvals: Mapping[Any, Any] | None = None) -> Optimum:
        """The maximum from the given start; the default one is found only once."""
        if initvals is not None:
            return self._maximise(initvals)
        with self._lock:
            if self._optimum is None:
                self._optimum = self._maximise(None)
                self.objective = self.objective.anchored(self._optimum.x)
            return self._optimum

    def _maximise(self, initvals: Mapping[Any, Any] | None) -> Optimum:
        objective = self.objective.tracking()
        start = self.start(initvals, objective)
        near = self._near if start is self._start else None
        optimum = maximise(objective, start, self.space, self.other_starts(start), near)
        for _ in range(3 if initvals is None and not self.is_guided else 0):
            higher = higher_point(objective, optimum, start, lambda: self.prior_width)
            if higher is None or not (found := maximise(objective, higher, self.space)).isolated:
                break
            optimum = found
        return optimum


class Maximum(NamedTuple):
    """`problem` is at the best discrete state, and uses quadrature if that was needed."""

    problem: Problem
    optimum: Optimum
    findings: list[Finding]
