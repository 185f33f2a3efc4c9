"""What makes a reference distribution doubtful, or a test one-sided."""

from collections.abc import Iterable

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import warn
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.optimize.classify import Optimum

FEW_GROUPS = 20
CHECK = "Check with `calibration='bootstrap'`."
SIMULATE = "Calibrate with `calibration='bootstrap'`, which is the default here."
LIFT = "If only a prior sets that limit, lift it with `pma.wrap(model, bounds=...)`."


def one_sided(names: tuple[str, ...]) -> Finding:
    message = f"The null puts {listing(names)} on the edge of its range, so the test is one-sided."
    return Finding("boundary", names, message, LIFT, {"expected": True})


def moving_support(names: tuple[str, ...]) -> Finding:
    message = f"The support of the data depends on {listing(names)}, so chi-square theory fails."
    return Finding("nonsmooth", names, message, SIMULATE)


def support_boundaries(problem: Problem, optimum: Optimum) -> np.ndarray:
    """The coordinates in which the data become impossible just beyond the peak."""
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
    return Finding("boundary", names, message, CHECK)


def few_groups(problem: Problem) -> list[Finding]:
    snapshot = problem.snapshot
    effects = [name for name in problem.density.latents if not name.endswith("_unobserved")]
    counts = {name: max(snapshot.shapes[name], default=len(effects)) for name in effects}
    if not (few := tuple(name for name, count in counts.items() if count < FEW_GROUPS)):
        return []
    message = (
        f"{listing(few)} has only {min(counts.values())} groups, so large-sample theory is rough "
        "for its scale and for anything that varies only between groups."
    )
    return [Finding("few_groups", few, message, CHECK)]


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not finding.evidence.get("expected"):
            warn(finding)
