"""What kind of place an ascent has reached: a maximum, an edge, a ridge or a slope to infinity."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import solve_triangular

from pymc_asymptotics.numerics.newton import Climb, Style, climb
from pymc_asymptotics.numerics.objective import Objective, Slice
from pymc_asymptotics.numerics.rough import climb_rough

type Outcome = Literal["maximum", "escapes", "unbounded", "stalled"]

NEGLIGIBLE = 1e-6  # a change in log-density that no inference can see
RETRIES = (Style(0.0, 1.0, 500), Style(1.0, 1.0, 500))


@dataclass(frozen=True)
class Space:
    """What the optimiser knows of the coordinates. `neutral` is a point far from every edge."""

    logarithmic: np.ndarray
    neutral: np.ndarray

    def only(self, kept: np.ndarray) -> "Space":
        return Space(self.logarithmic[kept], self.neutral[kept])


@dataclass(frozen=True)
class Peak:
    """The end of a maximisation.

    `edge` is +1 or -1 for a coordinate held on its way to infinity, and `kink` marks those held
    where the function is not smooth. The columns of `flat` span the directions without curvature,
    and `root @ root.T` inverts the curvature in the others. `direction` is the way out when the
    outcome is "escapes" or "unbounded".
    """

    outcome: Outcome
    x: np.ndarray
    value: float
    hessian: np.ndarray
    edge: np.ndarray
    kink: np.ndarray
    flat: np.ndarray
    root: np.ndarray
    direction: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def regular(self) -> bool:
        return self.outcome == "maximum" and self.root.shape[1] == len(self.x)

    @property
    def isolated(self) -> bool:
        return self.outcome == "maximum" and not self.flat.shape[1]

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.root @ self.root.T

    @cached_property
    def scale(self) -> np.ndarray:
        """The inverse width of each coordinate with the others held, or 1 where there is none."""
        scale = np.sqrt(np.abs(np.nan_to_num(np.diag(self.hessian))))
        return np.where(self.root.any(1) & (scale > 0), scale, 1.0)


def maximise(
    objective: Objective,
    start: np.ndarray,
    space: Space,
    other_starts: Iterable[np.ndarray] | None = None,
    near: np.ndarray | None = None,
) -> Peak:
    """A verified maximum, trying harder from `other_starts` when the first is not isolated."""
    with np.errstate(all="ignore"):
        best = settle(objective, start, space, Style(), near)
        if best.isolated or other_starts is None:
            return best
        failed = best.outcome == "stalled"
        attempts = [(start, style) for style in RETRIES if failed or objective.cost.hessian < 0.005]
        confirmations = 0
        for x, style in _chain(attempts, other_starts):
            if not np.isfinite(objective.values(x)):
                continue
            found = settle(objective, x, space, style, None)
            same = found.outcome == best.outcome and abs(found.value - best.value) < 1e-4
            confirmations += same and x is not start
            if _preferred(found, best):
                best, confirmations = found, 0
            if best.isolated or confirmations >= (3 if objective.cost.hessian < 0.005 else 1):
                break
        return best


def _chain(
    attempts: list[tuple[np.ndarray, Style]], starts: Iterable[np.ndarray]
) -> Iterable[tuple[np.ndarray, Style]]:
    yield from attempts
    yield from ((x, Style(0.7, 3.0, 300)) for x in starts)


def _preferred(new: Peak, old: Peak) -> bool:
    """An interior maximum beats a spike of any height; otherwise the higher point wins."""
    if "unbounded" in (new.outcome, old.outcome):
        other = old if new.outcome == "unbounded" else new
        return other.isolated == (other is new) and new.outcome != old.outcome
    if old.outcome == "stalled" and new.outcome != "stalled":
        return new.value > old.value - 1e-3
    return new.value > old.value + (1e-3 if new.outcome == "stalled" else NEGLIGIBLE)


def settle(
    objective: Objective, x: np.ndarray, space: Space, style: Style, near: np.ndarray | None
) -> Peak:
    """Climb, hold the coordinates that reach an edge or a kink, and examine the rest."""
    size = len(x)
    edge, kink, idle = np.zeros(size, int), np.zeros(size, bool), np.zeros(size, bool)
    for _ in range(12):
        free = (edge == 0) & ~kink & ~idle
        part = objective if free.all() else Slice.holding(objective, x, ~free)
        top = climb(part, x[free], space.logarithmic[free], style, near if free.all() else None)
        x, near = x.copy(), None
        x[free] = top.x
        gradient, curvature = np.zeros(size), np.zeros(size)
        gradient[free], curvature[free] = top.gradient, -np.diag(top.hessian)
        travelled = np.where(space.logarithmic, x - space.neutral, 0)
        spike = (np.abs(travelled) > 18) & ~(gradient * np.sign(travelled) < 0.05)
        if spike.any() and not top.converged:
            return _failure("unbounded", x, top.value, np.sign(travelled) * spike)
        weak = space.logarithmic & ~kink & ~(np.abs(curvature) > 1e-2)
        better, sides, level = _scan(objective, x, top.value, np.flatnonzero(weak), space)
        if better is not None:
            x, edge, idle = better, np.zeros(size, int), np.zeros(size, bool)
        elif (sides != edge).any() or (level != idle).any():
            edge, idle = sides, level
        elif not top.converged or _pointed(part, top):
            rough = None if kink.any() else climb_rough(part, top)
            if rough is None:
                if top.converged:
                    break
                return _failure("stalled", x, top.value, np.zeros(size))
            x[free], kink[free] = rough
            if not kink.any():
                style = replace(style, iterations=30)
        else:
            break
    else:
        return _failure("stalled", x, top.value, np.zeros(size))
    inner = _examine(part, top, space.only(free))
    x[free] = inner.x
    lift, hessian = np.eye(size), np.zeros((size, size))
    hessian[np.ix_(free, free)] = inner.hessian
    if free.all():
        return inner
    flat = np.hstack([lift[:, free] @ inner.flat, lift[:, idle]])
    root, direction = lift[:, free] @ inner.root, lift[:, free] @ inner.direction
    return Peak(inner.outcome, x, inner.value, hessian, edge, kink, flat, root, direction)


def _failure(outcome: Outcome, x: np.ndarray, value: float, direction: np.ndarray) -> Peak:
    size, none = len(x), np.zeros((len(x), 0))
    edge, kink = np.zeros(size, int), np.zeros(size, bool)
    return Peak(outcome, x, value, np.zeros((size, size)), edge, kink, none, none, direction)


def _pointed(objective: Objective, top: Climb) -> bool:
    """Is the ascent exactly on the tip of a coordinate that has no curvature?"""
    blank = np.flatnonzero(np.diag(top.hessian) == 0)
    steps = np.eye(len(top.x))[blank] * 1e-6 * np.maximum(np.abs(top.x), 1)
    if not len(blank):
        return False
    drops = top.value - objective.values(top.x + np.array([steps, -steps]))
    return bool((drops.min(0) > 1e-10).any())


def _scan(
    objective: Objective, x: np.ndarray, value: float, weak: np.ndarray, space: Space
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Look along each weak logarithmic coordinate for a higher point, an edge, or no effect."""
    sides, level = np.zeros(len(x), int), np.zeros(len(x), bool)
    if not len(weak):
        return None, sides, level
    away = x[weak] - space.neutral[weak]
    outward = np.where(away < 0, -1, 1)
    fractions = np.linspace(0, 1, 13)[1:, None]
    offsets = np.vstack([outward, -fractions * away, -away - outward * np.array([[1.5], [3], [6]])])
    points = x + offsets[..., None] * np.eye(len(x))[weak]
    change = objective.values(points) - value
    noise = NEGLIGIBLE + 1e-12 * abs(value)
    if change[1:].max() > 1e3 * noise:
        return points[1:].reshape(-1, len(x))[change[1:].argmax()], sides, level
    level[weak] = np.abs(change).max(0) < 10 * noise
    falls_inward = (change[1:].min(0) < -10 * noise) & (np.abs(away) > 3)
    sides[weak] = outward * (falls_inward & (np.abs(change[0]) < 1e3 * noise))
    for i in np.flatnonzero(sides[weak]):  # a shallow interior maximum also falls outward
        if change[0, i] < -noise and change[1:, i].max() < -noise and abs(away[i]) < 8:
            sides[weak[i]] = 0
    return None, sides, level


def _examine(objective: Objective, top: Climb, space: Space) -> Peak:
    """Test the directions whose curvature is small, or has been fading, by walking along them."""
    size = len(top.x)
    peak = _failure("maximum", top.x, top.value, np.zeros(size))
    steepest = np.maximum(top.steepest, 1e-300)
    faded = -top.hessian / np.outer(steepest, steepest)
    doubtful = 1e-7 if objective.exact else 1e-5
    scale = _believable_scale(objective, top, steepest)
    measured = np.array_equal(scale, np.sqrt(np.abs(np.diag(top.hessian))))
    if measured and _definite(faded - doubtful * np.eye(size)) and top.decrement < 1e-14:
        return replace(peak, hessian=top.hessian, root=inverse_root(-top.hessian))
    if (way := _escape(objective, top, space, faded, doubtful)) is not None:
        return replace(peak, outcome="escapes", direction=way)
    if _definite(-top.hessian / np.outer(scale, scale) - doubtful * np.eye(size)):
        return replace(peak, hessian=top.hessian, root=inverse_root(-top.hessian))
    x, hessian = top.x, top.hessian
    for _ in range(2):  # off a curved ridge by even a little, the Hessian has full rank
        curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
        firm = (
            vectors[:, curvatures > doubtful]
            / scale[:, None]
            / np.sqrt(curvatures[curvatures > doubtful])
        )
        x = x + firm @ (objective.gradients(x)[1] @ firm)
        hessian = objective.hessian(x, hessian)
    curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
    vectors = vectors / scale[:, None]
    flat = curvatures < 2e-15 * size
    for k in np.flatnonzero(~flat & (curvatures < doubtful)):
        others = vectors[:, k + 1 :] / np.sqrt(curvatures[k + 1 :])
        step = 0.1 * vectors[:, k] / np.sqrt(curvatures[k])
        step /= max(2 * np.abs(step[space.logarithmic]).max(initial=0), 1)
        expected = -step @ hessian @ step / 2
        drops = top.value - np.array(
            [_best_across(objective, x + s, others) for s in (step, -step)]
        )
        flat[k] = expected < 1e-3 * NEGLIGIBLE or drops.min() < 0.05 * expected
        if flat[k] and drops.min() < -1e-4:
            return replace(peak, outcome="stalled")
    if curvatures[0] < -100 * doubtful:
        return replace(peak, outcome="stalled")
    root = vectors[:, ~flat] / np.sqrt(curvatures[~flat])
    return replace(peak, x=x, hessian=hessian, flat=vectors[:, flat], root=root)


def _believable_scale(objective: Objective, top: Climb, steepest: np.ndarray) -> np.ndarray:
    """Each coordinate's own curvature, unless it is so slight that it may be noise, and is."""
    scale = np.sqrt(np.abs(np.diag(top.hessian)))
    slight = (scale < 1e-5 * steepest) | ((scale < 1e-3) & (not objective.exact))
    if slight.any():
        steps = 0.03 * np.diag(1 / np.maximum(scale, 1e-100))[slight]
        drops = top.value - objective.values(top.x + np.array([steps, -steps]))
        slight[slight] = ~(np.abs(np.log(drops / (0.03**2 / 2))) < 1).all(0)
    return np.where(slight, np.maximum(steepest, 1e8 * scale), scale)


def _escape(
    objective: Objective, top: Climb, space: Space, faded: np.ndarray, doubtful: float
) -> np.ndarray | None:
    """A direction in which the function never falls, though it falls the opposite way."""
    curvatures, vectors = np.linalg.eigh(faded)
    weak, steepest = vectors[:, curvatures < doubtful], np.maximum(top.steepest, 1e-300)
    ways = [
        weak @ (weak.T @ (d * steepest)) / steepest for d in (top.approach, top.x - space.neutral)
    ]
    if _definite(-top.hessian):
        root = inverse_root(-top.hessian)
        ways.append(8 * root @ (top.gradient @ root))
    for way in ways:
        if way.any():
            change = objective.values(top.x + np.outer([0.5, 2, -1, -2, -4], way)) - top.value
            if change[:2].min() > -NEGLIGIBLE and change[2:].min() < -1e3 * NEGLIGIBLE:
                return way
    return None


def _best_across(objective: Objective, x: np.ndarray, basis: np.ndarray) -> float:
    if not np.isfinite(objective.values(x)):
        return -np.inf
    zero = np.zeros(basis.shape[1])
    return climb(Slice(objective, x, basis), zero, zero > 0, Style(iterations=25)).value


def _definite(matrix: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


def inverse_root(curvature: np.ndarray) -> np.ndarray:
    """R with R R' the inverse of a positive definite matrix."""
    if not len(curvature):
        return curvature
    return solve_triangular(np.linalg.cholesky(curvature), np.eye(len(curvature)), lower=True).T
