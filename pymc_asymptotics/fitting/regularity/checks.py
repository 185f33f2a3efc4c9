"""The checks of one solution. Fits, tests and `diagnose` all read them here, so they agree."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, NotApplicableError, NotRunError
from pymc_asymptotics.findings import Check, Finding, Kind
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.incidental import incidental_parameters
from pymc_asymptotics.fitting.regularity.irregular import NAMES, optimum_findings
from pymc_asymptotics.fitting.regularity.rivals import rival_modes
from pymc_asymptotics.fitting.regularity.spikes import spike_elsewhere
from pymc_asymptotics.numerics.optimize.modes import Modes

SHARED: tuple[Kind, ...] = (
    "nonidentified", "unbounded", "separation", "boundary", "nonsmooth", "multimodal",
    "integration_error", "growing_dimension",
)  # fmt: skip


def outcome(check: Callable[[], list[Finding]]) -> Check:
    """How a check ends, whatever stops it."""
    try:
        findings = tuple(check())
    except NotApplicableError as reason:
        return Check("not applicable", reason=str(reason))
    except AsymptoticsError as error:
        return Check("not run", reason=str(error))
    except Exception as error:  # the user's own Ops run far from the mode, where anything can fail
        return Check("not run", reason=f"{type(error).__name__}: {error}")
    return Check("failed" if findings else "passed", findings)


@dataclass(frozen=True)
class Checks:
    """Each runs when it is first asked for. `integration` is known from refining the integral."""

    problem: Problem
    modes: Modes
    integration: Check | None = None
    _done: dict[Kind, Check] = field(default_factory=dict, init=False)

    def with_integration(self, check: Check) -> Checks:
        return replace(self, integration=check)

    def inherit(self, other: Checks, *kinds: Kind) -> None:
        """Take over checks of the whole likelihood, which hold for any estimate from it."""
        self._done.update({kind: other[kind] for kind in kinds})

    def __getitem__(self, kind: Kind) -> Check:
        if kind not in self._done:
            self._done[kind] = outcome(partial(self.run, kind))
        return self._done[kind]

    def findings(self, *kinds: Kind) -> list[Finding]:
        """What a result should warn of, among these kinds or all of them."""
        found = (finding for kind in kinds or SHARED for finding in self[kind].findings)
        return [finding for finding in found if finding.severity != "note"]

    @cached_property
    def _of_optimum(self) -> list[Finding]:
        return optimum_findings(self.problem, self.modes.best)

    def run(self, kind: Kind) -> list[Finding]:
        """A check's findings; it raises if it does not apply or cannot run."""
        problem, optimum = self.problem, self.modes.best
        if kind == "growing_dimension":
            return incidental_parameters(problem)
        if kind == "integration_error":
            if not (problem.density.latents or problem.density.omitted or problem.density.summed):
                raise NotApplicableError("the model has no latent variables")
            return list(self.integration.findings if self.integration else ())
        if optimum.outcome == "stalled":
            what = NAMES[problem.target]
            raise NotRunError(
                f"no maximum of the {what} was reached; try `initvals=` in `pma.wrap`"
            )
        found = [finding for finding in self._of_optimum if finding.kind == kind]
        if kind == "separation":
            return found + [f for each in self._of_optimum if (f := _infinite_shape(each))]
        if kind == "unbounded":
            return found or spike_elsewhere(problem, optimum)
        if not found and optimum.outcome != "maximum" and kind != "nonsmooth":
            raise NotApplicableError(f"the {NAMES[problem.target]} has no maximum")
        if kind == "multimodal" and not self.modes.searched:
            raise NotRunError("no other start was tried")
        return rival_modes(problem, self.modes) if kind == "multimodal" else found


def _infinite_shape(finding: Finding) -> Finding | None:
    """A fit has its estimate on the boundary there, so for a fit this is only a note."""
    infinite = [name for name, limit in finding.evidence.get("edge", {}).items() if np.isinf(limit)]
    names = tuple(
        n for n in finding.variables if any(e == n or e.startswith(f"{n}[") for e in infinite)
    )
    message = (
        f"The likelihood keeps rising as {listing(infinite)} goes to infinity, where the "
        "distribution becomes a simpler one that the data fit as well."
    )
    remedy = (
        "Use that simpler distribution (`pm.Normal` for `pm.StudentT`, `pm.Poisson` for "
        "`pm.NegativeBinomial`), or keep a proper prior and use `pma.laplace`."
    )
    return (
        Finding("separation", names, message, remedy, finding.evidence, "note") if names else None
    )
