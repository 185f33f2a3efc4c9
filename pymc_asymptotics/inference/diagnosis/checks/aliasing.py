"""No separate points have the same likelihood."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.doubts import variables_of
from pymc_asymptotics.fitting.modes import differing_elements, mode_shares
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.starts import mode_seeds
from pymc_asymptotics.inference.diagnosis.evidence import between
from pymc_asymptotics.inference.diagnosis.examination import (
    SEARCH_SECONDS,
    Examination,
    NotApplicableError,
)
from pymc_asymptotics.inference.diagnosis.symmetry import describe, mirror_images, same_likelihood
from pymc_asymptotics.numerics.modes import other_peaks
from pymc_asymptotics.numerics.peak import Peak, maximise

ORDER = 90
MOST_REPORTED = 3


def check(exam: Examination) -> list[Finding]:
    problem, peak, _ = exam.mle
    if not peak.isolated:
        # Symmetries hold everywhere, so the posterior mode will do in place of a maximum.
        mode, x = exam.modes[0], exam.in_likelihood_chart(exam.modes[0].x)
        images = exam.in_likelihood_chart(mode.x + 1e-3 * mode.root.T)
        peak = replace(
            mode, x=x, value=float(problem.objective.values(x)), root=(images - x).T / 1e-3
        )
    if not peak.root.size:
        raise NotApplicableError("no parameter has a regular maximum")
    found: list[Finding] = []
    named = exam.blamed("nonidentified")  # a ridge holds copies of every point on it
    for copy in _copies(exam, problem, peak):
        differing = differing_elements(problem, peak, replace(peak, x=copy))
        names = variables_of(problem, differing)
        if len(found) < MOST_REPORTED and named.isdisjoint(names):
            named |= set(names)
            symmetry = describe(problem, peak.x, copy, differing)
            message = f"Separate points have exactly the same likelihood: {symmetry.words}. "
            evidence = {"point": peak.x, "copy": copy}
            finding = Finding("aliasing", names, message + _masses(exam), symmetry.remedy, evidence)
            found.append(between(finding, problem, peak.x, copy))
    return found


def _copies(exam: Examination, problem: Problem, peak: Peak) -> list[np.ndarray]:
    """The usual symmetries as they are; failing those, the ends of ascents from near them."""
    afforded = int(np.clip(SEARCH_SECONDS / problem.objective.cost.value, 10, 500))
    images = mirror_images(problem, peak.x)[:afforded]
    heights = problem.objective.values(images)
    candidates = list(images[np.abs(heights - peak.value) < 1e-4])
    copies = [x for x in candidates if _is_copy(problem, peak, x)]
    if copies or peak is not exam.mle.peak or not peak.regular:
        return copies
    seeds = np.vstack(
        [
            images[np.argsort(-heights)[:30]],
            mode_seeds(problem.density, peak, problem.prior_width, 36),
        ]
    )
    peaks = other_peaks(problem.objective, peak, problem.space, seeds, SEARCH_SECONDS)
    if exam.posterior.peak().regular and len(exam.modes) > 1:
        starts = [exam.in_likelihood_chart(mode.x) for mode in exam.modes]
        peaks += [maximise(problem.objective.tracking(), x, problem.space) for x in starts]
    return [each.x for each in peaks if _is_copy(problem, peak, each.x)]


def _is_copy(problem: Problem, peak: Peak, x: np.ndarray) -> bool:
    """Apart on the natural scale, with lower ground between, and alike in every observation."""
    a, b = problem.naturals.flat(np.array([peak.x, x]))
    sd = np.linalg.norm(problem.naturals.slopes((peak.x,), peak.root.T), axis=0)
    if not np.any((np.abs(a - b) > 0.05 * sd) & (sd > 0)) or not same_likelihood(
        problem, peak.x, x
    ):
        return False
    between_them = problem.objective.values(peak.x + np.outer([0.23, 0.5, 0.81], x - peak.x))
    return bool(np.abs(between_them - peak.value).max() > 1e-3)


def _masses(exam: Examination) -> str:
    if not exam.posterior.peak().regular:
        return "The data cannot choose between them."
    if len(exam.modes) == 1:
        return "The data cannot choose between them; only the prior does."
    shares = mode_shares(exam.modes)
    held = listing([f"{share:.0%}" for share in shares]) if np.ptp(shares) > 0.01 else "equal parts"
    return (
        f"The {len(shares)} posterior modes that were found hold {held} of the mass, so means "
        "across them say little."
    )
