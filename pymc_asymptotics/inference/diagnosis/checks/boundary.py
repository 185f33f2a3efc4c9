"""The likelihood's maximum is inside the parameter space."""

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import towards_boundary
from pymc_asymptotics.inference.diagnosis.examination import Examination, NotApplicableError

ORDER = 60


def check(exam: Examination) -> list[Finding]:
    found = exam.of_likelihood("boundary")
    if not found and exam.mle.optimum.outcome != "maximum":
        raise NotApplicableError("the likelihood has no maximum")
    explained = exam.blamed("growing_dimension", "prior_excludes", "separation")
    return [
        towards_boundary(f, exam.mle.problem)
        for f in found
        if not explained.issuperset(f.variables)
    ]
