"""What the checks share: each fit, computed once, and each other's results."""

import importlib
import pkgutil
from functools import cache, cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from pymc_asymptotics.errors import NotApplicableError, NotRunError
from pymc_asymptotics.findings import Check
from pymc_asymptotics.fitting.regularity.checks import SHARED, outcome
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.diagnosis import checks
from pymc_asymptotics.numerics.optimize.classify import Optimum


@cache
def check_modules() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(checks.__path__)]
    modules = {name: importlib.import_module(f"{checks.__name__}.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda item: item[1].ORDER))


class Examination:
    def __init__(self, wrapped: Wrapped, rng: np.random.Generator) -> None:
        self.wrapped, self.snapshot, self.rng = wrapped, wrapped.snapshot, rng
        self._outcomes: dict[str, Check] = {}
        self.notes: list[str] = []

    def outcome(self, kind: Any) -> Check:
        """A check that a fit fails has failed here too, though its finding may be left out."""
        if kind not in self._outcomes:
            own = outcome(partial(check_modules()[kind].check, self))
            if (
                not own.findings
                and "mle" in vars(self)
                and kind in SHARED
                and self.mle.checks[kind].findings
            ):
                own = Check("failed", reason="another finding gives its cause")
            self._outcomes[kind] = own
        return self._outcomes[kind]

    def blamed(self, *kinds: str) -> set[str]:
        """The variables that findings of these kinds name."""
        return {name for kind in kinds for f in self.outcome(kind).findings for name in f.variables}

    def unless_failed(self, *kinds: str) -> None:
        for kind in kinds:
            if self.outcome(kind).findings:
                raise NotApplicableError(f"it would only echo the {kind} finding")

    @cached_property
    def mle(self) -> Solution:
        """With any ambiguous potential read as likelihood."""
        if not self.wrapped.has_likelihood:
            raise NotApplicableError("the model has no data")
        return self.wrapped.solution("likelihood")

    @cached_property
    def posterior(self) -> Solution:
        """On the unconstrained scale, at the best discrete state."""
        return self.wrapped.modes("unconstrained", None, 0)[0]

    @property
    def mode(self) -> Optimum:
        """The posterior's highest mode, for checks that need a regular one."""
        if (optimum := self.posterior.optimum).outcome == "stalled":
            raise NotRunError("no posterior mode was reached; try `initvals=` in `pma.wrap`")
        if not optimum.regular or not len(optimum.x):
            raise NotApplicableError("the posterior has no regular mode")
        return optimum

    def in_likelihood_coordinates(self, x: np.ndarray) -> np.ndarray:
        """A point of the posterior's coordinates, in the likelihood's."""
        return self.mle.problem.density.unconstrain(self.posterior.problem.naturals(x))[0]
