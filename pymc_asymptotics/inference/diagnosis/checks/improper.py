"""The posterior integrates."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.errors import NotRunError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.propriety import (
    flat_priors,
    impropriety,
    marginal_impropriety,
)
from pymc_asymptotics.inference.diagnosis.evidence import (
    along_path,
    coordinate_labels,
    point_count,
    towards_boundary,
    with_chart,
)
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.numerics.optimize.classify import Optimum

ORDER = 70
WALK_SECONDS = 2.0


def check(exam: Examination) -> list[Finding]:
    problem = exam.wrapped.problem("unconstrained")
    if not flat_priors(problem).any():
        return []
    problem, optimum, _ = exam.posterior
    if finding := _along_lines(problem, optimum) or _in_margins(problem, optimum):
        return [finding]
    if optimum.failed:
        raise NotRunError("the posterior has no mode from which to follow its tails")
    return []


def _along_lines(problem: Problem, optimum: Optimum) -> Finding | None:
    if (finding := impropriety(problem, optimum)) is None:
        return None
    x, way = finding.evidence["point"], finding.evidence["direction"]
    if not optimum.regular and not optimum.flat.size:
        return towards_boundary(finding, problem)
    way = way if optimum.regular else way / np.abs(way).max()
    steps = np.linspace(-3, 20, point_count(problem))
    return along_path(finding, problem, x + np.outer(steps, way))


def _in_margins(problem: Problem, optimum: Optimum) -> Finding | None:
    if (finding := marginal_impropriety(problem, optimum, WALK_SECONDS)) is None:
        return None
    label = coordinate_labels(problem)[at := finding.evidence["coordinate"]]
    axis = f"{label}, on a log or logit scale" if problem.space.logarithmic[at] else label
    places, heights = finding.evidence["walk"]
    series = {"marginal": Series(places, heights, "both")}
    return with_chart(finding, Chart(f"improper: {label}", axis, "marginal log-posterior", series))
