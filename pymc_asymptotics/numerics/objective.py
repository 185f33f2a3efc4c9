"""The one protocol that fitting, approximation and testing share, and slices of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Cost:
    """Estimated from the graph, never timed, so seeded results do not depend on the machine."""

    value: float  # seconds for each point of a batch
    call: float  # seconds for each call
    hessian: float

    @property
    def gradient(self) -> float:
        return 3 * self.value


class Differentiable(Protocol):
    """A log-density. Points lie along the last axis, with any batch before it."""

    size: int

    @property
    def cost(self) -> Cost: ...

    def values(self, x: np.ndarray) -> np.ndarray:
        """-inf wherever the function is undefined."""

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients."""


class Objective(Differentiable, Protocol):
    """A function to be maximised."""

    @property
    def exact(self) -> bool:
        """Whether the Hessian is good to rounding, and not a difference quotient."""

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """At one point. `near` is a Hessian from close by, which sets the scale of differences."""


def defined(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, -np.inf)


class Slice:
    """An objective on the points `origin + basis @ z`."""

    def __init__(self, parent: Objective, origin: np.ndarray, basis: np.ndarray) -> None:
        self.parent, self.origin, self.basis = parent, origin, basis
        self.size = basis.shape[1]
        self._near: np.ndarray | None = None

    @property
    def cost(self) -> Cost:
        return self.parent.cost

    @property
    def exact(self) -> bool:
        return self.parent.exact

    @classmethod
    def holding(cls, parent: Objective, x: np.ndarray, held: np.ndarray) -> Slice:
        """The coordinates that are not `held`, unchanged."""
        return cls(parent, np.where(held, x, 0.0), np.eye(len(x))[:, ~held])

    def over(self, parent: Objective) -> Slice:
        """The same points of another objective."""
        return Slice(parent, self.origin, self.basis)

    def lift(self, z: np.ndarray) -> np.ndarray:
        return self.origin + z @ self.basis.T

    def values(self, z: np.ndarray) -> np.ndarray:
        return self.parent.values(self.lift(z))

    def gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.parent.gradients(self.lift(z))
        moving = self.basis.any(1)  # a held coordinate's derivative may be NaN
        return values, gradients[..., moving] @ self.basis[moving]

    def hessian(self, z: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        self._near = self.parent.hessian(self.lift(z), self._near)
        moving = self.basis.any(1)
        return self.basis[moving].T @ self._near[np.ix_(moving, moving)] @ self.basis[moving]


@dataclass(frozen=True)
class Space:
    """What the optimiser knows of the coordinates. `neutral` is a point far from every edge."""

    logarithmic: np.ndarray
    neutral: np.ndarray

    def only(self, kept: np.ndarray) -> Space:
        return Space(self.logarithmic[kept], self.neutral[kept])


type Batched = Callable[[np.ndarray], np.ndarray]
