"""The delta method: from a maximum to any quantity's estimate and standard error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.latent_variance import latent_variance, pieces
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.objective import Batched
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.constrained.equations import Equations
from pymc_asymptotics.objectives.marginal.field_outputs import at_mode
from pymc_asymptotics.objectives.outputs import Outputs

ROUNDING = 1e-14  # relative: a smaller change is that of a constant, such as a unit diagonal


@dataclass(frozen=True)
class Estimate:
    """A vector of quantities at an optimum, for parameters with covariance `root @ root.T`.

    `at(x)` is their value, and `slopes(directions)` their derivatives at the optimum.
    """

    problem: Problem
    optimum: Optimum
    at: Batched
    slopes: Batched
    root: np.ndarray
    latent_variance: np.ndarray | float = 0.0

    @cached_property
    def value(self) -> np.ndarray:
        """On a boundary or on the way to infinity, the limit."""
        x, way = self.optimum.x, self.optimum.direction
        value = limit_at(self.at, x, self.optimum.boundary)
        if not self.diverging.any():
            return value
        way = way / np.abs(way).max() * max(1, abs(x[np.abs(way).argmax()]) / 100)
        way *= np.abs(way * self.optimum.scale) > 1e-4 * np.abs(way * self.optimum.scale).max()
        near, far = (self.at(x + distance * way) - self._centre for distance in (150, 600))
        still = np.abs(far) < 1e-3 * (1 + np.abs(value))
        limit = np.where(np.abs(far) < 2 * np.abs(near), value + far, np.inf * far)
        return np.where(self.diverging, np.where(still | np.isinf(value), value, limit), value)

    @cached_property
    def diverging(self) -> np.ndarray:
        """The elements that move with the parameters that run to infinity."""
        return self._moves_along(self.optimum.lost)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """Along the columns of `root`; zero for an element that only rounding moves."""
        slopes = self.slopes(self.root.T)
        return np.where(
            np.linalg.norm(slopes, axis=0) < ROUNDING * np.abs(self._centre), 0.0, slopes
        )

    @cached_property
    def se(self) -> np.ndarray:
        """NaN for an element that is on a boundary or a kink, or is not identified."""
        se = np.sqrt(self._size(self.root.T) ** 2 + self.latent_variance)
        se[se < ROUNDING * np.abs(self._centre)] = 0
        return np.where(
            self.on_boundary | self.not_identified | self.on_kink | self.diverging, np.nan, se
        )

    @cached_property
    def on_boundary(self) -> np.ndarray:
        if not (optimum := self.optimum).boundary.any():
            return np.zeros(self._centre.shape, bool)
        inside = self.at(np.where(optimum.boundary, self.problem.space.neutral, optimum.x))
        moved = np.abs(inside - self._centre)
        far = moved > np.maximum(1e3 * self._unit_size(optimum.root), 1e-9 * np.abs(self._centre))
        return far | np.isinf(limit_at(self.at, optimum.x, optimum.boundary))

    @cached_property
    def not_identified(self) -> np.ndarray:
        return self._moves_along(self.optimum.flat) & ~self.on_boundary

    def _moves_along(self, basis: np.ndarray) -> np.ndarray:
        if not basis.size:
            return np.zeros(self._centre.shape, bool)
        exact = self.problem.objective.exact and self.optimum.outcome == "maximum"
        noise = (1e-5 if exact else 1e-3) * self._unit_size(self.optimum.root)
        return self._unit_size(basis) > noise + 1e-10 * np.abs(self._centre)

    @cached_property
    def on_kink(self) -> np.ndarray:
        return self._size(np.eye(len(self.optimum.x))[self.optimum.kink]) > 0

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.at(self.optimum.x)

    def _size(self, directions: np.ndarray) -> np.ndarray:
        squares = np.zeros(self._centre.shape)
        for piece in pieces(len(directions), len(squares)):
            squares += np.square(self.slopes(directions[piece])).sum(0)
        return np.sqrt(squares)

    def _unit_size(self, basis: np.ndarray) -> np.ndarray:
        return self._size(basis.T / np.linalg.norm(basis.T * self.optimum.scale, axis=1)[:, None])


def delta(
    problem: Problem,
    optimum: Optimum,
    estimand: Outputs | Equations | None = None,
    root: np.ndarray | None = None,
) -> Estimate:
    """By default of the parameters on the natural scale, with the observed information.

    Latents that the estimand reads are at their conditional mode, which moves with the parameters.
    """
    estimand, root = estimand or problem.naturals, optimum.root if root is None else root
    if isinstance(estimand, Equations):
        jacobian = estimand.jacobian(optimum.x)
        return Estimate(problem, optimum, estimand.values, lambda ways: ways @ jacobian.T, root)
    latents, shifts, variance = [], [], np.zeros(())
    if len(estimand.wrt) > 1:
        mode = problem.marginal.mode(optimum.x)
        latents, shifts = [mode.u[0]], [problem.marginal.conditional.sensitivity(mode)]
        estimand = at_mode(estimand, problem.marginal.conditional, mode)
        variance = latent_variance(problem, estimand, mode)

    def slopes(ways: np.ndarray) -> np.ndarray:
        return estimand.slopes((optimum.x, *latents), ways, *(ways @ each for each in shifts))

    return Estimate(problem, optimum, lambda x: estimand.flat(x, *latents), slopes, root, variance)


def limit_at(function: Batched, x: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """A function's value with the boundary coordinates at infinity, or as near as is defined."""
    result = function(x)
    for distance in (300, 800) if boundary.any() else ():
        further = function(x + distance * boundary)
        result = np.where(np.isnan(further), result, further)
    return result


def variables_of(problem: Problem, elements: np.ndarray) -> tuple[str, ...]:
    """The parameters that have any of the marked natural elements."""
    return tuple(name for name, span in problem.naturals.spans.items() if elements[span].any())
