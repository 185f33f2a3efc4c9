"""The objective with the latents integrated out, around their conditional mode."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_asymptotics.graph.evaluate.tape import leading
from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.differences import hessian_from_gradients
from pymc_asymptotics.numerics.objective import Objective, defined
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data, Mode

# On the inner Newton decrement: for derivatives; for central differences of them, in which what
# the linear start leaves over cancels; and for importance weights.
EXACT, CLOSE, LOOSE = 1e-18, 1e-11, 1e-6


@dataclass(frozen=True)
class WarmStart:
    """A solved inner problem, from which others start."""

    theta: np.ndarray
    u: np.ndarray
    sensitivity: np.ndarray | None = None


class Integrator:
    """Laplace's method. A subclass improves on it for the latents that are not `approximate`."""

    name, seconds, overhead = "Laplace's method", 0.0, 0.0

    def __init__(self, conditional: Conditional) -> None:
        self.conditional, self.approximate = conditional, np.ones(conditional.size, bool)
        self.chunk = conditional.chunk

    def on(self, conditional: Conditional) -> Integrator:
        """The same rule for the same latents on other data."""
        return Integrator(conditional)

    def solve(
        self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray], tolerance: float
    ) -> Mode:
        """The mode around which to integrate. The last of `starts` is the model's own."""
        return self.conditional.solve(data, theta, starts, tolerance)

    def log_ratios(self, mode: Mode) -> np.ndarray:
        """The log of each block's integral over Laplace's value."""
        return np.zeros((len(mode.u), 1))

    def gradient(self, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
        """Those ratios, and the gradient of the whole log-integral in the parameters."""
        return self.log_ratios(mode), self.conditional.marginal_gradient(mode)


class Marginal(Objective):
    """Only a copy from `warm_started()` remembers its last point, so history changes no result."""

    def __init__(self, conditional: Conditional, logarithmic: np.ndarray) -> None:
        self.conditional, self.logarithmic = conditional, logarithmic
        *data, theta, self._cold = conditional.context.examples.values()
        self.data: tuple[np.ndarray, ...] = tuple(data)
        self._ndims = [np.ndim(x) for x in data]
        self.size, self.warm_start = len(theta), WarmStart(theta, self._cold)
        self.integrator, self.tolerance, self._tracking = Integrator(conditional), EXACT, False

    def with_integrator(self, integrator: Integrator) -> Self:
        return self._with(integrator=integrator)

    def with_tolerance(self, tolerance: float) -> Self:
        return self._with(tolerance=tolerance)

    def like(self, other: Marginal) -> Self:
        """With the integrator and the warm start of the same model on other data."""
        integrator = other.integrator.on(self.conditional)
        return self._with(integrator=integrator, warm_start=other.warm_start)

    def warm_started(self, x: np.ndarray | None = None) -> Self:
        if x is None or not np.isfinite((mode := self.mode(x)).marginal[0]):
            return self._with(_tracking=x is None)
        warm_start = WarmStart(x, mode.u[0], self.conditional.sensitivity(mode))
        return self._with(warm_start=warm_start, _tracking=False)

    @property
    def cost(self) -> Cost:
        rounds, extra = 1.5 if self.conditional.gaussian else 4, self.integrator.seconds
        value, call = rounds * self.conditional.seconds, (rounds + 2) * self.conditional.overhead
        call += self.integrator.overhead
        return Cost(value + extra, call, 4 * self.size * (value + 2 * extra) + call)

    def modes(self, x: np.ndarray) -> Iterator[Mode]:
        """The inner solutions for all points of a batch, in C order, a chunk at a time."""
        batch = self._batch(x)
        count, warm_start, size = math.prod(batch), self.warm_start, self.integrator.chunk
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
                mode = self.integrator.solve(own, x[part], starts, self.tolerance)
            yield mode

    def mode(self, x: np.ndarray) -> Mode:
        [mode] = self.modes(x)
        return mode

    def _batch(self, x: np.ndarray) -> tuple[int, ...]:
        return np.broadcast_shapes(
            x.shape[:-1], *map(leading, map(np.asarray, self.data), self._ndims, strict=True)
        )

    def of_modes(self, x: np.ndarray, function: Callable[[Mode], np.ndarray]) -> np.ndarray:
        """`function` of each inner solution, with the batch's own axes."""
        with np.errstate(all="ignore"):
            results = np.concatenate([function(mode) for mode in self.modes(x)])
        return results.reshape(self._batch(x) + results.shape[1:])

    def values(self, x: np.ndarray) -> np.ndarray:
        if 0 in x.shape[:-1]:
            return np.zeros(x.shape[:-1])
        ratios = self.integrator.log_ratios
        return defined(self.of_modes(x, lambda mode: mode.marginal + ratios(mode).sum(-1)))

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def each(mode: Mode) -> np.ndarray:
            if self._tracking and x.ndim == 1 and np.isfinite(mode.marginal[0]):
                self.warm_start = WarmStart(x, mode.u[0], self.warm_start.sensitivity)
            ratios, gradient = self.integrator.gradient(mode)
            return np.column_stack([defined(mode.marginal + ratios.sum(-1)), gradient])

        if 0 in x.shape[:-1]:
            return self.values(x), x
        both = self.of_modes(x, each)
        return both[..., 0], both[..., 1:]

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """By differences of the exact gradient."""
        here = self.warm_started(x)
        if self._tracking:
            self.warm_start = here.warm_start
        here = here.with_tolerance(CLOSE)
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
