"""The objective with the latents integrated out by Laplace's method."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_asymptotics.graph.evaluate.tape import leading
from pymc_asymptotics.numerics.differences import hessian_from_gradients
from pymc_asymptotics.numerics.objective import Cost
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Mode

# On the inner Newton decrement: for derivatives; for central differences of them, in which what
# the linear start leaves over cancels; and for importance weights.
EXACT, CLOSE, ROUGH = 1e-18, 1e-11, 1e-6


@dataclass(frozen=True)
class WarmStart:
    """A solved inner problem, from which others start."""

    theta: np.ndarray
    u: np.ndarray
    sensitivity: np.ndarray | None = None


class Marginal:
    """Only a `tracking` copy remembers its last solution, so results never depend on history."""

    exact = False

    def __init__(self, conditional: Conditional, logarithmic: np.ndarray) -> None:
        self.conditional, self.logarithmic = conditional, logarithmic
        *data, theta, self._cold = conditional.context.examples.values()
        self.data: tuple[np.ndarray, ...] = tuple(data)
        self._ndims = [np.ndim(x) for x in data]
        self.size, self.warm_start = len(theta), WarmStart(theta, self._cold)
        self.tolerance, self._tracking = EXACT, False

    def _with(self, **changes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def with_data(self, *data: np.ndarray) -> Self:
        return self._with(data=data)

    def tracking(self) -> Self:
        return self._with(_tracking=True)

    def rough(self) -> Self:
        return self._with(tolerance=ROUGH)

    def anchored(self, x: np.ndarray) -> Self:
        mode = self.mode(x)
        if not np.isfinite(mode.marginal[0]):
            return self._with(_tracking=False)
        with np.errstate(all="ignore"):
            warm_start = WarmStart(x, mode.u[0], self.conditional.sensitivity(mode))
        return self._with(warm_start=warm_start, _tracking=False)

    @property
    def cost(self) -> Cost:
        rounds = 1.5 if self.conditional.gaussian else 4
        value, call = rounds * self.conditional.seconds, (rounds + 2) * self.conditional.overhead
        return Cost(value, call, 4 * self.size * value + call)

    def modes(self, x: np.ndarray) -> Iterator[Mode]:
        """The inner solutions for all points of a batch, in C order, a chunk at a time."""
        batch = self._batch(x)
        count, warm_start, size = math.prod(batch), self.warm_start, self.conditional.chunk
        x = np.broadcast_to(x, (*batch, self.size)).reshape(count, self.size)
        data = [
            np.broadcast_to(y, batch + y.shape[y.ndim - n :]).reshape(count, *y.shape[y.ndim - n :])
            if y.ndim > n
            else y[None]
            for y, n in zip(map(np.asarray, self.data), self._ndims, strict=True)
        ]
        for start in range(0, count, size):
            part = slice(start, start + size)
            starts, step = [warm_start.u, self._cold], x[part] - warm_start.theta
            if warm_start.sensitivity is not None:
                near = np.abs(step[:, self.logarithmic]).max(1, initial=0) < 0.7
                starts.insert(0, warm_start.u + near[:, None] * step @ warm_start.sensitivity)
            own = [y[part] if len(y) > 1 else y for y in data]
            with np.errstate(all="ignore"):
                mode = self.conditional.solve(own, x[part], starts, self.tolerance)
            yield mode

    def mode(self, x: np.ndarray) -> Mode:
        [mode] = self.modes(x)
        return mode

    def _batch(self, x: np.ndarray) -> tuple[int, ...]:
        return np.broadcast_shapes(
            x.shape[:-1], *map(leading, map(np.asarray, self.data), self._ndims, strict=True)
        )

    def over(self, x: np.ndarray, function: Callable[[Mode], np.ndarray]) -> np.ndarray:
        """`function` of each inner solution, with the batch's own axes."""
        batch = self._batch(x)
        with np.errstate(all="ignore"):
            results = np.concatenate([function(mode) for mode in self.modes(x)])
        return results.reshape(batch + results.shape[1:])

    def _value(self, mode: Mode) -> np.ndarray:
        return mode.marginal

    def _value_and_gradient(self, mode: Mode) -> np.ndarray:
        return np.column_stack([mode.marginal, self.conditional.marginal_gradient(mode)])

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.over(x, self._value) if 0 not in x.shape[:-1] else np.zeros(x.shape[:-1])

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def each(mode: Mode) -> np.ndarray:
            if self._tracking and x.ndim == 1 and np.isfinite(mode.marginal[0]):
                self.warm_start = WarmStart(x, mode.u[0], self.warm_start.sensitivity)
            return self._value_and_gradient(mode)

        both = (
            self.over(x, each)
            if 0 not in x.shape[:-1]
            else np.zeros((*x.shape[:-1], self.size + 1))
        )
        return both[..., 0], both[..., 1:]

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """By differences of the exact gradient."""
        here = self.anchored(x)
        if self._tracking:
            self.warm_start = here.warm_start
        here = here._with(tolerance=CLOSE)
        assumed = -np.diag((0.1 * np.maximum(np.abs(x), 1)) ** -2) if near is None else near
        for _ in range(4):  # again if the scale that was assumed proves far too wide
            hessian = hessian_from_gradients(
                lambda x: here.gradients(x)[1], x, assumed, self.logarithmic, 1e-3
            )
            if not np.isfinite(hessian).all():
                assumed = 1e4 * assumed
            elif np.all(
                np.abs(np.diag(hessian)) < 1e3 * np.abs(np.diag(assumed)) + self.logarithmic
            ):
                break
            else:
                assumed = hessian
        return hessian
