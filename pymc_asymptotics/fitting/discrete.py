"""Discrete parameters, by enumeration with Laplace's method for the rest at each state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_asymptotics.fitting.integration import refined
from pymc_asymptotics.fitting.modes import highest
from pymc_asymptotics.fitting.problem import Maximum, Problem
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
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
    optimum = reference.optimum(initvals)
    origin, root = (
        (optimum.x, optimum.root)
        if optimum.regular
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


def best_state(
    problem: Problem, states: Sequence[np.ndarray], initvals: Mapping[str, Any] | None
) -> Maximum:
    """The maximum over the discrete parameters too, with discrete latents summed out."""
    if not problem.density.summed:
        tried = [highest(s, initvals) for s in leading_states(problem, states, initvals, 0.5)[:8]]
        fits = [(state, state.optimum(initvals)) for state in tried]
        return refined(*max(fits, key=lambda fit: round(fit[1].value, 7)))
    heights = state_heights(problem, states, initvals)
    pairs = zip(problem.state, states, strict=True)
    kept = [x.reshape(len(x), -1) for name, x in pairs if name not in problem.density.summed]
    values = np.hstack([np.zeros((len(heights), 1)), *kept])
    group = np.unique(values, axis=0, return_inverse=True)[1]
    totals = np.array([logsumexp(heights[group == k]) for k in range(group.max() + 1)])
    leading = [k for k in np.argsort(-totals)[:8] if not totals[k] < totals.max() - 2]
    maxima = (
        _summed_out(problem, [x[group == k] for x in states], heights[group == k], initvals)
        for k in leading
    )
    return max(maxima, key=lambda maximum: maximum.optimum.value)


def _summed_out(
    problem: Problem,
    states: Sequence[np.ndarray],
    heights: np.ndarray,
    initvals: Mapping[str, Any] | None,
) -> Maximum:
    """The highest state decides how latents are integrated; the likeliest is the one reported."""
    first = problem.given(*(each[heights.argmax()] for each in states))
    first, _, findings = refined(first, first.optimum(initvals))
    summed = Summed(first.objective, states)
    optimum = first.variant(summed).optimum(initvals)
    best = first.given(*(each[summed.by_state(optimum.x).argmax()] for each in states))
    return Maximum(best.variant(Summed(best.objective, states)), optimum, findings)
