"""The likelihood does not keep rising towards an infinite value."""

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import towards_boundary
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 50


def check(exam: Examination) -> list[Finding]:
    found = exam.of_likelihood("separation")
    for finding in exam.of_likelihood("boundary"):
        infinite = [name for name, limit in finding.evidence["edge"].items() if np.isinf(limit)]
        names = tuple(
            n for n in finding.variables if any(e == n or e.startswith(f"{n}[") for e in infinite)
        )
        if names:
            message = (
                f"The likelihood keeps rising as {listing(infinite)} goes to infinity, where the "
                "distribution becomes a simpler one that the data fit as well."
            )
            remedy = (
                "Use that simpler distribution (`pm.Normal` for `pm.StudentT`, `pm.Poisson` for "
                "`pm.NegativeBinomial`), or keep a proper prior and use `pma.laplace`."
            )
            found = [*found, Finding("separation", names, message, remedy, finding.evidence)]
    incidental = exam.blamed("growing_dimension")
    return [
        towards_boundary(f, exam.mle.problem)
        for f in found
        if not incidental.issuperset(f.variables)
    ]
