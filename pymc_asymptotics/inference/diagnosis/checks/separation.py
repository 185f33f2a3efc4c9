"""The likelihood does not keep rising towards an infinite value."""

from dataclasses import replace

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import towards_boundary
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 50


def check(exam: Examination) -> list[Finding]:
    found = [replace(f, severity="warning") for f in exam.mle.checks.run("separation")]
    incidental = exam.blamed("growing_dimension")
    return [
        towards_boundary(f, exam.mle.problem)
        for f in found
        if not incidental.issuperset(f.variables)
    ]
