"""One mode, or one set of copies, holds nearly all of the posterior's mass."""

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import between
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 100


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("improper")
    solution, _ = exam.posterior, exam.mode
    if not (found := solution.checks.run("multimodal")) and exam.wrapped.has_likelihood:
        solution, found = exam.mle, list(exam.mle.checks["multimodal"].findings)
    return [between(f, solution.problem, f.evidence["point"], f.evidence["other"]) for f in found]
