"""`diagnose` and its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pymc_asymptotics.display.panel import Displayed, Panel, check_facts
from pymc_asymptotics.display.plots.curves import Chart, Series, plot_charts
from pymc_asymptotics.display.progress import doing, progress
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import silenced
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.regularity.incidental import few_groups
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.diagnosis.examination import Examination, check_modules
from pymc_asymptotics.numerics.threads import numerical_work


@dataclass(frozen=True, repr=False, eq=False)
class Report(Displayed):
    """Whether large-sample theory holds for a model.

    Attributes
    ----------
    findings : tuple of Finding
        The problems, causes before effects.
    checks : mapping of str to str
        For every kind, ``"passed"``, ``"failed"``, ``"not applicable"`` or ``"not run"``.
    reasons : mapping of str to str
        Why a check did not apply or did not run.
    latent : tuple of str
        The variables that were integrated out first.
    notes : tuple of str
        What was assumed about the model, and what the defaults already correct.
    """

    findings: tuple[Finding, ...]
    checks: Mapping[str, str]
    reasons: Mapping[str, str]
    latent: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """False when a check failed or could not run."""
        return not {"failed", "not run"} & set(self.checks.values())

    def plot(self, **kwargs: Any) -> Any:
        """Draw each finding's evidence, and return an ArviZ `PlotCollection`.

        With no evidence to draw, it shows how many checks ended in each way.
        """
        charts = [f.evidence["chart"] for f in self.findings if "chart" in f.evidence]
        if not charts:
            counts = pd.Series(dict(self.checks)).value_counts()
            charts = [
                Chart("Checks", "", "count", {"checks": Series(counts.index, counts, "bars")})
            ]
        return plot_charts(charts, **kwargs)

    def _panel(self) -> Panel:
        failed = dict.fromkeys(finding.kind for finding in self.findings)
        missed = [kind for kind, status in self.checks.items() if status == "not run"]
        verdict = "Large-sample theory appears to hold: no check found a problem."
        if failed:
            verdict = f"Large-sample theory fails here: {listing(failed, 20)}."
        elif missed:
            verdict = f"No problem was found, but {len(missed)} of the checks could not run."
        facts = [*check_facts(self.checks), ("Integrated out", ", ".join(self.latent))]
        causes = dict.fromkeys(self.reasons[kind] for kind in missed)
        return Panel(
            "Diagnosis",
            "problem" if failed else "caution" if missed else "ok",
            verdict,
            self.findings,
            tuple(fact for fact in facts if fact[1]),
            notes=(*(f"Not run: {cause.rstrip('.')}." for cause in causes), *self.notes),
        )


@numerical_work()
def diagnose(
    model: Any = None, *, random_seed: options.RandomSeed = 0, progressbar: bool = True
) -> Report:
    """Say whether large-sample theory holds for a model, and if not, why.

    A sick model gives findings, not an exception.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    Report

    Examples
    --------
    >>> with pm.Model() as model:
    ...     a, b = pm.Normal("a"), pm.Normal("b")
    ...     y = pm.Normal("y", a + b, 1, observed=[0.5, 1.5, 0.8, 1.2])
    >>> report = pma.diagnose(model, random_seed=1, progressbar=False)
    >>> report.ok, report.findings[0].kind, report.findings[0].variables
    (False, 'nonidentified', ('a', 'b'))
    """
    wrapped = wrap(model)
    exam, outcomes = Examination(wrapped, options.generator(random_seed)), {}
    with silenced(), progress(progressbar, "Diagnosing", len(check_modules())) as advance:
        for kind in check_modules():
            doing(f"Diagnosing: {kind}")
            outcomes[kind] = exam.outcome(kind)
            advance()
    notes = [
        f"The potential {name!r} was read as part of the likelihood. If it is a prior, say so "
        f"with `pma.wrap(model, prior_potentials=[{name!r}])`."
        for name in wrapped.potentials.ambiguous
    ]
    if "mle" in vars(exam):
        notes += (
            f"{each.message} The default tests and intervals allow for that."
            for each in few_groups(exam.mle.problem)
        )
    return Report(
        tuple(finding for outcome in outcomes.values() for finding in outcome.findings),
        {kind: outcome.status for kind, outcome in outcomes.items()},
        {kind: outcome.reason for kind, outcome in outcomes.items() if outcome.reason},
        wrapped.latent,
        (*notes, *exam.notes),
    )
