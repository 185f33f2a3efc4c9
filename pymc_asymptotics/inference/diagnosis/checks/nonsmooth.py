"""The density is smooth at its mode, and the data's support does not depend on a parameter."""

import numpy as np

from pymc_asymptotics.errors import NotRunError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.diagnosis.evidence import along_path, point_count
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.numerics.optimize.classify import Optimum

ORDER = 80


def check(exam: Examination) -> list[Finding]:
    fits = [exam.mle, exam.posterior] if exam.wrapped.has_likelihood else [exam.posterior]
    if all(fit.optimum.outcome == "stalled" for fit in fits):
        raise NotRunError("no maximum was reached; try `initvals=` in `pma.wrap`")
    found, named = [], exam.blamed("prior_excludes", "boundary")
    for problem, optimum, checks in fits:
        for finding in checks["nonsmooth"].findings:
            if not named.issuperset(finding.variables):
                named |= set(finding.variables)
                found.append(_across(finding, problem, optimum))
    return found


def _across(finding: Finding, problem: Problem, optimum: Optimum) -> Finding:
    """Through the kink, until the objective has fallen by a few units on both sides."""
    way = np.eye(len(optimum.x))[optimum.kink.argmax()] * problem.prior_width
    lengths = np.geomspace(1e-5, 3, 30)
    falls = optimum.value - problem.objective.values(
        optimum.x + np.outer([*lengths, *-lengths], way)
    )
    reach = 2 * np.tile(lengths, 2)[falls < 2].max(initial=1e-5)
    steps = np.linspace(-reach, reach, point_count(problem) | 1)
    return along_path(finding, problem, optimum.x + np.outer(steps, way), optimum.x)
