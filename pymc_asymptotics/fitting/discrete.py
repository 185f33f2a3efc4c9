"""Discrete parameters, by enumeration with Laplace's method for the rest at each state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.ascent import ascend_together
from pymc_asymptotics.numerics.peak import Peak
from pymc_asymptotics.objectives.summed import Summed


def state_heights(
    problem: Problem, states: Sequence[np.ndarray], initvals: Mapping[str, Any] | None
) -> np.ndarray:
    """The objective at each state, roughly maximised over the continuous parameters."""
    count, start = len(states[0]), problem.density.start
    heights = problem.objective.with_data(*states).values(np.tile(start, (count, 1)))
    if not len(start):
        return heights
    reference = problem.given(*(each[heights.argmax()] for each in states))
    peak = reference.peak(initvals)
    origin, root = (
        (peak.x, peak.root)
        if peak.regular
        else (reference.start(initvals), np.diag(reference.prior_width) / 3)
    )

    def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objective = reference.objective.with_data(*(each[rows] for each in states))
        values, slopes = objective.gradients(origin + z @ root.T)
        return values, slopes @ root

    with np.errstate(all="ignore"):
        return ascend_together(gradients, np.zeros((count, len(start))), 100, tolerance=1e-3)[1]


def leading_states(
    problem: Problem,
    states: Sequence[np.ndarray],
    initvals: Mapping[str, Any] | None,
    within: float,
) -> list[Problem]:
    """The problem at each state that comes `within` of the highest, the highest first."""
    if not states:
        return [problem]
    heights = state_heights(problem, states, initvals)
    order = np.argsort(-heights, kind="stable")
    kept = (
        order[heights[order] >= heights.max() - within] if np.isfinite(heights.max()) else order[:1]
    )
    return [problem.given(*(each[index] for each in states)) for index in kept]


def summed_out(
    problem: Problem, states: Sequence[np.ndarray], initvals: Mapping[str, Any] | None
) -> tuple[Problem, Peak]:
    """The fit with all discrete variables summed over, at their most likely state given it."""
    summed = Summed(problem.objective, states)
    peak = problem.variant(summed).peak(initvals)
    best = summed.by_state(peak.x).argmax()
    return problem.given(*(each[best] for each in states)).variant(summed), peak
