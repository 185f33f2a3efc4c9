"""The likelihood's maximum is inside the parameter space."""

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import (
    towards_edge,
)
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
    NotApplicableError,
)
from pymc_asymptotics.model.labels import listing

ORDER = 60


def check(exam: Examination) -> list[Finding]:
    (problem, peak, _), found = exam.mle, exam.of_likelihood("boundary")
    if peak.outcome != "maximum":
        raise NotApplicableError("the likelihood has no maximum")
    explained = exam.blamed("growing_dimension", "prior_excludes", "separation")
    found = [towards_edge(f, problem) for f in found if not explained.issuperset(f.variables)]
    constraints = problem.density.potentials.constraints
    if constraints and peak.kink.any() and not explained:
        unconstrained = exam.wrapped.without_constraints().problem("likelihood")
        steps = 1e-4 * np.diag(problem.prior_width)[peak.kink]
        points = peak.x + np.vstack([steps, -steps])
        blocked = np.isinf(problem.objective.values(points)) & np.isfinite(
            unconstrained.objective.values(points)
        )
        if blocked.any():
            names = problem.density.owners(peak.kink)
            message = (
                f"The likelihood is highest where {listing(names)} meets the constraint "
                f"{listing(constraints)}. The estimate is a point mass there plus a half-normal, "
                "and the posterior is a truncated normal."
            )
            found.append(Finding("boundary", names, message, "Use `pma.laplace` for intervals."))
    return found
