"""Flat directions: those of the whole model, and those that a null opens up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.covariance.information import exact_information
from pymc_asymptotics.fitting.covariance.sandwich import data_terms
from pymc_asymptotics.fitting.estimability import UNCHANGED
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.objective import Slice, Space
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.objectives.constrained.restricted import Restriction


def flat_count(problem: Problem, points: Sequence[np.ndarray], width: np.ndarray) -> int:
    """Without a fit: the information's least loss of rank beside any of these points.

    The expected information shows every ridge; the Hessian, its stand-in, only straight ones.
    """
    space, least = problem.space, problem.density.size
    for x in points:
        x = np.where(space.logarithmic & (np.abs(x - space.neutral) > 5), space.neutral, x)
        x = x + 1e-2 * width * np.cos(np.arange(len(x)))
        if _observed_scores_span(problem, x, width):
            return 0
        try:
            matrix = exact_information(problem, x, np.diag(width))
        except ModelError:  # nothing can be drawn at this point
            matrix = None
        matrix = problem.objective.hessian(x) if matrix is None else matrix
        least = min(least, _lost_rank(matrix, 1e-13 if problem.objective.exact else 1e-8))
        if not least:
            break
    return least


def _observed_scores_span(problem: Problem, x: np.ndarray, width: np.ndarray) -> bool:
    """A cheap proof of full rank, since a ridge is level for every observation."""
    rows = sum(map(problem.snapshot.size, problem.snapshot.observed))
    if problem.density.latents or not 500 < rows < 2e7 / len(x):
        return False
    scores = data_terms(problem).slopes((x,), np.diag(width))
    return not _lost_rank(scores @ scores.T, 1e-6)


def _lost_rank(matrix: np.ndarray, tolerance: float) -> int:
    scale = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-18 * np.abs(matrix).max(1))) + 1e-150
    sizes = np.abs(np.linalg.eigvalsh(np.nan_to_num(matrix / np.outer(scale, scale))))
    return int(np.sum(sizes < tolerance))


def absorbed(problem: Problem, restriction: Restriction) -> np.ndarray:
    """A Cholesky factor's entries below a zero on its diagonal; later columns make up for them."""
    density = problem.density
    flags = np.zeros(density.size, bool)
    for name in density.owners(restriction.boundary):
        if "LKJCholeskyCov" in problem.snapshot.family(name):
            span = density.parameters[name].span
            rows, columns = np.tril_indices(int(np.sqrt(2 * (span.stop - span.start))))
            zeros = columns[(rows == columns) & (restriction.boundary[span] < 0)]
            flags[span] = (rows > columns) & np.isin(columns, zeros)
    return flags & restriction.free


def parked(
    objective: Any, optimum: Optimum, space: Space, width: np.ndarray, held: np.ndarray
) -> Optimum:
    """The peak with the `held` coordinates, and all that have no effect, at their neutral values.

    Left alone they drift far off, where neither a simulation nor a score can use them.
    """
    size = len(optimum.x)
    trials = np.tile(optimum.x, (3, size, 1))
    trials[:, range(size), range(size)] = space.neutral + np.outer([0, -1, 1], width)
    idle = held | (np.abs(objective.values(trials) - optimum.value) < UNCHANGED).all(0)
    if not idle.any():
        return optimum
    reset = idle | ((optimum.boundary != 0) & held.any())
    found = _holding(objective, np.where(reset, space.neutral, optimum.x), space, idle)
    return found if found.value > optimum.value - 10 * UNCHANGED else optimum


def _holding(objective: Any, x: np.ndarray, space: Space, held: np.ndarray) -> Optimum:
    """The maximum over the other coordinates, with the `held` ones as flat directions."""
    part = Slice.holding(objective, x, held)
    optimum, lift = maximise(part, x[~held], space.only(~held)), part.basis
    return Optimum(
        optimum.outcome,
        part.lift(optimum.x),
        optimum.value,
        lift @ optimum.hessian @ lift.T,
        (lift @ optimum.boundary).astype(int),
        lift @ optimum.kink > 0,
        np.hstack([lift @ optimum.flat, np.eye(len(x))[:, held]]),
        lift @ optimum.root,
        lift @ optimum.direction if optimum.direction.size else np.zeros(len(x)),
    )
