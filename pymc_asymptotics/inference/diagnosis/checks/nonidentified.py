"""The likelihood is not flat along any line or curve."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.diagnosis.evidence import (
    along_path,
    with_chart,
)
from pymc_asymptotics.inference.diagnosis.examination import (
    Examination,
    NotApplicableError,
    NotRunError,
)
from pymc_asymptotics.inference.hypotheses.null import lasting_flat
from pymc_asymptotics.inference.irregular import peak_findings
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.sandwich import data_terms
from pymc_asymptotics.numerics.newton import Style, climb
from pymc_asymptotics.numerics.objective import Slice
from pymc_asymptotics.numerics.peak import Peak

ORDER = 20
MOST_SLOPES = 2e7


def check(exam: Examination) -> list[Finding]:
    problem, peak, _ = exam.mle
    if peak.outcome == "maximum":
        peak = replace(peak, flat=lasting_flat(problem.objective, peak, problem.space))
    else:
        peak = _by_rank(exam)
    found = [finding for finding in peak_findings(problem, peak) if finding.kind == "nonidentified"]
    return [_with_ridge(finding, problem, peak) for finding in found]


def _by_rank(exam: Examination) -> Peak:
    """Without a maximum, a ridge shows as a direction in which no observation's density moves."""
    problem, size = exam.mle.problem, exam.mle.problem.density.size
    x = problem.start() + 0.05 * problem.prior_width * np.cos(np.arange(size))
    if (mode := exam.posterior.peak()).regular:
        x = exam.in_likelihood_chart(mode.x)
    terms = data_terms(problem)
    rows = sum(int(np.prod(shape)) for shape in terms.shapes.values())
    if (
        problem.density.latents
        or rows * size > MOST_SLOPES
        or (rows < size and not exam.snapshot.observed)
    ):
        raise NotApplicableError("the likelihood has no maximum at which to look for a ridge")
    slopes = terms.slopes((x,), np.diag(problem.prior_width))
    norms = np.linalg.norm(slopes, axis=1)
    if not np.isfinite(norms).all():
        raise NotRunError("the likelihood has no derivative at the posterior mode")
    scale = np.where(norms > 0, norms, 1) / problem.prior_width
    vectors, values, _ = np.linalg.svd(
        np.linalg.qr((slopes / np.where(norms > 0, norms, 1)[:, None]).T, mode="r").T
    )
    flat, vectors = np.append(values, np.zeros(size))[:size] < 1e-10, vectors / scale[:, None]
    none = np.zeros(size, int)
    return Peak(
        "maximum", x, 0.0, -np.diag(scale**2), none, none > 0, vectors[:, flat], vectors[:, ~flat]
    )


def _with_ridge(finding: Finding, problem: Problem, peak: Peak) -> Finding:
    """Walk along the ridge, climbing back onto it after each step."""
    way = peak.flat[:, 0] / np.abs(peak.flat[:, 0] / problem.prior_width).max()
    elements = np.flatnonzero(np.isin(problem.element_names, list(finding.evidence["flat"])))
    path = {0: peak.x}
    bends = len(elements) > 1 and problem.objective.cost.hessian < 0.005
    for k in (*range(1, 7), *range(-1, -7, -1)):
        x, zero = path[k - np.sign(k)] + np.sign(k) * 0.15 * way, np.zeros(peak.root.shape[1])
        if bends and np.isfinite(problem.objective.values(x)):
            across = Slice(problem.objective, x, peak.root)
            x = across.lift(climb(across, zero, zero > 0, Style(iterations=20)).x)
        path[k] = x
    points = np.array([path[k] for k in sorted(path)])
    if len(elements) == 1:
        return along_path(finding, problem, points)
    natural = problem.naturals.flat(points)[:, elements]
    pair = np.sort(np.argsort(-np.ptp(natural, axis=0) / (np.abs(natural).mean(0) + 1e-300))[:2])
    series = {"same likelihood": Series(*natural[:, pair].T, "both")}
    x_label, y_label = problem.element_names[elements[pair]]
    return with_chart(finding, Chart("nonidentified: the ridge", x_label, y_label, series))
