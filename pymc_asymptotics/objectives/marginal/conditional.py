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
from pymc_asymptotics.graph.sparsity.hoisting import row_by_row
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.graph.squares import with_squares_compressed
from pymc_asymptotics.model.density import Terms, total
from pymc_asymptotics.numerics.linalg.cholesky import Factor, SparseCholesky, sparse_cholesky
from pymc_asymptotics.objectives.marginal.blocks import Blocks

BACKTRACKING = (*[0.3] * 3, *[0.03] * 8, 0.0)
COASTING = 0.02  # an old factor steers while each step leaves less than this of the decrement
ROUGH = 1e-7  # a tolerance from which a solution is for weights and draws, not for derivatives
NEAR = 1e3  # a decrement up to which one step solves a quadratic without losing digits
LOST = 15  # steps without a concave point, after which a rough solution is given up
ITERATIONS = 100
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
    floor = value - 1e-9 - 1e-12 * np.abs(value)
    if not (rows := (length > 0) & ~(trial[0] > floor)).any():
        return trial
    trial, worse = [np.array(x) for x in trial], rows.copy()
    for cut in BACKTRACKING:
        length[worse] *= cut
        heights = evaluate(u[worse] + length[worse, None] * step[worse], worse, probed=False)[0]
        worse[worse] = (length[worse] > 0) & ~(heights > floor[worse])
        if not worse.any():
            break
    again = evaluate(u[rows] + length[rows, None] * step[rows], rows)
    for whole, part in zip(trial, again, strict=True):
        whole[rows] = part
    return trial


def _coasted(
    evaluate: Callable[..., list[np.ndarray]],
    guide: Factor,
    u: np.ndarray,
    results: list[np.ndarray],
    previous: np.ndarray,
    tolerance: float,
    rate: float,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """More steps with an old factor, for the points whose decrement keeps falling at `rate`."""
    while True:
        step = guide.solve(results[1])
        decrement = np.vecdot(step, results[1])
        if not (going := (decrement > tolerance / 2) & (decrement < rate * previous)).any():
            return u, results
        trial = evaluate(np.where(going[:, None], u + step, u))
        if (worse := ~(trial[0] >= results[0] - 1e-9 - 1e-12 * np.abs(results[0]))).any():
            trial, going = [np.array(x) for x in trial], going & ~worse
            for new, old in zip(trial, results, strict=True):
                new[worse] = old[worse]
        u, results = np.where(going[:, None], u + step, u), trial
        previous = np.where(going, decrement, 0)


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
        self._estimate_costs()

    def _estimate_costs(self) -> None:
        """`seconds` is for one of `rounds`, with its share of the work on the parameters alone."""
        curvature, gram, plan, inner = self.curvature, self.gram, self.plan, self.inner
        given = len(self.context.examples) - 1
        each, probed = inner.seconds_after(given), inner.seconds_after(given + 1)
        once, tabulated = inner.seconds - each, False
        if self._fixed_side is None:
            program, count = curvature.jacobian.program, curvature.jacobian.probes.count
            along = program.seconds_after(given + 1)
            once += program.seconds - along + along * count / 3 + 4e-9 * len(gram.entry)
        elif curvature.cutting:
            tabulated = gram.tabulate(self._fixed_side[0])
        self._stepping = each + probed * (len(self.vectors) - 1) + 1e-9 * plan.slots
        self._factoring = 3e-9 * plan.work + 2e-8 * self.size
        self._renewing = self._factoring + 1e-9 * (gram.work + curvature.work)
        self.seconds = self._stepping + self._renewing + once / self.rounds
        self.overhead = inner.overhead + 2e-5 * (plan.calls + 5)
        widest = max(
            len(self.vectors) * curvature.size,
            plan.slots,
            len(gram.entry),
            0 if tabulated else len(gram.full) * gram.height,
        )
        self.chunk = max(min(2**18 // widest, 2 * inner.chunk), 1)

    @property
    def rounds(self) -> float:
        """The evaluations and factors that a solution from a warm start usually takes."""
        return 1.5 if self.gaussian else 4

    def _coasting_rate(self, count: int) -> float:
        """The fall in the decrement at which steps with an old factor pay, for `count` points."""
        share = (self._stepping + self.inner.overhead / count) / self._renewing
        if self.gaussian or share > 0.5:
            return 0.0
        return min(COASTING ** (2 * share), 0.5)  # a new factor gains about COASTING ** 2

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
        written = DesignCurvature(self.context, self.logp, self.u)
        if (
            written.longest_row > 2 * FEW_PROBES
            and (logp := row_by_row(self.logp, self.u)) is not self.logp
        ):
            by_row = DesignCurvature(self.context, logp, self.u)
            return by_row if by_row.longest_row <= 2 * FEW_PROBES else written
        return written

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

        def evaluate(
            u: np.ndarray, rows: np.ndarray | None = None, probed: bool = True
        ) -> list[np.ndarray]:
            own = run if rows is None else self.inner.given(*_only(probing, rows))
            value, slope, products = own(u[:, None], self.vectors if probed else self.vectors[:1])
            usable = np.isfinite(value[:, 0] + slope[:, 0].sum(-1))
            return [np.where(usable, value[:, 0], -np.inf), slope[:, 0], products]

        u = np.array(np.broadcast_to(starts[0], (len(theta), self.size)))
        value, slope, products = evaluate(u)
        side, pairs = sides = self._side([*probing, u[:, None]])
        live, previous = np.isfinite(value), np.full(len(u), np.inf)
        length: np.ndarray = np.ones(len(u))
        gain: np.ndarray = np.zeros(len(u))
        concave, finished = live, list[list[np.ndarray]]()
        rows: np.ndarray = np.arange(len(u))
        rough = tolerance >= ROUGH
        # Where weighing a design is most of the work, a batch shares that for its first steps.
        steering = rough and not self.gaussian and len(u) >= 8
        steering &= 1e-9 * self.curvature.work > max(self._renewing / 3, 4 * self._stepping)
        for iteration in range(ITERATIONS):
            if not (iteration and self.gaussian and concave.all()):
                entries = self.curvature.typical_entries if steering else self.curvature.entries
                middle = entries(products)
                curvature = self._assembled(probing, u, -self.gram(middle, side, pairs))
                factor = self.plan.factor(curvature)
                concave = np.isfinite(factor.diagonal.sum(-1))
            guide = factor if concave[live].all() else self._damped(curvature, live & ~concave)
            step = guide.solve(slope)
            decrement = np.vecdot(step, slope)
            if rough and self.gaussian and np.all(concave & live & (decrement < NEAR)):
                u, value, slope = u + step, value + decrement / 2, np.zeros(u.shape)
                decrement = np.zeros(len(u))
                break
            live &= (decrement > tolerance) & ((decrement > 1e-6) | (decrement < 0.1 * previous))
            live &= concave | (iteration < LOST) | (tolerance < 1e-9)
            if not iteration and len(starts) > 1:
                far = ~(decrement < (1e8 if self.gaussian else 10 + self.size))
                if far.any():
                    own = [np.broadcast_to(start, u.shape)[far] for start in starts]
                    best, u[far] = self._best_of(_only(data, far), theta[far], own)
                    moved = np.flatnonzero(far)[best > 0]  # their turn is spent on getting there
                    step[moved], value[moved], live[moved] = 0, -np.inf, True
                    decrement[moved] = np.inf
            if not (steering or live.any()):
                break
            # Points that have converged are set aside, at the price of one more factor at the end.
            price = self.overhead + (0 if finished else len(u) * self._factoring)
            waste = (~live).sum() * (self._stepping + self._renewing)
            if waste > price and not steering and iteration < ITERATIONS - 1:
                state = rows, u, value, slope, decrement, middle, curvature
                finished.append([x[~live] for x in state])
                probing, (side, pairs) = _only(probing, live), _only((side, pairs), live)
                run = self.inner.given(*probing)
                rows, u, value, step, decrement, previous, length, gain = (
                    x[live] for x in (rows, u, value, step, decrement, previous, length, gain)
                )
                live, concave = np.ones(len(u), bool), np.zeros(len(u), bool)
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
            full = live & concave & (length == 1) & np.isfinite(decrement)
            if full.any() and (rate := self._coasting_rate(len(u))):
                fallen = np.where(full, decrement, 0)
                u, trial = _coasted(evaluate, guide, u, trial, fallen, tolerance, rate)
                value, slope, products = trial
            if steering:  # nothing has been decided yet
                steering, live, previous = False, np.isfinite(value), np.full(len(u), np.inf)
        if finished:
            finished.append([rows, u, value, slope, decrement, middle, curvature])
            rows, *merged = map(np.concatenate, zip(*finished, strict=True))
            u, value, slope, decrement, middle, curvature = (x[np.argsort(rows)] for x in merged)
            factor = self.plan.factor(curvature)
        value = np.where(decrement < 1e-3, value, -np.inf)
        return Mode(data, theta, u, value, slope, middle, *sides, curvature, factor)

    def _best_of(
        self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each point, which start is highest, and that start."""
        each = np.array(starts)
        value, slope, _ = self.inner(*data, theta, each, self.vectors[0])
        best = np.where(np.isfinite(value + slope.sum(-1)), value, -np.inf).argmax(0)
        return best, each[best, np.arange(len(theta))]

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
