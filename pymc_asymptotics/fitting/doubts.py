"""What an irregular peak means for a quantity: its limit, and why it may have no standard error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.objective import Batched, Space
from pymc_asymptotics.numerics.peak import Peak


def limit_at(function: Batched, x: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """A function's value with the edge coordinates at infinity, or as near as is defined."""
    result = function(x)
    for distance in (300, 800) if edge.any() else ():
        further = function(x + distance * edge)
        result = np.where(np.isnan(further), result, further)
    return result


def limit_of(function: Batched, peak: Peak) -> np.ndarray:
    return limit_at(function, peak.x, peak.edge)


@dataclass(frozen=True)
class Doubts:
    """For each element of some quantity, why it has no standard error."""

    on_edge: np.ndarray
    not_identified: np.ndarray
    on_kink: np.ndarray

    @property
    def any(self) -> np.ndarray:
        return self.on_edge | self.not_identified | self.on_kink


def doubts(problem: Problem, peak: Peak, value: Batched, slopes: Batched) -> Doubts:
    """`value(x)` is a vector of quantities, and `slopes(directions)` its slopes at the peak."""
    centre = value(peak.x)
    edge, flat, kink = (np.zeros(centre.shape, bool) for _ in range(3))
    if peak.regular:
        return Doubts(edge, flat, kink)

    def size(directions: np.ndarray) -> np.ndarray:
        if not len(directions):
            return np.zeros(centre.shape)
        return np.linalg.norm(slopes(directions), axis=0)

    unit = peak.root.T / np.linalg.norm(peak.root.T * peak.scale, axis=1, keepdims=True)
    firm = size(unit)
    with np.errstate(all="ignore"):
        if peak.edge.any():
            inside = value(np.where(peak.edge, problem.space.neutral, peak.x))
            moved = np.abs(inside - centre)
            edge = (moved > 1e3 * firm) & (moved > 1e-9 * np.abs(centre))
            edge |= np.isinf(limit_of(value, peak))
        if peak.flat.size:
            loose = peak.flat.T / np.linalg.norm(peak.flat.T * peak.scale, axis=1, keepdims=True)
            tolerance = 1e-5 if problem.objective.exact else 1e-3
            flat = (size(loose) > tolerance * firm + 1e-10 * np.abs(centre)) & ~edge
        if peak.kink.any():
            kink = size(np.eye(len(peak.x))[peak.kink]) > 0
    return Doubts(edge, flat, kink)


def parameter_doubts(problem: Problem, peak: Peak) -> Doubts:
    naturals = problem.naturals
    return doubts(problem, peak, naturals.flat, lambda d: naturals.slopes((peak.x,), d))


def variables_of(problem: Problem, elements: np.ndarray) -> tuple[str, ...]:
    return tuple(name for name, span in problem.naturals.spans.items() if elements[span].any())


UNCHANGED = 1e-4  # in log-likelihood; an edge is held only near enough to compute


def lasting_flat(objective: Any, peak: Peak, space: Space) -> np.ndarray:
    """The flat directions, less those due to another coordinate being on its edge."""
    flat = peak.flat
    if not peak.edge.any() or not flat.size:
        return flat
    steps = 0.1 * flat.T / np.abs(flat.T * peak.scale).max(1, keepdims=True)
    inside = np.where(peak.edge, space.neutral + 1.5 * peak.edge, peak.x)
    change = np.abs(objective.values(inside + np.array([steps, -steps])) - objective.values(inside))
    return flat[:, change.max(0) < UNCHANGED / 100]
