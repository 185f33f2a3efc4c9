"""The objective with the latents integrated out, around their conditional mode."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_asymptotics.graph.evaluate.tape import leading
from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.differences import hessian_from_gradients
from pymc_asymptotics.numerics.linalg.dense import has_cholesky, solve
from pymc_asymptotics.numerics.objective import Objective, defined
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data, Mode

# On the inner Newton decrement: for derivatives; for central differences of them, in which what
# the linear start leaves over cancels; and for importance weights.
EXACT, CLOSE, LOOSE = 1e-18, 1e-11, 1e-4
ONE_SIDED = 5e-5  # standard errors; a one-sided difference errs by this times the skewness
COSTLY = 0.01  # estimated seconds a Hessian, from which its differences are one-sided and few


@dataclass(frozen=True)
class WarmStart:
    """A solved inner problem, from which others start."""

    theta: np.ndarray
    u: np.ndarray
    sensitivity: np.ndarray | None = None
    mode: Mode | None = None
    gradient: np.ndarray | None = None
    of: tuple[object, ...] = ()  # the data, the integrator and the tolerance of those two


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

    def __init__(
        self, conditional: Conditional, logarithmic: np.ndarray, linear: np.ndarray | None = None
    ) -> None:
        """`linear` marks the coefficients of linear predictors."""
        self.conditional, self.logarithmic = conditional, logarithmic
        self.linear = np.zeros(len(logarithmic), bool) if linear is None else linear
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
        known = self._known(x) or WarmStart(x.copy(), mode.u[0], None, mode, None, self._identity)
        if known.sensitivity is not None and not self._tracking:
            return self._with()
        warm_start = replace(known, sensitivity=self.conditional.sensitivity(mode))
        return self._with(warm_start=warm_start, _tracking=False)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.data, self.integrator, self.tolerance

    def _known(self, x: np.ndarray) -> WarmStart | None:
        """The warm start, if it is this very problem solved."""
        known = self.warm_start
        same = known.of and all(map(operator.is_, known.of, self._identity, strict=True))
        return known if same and np.array_equal(known.theta, x) else None

    @property
    def cost(self) -> Cost:
        rounds, extra = self.conditional.rounds, self.integrator.seconds
        value, call = rounds * self.conditional.seconds, (rounds + 2) * self.conditional.overhead
        call += self.integrator.overhead
        return Cost(value + extra, call, 4 * self.size * (value + 2 * extra) + call)

    @property
    def _is_costly(self) -> bool:
        return self.cost.hessian - self.cost.call > COSTLY

    def modes(self, x: np.ndarray) -> Iterator[Mode]:
        """The inner solutions for all points of a batch, in C order, a chunk at a time."""
        if (known := self._known(x)) and known.mode:
            yield known.mode
            return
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
                if count > 1:  # a mode's response to a log-scale levels off
                    step, near = step / np.hypot(1, step * self.logarithmic), np.ones_like(near)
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
            ratios, gradient = self.integrator.gradient(mode)
            both = np.column_stack([defined(mode.marginal + ratios.sum(-1)), gradient])
            if self._tracking and not self._batch(x) and np.isfinite(both[0, 0]):
                moves = self.warm_start.sensitivity
                self.warm_start = WarmStart(
                    x.copy(), mode.u[0], moves, mode, both[0], self._identity
                )
            return both

        if 0 in x.shape[:-1]:
            return self.values(x), x
        known = self._known(x)
        both = (
            self.of_modes(x, each) if not known or known.gradient is None else known.gradient.copy()
        )
        return both[..., 0], both[..., 1:]

    def _at(self, x: np.ndarray) -> Marginal:
        """Warm started at `x`, where an ascent has usually just been."""
        if self.conditional.gaussian and not self._is_costly:  # one step reaches the mode anyway
            return self._with(_tracking=False)
        here = self.warm_started(x)
        if self._tracking:
            self.warm_start = here.warm_start
        return here

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """By differences of the exact gradient."""
        known = self.linear & (self._is_costly and self.conditional.gaussian)
        return self._differenced(x, near, known)

    def guess(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """The determinant hardly depends on the coefficients, so they need no differences."""
        return self._differenced(x, near, self.linear & self._is_costly)

    def renewed(self, x: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The coefficients' columns are new, and the curvature with them profiled out is kept."""
        own = self.linear
        if not (self._is_costly and own.any()):
            return guess
        new = guess.copy()
        new[own] = self._at(x)._profiled_rows(x, own, guess)
        new[:, own] = new[own].T
        if not (has_cholesky(-new[np.ix_(own, own)]) and has_cholesky(-guess[np.ix_(own, own)])):
            return guess
        for sign, each in ((-1, guess), (1, new)):
            cross = each[np.ix_(own, ~own)]
            new[np.ix_(~own, ~own)] += sign * cross.T @ solve(each[np.ix_(own, own)], cross)
        return new

    def _profiled_rows(self, x: np.ndarray, own: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Of the Hessian of the joint density at its mode, which needs no new factor."""
        mode, moves = self.warm_start.mode, self.warm_start.sensitivity
        if mode is None or moves is None or not self._known(x):
            return np.full((own.sum(), self.size), np.nan)
        widths = 1e-4 / np.sqrt(np.abs(np.diag(near))[own] + 1e-12)[:, None]
        steps = widths * np.eye(self.size)[own]
        return self.conditional.profiled_change(mode, moves, steps) / widths

    def _differenced(self, x: np.ndarray, near: np.ndarray | None, own: np.ndarray) -> np.ndarray:
        here, costly = self._at(x), self._is_costly
        centre = here.gradients(x)[1] if costly else x
        moved = here if costly else here.with_tolerance(CLOSE)
        assumed = -np.diag((0.1 * np.maximum(np.abs(x), 1)) ** -2) if near is None else near
        rest, hessian = np.ix_(~own, ~own), np.zeros((self.size, self.size))

        def gradients(z: np.ndarray) -> np.ndarray:
            points = np.tile(x, (*z.shape[:-1], 1))
            points[..., ~own] = z
            return moved.gradients(points)[1][..., ~own]

        for _ in range(4):  # again if the scale that was assumed proves far too wide
            if own.any():
                hessian[own] = here._profiled_rows(x, own, assumed)
                hessian[:, own] = hessian[own].T
            if not own.all():
                step, middle = (ONE_SIDED, centre[~own]) if costly else (1e-3, None)
                hessian[rest] = hessian_from_gradients(
                    gradients, x[~own], assumed[rest], self.logarithmic[~own], step, middle
                )
            if not np.isfinite(hessian).all():
                assumed = 1e4 * assumed
            elif np.all(
                np.abs(np.diag(hessian)) < 1e3 * np.abs(np.diag(assumed)) + self.logarithmic
            ) or (costly and near is None and (np.abs(np.diag(hessian / assumed)) < 1e6).all()):
                break
            else:
                assumed = hessian.copy()
        return (hessian + hessian.T) / 2
