"""The one protocol that fitting, approximation and testing share, and slices of it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from pymc_asymptotics.numerics.budget import Cost


class Differentiable(Protocol):
    """A log-density. Points lie along the last axis, with any batch before it."""

    size: int

    @property
    def cost(self) -> Cost: ...

    def values(self, x: np.ndarray) -> np.ndarray:
        """-inf wherever the function is undefined."""

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients."""


class Objective(Differentiable):
    """A function to be maximised. Its `with_` methods give copies, and leave it as it is."""

    exact = False  # whether the Hessian is good to rounding, and not a difference quotient

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """At one point. `near` is a Hessian from close by, which sets the scale of differences."""
        raise NotImplementedError

    def guess(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """A Hessian that is only good enough to steer an ascent, if that is cheaper."""
        return self.hessian(x, near)

    def renewed(self, x: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """A quasi-Newton Hessian, with whatever is known at the last point at no cost."""
        return guess

    def with_data(self, *data: np.ndarray) -> Self:
        """On other data, which may have batch axes of their own."""
        return self._with(data=data)

    def with_tolerance(self, tolerance: float) -> Self:
        """With any inner problem solved to this Newton decrement."""
        return self

    def warm_started(self, x: np.ndarray | None = None) -> Self:
        """With inner problems started from their solution at `x`, or else at the last point."""
        return self

    def with_barrier(self, x: np.ndarray, weight: float) -> Self | None:
        """Plus `weight` times the logs of its distances from the ends of its support, if known."""
        return None

    def _with(self, **changes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other


class Derived(Objective):
    """An objective made from another, to which it passes on data, tolerances and warm starts."""

    parent: Objective

    @property
    def cost(self) -> Cost:
        return self.parent.cost

    def over(self, parent: Objective) -> Self:
        """The same thing made from another objective."""
        return self._with(parent=parent)

    def with_data(self, *data: np.ndarray) -> Self:
        return self.over(self.parent.with_data(*data))

    def with_tolerance(self, tolerance: float) -> Self:
        return self.over(self.parent.with_tolerance(tolerance))

    def warm_started(self, x: np.ndarray | None = None) -> Self:
        return self.over(self.parent.warm_started(x if x is None else self.lift(x)))

    def with_barrier(self, x: np.ndarray, weight: float) -> Self | None:
        parent = self.parent.with_barrier(self.lift(x), weight)
        return None if parent is None else self.over(parent)

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        return self.parent.hessian(x, near)

    def lift(self, x: np.ndarray) -> np.ndarray:
        """The parent's coordinates of a point."""
        return x


def defined(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, -np.inf)


class Slice(Derived):
    """An objective on the points `origin + basis @ z`."""

    def __init__(self, parent: Objective, origin: np.ndarray, basis: np.ndarray) -> None:
        self.parent, self.origin, self.basis, self.size = parent, origin, basis, basis.shape[1]
        self._near: np.ndarray | None = None

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.parent.exact

    @classmethod
    def holding(cls, parent: Objective, x: np.ndarray, held: np.ndarray) -> Slice:
        """The coordinates that are not `held`, unchanged."""
        return cls(parent, np.where(held, x, 0.0), np.eye(len(x))[:, ~held])

    def lift(self, z: np.ndarray) -> np.ndarray:
        return self.origin + z @ self.basis.T

    def values(self, z: np.ndarray) -> np.ndarray:
        return self.parent.values(self.lift(z))

    def gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.parent.gradients(self.lift(z))
        moving = self.basis.any(1)  # a held coordinate's derivative may be NaN
        return values, gradients[..., moving] @ self.basis[moving]

    def hessian(self, z: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        return self._projected(self.parent.hessian(self.lift(z), self._near))

    def guess(self, z: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        return self._projected(self.parent.guess(self.lift(z), self._near))

    def _projected(self, hessian: np.ndarray) -> np.ndarray:
        self._near = hessian
        moving = self.basis.any(1)
        return self.basis[moving].T @ self._near[np.ix_(moving, moving)] @ self.basis[moving]


@dataclass(frozen=True)
class Space:
    """What the optimiser knows of the coordinates. `neutral` is far from every boundary."""

    logarithmic: np.ndarray
    neutral: np.ndarray
    circular: np.ndarray

    def only(self, kept: np.ndarray) -> Space:
        return Space(self.logarithmic[kept], self.neutral[kept], self.circular[kept])

    def beside(self, centre: np.ndarray, x: np.ndarray) -> np.ndarray:
        """With any angles on the same turn as those of `centre`."""
        return x - self.circular * 2 * np.pi * np.round((x - centre) / (2 * np.pi))

    def drawn_in(self, x: np.ndarray, depth: float = 3.0) -> np.ndarray:
        """With coordinates that are as good as on a boundary moved to `depth` from neutral."""
        away = x - self.neutral
        return np.where(
            self.logarithmic & (np.abs(away) > 8), self.neutral + depth * np.sign(away), x
        )


type Batched = Callable[[np.ndarray], np.ndarray]
