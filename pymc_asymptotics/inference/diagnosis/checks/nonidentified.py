"""The likelihood is not flat along any line or curve."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.identification import ridge_without_maximum
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings
from pymc_asymptotics.inference.diagnosis.evidence import along_path, with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.scans import best_across

ORDER = 20


def check(exam: Examination) -> list[Finding]:
    problem, optimum, _ = exam.mle
    if optimum.outcome == "maximum":
        found = exam.mle.checks.run("nonidentified")
    else:
        x = problem.start() + 0.05 * problem.prior_width * np.cos(np.arange(problem.density.size))
        if (mode := exam.posterior.optimum).regular:
            x = exam.in_likelihood_coordinates(mode.x)
        found = optimum_findings(problem, optimum := ridge_without_maximum(problem, optimum, x))
    return [_with_ridge(finding, problem, optimum) for finding in found]


def _with_ridge(finding: Finding, problem: Problem, optimum: Optimum) -> Finding:
    """Walk along the ridge, climbing back onto it after each step."""
    way = finding.evidence["direction"]
    way = way / np.abs(way / problem.prior_width).max()
    elements = np.flatnonzero(np.isin(problem.element_names, list(finding.evidence["flat"])))
    path = {0: optimum.x}
    bends = len(elements) > 1 and problem.objective.cost.hessian < 0.005
    for k in (*range(1, 7), *range(-1, -7, -1)):
        x = path[k - np.sign(k)] + np.sign(k) * 0.15 * way
        path[k] = best_across(problem.objective, x, optimum.root)[0] if bends else x
    points = np.array([path[k] for k in sorted(path)])
    if len(elements) == 1:
        return along_path(finding, problem, points)
    natural = problem.naturals.flat(points)[:, elements]
    pair = np.sort(np.argsort(-np.ptp(natural, axis=0) / (np.abs(natural).mean(0) + 1e-300))[:2])
    series = {"same likelihood": Series(natural[:, pair[0]], natural[:, pair[1]], "both")}
    x_label, y_label = problem.element_names[elements[pair]]
    return with_chart(finding, Chart("nonidentified: the ridge", x_label, y_label, series))
