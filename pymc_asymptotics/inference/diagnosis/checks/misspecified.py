"""The scores' variance agrees with the curvature, so model-based standard errors hold."""

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import NotApplicableError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.scores import counted_scores, unplaced_potential
from pymc_asymptotics.fitting.covariance.units import (
    by_record,
    data_terms,
    rows_of,
    sampling_weights,
)
from pymc_asymptotics.fitting.delta import delta, variables_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.diagnosis.evidence import with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 130
FEWEST_UNITS = 30
REPLICATES = 3
TOO_FAR = 2.0  # ratio of variances, either way; regular models reach about 1.5
SIGNIFICANT = 3.5


def check(exam: Examination) -> list[Finding]:
    exam.unless_failed("growing_dimension", "prior_excludes", "multimodal")
    problem, optimum, _ = exam.mle
    if weighted := sampling_weights(problem):
        return weighted
    if optimum.outcome != "maximum" or optimum.kink.any() or not optimum.root.size:
        raise NotApplicableError("it needs a smooth maximum of the likelihood")
    estimate = delta(problem, optimum)
    slopes, se = estimate.jacobian, estimate.se
    if not (usable := se > 0).any():
        raise NotApplicableError("no parameter has a standard error to check")
    basis = optimum.root @ (slopes[:, usable] / se[usable])
    if reason := unplaced_potential(problem, optimum.x, optimum.root):
        raise NotApplicableError(reason)
    # Of each unit on each estimate, in standard errors.
    pulls, counts = counted_scores(problem, optimum.x, basis)
    if counts.sum() < max(FEWEST_UNITS, 5 * len(optimum.x)):
        raise NotApplicableError("it needs many independent terms in the likelihood")
    ratios = np.square(pulls).sum(1)
    # Too little variation is what drives a parameter to its edge, and is reported as that.
    far = (ratios > TOO_FAR) | ((ratios < 1 / TOO_FAR) & (not optimum.boundary.any()))
    if not far.any():
        return []
    noise = _noise(exam, basis, pulls, counts)
    far &= (np.abs(np.log(ratios)) > SIGNIFICANT * noise) & ((ratios > 1) | (noise < 0.4))
    return [_finding(problem, usable, pulls, far)] if far.any() else []


def _noise(
    exam: Examination, basis: np.ndarray, pulls: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """The sd of each log ratio; from simulated data if possible, which outliers cannot inflate."""
    problem, optimum, _ = exam.mle
    problem, sets = by_record(problem), [(pulls, counts)]
    if not problem.state and not problem.simulator.obstacle:
        data = zip(*problem.simulator(optimum.x, exam.rng, REPLICATES), strict=True)
        copies = (
            problem.observing(dict(zip(exam.snapshot.observed, y, strict=True))) for y in data
        )
        sets = [counted_scores(copy, optimum.x, basis) for copy in copies]
    pulls, counts = map(np.hstack, zip(*sets, strict=True))
    squares = np.square(pulls)
    return np.sqrt(len(sets) * (np.square(squares) / counts).sum(1)) / squares.sum(1)


def _sources(problem: Problem, pulls: np.ndarray) -> list[str]:
    """The data that move these estimates. With latents, a unit can span several variables."""
    terms = data_terms(problem)
    rows = rows_of(problem, terms)
    if problem.density.latents or pulls.shape[1] != rows.max() + 1:
        return problem.density.data_names
    shares = np.square(pulls) / np.square(pulls).sum(1, keepdims=True)
    own = {name: shares[:, np.unique(rows[span])].sum(1) for name, span in terms.spans.items()}
    return [name for name, share in own.items() if share.max() > 0.5 / len(own)]


def _finding(problem: Problem, usable: np.ndarray, pulls: np.ndarray, far: np.ndarray) -> Finding:
    ratios, data = np.square(pulls).sum(1), _sources(problem, pulls[far])
    labels, factors = problem.element_names[usable], np.sqrt(ratios)
    elements = np.isin(problem.element_names, labels[far])
    worst = np.argsort(-np.abs(np.log(ratios)) * far)[: far.sum()]
    sizes = [f"{factors[j]:.2g} for {labels[j]}" for j in worst]
    finding = Finding(
        "misspecified",
        (*variables_of(problem, elements), *data),
        f"The data in {listing(data)} do not vary as the model says they "
        f"should. Its standard errors need multiplying by about {listing(sizes, 4)}.",
        "Use `covariance='sandwich'` in `pma.find_mle` and the Wald and score tests, or a freer "
        "likelihood: `pm.NegativeBinomial` for counts, `pm.StudentT` for outliers, or a `sigma` "
        "that varies.",
        {"se_ratio": dict(zip(labels, factors.tolist(), strict=True))},
    )
    shown = np.sort(np.argsort(-np.abs(np.log(ratios)))[:12])
    series = {
        "sandwich / model": Series(labels[shown], factors[shown], "bars"),
        "agreement": Series([-0.5, len(shown) - 0.5], [1, 1], "guide"),
    }
    return with_chart(finding, Chart("misspecified", "", "ratio of standard errors", series))
