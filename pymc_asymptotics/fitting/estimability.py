"""What an irregular peak means for a quantity: its limit, and why it may have no standard error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.objective import Batched, Space
from pymc_asymptotics.numerics.optimize.classify import Optimum


def limit_at(function: Batched, x: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """A function's value with the edge coordinates at infinity, or as near as is defined."""
    result = function(x)
    for distance in (300, 800) if boundary.any() else ():
        further = function(x + distance * boundary)
        result = np.where(np.isnan(further), result, further)
    return result


def limit_of(function: Batched, optimum: Optimum) -> np.ndarray:
    return limit_at(function, optimum.x, optimum.boundary)


@dataclass(frozen=True)
class Estimability:
    """For each element of some quantity, why it has no standard error."""

    on_boundary: np.ndarray
    not_identified: np.ndarray
    on_kink: np.ndarray

    @property
    def any(self) -> np.ndarray:
        return self.on_boundary | self.not_identified | self.on_kink


def estimability(
    problem: Problem, optimum: Optimum, value: Batched, slopes: Batched
) -> Estimability:
    """`value(x)` is a vector of quantities, and `slopes(directions)` its slopes at the peak."""
    centre = value(optimum.x)
    boundary, flat, kink = (np.zeros(centre.shape, bool) for _ in range(3))
    if optimum.regular:
        return Estimability(boundary, flat, kink)

    def size(directions: np.ndarray) -> np.ndarray:
        if not len(directions):
            return np.zeros(centre.shape)
        return np.linalg.norm(slopes(directions), axis=0)

    unit = optimum.root.T / np.linalg.norm(optimum.root.T * optimum.scale, axis=1, keepdims=True)
    firm = size(unit)
    with np.errstate(all="ignore"):
        if optimum.boundary.any():
            inside = value(np.where(optimum.boundary, problem.space.neutral, optimum.x))
            moved = np.abs(inside - centre)
            boundary = (moved > 1e3 * firm) & (moved > 1e-9 * np.abs(centre))
            boundary |= np.isinf(limit_of(value, optimum))
        if optimum.flat.size:
            loose = optimum.flat.T / np.linalg.norm(
                optimum.flat.T * optimum.scale, axis=1, keepdims=True
            )
            tolerance = 1e-5 if problem.objective.exact else 1e-3
            flat = (size(loose) > tolerance * firm + 1e-10 * np.abs(centre)) & ~boundary
        if optimum.kink.any():
            kink = size(np.eye(len(optimum.x))[optimum.kink]) > 0
    return Estimability(boundary, flat, kink)


def parameter_estimability(problem: Problem, optimum: Optimum) -> Estimability:
    naturals = problem.naturals
    return estimability(problem, optimum, naturals.flat, lambda d: naturals.slopes((optimum.x,), d))


def variables_of(problem: Problem, elements: np.ndarray) -> tuple[str, ...]:
    return tuple(name for name, span in problem.naturals.spans.items() if elements[span].any())


UNCHANGED = 1e-4  # in log-likelihood; an edge is held only near enough to compute


def lasting_flat(objective: Any, optimum: Optimum, space: Space) -> np.ndarray:
    """The flat directions, less those due to another coordinate being on its edge."""
    flat = optimum.flat
    if not optimum.boundary.any() or not flat.size:
        return flat
    steps = 0.1 * flat.T / np.abs(flat.T * optimum.scale).max(1, keepdims=True)
    inside = np.where(optimum.boundary, space.neutral + 1.5 * optimum.boundary, optimum.x)
    change = np.abs(objective.values(inside + np.array([steps, -steps])) - objective.values(inside))
    return flat[:, change.max(0) < UNCHANGED / 100]
