"""What the checks share: each fit, computed once, and each other's results."""

import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Literal

import numpy as np

from pymc_asymptotics.errors import AsymptoticsError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.discrete import leading_states
from pymc_asymptotics.fitting.modes import all_modes
from pymc_asymptotics.fitting.problem import Maximum, Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.diagnosis import checks
from pymc_asymptotics.numerics.optimize.classify import Optimum

type Status = Literal["passed", "failed", "not applicable", "not run"]

SEARCH_SECONDS = 0.4


class NotApplicableError(Exception):
    """The question does not arise for this model, or another finding has answered it."""


class NotRunError(AsymptoticsError):
    """The question arises, but what would answer it could not be computed."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""


@cache
def check_modules() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(checks.__path__)]
    modules = {name: importlib.import_module(f"{checks.__name__}.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda item: item[1].ORDER))


class Examination:
    def __init__(self, wrapped: Wrapped, rng: np.random.Generator) -> None:
        self.wrapped, self.snapshot, self.rng = wrapped, wrapped.snapshot, rng
        self.notes: list[str] = []
        self._outcomes: dict[str, Outcome] = {}

    def outcome(self, kind: str) -> Outcome:
        if kind not in self._outcomes:
            try:
                findings = tuple(check_modules()[kind].check(self))
                outcome = Outcome("failed" if findings else "passed", findings)
            except NotApplicableError as reason:
                outcome = Outcome("not applicable", reason=str(reason))
            except AsymptoticsError as error:
                outcome = Outcome("not run", reason=str(error))
            # The checks evaluate the user's own Ops far from the mode, where anything can fail.
            except Exception as error:
                outcome = Outcome("not run", reason=f"{type(error).__name__}: {error}")
            self._outcomes[kind] = outcome
        return self._outcomes[kind]

    def blamed(self, *kinds: str) -> set[str]:
        """The variables that findings of these kinds name."""
        return {name for kind in kinds for f in self.outcome(kind).findings for name in f.variables}

    def unless_failed(self, *kinds: str) -> None:
        for kind in kinds:
            if self.outcome(kind).findings:
                raise NotApplicableError(f"it would only echo the {kind} finding")

    @cached_property
    def mle(self) -> Maximum:
        if not self.wrapped.has_likelihood:
            raise NotApplicableError("the model has no data")
        first = self.wrapped.maximum("likelihood", assuming_likelihood=True)
        if first.optimum.outcome == "unbounded" or (start := self._higher_start(first)) is None:
            return first
        second = self.wrapped.maximum("likelihood", start, assuming_likelihood=True)
        if second.optimum.outcome in ("stalled", "unbounded"):
            return first
        self.notes.append(
            "The likelihood was examined at the maximum nearest the posterior mode, which "
            "`pma.find_mle` does not reach from the model's own start. Give it `initvals=`."
        )
        return second

    def _higher_start(self, reached: Maximum) -> dict[str, np.ndarray] | None:
        """The heaviest posterior mode, if it shows that there is a better maximum."""
        try:
            start = self.posterior.naturals(self.modes[0].x)
        except NotApplicableError, AsymptoticsError:
            return None
        problem, optimum, _ = reached
        height = problem.objective.values(problem.density.unconstrain(start)[0])
        bar = -np.inf if optimum.outcome == "stalled" else optimum.value + 0.01
        return start if height > bar else None

    def of_likelihood(self, kind: str) -> list[Finding]:
        """What the likelihood's own maximisation has shown."""
        if self.mle.optimum.outcome == "stalled":
            raise NotRunError(
                "no maximum of the likelihood was reached; try `initvals=` in `pma.wrap`"
            )
        return [finding for finding in self._likelihood_findings if finding.kind == kind]

    @cached_property
    def _likelihood_findings(self) -> list[Finding]:
        return optimum_findings(self.mle.problem, self.mle.optimum)

    @cached_property
    def posterior(self) -> Problem:
        """On the unconstrained scale, at the best discrete state."""
        problem = self.wrapped.problem("unconstrained")
        return leading_states(problem, self.wrapped.states, None, 0)[0]

    @cached_property
    def modes(self) -> list[Optimum]:
        """The posterior's regular modes, the heaviest first."""
        if (optimum := self.posterior.optimum()).outcome == "stalled":
            raise NotRunError("no posterior mode was reached; try `initvals=` in `pma.wrap`")
        if not optimum.regular or not len(optimum.x):
            raise NotApplicableError("the posterior has no regular mode")
        return all_modes(self.posterior, optimum, SEARCH_SECONDS)

    def in_likelihood_coordinates(self, x: np.ndarray) -> np.ndarray:
        """A point of the posterior's coordinates, in the likelihood's."""
        return self.mle.problem.density.unconstrain(self.posterior.naturals(x))[0]
