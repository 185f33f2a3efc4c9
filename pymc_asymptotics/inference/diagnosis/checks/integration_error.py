"""The latents are integrated out accurately enough for the estimates to be trusted."""

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import NotApplicableError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import NotIntegrableError
from pymc_asymptotics.inference.diagnosis.evidence import with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 5


def check(exam: Examination) -> list[Finding]:
    if not exam.wrapped.latent:
        raise NotApplicableError("the model has no latent variables")
    try:
        findings = exam.mle.checks.run("integration_error")
    except NotIntegrableError as error:
        message = f"Laplace's method cannot integrate out {listing(error.latent)}: {error.reason}."
        return [Finding("integration_error", tuple(error.latent), message, "Use `pm.sample`.")]
    return [_with_shifts(finding) for finding in findings]


def _with_shifts(finding: Finding) -> Finding:
    shifts = dict(list(finding.evidence["shift_in_se"].items())[:12])
    series = {"shift": Series(list(shifts), list(shifts.values()), "bars")}
    return with_chart(finding, Chart("integration_error", "", "shift in standard errors", series))
