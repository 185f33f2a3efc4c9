"""The posterior integrates."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.propriety import flat_priors, impropriety, marginal_impropriety
from pymc_asymptotics.inference.diagnosis.evidence import (
    along_path,
    point_count,
    towards_edge,
    with_chart,
)
from pymc_asymptotics.inference.diagnosis.examination import Examination, NotRunError
from pymc_asymptotics.numerics.peak import Peak

ORDER = 70
WALK_SECONDS = 2.0


def check(exam: Examination) -> list[Finding]:
    problem = exam.posterior
    if not flat_priors(problem).any():
        return []
    peak = problem.peak()
    if finding := _along_lines(problem, peak) or _in_margins(problem, peak):
        return [finding]
    if peak.outcome in ("stalled", "unbounded"):
        raise NotRunError("the posterior has no mode from which to follow its tails")
    return []


def _along_lines(problem: Problem, peak: Peak) -> Finding | None:
    if (finding := impropriety(problem, peak)) is None:
        return None
    x, way = finding.evidence["point"], finding.evidence["direction"]
    if not peak.regular and not peak.flat.size:
        return towards_edge(finding, problem)
    way = way if peak.regular else way / np.abs(way).max()
    steps = np.linspace(-3, 20, point_count(problem))
    return along_path(finding, problem, x + np.outer(steps, way))


def _in_margins(problem: Problem, peak: Peak) -> Finding | None:
    if (finding := marginal_impropriety(problem, peak, WALK_SECONDS)) is None:
        return None
    label = problem.density.coordinate_names()[finding.evidence["coordinate"]]
    places, heights = finding.evidence["walk"]
    series = {"marginal": Series(places, heights, "both")}
    return with_chart(finding, Chart(f"improper: {label}", label, "marginal log-posterior", series))
