"""The posterior integrates."""

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import (
    along_path,
    point_count,
    towards_edge,
)
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
    NotRunError,
)
from pymc_asymptotics.inference.posterior import flat_priors, impropriety

ORDER = 70


def check(exam: Examination) -> list[Finding]:
    problem = exam.posterior
    if not flat_priors(problem).any():
        return []
    peak = problem.peak()
    if peak.outcome in ("stalled", "unbounded"):
        raise NotRunError("the posterior has no mode from which to follow its tails")
    if (finding := impropriety(problem, peak)) is None:
        return []
    x, way = finding.evidence["point"], finding.evidence["direction"]
    if not peak.regular and not peak.flat.size:
        return [towards_edge(finding, problem)]
    way = way if peak.regular else way / np.abs(way).max()
    return [
        along_path(finding, problem, x + np.outer(np.linspace(-3, 20, point_count(problem)), way))
    ]
