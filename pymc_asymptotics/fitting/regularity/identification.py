"""Flat directions: those of the whole model, and those that a null opens up."""

from collections.abc import Sequence

import numpy as np

from pymc_asymptotics.errors import ModelError, NotApplicableError, NotRunError
from pymc_asymptotics.fitting.covariance.information import exact_information
from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.latent_variance import pieces
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.linalg.segments import Summer
from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.classify import Optimum, embedded, maximise
from pymc_asymptotics.numerics.optimize.flat import flat_by_rank
from pymc_asymptotics.objectives.constrained.restricted import Restriction

UNCHANGED = 1e-4  # in log-likelihood; a boundary is held only near enough to compute
MOST_SCORES = 2e7


def flat_count(problem: Problem, points: Sequence[np.ndarray], width: np.ndarray) -> int:
    """Without a fit: the information's least loss of rank beside any of these points.

    The expected information shows every ridge; the Hessian, its stand-in, only straight ones.
    """
    space, least = problem.space, problem.density.size
    for x in points:
        x = np.where(space.logarithmic & (np.abs(x - space.neutral) > 5), space.neutral, x)
        x = x + 1e-2 * width * np.cos(np.arange(len(x)))
        rows, scores = sum(map(problem.snapshot.size, problem.snapshot.observed)), None
        if not problem.density.latents and 500 < rows < MOST_SCORES / len(x):
            scores = data_terms(problem).slopes((x,), np.diag(width))
        if scores is not None and not flat_by_rank(scores @ scores.T, 1e-6)[1].any():
            return 0  # a cheap proof, since a ridge is level for every observation
        try:
            matrix = exact_information(problem, x, np.diag(width))
        except ModelError:  # nothing can be drawn at this point
            matrix = None
        matrix = problem.objective.hessian(x) if matrix is None else matrix
        least = min(
            least, flat_by_rank(matrix, 1e-13 if problem.objective.exact else 1e-8)[1].sum()
        )
        if not least:
            break
    return int(least)


def ridge_without_maximum(problem: Problem, reached: Optimum, x: np.ndarray) -> Optimum:
    """`x`, with the directions in which no observation's density moves as its flat ones."""
    terms, width = data_terms(problem), problem.prior_width
    rows = sum(int(np.prod(shape)) for shape in terms.shapes.values())
    # One term for a whole vector of data informs many parameters, but has rank one.
    pooled = not 0 < sum(map(problem.snapshot.size, problem.snapshot.observed)) <= rows
    if problem.density.latents or (pooled and rows < 2 * len(x)):
        raise NotApplicableError("the likelihood has no maximum at which to look for a ridge")
    # A scale that collapses on a lone observation has been reported as that.
    basis = np.diag(width)[(reached.direction == 0) | (reached.outcome != "unbounded")]
    sums = np.random.default_rng(0).integers(int(min(rows, MOST_SCORES // len(x))), size=rows)
    add = Summer(sums, int(sums.max()) + 1) if rows * len(x) > MOST_SCORES else np.asarray
    scores = np.vstack([add(terms.slopes((x,), basis[at])) for at in pieces(len(basis), rows)])
    if not np.isfinite(scores).all():
        raise NotRunError("the likelihood has no derivative at the posterior mode")
    vectors, flat = flat_by_rank(scores @ scores.T, 1e-14 * len(x))
    ways, none = basis.T @ vectors, np.zeros(len(x), int)
    hessian = -np.diag(1 / np.where(basis.any(0), np.square(ways).sum(1), width**2))
    return Optimum(
        "maximum",
        x,
        0.0,
        hessian,
        none,
        none > 0,
        ways[:, flat],
        ways[:, ~flat],
        0 * x,
        ways[:, :0],
    )


def absorbed(problem: Problem, restriction: Restriction) -> np.ndarray:
    """A Cholesky factor's entries below a zero on its diagonal; later columns make up for them."""
    density = problem.density
    flags = np.zeros(density.size, bool)
    for name in density.owners(restriction.boundary):
        if problem.snapshot.family(name) == "LKJCholeskyCov":
            span = density.parameters[name].span
            rows, columns = np.tril_indices(int(np.sqrt(2 * (span.stop - span.start))))
            zeros = columns[(rows == columns) & (restriction.boundary[span] < 0)]
            flags[span] = (rows > columns) & np.isin(columns, zeros)
    return flags & restriction.free


def parked(
    objective: Objective, optimum: Optimum, space: Space, width: np.ndarray, held: np.ndarray
) -> Optimum:
    """With the `held` coordinates, and all that have no effect, at their neutral values.

    Left alone they drift far off, where neither a simulation nor a score can use them.
    """
    size = len(optimum.x)
    trials = np.tile(optimum.x, (3, size, 1))
    trials[:, range(size), range(size)] = space.neutral + np.outer([0, -1, 1], width)
    idle = held | (np.abs(objective.values(trials) - optimum.value) < UNCHANGED).all(0)
    if not idle.any():
        return optimum
    reset = idle | ((optimum.boundary != 0) & held.any())
    x = np.where(reset, space.neutral, optimum.x)
    inner = maximise(Slice.holding(objective, x, idle), x[~idle], space.only(~idle))
    kept = inner.value > optimum.value - 10 * UNCHANGED
    return embedded(inner, x, ~idle, idle) if kept else optimum
