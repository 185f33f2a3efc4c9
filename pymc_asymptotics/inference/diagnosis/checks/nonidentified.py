"""The likelihood is not flat along any line or curve."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.sandwich import data_terms
from pymc_asymptotics.fitting.estimability import lasting_flat
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import optimum_findings
from pymc_asymptotics.inference.diagnosis.evidence import along_path, with_chart
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
    NotApplicableError,
    NotRunError,
)
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.scans import best_across

ORDER = 20
MOST_SLOPES = 2e7


def check(exam: Examination) -> list[Finding]:
    problem, optimum, _ = exam.mle
    if optimum.outcome != "maximum":
        optimum = _by_rank(exam)
    elif optimum.boundary.any():
        optimum = replace(optimum, flat=lasting_flat(problem.objective, optimum, problem.space))
    found = [
        finding for finding in optimum_findings(problem, optimum) if finding.kind == "nonidentified"
    ]
    return [_with_ridge(finding, problem, optimum) for finding in found]


def _by_rank(exam: Examination) -> Optimum:
    """Without a maximum, a ridge shows as a direction in which no observation's density moves."""
    problem, reached, _ = exam.mle
    size, width = problem.density.size, problem.prior_width
    x = problem.start() + 0.05 * width * np.cos(np.arange(size))
    if (mode := exam.posterior.optimum()).regular:
        x = exam.in_likelihood_coordinates(mode.x)
    terms = data_terms(problem)
    rows = sum(int(np.prod(shape)) for shape in terms.shapes.values())
    # One term for a whole vector of data informs many parameters, but has rank one.
    pooled = not 0 < sum(map(exam.snapshot.size, exam.snapshot.observed)) <= rows
    if problem.density.latents or rows * size > MOST_SLOPES or (pooled and rows < 2 * size):
        raise NotApplicableError("the likelihood has no maximum at which to look for a ridge")
    # A scale that collapses on a lone observation has been reported as that.
    tested = reached.direction == 0 if reached.outcome == "unbounded" else np.ones(size, bool)
    slopes = terms.slopes((x,), np.diag(width))[tested]
    norms = np.linalg.norm(slopes, axis=1)
    if not np.isfinite(norms).all():
        raise NotRunError("the likelihood has no derivative at the posterior mode")
    scale = np.ones(size)
    scale[tested] = np.where(norms > 0, norms, 1)
    vectors, values, _ = np.linalg.svd(np.linalg.qr(slopes.T / scale[tested], mode="r").T)
    flat = np.append(values, np.zeros(size))[: len(vectors)] < 1e-10
    ways, none = np.diag(width / scale)[:, tested] @ vectors, np.zeros(size, int)
    hessian = -np.diag((scale / width) ** 2)
    return Optimum("maximum", x, 0.0, hessian, none, none > 0, ways[:, flat], ways[:, ~flat])


def _with_ridge(finding: Finding, problem: Problem, optimum: Optimum) -> Finding:
    """Walk along the ridge, climbing back onto it after each step."""
    way = optimum.flat[:, 0] / np.abs(optimum.flat[:, 0] / problem.prior_width).max()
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
