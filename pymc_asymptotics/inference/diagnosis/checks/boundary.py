"""The likelihood's maximum is inside the parameter space."""

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import towards_boundary
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 60


def check(exam: Examination) -> list[Finding]:
    found = exam.mle.checks.run("boundary")
    explained = exam.blamed("growing_dimension", "prior_excludes", "separation")
    return [
        towards_boundary(f, exam.mle.problem)
        for f in found
        if not explained.issuperset(f.variables)
    ]
