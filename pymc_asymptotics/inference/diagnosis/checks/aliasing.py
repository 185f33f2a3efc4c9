"""No separate points have the same likelihood."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import NotApplicableError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.delta import delta, variables_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.rivals import differing_elements
from pymc_asymptotics.fitting.regularity.symmetry import describe, mirror_images, same_likelihood
from pymc_asymptotics.fitting.search import plan_for
from pymc_asymptotics.inference.diagnosis.evidence import between
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.modes import find_modes
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR

ORDER = 90
MOST_REPORTED = 3
AT_ALL = 0.02  # standard errors; an ascent to a copy ends far closer


def check(exam: Examination) -> list[Finding]:
    problem, optimum, _ = exam.mle
    if not optimum.isolated:
        # Symmetries hold everywhere, so the posterior mode will do in place of a maximum.
        mode, x = exam.mode, exam.in_likelihood_coordinates(exam.mode.x)
        images = exam.in_likelihood_coordinates(mode.x + 1e-3 * mode.root.T)
        optimum = replace(
            mode, x=x, value=float(problem.objective.values(x)), root=(images - x).T / 1e-3
        )
    if not optimum.root.size:
        raise NotApplicableError("no parameter has a regular maximum")
    found: list[Finding] = []
    named = exam.blamed("nonidentified")  # a ridge holds copies of every point on it
    for copy in _copies(exam, problem, optimum):
        differing = differing_elements(problem, optimum, copy)
        names = variables_of(problem, differing)
        if len(found) < MOST_REPORTED and named.isdisjoint(names):
            names = _moved(problem, optimum, copy)
            named |= set(names)
            symmetry = describe(problem, optimum.x, copy, differing)
            message = f"Separate points have exactly the same likelihood: {symmetry.words}. "
            message += f"In all, that moves {listing(names, len(names))}. " * (len(names) > 1)
            evidence = {"point": optimum.x, "copy": copy}
            finding = Finding("aliasing", names, message + _masses(exam), symmetry.remedy, evidence)
            found.append(between(finding, problem, optimum.x, copy))
    return found


def _moved(problem: Problem, optimum: Optimum, copy: np.ndarray) -> tuple[str, ...]:
    """Every variable that differs at all in the copy, the latents too."""
    estimate, density = delta(problem, optimum), problem.density
    gaps = np.abs(estimate.at(copy) - estimate.at(optimum.x))
    names = variables_of(problem, gaps > AT_ALL * np.nan_to_num(estimate.se) + 1e-9)
    if not density.latents:
        return names
    here, there = (problem.marginal.mode(x) for x in (optimum.x, copy))
    apart = np.abs(here.u - there.u)[0] * here.factor.diagonal[0] > AT_ALL
    return *names, *(name for name, block in density.latents.items() if apart[block.span].any())


def _copies(exam: Examination, problem: Problem, optimum: Optimum) -> list[np.ndarray]:
    """The usual symmetries as they are; failing those, the ends of ascents from near them."""
    afforded = afford(0.4, problem.objective.cost.value, 30, 500)
    images = mirror_images(problem, optimum.x)[:afforded]
    heights = problem.objective.values(images)
    candidates = list(images[np.abs(heights - optimum.value) < 1e-4])
    copies = [x for x in candidates if _is_copy(problem, optimum, x)]
    plan = plan_for(problem)
    if (
        copies
        or optimum is not exam.mle.optimum
        or not optimum.regular
        or plan.kinds.max() < NONLINEAR
    ):
        return copies
    seeds = images[np.argsort(-heights)[:30]]
    plan = replace(plan, seeds=lambda *_: seeds, starts=len(seeds) + 2, guided=True)
    found = find_modes(problem.objective.warm_started(), optimum.x, problem.space, plan)
    optima = [*exam.mle.modes.optima, *found.optima]
    return [each.x for each in optima if _is_copy(problem, optimum, each.x)]


def _is_copy(problem: Problem, optimum: Optimum, x: np.ndarray) -> bool:
    """Apart on the natural scale, with lower ground between, and alike in every observation."""
    a, b = problem.naturals.flat(np.array([optimum.x, x]))
    sd = delta(problem, optimum).se
    if not np.any((np.abs(a - b) > 0.05 * sd) & (sd > 0)) or not same_likelihood(
        problem, optimum.x, x
    ):
        return False
    between_them = problem.objective.values(optimum.x + np.outer([0.23, 0.5, 0.81], x - optimum.x))
    return bool(np.abs(between_them - optimum.value).max() > 1e-3)


def _masses(exam: Examination) -> str:
    if not exam.posterior.optimum.regular:
        return "The data cannot choose between them."
    shares = np.sort(exam.posterior.modes.shares)[::-1]
    if len(shares := shares[shares > 1e-3]) == 1:
        return "The data cannot choose between them; only the prior does."
    held = listing([f"{share:.0%}" for share in shares]) if np.ptp(shares) > 0.01 else "equal parts"
    return (
        f"The {len(shares)} posterior modes that were found hold {held} of the mass, so means "
        "across them say little."
    )
