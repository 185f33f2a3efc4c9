"""The density is smooth at its mode, and the data's support does not depend on a parameter."""

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.irregular import peak_findings
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.diagnosis.evidence import along_path, point_count
from pymc_asymptotics.inference.diagnosis.examination import Examination, NotRunError
from pymc_asymptotics.numerics.peak import Peak

ORDER = 80


def check(exam: Examination) -> list[Finding]:
    fits = [(exam.posterior, exam.posterior.peak())]
    if exam.wrapped.has_likelihood:
        fits.insert(0, (exam.mle.problem, exam.mle.peak))
    if all(peak.outcome == "stalled" for _, peak in fits):
        raise NotRunError("no maximum was reached; try `initvals=` in `pma.wrap`")
    found, named = [], exam.blamed("prior_excludes", "boundary")
    for problem, peak in fits:
        for finding in peak_findings(problem, peak):
            if finding.kind == "nonsmooth" and not named.issuperset(finding.variables):
                named |= set(finding.variables)
                found.append(_across(finding, problem, peak))
    return found


def _across(finding: Finding, problem: Problem, peak: Peak) -> Finding:
    """Through the kink, until the objective has fallen by a few units on both sides."""
    way = np.eye(len(peak.x))[peak.kink.argmax()] * problem.prior_width
    lengths = np.geomspace(1e-5, 3, 30)
    falls = peak.value - problem.objective.values(peak.x + np.outer([*lengths, *-lengths], way))
    reach = 2 * np.tile(lengths, 2)[falls < 2].max(initial=1e-5)
    steps = np.linspace(-reach, reach, point_count(problem) | 1)
    return along_path(finding, problem, peak.x + np.outer(steps, way), peak.x)
