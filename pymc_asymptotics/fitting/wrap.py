"""`wrap`: a snapshot of a model that keeps its graphs and fits for reuse."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.conditioning import conditioned
from pymc_asymptotics.fitting.problem import NotIntegrableError, Problem
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.solve import solve, state_modes
from pymc_asymptotics.fitting.starts import natural_start
from pymc_asymptotics.graph.evaluate.program import Backend
from pymc_asymptotics.model.bambi import groups_last
from pymc_asymptotics.model.density import Density, Target
from pymc_asymptotics.model.faults import blaming_shapes
from pymc_asymptotics.model.integrable import ignorable, obstacle
from pymc_asymptotics.model.latents import choose_latents
from pymc_asymptotics.model.potentials import potential_roles
from pymc_asymptotics.model.reading import snapshot_of
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.states import enumerate_states
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.model.transforms import boundary_transforms, bounded, posterior_transforms
from pymc_asymptotics.model.trends import running_sums

MAX_PARAMETERS = 5000


class Wrapped(Displayed):
    """A model as `wrap` read it. Pass it wherever a model is accepted.

    Attributes
    ----------
    latent : tuple of str
        The variables that are integrated out.
    parameters : tuple of str
        The other free variables.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        latent: Any = "auto",
        integration: str = "auto",
        prior_potentials: Any = None,
        bounds: Mapping[Any, Any] | None = None,
        initvals: Mapping[Any, Any] | None = None,
        backend: Backend = "auto",
    ) -> None:
        options.one_of("backend", backend, ["auto", "numpy", "numba"])
        options.one_of("integration", integration, ["auto", "laplace", "quadrature"])
        self.snapshot, self.backend, self.integration = snapshot, backend, integration
        self.initvals = None if initvals is None else natural_start(snapshot, initvals)
        self.structure = Structure(snapshot)
        if prior_potentials is not None:
            prior_potentials = options.names(
                "prior_potentials", prior_potentials, [*snapshot.potentials]
            )
        self.potentials = potential_roles(snapshot, prior_potentials)
        if isinstance(latent, str) and latent == "auto":
            with blaming_shapes(snapshot):
                latent = choose_latents(self.structure)
        chosen = options.names("latent", latent, [*snapshot.free])
        self.latent = tuple(name for name in snapshot.free if name in chosen)
        self.parameters = tuple(name for name in snapshot.free if name not in chosen)
        if not isinstance(bounds, Mapping | None):
            raise OptionError("`bounds` must be a dict, such as {'slope': (-np.inf, np.inf)}.")
        self.bounds = {getattr(key, "name", key): pair for key, pair in (bounds or {}).items()}
        bounded({}, self.bounds, self.parameters)
        size = sum(snapshot.size(n) for n in self.parameters if not snapshot.is_discrete(n))
        if size > MAX_PARAMETERS:
            largest = max(self.parameters, key=snapshot.size)
            raise ModelError(
                f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. If "
                f"{largest!r} is a random effect, integrate it out with `latent=[{largest!r}]`."
            )
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    @property
    def choices(self) -> dict[str, Any]:
        """The arguments that read another snapshot in the same way."""
        return {
            "latent": self.latent,
            "integration": self.integration,
            "prior_potentials": self.potentials.declared,
            "bounds": self.bounds,
            "initvals": self.initvals,
            "backend": self.backend,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its graphs and fits, which are made again when they are needed."""
        again = partial(Wrapped, self.snapshot, **self.choices)
        return _unpickled, (cloudpickle.dumps(again),)  # PyMC holds closures

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which runs once for each key."""
        with self._lock:
            if key not in self._kept:
                with blaming_shapes(self.snapshot):
                    self._kept[key] = make()
            return self._kept[key]

    @cached_property
    def _omitted(self) -> list[str]:
        return ignorable(self.structure, self.latent)

    @cached_property
    def states(self) -> list[np.ndarray]:
        """For each discrete parameter, its value in every joint state."""
        free, discrete = self.snapshot.free, self.snapshot.is_discrete
        names = [name for name in free if discrete(name) and name not in self._omitted]
        return enumerate_states(self.structure, names) if names else []

    def density(self, target: Target) -> Density:
        snapshot = self.snapshot
        if target == "unconstrained":
            transforms = posterior_transforms(snapshot, self.latent)
        else:
            transforms = boundary_transforms(self.structure, self.latent)
        transforms |= running_sums(self.structure, self.latent, transforms)
        if target == "likelihood":
            transforms = bounded(transforms, self.bounds, self.parameters)
        same = all(transforms[name] is snapshot.transforms[name] for name in transforms)
        return self.kept(
            ("density", same or target),
            lambda: Density(
                snapshot,
                self.structure,
                transforms,
                self.latent,
                self._omitted,
                self.potentials,
                self.backend,
            ),
        )

    def problem(self, target: Target) -> Problem:
        _ = self.states  # too many are refused before any graph is built
        if reason := obstacle(self.structure, [n for n in self.latent if n not in self._omitted]):
            raise NotIntegrableError(self.latent, reason)
        choices = {"initvals": self.initvals, "integration": self.integration}
        return self.kept(
            ("problem", target),
            lambda: conditioned(Problem.of(self.density(target), target, **choices)),
        )

    def changed(self, **changes: Any) -> Wrapped:
        """The same snapshot read with some other attributes, and no graphs or fits yet."""
        other = object.__new__(Wrapped)
        vars(other).update(vars(self), _kept={}, _lock=threading.RLock(), **changes)
        return other

    def without_constraints(self) -> Wrapped:
        """With the 0 / -inf potentials counted as prior, so that the likelihood ignores them."""
        roles = self.potentials
        return self.changed(
            potentials=replace(roles, constraints=(), prior=(*roles.prior, *roles.constraints))
        )

    @property
    def has_likelihood(self) -> bool:
        observed = any(map(self.snapshot.size, self.snapshot.observed))
        return observed or bool(self.potentials.likelihood)

    def solution(
        self, target: Target, initvals: Mapping[str, Any] | None = None, starts: int | None = None
    ) -> Solution:
        """The fit that estimates, tests and `diagnose` share; the default one is kept."""
        starts = starts if starts is None else options.count("starts", starts)
        find = partial(solve, self.started(target, initvals), self.states, None, starts)
        return self.kept(("solution", target), find) if initvals is starts is None else find()

    def modes(
        self, target: Target, initvals: Mapping[str, Any] | None, within: float
    ) -> list[Solution]:
        """A posterior's modes at each leading state, before the integral's error is removed."""
        find = partial(state_modes, self.started(target, initvals), self.states, within)
        return (
            find()
            if initvals is not None
            else self.kept(("modes", target, bool(self.states) and within), find)
        )

    def started(self, target: Target, initvals: Mapping[str, Any] | None) -> Problem:
        """The problem with a call's own starting values over those given to `wrap`."""
        if initvals is None:
            return self.problem(target)
        initvals = (self.initvals or {}) | natural_start(self.snapshot, initvals)
        return replace(self.problem(target), initvals=initvals)

    def likelihood(self) -> Problem:
        """The likelihood's problem, once it is clear what the likelihood is."""
        self.potentials.require_settled()
        if not self.has_likelihood:
            raise ModelError(
                "The model has no observed data, so it has no likelihood. Pass `observed=` to a "
                "distribution, or use `find_map` or `laplace` for the prior."
            )
        return self.problem("likelihood")

    def mle(self, initvals: Mapping[str, Any] | None = None, starts: int | None = None) -> Solution:
        """The likelihood's solution, on the same condition."""
        return self.solution(self.likelihood().target, initvals, starts)

    def sampling_model(self) -> AbstractContextManager[Any]:
        """The PyMC model with the snapshot's data, for the length of a `with` block."""
        return self.snapshot.sampling_model()

    def reported(self, idata: xr.DataTree) -> xr.DataTree:
        """Draws of `sampling_model`, with any Bambi intercept uncentred as in our own results."""
        posterior = idata["posterior"].to_dataset()
        for name, weights in self.snapshot.centring.items():
            for slope, means in weights.items() if name in posterior else ():
                x = posterior[slope].values.reshape(*posterior[name].shape[:2], len(means), -1)
                posterior[name] = posterior[name] - (means @ x).reshape(posterior[name].shape)
        result = idata.copy()
        result["posterior"] = groups_last(posterior)
        return result

    def _panel(self) -> Panel:
        def sized(names: Sequence[str]) -> str:
            return listing([f"{n} ({self.snapshot.size(n):,})" for n in names], 12) or "none"

        facts = ("Parameters", self.parameters), ("Integrated out", self.latent)
        return Panel(
            "Wrapped model",
            "ok",
            "A snapshot of the model and its data; later changes to either do not reach it.",
            facts=tuple(
                (k, sized(v)) for k, v in (*facts, ("Observed", [*self.snapshot.observed]))
            ),
        )


def wrap(
    model: Any = None,
    *,
    latent: Any = "auto",
    integration: str = "auto",
    prior_potentials: Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    initvals: Mapping[str, Any] | None = None,
    backend: Backend = "auto",
) -> Wrapped:
    """Take a snapshot of a model and its data, which keeps its graphs and fits for reuse.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    latent : "auto" or list of str
        The variables to integrate out. ``"auto"`` takes random effects and imputed data, and
        ``[]`` gives joint modes.
    integration : {"auto", "laplace", "quadrature"}
        ``"auto"`` keeps Laplace's method unless its error would move an estimate by 0.25 se, and
        then uses quadrature for every independent block of up to three latents.
    prior_potentials : list of str, optional
        The potentials that are part of the prior; the others are then likelihood.
    bounds : dict, optional
        ``{name: (lower, upper)}``, replacing the range that a prior gives the likelihood.
    initvals : dict, optional
        Starting values on the natural scale.
    backend : {"auto", "numpy", "numba"}
        ``"auto"`` starts in NumPy, and compiles a ``scan`` once running it has cost as much.

    Returns
    -------
    Wrapped

    Examples
    --------
    >>> with pm.Model() as model:
    ...     effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=4)
    ...     y = pm.Normal("y", effect, 1, observed=[2.5, -1.5, 0.8, -3.0])
    >>> wrapped = pma.wrap(model)
    >>> wrapped.parameters, wrapped.latent
    (('tau',), ('effect',))
    """
    optional = {"prior_potentials": prior_potentials, "bounds": bounds, "initvals": initvals}
    changes: dict[str, Any] = {name: x for name, x in optional.items() if x is not None}
    for name, x in {"latent": latent, "integration": integration, "backend": backend}.items():
        if not (isinstance(x, str) and x == "auto"):
            changes[name] = x
    if not isinstance(model, Wrapped):
        return Wrapped(snapshot_of(model), **changes)
    return Wrapped(model.snapshot, **model.choices | changes) if changes else model


def _unpickled(state: bytes) -> Wrapped:
    return cloudpickle.loads(state)()
