"""The latents given the parameters: their mode, the curvature there, and how both move."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import directional, gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.sparsity.curvature import Curvature, TooDenseError
from pymc_asymptotics.graph.sparsity.design_curvature import DesignCurvature, is_tall
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.graph.squares import with_squares_compressed
from pymc_asymptotics.model.density import Terms, total
from pymc_asymptotics.numerics.linalg.cholesky import Factor, SparseCholesky, sparse_cholesky
from pymc_asymptotics.objectives.marginal.blocks import Blocks

BACKTRACKING = (*[0.3] * 3, *[0.03] * 8, 0.0)
COASTING = 0.02  # an old factor steers while each step leaves less than this of the decrement
LOST = 15  # steps without a concave point, after which a rough solution is given up
FEW_PROBES = 3  # with no more entries in a row, the Hessian is probed without cutting

type Data = Sequence[np.ndarray]


@dataclass(frozen=True)
class Mode:
    """The inner problem solved for a batch of parameters, along a first axis.

    `value` is the joint log-density there, or -inf where no maximum was reached.
    """

    data: Data
    theta: np.ndarray
    u: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    middle: np.ndarray
    side: np.ndarray
    pairs: np.ndarray
    curvature: np.ndarray
    factor: Factor

    @property
    def marginal(self) -> np.ndarray:
        """Laplace's approximation of the log-density with the latents integrated out."""
        constant = self.u.shape[-1] / 2 * np.log(2 * np.pi)
        value = self.value - np.log(self.factor.diagonal).sum(-1) + constant
        return np.where(np.isfinite(value), value, -np.inf)

    @property
    def probing(self) -> tuple[np.ndarray, ...]:
        """The programs' arguments, with room for an axis of probes."""
        return tuple(x[:, None] for x in (*self.data, self.theta, self.u))


class Trace:
    """The derivative in the parameters of `sum(weights * product)` over a set of probes.

    One reverse pass for each probe, or one forward pass for each parameter if that is fewer: a
    Gaussian process has hundreds of probes, and each reverse pass would cross its Cholesky factor.
    """

    def __init__(self, context: Context, product: Variable, theta: Variable, probes: np.ndarray):
        self.probes = probes
        schedule = context.trace([product])
        self.involved = dependencies(schedule, [list(context.examples).index(theta)])[0].columns()
        self.forward, self.program = len(probes) > 2 * len(self.involved) + 4, None
        if len(self.involved):
            extra = vector(theta.type.shape[0] if self.forward else schedule.outputs[0].size)
            graph = (
                directional(product, {theta: extra})
                if self.forward
                else gradient(inner(product, extra), theta)
            )
            self.program = context.taking(extra).program([pt.zeros(()), graph], derivative=True)

    def __call__(self, mode: Mode, weights: Callable[[], np.ndarray]) -> np.ndarray:
        result = np.zeros(mode.theta.shape)
        if self.program is None:
            return result
        run, own = self.program.given(*mode.probing), weights()
        if not self.forward:
            return run(self.probes, own)[1].sum(1)
        for k in self.involved:
            result[:, k] = (run(self.probes, np.eye(result.shape[1])[k])[1] * own).sum((1, 2))
        return result


def _only(arrays: Data, rows: np.ndarray) -> list[np.ndarray]:
    """Some points of a batch; an array of length one is shared by them all."""
    return [x[rows] if len(x) > 1 else x for x in arrays]


def _backtracked(
    evaluate: Callable[..., list[np.ndarray]],
    u: np.ndarray,
    value: np.ndarray,
    step: np.ndarray,
    length: np.ndarray,
) -> list[np.ndarray]:
    """The results at `u + length * step`, with `length` cut in place where that would descend."""
    trial = evaluate(u + length[:, None] * step)
    for attempt, cut in enumerate(BACKTRACKING):
        if not (worse := (length > 0) & ~(trial[0] > value - 1e-9 - 1e-12 * np.abs(value))).any():
            break
        length[worse] *= cut
        trial = trial if attempt else [np.array(x) for x in trial]
        again = evaluate(u[worse] + length[worse, None] * step[worse], worse)
        for whole, part in zip(trial, again, strict=True):
            whole[worse] = part
    return trial


def _coasted(
    evaluate: Callable[..., list[np.ndarray]],
    guide: Factor,
    u: np.ndarray,
    results: list[np.ndarray],
    previous: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """More steps with an old factor, for the points whose decrement keeps falling fast."""
    while True:
        step = guide.solve(results[1])
        decrement = np.vecdot(step, results[1])
        if not (going := (decrement > tolerance / 2) & (decrement < COASTING * previous)).any():
            return u, results
        moved = np.where(going[:, None], u + step, u)
        trial = evaluate(moved)
        if not np.all(trial[0] >= results[0] - 1e-9 - 1e-12 * np.abs(results[0])):
            return u, results
        u, results, previous = moved, trial, decrement * going


class Conditional:
    """Programs and sparse structure for one joint log-density; `context` ends with theta and u."""

    def __init__(self, context: Context, terms: Terms, theta: Variable, u: Variable) -> None:
        logp = total(with_squares_compressed(context, terms.values(), u))
        self.context, self.terms, self.logp, self.theta, self.u = context, terms, logp, theta, u
        self.size: int = u.type.shape[0]
        self.curvature = curvature = self._analyse()
        self.gram, self.vectors = curvature.gram, curvature.probes.vectors
        self.plan = self.planned(self.gram.rows, self.gram.columns)
        self._slope = gradient(logp, u) if curvature.cutting else curvature.slopes[0]
        self.inner = curvature.context.program([logp, self._slope, curvature.product], True)
        position = list(context.examples).index(u)
        constant = not len(dependencies(self.inner.schedule, [position])[2].columns())
        self.gaussian = constant and not self._has_seams()
        self._diagonal = np.flatnonzero(self.gram.rows == self.gram.columns)
        self._fixed_side: tuple[np.ndarray, np.ndarray] | None = None
        if not curvature.cutting:
            self._fixed_side = np.ones((1, 1, self.size)), np.ones((1, len(self.gram.entry)))
        elif not self._side_varies():
            self._fixed_side = self._side(
                [np.asarray(x)[None, None] for x in context.examples.values()]
            )
        full = len(self.gram.full)
        products = 3 * len(self.gram.entry) + self.gram.height * full * (3 + 0.05 * full)
        algebra = (products + curvature.work + 3 * self.plan.work + 20 * self.size) * 1e-9
        self.seconds = self.inner.seconds * (1 + len(self.vectors)) / 2 + algebra
        if self._fixed_side is None:
            jacobian = curvature.jacobian
            self.seconds += jacobian.program.seconds * jacobian.probes.count / 3
        step = self.inner.seconds * len(self.vectors) + self.inner.overhead + 1e-9 * self.plan.slots
        self._coasts = not self.gaussian and 3e-9 * self.plan.work > 2 * step
        self.overhead = self.inner.overhead + 2e-5 * (self.plan.calls + 5)
        widest = max(
            len(self.vectors) * curvature.size,
            self.plan.slots,
            len(self.gram.entry),
            full * self.gram.height,
        )
        self.chunk = max(min(2**18 // widest, 2 * self.inner.chunk), 1)

    def prepare(self) -> None:
        """Build what the gradient needs, so that a missing derivative is known at once."""
        _ = self._traces, self._outer, self.gaussian or self._third

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.context, self.terms, self.theta, self.u)

    def planned(self, rows: np.ndarray, columns: np.ndarray) -> SparseCholesky:
        """For a pattern that ends with the curvature's own."""
        return sparse_cholesky(rows, columns, self.size)

    def _assembled(self, probing: Data, u: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """What the plan factors."""
        return entries

    def _analyse(self) -> Curvature:
        try:
            whole = Curvature(self.context, self.logp, self.u, cutting=False)
            if whole.longest_row <= (1 if is_tall(self.context, self.size) else FEW_PROBES):
                return whole
        except TooDenseError:
            pass
        return DesignCurvature(self.context, self.logp, self.u)

    def _has_seams(self) -> bool:
        """Is the density pieced together from quadratics, as `abs(u)` or a bound on u makes it?"""
        *data, theta, u = self.context.examples.values()
        rng = np.random.default_rng(0)
        steps = np.multiply.outer([[1], [0], [-1]] * np.array([1, 30]), rng.normal(size=self.size))
        shaken = theta + 0.01 * rng.normal(size=len(theta))
        value, slope, _ = self.inner(*data, shaken, u + steps, self.vectors[0])
        if not np.isfinite(value[1]).all():
            return False
        bend = np.abs(slope[0] + slope[2] - 2 * slope[1]).max(-1)
        return not (np.isfinite(value).all() and np.all(bend <= 1e-6 * np.abs(slope).max((0, 2))))

    def _side_varies(self) -> bool:
        schedule = self.curvature.jacobian.program.schedule
        used = {value for step in schedule.steps for value in step.inputs}
        return bool(used.intersection(schedule.inputs[:-1]))

    def _side(self, arguments: Data) -> tuple[np.ndarray, np.ndarray]:
        if self._fixed_side is not None:
            return self._fixed_side
        jacobian = self.curvature.jacobian
        side = jacobian.program.given(*arguments)(jacobian.probes.vectors)[1]
        return side, self.gram.pairs(side)

    @cached_property
    def value(self) -> Program:
        return self.context.program([self.logp])

    @cached_property
    def gradient(self) -> Program:
        return self.context.program([self.logp, self._slope], derivative=True)

    def solve(
        self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray], tolerance: float
    ) -> Mode:
        """Newton's method, from the first of `starts` or, if that is far off, from the best."""
        probing = [x[:, None] for x in (*data, theta)]
        run = self.inner.given(*probing)

        def evaluate(u: np.ndarray, rows: np.ndarray | None = None) -> list[np.ndarray]:
            own = run if rows is None else self.inner.given(*_only(probing, rows))
            value, slope, products = own(u[:, None], self.vectors)
            usable = np.isfinite(value[:, 0] + slope[:, 0].sum(-1))
            return [np.where(usable, value[:, 0], -np.inf), slope[:, 0], products]

        u = np.array(np.broadcast_to(starts[0], (len(theta), self.size)))
        value, slope, products = evaluate(u)
        side, pairs = self._side([*probing, u[:, None]])
        live, previous = np.isfinite(value), np.full(len(u), np.inf)
        length, gain = np.ones(len(u)), np.zeros(len(u))
        concave = live
        for iteration in range(100):
            if not (iteration and self.gaussian and concave.all()):
                middle = self.curvature.entries(products)
                curvature = self._assembled(probing, u, -self.gram(middle, side, pairs))
                factor = self.plan.factor(curvature)
                concave = np.isfinite(factor.diagonal.sum(-1))
            guide = factor if concave[live].all() else self._damped(curvature, live & ~concave)
            step = guide.solve(slope)
            decrement = np.vecdot(step, slope)
            if len(starts) > 1 and not np.all(
                decrement < (1e8 if self.gaussian else 10 + self.size)
            ):
                best, starts = self._best_of(data, theta, starts), starts[:1]
                if not np.array_equal(best, u):
                    u, (value, slope, products) = best, evaluate(best)
                    live = np.isfinite(value)
                    continue
            live &= (decrement > tolerance) & ((decrement > 1e-6) | (decrement < 0.1 * previous))
            live &= concave | (iteration < LOST) | (tolerance < 1e-9)
            if not live.any():
                break
            starts = starts[:1]
            # A few slow points should not keep the whole batch iterating.
            waste = (~live).sum() * self.seconds
            if 2 * live.sum() < len(u) and waste > self.overhead and decrement[live].max() > 1e-2:
                u[live] = self.solve(_only(data, live), theta[live], [u[live]], tolerance).u
                (value, slope, products), live = evaluate(u), np.zeros(len(u), bool)
                continue
            # Newton's method descends an exponential one e-fold a step, so go faster there.
            steep = (decrement > 100) & (decrement < 0.45 * previous) & (gain > 0.6 * previous)
            length = live * np.where(steep, 2 * length, np.minimum(100 * length + (length == 0), 1))
            previous = decrement
            step[~live] = 0
            trial = _backtracked(evaluate, u, value, step, length)
            # A short step that gains nothing has met a limit or rounding noise, as will the next.
            gain = trial[0] - value
            live &= (length > 0.02) | (gain > 1e-4 + 1e-9 * np.abs(value))
            u, (value, slope, products) = u + length[:, None] * step, trial
            if self._coasts and (full := live & concave & (length == 1)).any():
                u, trial = _coasted(evaluate, guide, u, trial, full * decrement, tolerance)
                value, slope, products = trial
        value = np.where(decrement < 1e-3, value, -np.inf)
        return Mode(data, theta, u, value, slope, middle, side, pairs, curvature, factor)

    def _best_of(self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray]) -> np.ndarray:
        each = np.array([np.broadcast_to(start, (len(theta), self.size)) for start in starts])
        value, slope, _ = self.inner(*data, theta, each, self.vectors[0])
        best = np.where(np.isfinite(value + slope.sum(-1)), value, -np.inf).argmax(0)
        return each[best, np.arange(len(theta))]

    def own_curvature(self, mode: Mode, u: np.ndarray) -> np.ndarray:
        """The curvature's diagonal at other values of the latents, for one point."""
        arguments = [*mode.probing[:-1], u[:, None]]
        middle = self.curvature.entries(self.inner(*arguments, self.vectors)[2])
        curvature = -self.gram(middle, *self._side(arguments))
        return curvature[:, self._diagonal][:, np.argsort(self.gram.rows[self._diagonal])]

    def _damped(self, curvature: np.ndarray, needed: np.ndarray) -> Factor:
        """A ridge that gives a way uphill. It steers the search, and never enters a result."""
        scale = np.abs(curvature[:, self._diagonal][:, np.argsort(self.gram.rows[self._diagonal])])
        scale, strength = scale + 0.1 * scale.mean(-1, keepdims=True), 0.1 * needed
        for _ in range(12):
            factor = self.plan.factor(curvature, strength[:, None] * scale)
            if not (failed := needed & ~np.isfinite(factor.diagonal.sum(-1))).any():
                break
            strength[failed] *= 4
        return factor

    @cached_property
    def _third(self) -> Program:
        curvature, weights = self.curvature, vector(self.curvature.size)
        graph = gradient(inner(curvature.product, weights), self.u)
        return curvature.context.taking(weights).program([pt.zeros(()), graph], derivative=True)

    def _weights(self, mode: Mode, only: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The selected inverse, and the derivative of -log det / 2 in each probe's product."""
        inverse = mode.factor.selected_inverse()[1]
        inverse = inverse if only is None else inverse * only[self.gram.rows]
        weights = self.curvature.pull(self.gram.pull_middle(inverse, mode.side, mode.pairs) / 2)
        return inverse, weights.reshape(-1, *self.vectors.shape)

    def skew(self, mode: Mode, weights: np.ndarray | None = None) -> np.ndarray:
        """The conditional mean less the mode, to first order."""
        if self.gaussian:
            return np.zeros(mode.u.shape)
        weights = self._weights(mode)[1] if weights is None else weights
        return mode.factor.solve(self._third.given(*mode.probing)(self.vectors, weights)[1].sum(1))

    @cached_property
    def _traces(self) -> tuple[Trace, Trace | None]:
        curvature = self.curvature
        middle = Trace(curvature.context, curvature.product, self.theta, self.vectors)
        if self._fixed_side is not None:
            return middle, None
        jacobian = curvature.jacobian
        return middle, Trace(
            jacobian.context, jacobian.product, self.theta, jacobian.probes.vectors
        )

    @cached_property
    def _outer(self) -> Program:
        shift = vector(self.size)
        graph = gradient(self.logp + inner(self._slope, shift), self.theta)
        return self.context.taking(shift).program([self.logp, graph], derivative=True)

    def profiled_change(self, mode: Mode, moves: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """In the joint density's gradient in the parameters, as the mode follows small steps."""
        steps = np.array([steps, -steps])
        point = mode.theta + steps, mode.u + steps @ moves
        ahead, behind = self._outer(*mode.data, *point, np.zeros(self.size))[1]
        return (ahead - behind) / 2

    def marginal_gradient(self, mode: Mode, only: np.ndarray | None = None) -> np.ndarray:
        """Exact: through the density, through D and J in the determinant, and through the mode.

        With `only`, the blocks of the other latents add nothing but their density.
        """
        (inverse, weights), (middle, side) = self._weights(mode, only), self._traces
        shift = self.skew(mode, weights) + mode.factor.solve(mode.gradient)
        shift = shift if only is None else shift * only
        result = self._outer(*mode.data, mode.theta, mode.u, shift)[1]
        result = result + middle(mode, lambda: weights)
        if side is not None:
            result += side(mode, lambda: self.gram.pull_side(inverse, mode.middle, mode.side) / 2)
        return result

    @cached_property
    def _cross(self) -> Program:
        direction = vector(self.theta.type.shape[0])
        graph = gradient(inner(gradient(self.logp, self.theta), direction), self.u)
        return self.context.taking(direction).program([self.logp, graph], derivative=True)

    def sensitivity(self, mode: Mode) -> np.ndarray:
        """`(parameter, latent)`: how the first mode of a batch moves with the parameters."""
        point = [x[0] for x in (*mode.data, mode.theta, mode.u)]
        return mode.factor.solve(self._cross(*point, np.eye(mode.theta.shape[1]))[1][:, None])[:, 0]
