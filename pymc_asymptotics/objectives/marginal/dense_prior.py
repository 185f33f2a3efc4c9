"""Latents given the parameters, when some of them have a dense normal prior.

The rest of the density is probed as a function of the field itself, in which it is sparse. The
prior is factored whole, and the gradient pulls one matrix back through its covariance, as in
Rasmussen and Williams (2006, algorithms 3.1 and 5.1).
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.linalg import blas, block_diag, lapack

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import NoDerivativeError, directional, gradient
from pymc_asymptotics.graph.pullback import Pullback
from pymc_asymptotics.graph.sparsity.curvature import MAX_ENTRIES, TooDenseError
from pymc_asymptotics.graph.sparsity.long_sums import long_sums
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.model.density import Density, Terms, total
from pymc_asymptotics.model.fields import Field, dense_fields
from pymc_asymptotics.numerics.linalg.elimination import MAX_DENSE, TooMuchFillError
from pymc_asymptotics.numerics.linalg.whitened import (
    Coordinates,
    FieldFactor,
    Split,
    Whitened,
    over,
    times,
)
from pymc_asymptotics.objectives.marginal.bordered import conditional_with_sums
from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data, Mode
from pymc_asymptotics.objectives.marginal.field_ascent import Point, ascend, point_at
from pymc_asymptotics.objectives.outputs import Outputs


@dataclass(frozen=True)
class Motion:
    """Derivatives `(parameter, latent)` of the mode, as `latents` and with `fields` in their place.

    With a = K^-1 f, `pushed` is dK a and `weights` is da, both inside the fields only.
    """

    latents: np.ndarray
    fields: np.ndarray
    pushed: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class FieldMode(Mode):
    """With each point's solution, and what the covariances' reverse pass reads."""

    factor: FieldFactor
    points: list[Point]
    saved: list[Any]
    motion: list[Motion]  # of the first point, once it has been asked for


@dataclass(frozen=True)
class _Inverse:
    """As much of a factor as the rest's derivatives ask for. It leaves solving to the caller."""

    factor: Whitened

    def solve(self, b: np.ndarray) -> np.ndarray:
        return b

    def selected_inverse(self) -> tuple[np.ndarray, ...]:
        return tuple(x[None] for x in self.factor.inverse)


class Rest(Conditional):
    """The terms other than the fields' priors. Alone, they need have no mode."""

    def given(self, data: Data, theta: np.ndarray) -> Callable[[np.ndarray], Mode]:
        """The derivatives at any latents, for a batch of one point, without a factor."""
        probing = [x[:, None] for x in (*data, theta)]
        run = self.inner.given(*probing)
        sides = self._side([*probing, self.context.examples[self.u][None, None]])
        factor: Any = None

        def at(u: np.ndarray) -> Mode:
            value, slope, products = run(u[None, None], self.vectors)
            middle = self.curvature.entries(products)
            curvature = -self.gram(middle, *sides)
            own = u[None], value[:, 0], slope[:, 0], middle, *sides, curvature
            return Mode(data, theta, *own, factor)

        return at

    def skew(self, mode: Mode, weights: np.ndarray | None = None) -> np.ndarray:
        """None: `marginal_gradient` is handed its whole shift, as the mode's gradient."""
        return np.zeros(mode.u.shape)

    def cross(self, mode: Mode) -> np.ndarray:
        """`(parameter, latent)`: the mixed second derivatives."""
        point = [x[0] for x in (*mode.data, mode.theta, mode.u)]
        return self._cross(*point, np.eye(mode.theta.shape[1]))[1]

    def pull(self, mode: Mode, only: np.ndarray | None = None) -> np.ndarray:
        """The derivative of -log det / 2 in the latents."""
        return super().skew(mode, self._weights(mode, only)[1])[0]


class DenseConditional(Conditional):
    """Solves a point at a time. Its programs, such as `value`, are those of the whole density."""

    def __init__(
        self,
        context: Context,
        terms: Terms,
        theta: Variable,
        u: Variable,
        fields: list[Field],
        rest: Terms,
    ) -> None:
        self.context, self.terms, self.theta, self.u = context, terms, theta, u
        self.logp, self.size = total(terms.values()), u.type.shape[0]
        spans = [np.r_[field.span] for field in fields]
        inside, sizes = np.concatenate(spans), [len(span) for span in spans]
        n, others, roots = len(inside), self.size - len(inside), [field.root for field in fields]
        if n > MAX_DENSE or n * others > MAX_ENTRIES or not context.trace(roots).tape.static:
            raise TooDenseError
        # Freeing one large array teaches glibc to keep memory, which saves a third of the time.
        np.empty(min(12 * n**2, 4_000_000))
        self.fields, self._ends = fields, np.cumsum([0, *sizes])
        self._centred = np.repeat([field.mean is not None for field in fields], sizes)
        self.rest = Rest(context, rest, theta, u)
        self.split = Split(self.rest.gram.rows, self.rest.gram.columns, self.size, inside)
        self.gaussian = self.rest.gaussian
        outputs = list(roots)
        for own, default in ([f.scale for f in fields], 1.0), ([f.mean for f in fields], 0.0):
            parts = [pt.as_tensor(default if x is None else x).astype("float64") for x in own]
            outputs.append(pt.concatenate(list(map(pt.alloc, parts, sizes, strict=True))))
        held, self._placing = context.fixing({u: np.zeros(self.size)}), outputs[-2:]
        self._tilting = self._read_by_means(inside)
        self.prior = Pullback(held, outputs, [field.covariance for field in fields], theta)
        # A solution takes one factorisation however many steps it has, and they are counted as 4.
        algebra = n**2 * (20 + 0.03 * n + 0.1 * others) * 1e-9
        once = self.prior.forward.seconds + self.prior.backward.seconds / 2 + algebra + 1.2e-3
        self.seconds = self.rest.seconds + once / (1.5 if self.gaussian else 4)
        self.overhead, self.chunk = self.rest.overhead, 1

    @cached_property
    def _placed(self) -> Outputs:
        graphs = dict(zip(("scale", "mean"), self._placing, strict=True))
        return Outputs(self.context, graphs, self.theta, self.u)

    def _read_by_means(self, inside: np.ndarray) -> np.ndarray:
        """The latents in the fields' means, such as REML's coefficients. They must be linear."""
        mean, position = self._placing[1], [list(self.context.examples).index(self.u)]
        if not len(read := dependencies(self.context.trace([mean]), position)[0].columns()):
            return read
        direction = vector(self.size)
        slopes = self.context.taking(direction).trace([directional(mean, {self.u: direction})])
        if np.isin(read, inside).any() or len(dependencies(slopes, position)[0].columns()):
            raise TooDenseError
        return read

    @cached_property
    def _slope(self) -> Variable:
        return gradient(self.logp, self.u)

    def prepare(self) -> None:
        self.rest.prepare()

    def _coordinates(self, *point: np.ndarray) -> tuple[Coordinates, list[np.ndarray]]:
        (*roots, scale, mean), saved = self.prior(*point)
        root = np.asfortranarray(block_diag(*roots) if len(roots) > 1 else roots[0], float)
        offset = np.zeros(self.size)
        offset[self.split.inside] = mean
        ways = np.equal.outer(self._tilting, np.arange(self.size)).astype(float)
        tilt = np.zeros((0, len(mean)))
        if len(ways):
            tilt = self._placed.slopes((*point, 0 * offset), 0 * point[-1], ways)[:, len(scale) :]
        placing = scale, offset, self._tilting, tilt
        return Coordinates(self.split.inside, self._centred, root, *placing), saved

    def solve(
        self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray], tolerance: float
    ) -> Mode:
        """Newton's method, from the best of `starts`."""
        shape, rows = (len(theta), self.size), []
        for k in range(len(theta)):
            given = [x[k : k + 1] if len(x) > 1 else x for x in (*data, theta)]
            own, saved = self._coordinates(*(x[0] for x in given))
            at = partial(point_at, self.rest.given(given[:-1], given[-1]), own)
            tried = [own.unstep(np.broadcast_to(u, shape)[k] - own.offset) for u in starts]
            best = max(map(at, tried), key=lambda point: point.value)
            point, factor, reached = ascend(self.split, self.gaussian, at, own, best, tolerance)
            constant = np.log(np.sqrt(2 * np.pi) * own.stretch).sum()
            value = point.value - constant if reached else -np.inf
            u, slope = own.step(point.x) + own.offset, own.unstep(point.slope, True)
            rows.append((u, value, slope, (factor, own), point, saved))
        *arrays, factors, points, saved = map(list, zip(*rows, strict=True))
        (u, value, slope), no = map(np.array, arrays), np.zeros((len(theta), 0))
        return FieldMode(
            data, theta, u, value, slope, no, no, no, no, FieldFactor(factors), points, saved, []
        )

    def own_curvature(self, mode: Any, u: np.ndarray) -> np.ndarray:
        (_, own), inside, rows = mode.factor.points[0], self.split.inside, []
        at, centred = self.rest.given(mode.data, mode.theta), self._centred
        prior = np.square(own.unstep(np.eye(self.size)[inside] if centred.any() else u[:0])).sum(1)
        for x in own.field(own.unstep(u - own.offset)):
            matrix = self.split.matrix(at(x).curvature[0])
            row = matrix.diagonal()
            pulled = (own.root * (matrix[inside][:, inside] @ own.root)).sum(0)
            whole = row[inside] + prior if centred.any() else 0
            row[inside] = np.where(centred, whole, (1 + pulled) / own.scale**2)
            rows.append(row)
        return np.array(rows)

    def skew(self, mode: Any, weights: np.ndarray | None = None) -> np.ndarray:
        result = np.zeros(mode.u.shape)
        for k, (factor, own) in enumerate(() if self.gaussian else mode.factor.points):
            pull = self.rest.pull(replace(mode.points[k].rest, factor=_Inverse(factor)))
            result[k] = own.step(factor.solve(own.field(pull, True)))
        return result

    def marginal_gradient(self, mode: Any, only: np.ndarray | None = None) -> np.ndarray:
        """With the field held, only its prior and the determinant depend on the covariance."""
        result, inside = np.full(mode.theta.shape, np.nan), self.split.inside
        for k in np.flatnonzero(np.isfinite(mode.value)):
            (factor, own), point = mode.factor.points[k], mode.points[k]
            rest = replace(point.rest, factor=_Inverse(factor))
            pull = self.rest.pull(rest, only)
            skew, step = own.field(factor.solve(np.array([own.field(pull, True), point.slope])))
            result[k] = self.rest.marginal_gradient(
                replace(rest, gradient=(skew + step)[None]), only
            )[0]
            if len(self.prior.involved):
                # K^-1 times the field and times its skew, from the equations that they solve.
                matrix = self.split.matrix(factor.values)
                a, b = (rest.gradient[0] - matrix @ step)[inside], (pull - matrix @ skew)[inside]
                slope = factor.determinant_slope()
                slope = blas.dsyr2(1.0, a, a / 2 + b, lower=1, a=slope, overwrite_a=1)
                np.fill_diagonal(slope, np.diag(slope) / 2)
                blocks = [np.ascontiguousarray(slope[i:j, i:j]) for i, j in pairwise(self._ends)]
                result[k] += self.prior.pull(mode.saved[k], blocks)
        return result

    def motion(self, mode: FieldMode) -> Motion:
        """From dL = L tril(L^-1 dK L^-T) with the diagonal halved."""
        if mode.motion:
            return mode.motion[0]
        (factor, own), point, inside = mode.factor.points[0], mode.points[0], self.split.inside
        w, cross = point.x[inside], self.rest.cross(point.rest)
        a, right = point.rest.gradient[0, inside], own.field(cross, True)
        pushed, turned = np.zeros((2, len(cross), len(inside)))
        for k, changes in self.prior.push(mode.saved[0]):
            for (i, j), change in zip(pairwise(self._ends), changes, strict=True):
                root, change = np.asfortranarray(own.root[i:j, i:j]), np.asfortranarray(change)
                pushed[k, i:j] = blas.dsymv(1.0, change, a[i:j], lower=1)
                if self._centred[i]:
                    both = blas.dsymv(1.0, change, over(root, w[i:j], True), lower=1)
                    right[k, inside[i:j]] += over(root, both)
                else:
                    lower = lapack.dsygst(change, root, lower=1)[0]
                    right[k, inside[i:j]] += blas.dsymv(1.0, lower, w[i:j], lower=1)
                    turned[k, i:j] = times(lower, w[i:j]) - np.diag(lower) * w[i:j] / 2
        moves = factor.solve(right)
        fields = own.field(moves)
        weights = (cross - fields @ self.split.matrix(factor.values))[:, inside]
        moves[:, inside] -= turned
        latents = own.step(moves)
        if self.theta in ancestors(self._placing):
            given = tuple(x[0] for x in (*mode.data, mode.theta, mode.u))
            slopes = self._placed.slopes(given, np.eye(len(cross)), np.zeros(self.size))
            scale, mean = np.split(slopes, 2, -1)
            latents[:, inside] += scale * w + mean
        mode.motion.append(Motion(latents, fields, pushed, weights))
        return mode.motion[0]

    def sensitivity(self, mode: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            moves = self.motion(mode).latents
        # A scale of zero leaves the root without an inverse.
        usable = np.isfinite(moves).all() or not np.isfinite(mode.value[0])
        return moves if usable else super().sensitivity(mode)

    def profiled_change(self, mode: Any, moves: np.ndarray, steps: np.ndarray) -> np.ndarray:
        motion = self.motion(mode)
        if steps[:, self.prior.involved].any() or not np.isfinite(motion.fields).all():
            return super().profiled_change(mode, moves, steps)
        rest = self.rest.profiled_change(mode.points[0].rest, motion.fields, steps)
        return rest + steps @ motion.weights @ motion.pushed.T


def conditional_for(density: Density, context: Context, terms: Terms) -> Conditional:
    """With any dense priors factored whole, unless the rest of the density does not allow that."""
    arguments = context, terms, density.theta, density.u
    fields, rest = dense_fields(density, context, terms)
    # The rest has no low-rank term, so a long sum fills it: on a large map, probing costs less.
    minor = 3 * sum(field.span.stop - field.span.start for field in fields) < density.latent_size
    if fields and not (minor and long_sums(context, total(rest.values()), density.u, curved=True)):
        with suppress(NoDerivativeError, TooDenseError, TooMuchFillError):
            return DenseConditional(*arguments, fields, rest)
    return conditional_with_sums(*arguments)
