"""What makes a reference distribution doubtful, or a test one-sided."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.units import data_terms, sampling_weights
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.checks import Checks
from pymc_asymptotics.fitting.regularity.incidental import few_groups
from pymc_asymptotics.inference.hypotheses.probes import lengths
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.modes import COLLAPSED

CHANCE_CLUSTER = 10  # observations; so few can lie close enough by chance to hold a component
CHECK = "Check with `calibration='bootstrap'`."
SIMULATE = "Calibrate with `calibration='bootstrap'`, which is the default here."
LIFT = "If only a prior sets that limit, lift it with `pma.wrap(model, bounds=...)`."


def one_sided(names: tuple[str, ...]) -> Finding:
    message = f"The null puts {listing(names)} on the edge of its range, so the test is one-sided."
    return Finding("boundary", names, message, LIFT, severity="note")


def moving_support(names: tuple[str, ...]) -> Finding:
    message = f"The support of the data depends on {listing(names)}, so chi-square theory fails."
    return Finding("nonsmooth", names, message, SIMULATE, severity="calibration")


def singular_information(names: tuple[str, ...]) -> Finding:
    message = (
        f"Under the null the likelihood has no slope along {listing(names)} whatever the data, as "
        "for a parameter that vanishes or a scale of either sign, so chi-square theory fails."
    )
    return Finding("nonidentified", names, message, SIMULATE, severity="calibration")


def is_spurious(problem: Problem, optimum: Optimum, null: np.ndarray) -> bool:
    """Whether a mixture's maximum is a narrow component on a few close values (Day, 1969).

    Most data sets have such maxima, and how high one is found depends only on the search.
    """
    snapshot, signed = problem.snapshot, ~problem.space.logarithmic
    mixed = not families.MIXTURES.isdisjoint(map(snapshot.family, snapshot.observed))
    if not (mixed and signed.any() and optimum.outcome == "maximum") or problem.density.latents:
        return False
    there, here = data_terms(problem).flat(np.array([optimum.x, null]))
    narrow = optimum.scale[signed].max() * lengths(problem, null)[signed].min() > COLLAPSED
    return bool(narrow and 0 < np.sum(there - here > 1) <= CHANCE_CLUSTER)


def passing_over_spurious(finding: Finding) -> Finding:
    added = (
        " The highest maximum found has a narrow component on a few values, as chance can give, so "
        "the statistic comes from the search that simulated data get."
    )
    return replace(finding, message=finding.message + added)


def support_boundaries(problem: Problem, optimum: Optimum) -> np.ndarray:
    """The coordinates in which the data become impossible just beyond the optimum."""
    found = np.zeros(len(optimum.x), bool)
    if optimum.kink.any() and not problem.density.potentials.constraints:
        steps = 1e-4 * np.diag(problem.prior_width)[optimum.kink]
        found[optimum.kink] = np.isinf(
            problem.objective.values(optimum.x + np.array([steps, -steps]))
        ).any(0)
    return found


def rises_to_support_boundary(problem: Problem, x: np.ndarray, coordinates: np.ndarray) -> bool:
    """Does the likelihood climb along a coordinate until the data become impossible?"""
    value, slope = problem.objective.gradients(x)
    for j in np.flatnonzero(coordinates & (slope != 0) & np.isfinite(slope)):
        way = np.sign(slope[j]) * problem.prior_width[j] * np.eye(len(x))[j]
        steps, best = np.append(0, np.geomspace(1e-4, 30, 12)), value
        for _ in range(4):  # narrow in on the first fall
            values = problem.objective.values(x + np.outer(steps, way))
            fall = int(np.argmax(np.diff(values) < 0))
            if np.isfinite(values[fall + 1]):
                break
            steps, best = np.linspace(steps[fall], steps[fall + 1], 12), values[fall]
        else:
            if best > value:
                return True
    return False


def nuisance_on_boundary(names: tuple[str, ...]) -> Finding:
    message = (
        f"The estimate of {listing(names)}, a nuisance here, is on the edge of its range, so the "
        "reference distribution is only approximate."
    )
    return Finding("boundary", names, message, CHECK, severity="calibration")


def model_caveats(checks: Checks) -> list[Finding]:
    """What the model's own checks add to any test or profile, whatever it is of."""
    found = checks.findings("integration_error", "growing_dimension", "multimodal")
    return found + few_groups(checks.problem) + sampling_weights(checks.problem)
