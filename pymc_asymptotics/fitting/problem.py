"""One target of one model, ready to be maximised."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.log_concavity import covering_from_the_start
from pymc_asymptotics.fitting.starts import feasible_start, given_start
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.derivatives import NoDerivativeError
from pymc_asymptotics.graph.rows import on_rows
from pymc_asymptotics.graph.sparsity.curvature import TooDenseError
from pymc_asymptotics.model.density import Density, Target, total
from pymc_asymptotics.model.faults import blaming_shapes
from pymc_asymptotics.model.simulation import Simulator
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.linalg.elimination import TooMuchFillError
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.starts import CONCAVE
from pymc_asymptotics.objectives.log_density import LogDensity
from pymc_asymptotics.objectives.marginal.dense_prior import conditional_for
from pymc_asymptotics.objectives.marginal.marginal import Marginal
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


@dataclass(frozen=True, eq=False)
class Problem:
    """An objective, with the names and starts that go with it. `copy.replace` derives others.

    `state` holds the values of any discrete parameters, which are the objective's first data, and
    `data` the observed variables and `pm.Data` that differ from the snapshot's.
    """

    density: Density
    target: Target
    objective: Objective
    initvals: Mapping[Any, Any] | None = None
    integration: str = "auto"
    state: Mapping[str, np.ndarray] = field(default_factory=dict)
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, density: Density, target: Target, **choices: Any) -> Problem:
        objective = _objective(density, target, density.context(density.discrete))
        if isinstance(objective, Marginal) and choices.get("integration") != "laplace":
            objective = covering_from_the_start(density, objective)
        state = {name: density.snapshot.start[name] for name in density.discrete}
        return cls(density, target, objective, state=state, **choices)

    @property
    def snapshot(self) -> Snapshot:
        return self.density.snapshot

    @property
    def space(self) -> Space:
        return Space(self.density.logarithmic, self.density.start, self.density.circular)

    @property
    def marginal(self) -> Marginal:
        """The integral over the latents, without any correction or sum around it."""
        objective: Any = self.objective
        while not isinstance(objective, Marginal):
            objective = objective.parent
        return objective

    def given(self, *state: np.ndarray) -> Problem:
        """At one value of the discrete parameters."""
        values = dict(zip(self.state, state, strict=True))
        return replace(self, objective=self.objective.with_data(*state), state=values)

    def observing(self, data: Mapping[str, np.ndarray]) -> Problem:
        """With other values, of the same shapes, for some observed variables or `pm.Data`."""
        objective = self.swappable(tuple(data)).with_data(*data.values())
        return replace(self, objective=objective, data={**self.data, **data})

    def rebound(self, data: Mapping[str, np.ndarray]) -> Problem:
        """Like `observing`, but traced again with the new data as constants."""
        other = replace(self, data={**self.data, **data})
        objective = _objective(self.density, self.target, other.context(self.state))
        if isinstance(objective, Marginal) and self.integration != "laplace":
            objective = covering_from_the_start(self.density, objective)
        return replace(other, objective=objective)

    def on_rows(self, kept: np.ndarray) -> Objective | None:
        """The objective from some rows alone; None if the rows depend on each other."""
        if self.density.latent_size == len(kept):  # the latents' vector would be cut as a row
            return None
        terms = self.density.terms(self.target)
        if (context := on_rows(self.context(), list(terms.values()), kept)) is None:
            return None
        if isinstance(self.objective, LogDensity):
            return self.objective.in_context(context)
        return self._like(_objective(self.density, self.target, context))

    def swappable(self, names: tuple[str, ...]) -> Objective:
        """The objective with the named data replaceable through `with_data`."""
        graphs = self.density.terms(self.target).values()
        make = partial(_objective, self.density, self.target, self.context(names))
        return self._like(self.kept((self.target, names), graphs, make, names))

    def _like(self, objective: Objective) -> Objective:
        return objective.like(self.marginal) if isinstance(objective, Marginal) else objective

    def context(self, varying: Iterable[str] = ()) -> Context:
        varying, inputs = list(varying), self.density.replaceable()
        held = {self.snapshot.values[n]: x for n, x in self.state.items() if n not in varying}
        held |= {inputs[name][0]: x for name, x in self.data.items() if name not in varying}
        return self.density.context(varying).fixing(held)

    def differs_in(
        self, key: Hashable, graphs: Iterable[Variable], varying: Sequence[str] = ()
    ) -> bool:
        """Whether the graphs read any of `data` or `state`, other than the `varying`."""
        if not (own := {*self.data, *self.state} - set(varying)):
            return False
        if (reads := self.density.cache.get(("reads", key))) is None:
            reads = self.density.cache["reads", key] = {v.name for v in graph_inputs(list(graphs))}
        return not own.isdisjoint(reads)

    def kept[T](
        self,
        key: Hashable,
        graphs: Iterable[Variable],
        make: Callable[[], T],
        varying: Sequence[str] = (),
    ) -> T:
        """What `make` traces from `graphs`, shared by all the problems for which it is the same."""
        cache = self._cache if self.differs_in(key, graphs, varying) else self.density.cache
        return cache[key] if key in cache else cache.setdefault(key, make())

    def memo[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` works out from this problem's own data."""
        return self._cache[key] if key in self._cache else self._cache.setdefault(key, make())

    def outputs(self, graphs: Mapping[str, Any]) -> Outputs:
        """For functions of the parameters alone."""
        return Outputs(self.without_latents(), graphs, self.density.theta)

    def without_latents(self) -> Context:
        return self.context().fixing({self.density.u: self.density.latent_start})

    def joint_outputs(self, graphs: Mapping[str, Any], varying: Sequence[str] = ()) -> Outputs:
        """For functions of the parameters and, if there are any, the latents."""
        wrt = self.density.theta, *[self.density.u] * bool(self.density.latents)
        return Outputs(self.context(varying), graphs, *wrt)

    def chosen(self, names: tuple[str, ...]) -> Outputs:
        """Named quantities that are free of the latents."""
        graphs = {name: self.density.quantities[name] for name in names}
        return self.kept(("chosen", names), graphs.values(), lambda: self.outputs(graphs))

    @property
    def quantities(self) -> Outputs:
        graphs = self.density.quantities
        return self.kept("quantities", graphs.values(), lambda: self.joint_outputs(graphs))

    @cached_property
    def naturals(self) -> Outputs:
        """The continuous parameters on the natural scale."""
        return self.chosen(tuple(self.density.parameters))

    @cached_property
    def element_names(self) -> np.ndarray:
        """The labels of `naturals`' elements."""
        labels, shapes = self.snapshot.labels, self.naturals.shapes
        return np.array([e for n in shapes for e in labels.elements(n, shapes[n])], object)

    @property
    def simulator(self) -> Simulator:
        covariates = {n: x for n, x in self.data.items() if n not in self.snapshot.observed}
        cache = self._cache if covariates else self.density.cache
        return cache.setdefault("simulator", Simulator(self.density, covariates))

    @cached_property
    def _prior_terms(self) -> list[Variable]:
        terms = self.density.terms("unconstrained").items()
        return [term for (_, name), term in terms if name in self.density.parameters]

    @property
    def prior(self) -> LogDensity:
        """The parameters' prior, with the Jacobian if the transforms have one."""
        terms, theta = self._prior_terms, self.density.theta
        return self.kept(
            "prior",
            terms,
            lambda: LogDensity(self.without_latents(), total(terms), theta, self.space.logarithmic),
        )

    @cached_property
    def prior_width(self) -> np.ndarray:
        """About one prior standard deviation for each coordinate; a guess where it is flat."""
        start = self.density.start
        make = partial(widths, self.prior.values, start, 0.5, np.maximum(np.abs(start), 1.0))
        width = self.kept("prior width", self._prior_terms, np.errstate(all="ignore")(make))
        return np.where(self.space.logarithmic, np.minimum(width, 1.5), width)

    @cached_property
    def at_start(self) -> Objective:
        """With any latents solved for at the model's own start."""
        with np.errstate(all="ignore"), blaming_shapes(self.snapshot):
            return self.objective.warm_started(self.density.start)

    @cached_property
    def first_hessian(self) -> np.ndarray:
        """At the model's own start, for the check of conditioning and the first ascent."""
        with np.errstate(all="ignore"), blaming_shapes(self.snapshot):
            return self.at_start.guess(self.density.start)

    def start(self, x: np.ndarray | None = None, objective: Objective | None = None) -> np.ndarray:
        """A point with a finite value and gradient: `x`, the model's start, or one near that."""
        x = given_start(self.density, self.initvals) if x is None else x
        with blaming_shapes(self.snapshot):
            found = feasible_start(objective or self.objective, self.density, self.target, x)
        if found is None:
            raise NotIntegrableError([*self.density.latents], "their density has no maximum")
        return found


def _objective(density: Density, target: Target, context: Context) -> Objective:
    terms = density.terms(target)
    if not density.latents:
        return LogDensity(context, total(terms.values()), density.theta, density.logarithmic)
    try:
        conditional = conditional_for(density, context, terms)
        conditional.prepare()
    except NoDerivativeError as error:
        reason = f"an Op that they pass through has too few derivatives ({error})"
    except TooDenseError, TooMuchFillError:
        reason = "too many of them depend on each other, so their Hessian is too dense"
    else:
        return Marginal(conditional, density.logarithmic, density.search_kinds(False) == CONCAVE)
    raise NotIntegrableError([*density.latents], reason)
