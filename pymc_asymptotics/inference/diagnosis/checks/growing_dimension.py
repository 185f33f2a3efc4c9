"""Every parameter is informed by many observations."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.errors import NotApplicableError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.regularity.incidental import incidental_parameters
from pymc_asymptotics.inference.diagnosis.evidence import with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 10


def check(exam: Examination) -> list[Finding]:
    if not exam.wrapped.has_likelihood:
        raise NotApplicableError("the model has no data")
    found = []
    for finding in incidental_parameters(exam.wrapped.problem("likelihood")):
        rows = np.sort(finding.evidence["rows"])
        series = {"observations": Series(np.arange(1, len(rows) + 1), rows)}
        title, limits = f"growing_dimension: {finding.variables[0]}", (0, 1.2 * rows.max() + 1)
        found.append(
            with_chart(finding, Chart(title, "element", "observations", series, "", limits))
        )
    return found
