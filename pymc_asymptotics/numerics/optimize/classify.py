"""What kind of place an ascent has reached: a maximum, an edge, a ridge or a slope to infinity."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np

from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root
from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.newton import Ascent, Style, ascend
from pymc_asymptotics.numerics.optimize.nonsmooth import ascend_nonsmooth
from pymc_asymptotics.numerics.optimize.scans import (
    NEGLIGIBLE,
    VISIBLE,
    believable_scale,
    best_across,
    curved_divergence,
    is_pointed,
    past_inflection,
    rounding_noise,
    scan_boundaries,
    scan_steps,
    straight_divergence,
)

type Outcome = Literal["maximum", "diverges", "unbounded", "stalled"]

RETRIES = (Style(0.0, 1.0, 500), Style(1.0, 1.0, 500))
SCATTERED = Style(0.7, 3.0, 300)


@dataclass(frozen=True)
class Optimum:
    """The end of a maximisation.

    `boundary` is +1 or -1 for a coordinate held on its way to infinity, and `kink` marks those held
    where the function is not smooth. The columns of `flat` span the directions without curvature,
    and `root @ root.T` inverts the curvature in the others. `direction` is the way out when the
    outcome is "diverges" or "unbounded".
    """

    outcome: Outcome
    x: np.ndarray
    value: float
    hessian: np.ndarray
    boundary: np.ndarray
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
) -> Optimum:
    """A verified maximum, trying harder from `other_starts` when the first is in doubt.

    It is when it is not isolated, when Newton's method crept up to it, or when the way there
    forked: a mixture started with all its components alike can end with two on one cluster.
    """
    with np.errstate(all="ignore"):
        best, doubted = _settle(objective, start, space, Style(), near)
        cheap = objective.cost.hessian < 0.005
        doubted = doubted and cheap
        if other_starts is None or (best.isolated and not doubted):
            return best
        again = cheap or best.outcome == "stalled"
        attempts = chain(
            ((start, style) for style in RETRIES if again), ((x, SCATTERED) for x in other_starts)
        )
        confirmations = 0
        for x, style in attempts:
            if not np.isfinite(objective.values(x)):
                continue
            found, _ = _settle(objective, x, space, style, None)
            same = found.outcome == best.outcome and abs(found.value - best.value) < 1e-4
            confirmations += same and x is not start
            if _preferred(found, best) and (found.regular or not best.isolated):
                best, confirmations = found, 0
            if (best.isolated and not doubted) or confirmations >= (3 if cheap else 1):
                break
        return best


def _preferred(new: Optimum, old: Optimum) -> bool:
    """An interior maximum beats a spike of any height; otherwise the higher point wins."""
    if "unbounded" in (new.outcome, old.outcome):
        other = old if new.outcome == "unbounded" else new
        return other.isolated == (other is new) and new.outcome != old.outcome
    if old.outcome == "stalled" and new.outcome != "stalled":
        return new.value > old.value - 1e-3
    return new.value > old.value + (1e-3 if new.outcome == "stalled" else NEGLIGIBLE)


def _settle(
    objective: Objective,
    x: np.ndarray,
    space: Space,
    style: Style,
    near: np.ndarray | None,
    restarts: int = 2,
) -> tuple[Optimum, bool]:
    """Climb, hold what reaches an edge or a kink, and examine the rest; and any doubt."""
    size, steepest, doubted = len(x), np.zeros(len(x)), False
    boundary, kink, idle = np.zeros(size, int), np.zeros(size, bool), np.zeros(size, bool)
    for _ in range(12):
        free = (boundary == 0) & ~kink & ~idle
        part = objective if free.all() else Slice.holding(objective, x, ~free)
        top = ascend(part, x[free], space.logarithmic[free], style, near if free.all() else None)
        x, near, doubted = x.copy(), None, doubted or top.forked
        x[free] = top.x
        gradient, curvature = np.zeros(size), np.zeros(size)
        steepest[free] = np.maximum(steepest[free], top.steepest)
        top = replace(top, steepest=steepest[free])
        gradient[free], curvature[free] = top.gradient, -np.diag(top.hessian)
        travelled = np.where(space.logarithmic, x - space.neutral, 0)
        spike = (np.abs(travelled) > 18) & ~(gradient * np.sign(travelled) < 0.05)
        if spike.any() and not top.converged:
            return _failure("unbounded", x, top.value, np.sign(travelled) * spike), doubted
        reach = np.where(space.logarithmic, 1, np.abs(x) + np.abs(space.neutral) + (x == 0))
        weak = space.logarithmic & ~kink & ~(np.abs(curvature) > 1e-2)
        better, sides, level = scan_boundaries(objective, x, top.value, np.flatnonzero(weak), space)
        if better is not None:
            x, boundary, idle = better, np.zeros(size, int), np.zeros(size, bool)
        elif (sides != boundary).any() or (level != idle).any():
            boundary, idle = sides, level
        elif not top.converged or is_pointed(part, top):
            nonsmooth = None if kink.any() else ascend_nonsmooth(part, top)
            if nonsmooth is None:
                if top.converged:
                    break
                credible = top.value - 1e3 * rounding_noise(objective, x, space.logarithmic)
                return _failure("stalled", x, credible, np.zeros(size)), doubted
            x[free], kink[free] = nonsmooth
            if not kink.any():
                style = replace(style, iterations=30)
        else:
            blank = np.flatnonzero(free & (np.abs(curvature) * reach**2 < 1e-12))
            better, cornered = scan_steps(objective, x, top.value, blank, reach)
            if better is None and not cornered.any():
                break
            x, kink = x if better is None else better, kink | cornered
    else:
        return _failure("stalled", x, top.value, np.zeros(size)), doubted
    inner = _examine(part, top, space.only(free))
    if restarts and (higher := past_inflection(part, inner.x, inner.flat, inner.root)) is not None:
        x[free] = higher
        return _settle(objective, x, space, style, None, restarts - 1)
    x[free] = inner.x
    lift, hessian = np.eye(size), np.zeros((size, size))
    hessian[np.ix_(free, free)] = inner.hessian
    if free.all():
        return inner, doubted or (objective.exact and top.decrement > 1e-8)
    flat = np.hstack([lift[:, free] @ inner.flat, lift[:, idle]])
    root, direction = lift[:, free] @ inner.root, lift[:, free] @ inner.direction
    return Optimum(
        inner.outcome, x, inner.value, hessian, boundary, kink, flat, root, direction
    ), doubted


def _failure(outcome: Outcome, x: np.ndarray, value: float, direction: np.ndarray) -> Optimum:
    size, none = len(x), np.zeros((len(x), 0))
    boundary, kink = np.zeros(size, int), np.zeros(size, bool)
    return Optimum(outcome, x, value, np.zeros((size, size)), boundary, kink, none, none, direction)


def _examine(objective: Objective, top: Ascent, space: Space) -> Optimum:
    """Test the directions whose curvature is small, or has been fading, by walking along them."""
    size = len(top.x)
    optimum = _failure("maximum", top.x, top.value, np.zeros(size))
    steepest = np.maximum(top.steepest, 1e-300)
    faded = -top.hessian / np.outer(steepest, steepest)
    doubtful = 1e-7 if objective.exact else 3e-4
    scale = believable_scale(objective, top, steepest)
    measured = np.array_equal(scale, np.sqrt(np.abs(np.diag(top.hessian))))
    if measured and has_cholesky(faded - doubtful * np.eye(size)) and top.decrement < 1e-14:
        return replace(optimum, hessian=top.hessian, root=inverse_root(-top.hessian))
    if (way := _divergence(objective, top, space, faded, doubtful)) is not None:
        return replace(optimum, outcome="diverges", direction=way)
    # Beside a curved ridge, the curvature along it is about as large as the slope across.
    spurious = max(doubtful, min(30 * np.sqrt(top.decrement), 1e-3))
    if has_cholesky(-top.hessian / np.outer(scale, scale) - spurious * np.eye(size)):
        return replace(optimum, hessian=top.hessian, root=inverse_root(-top.hessian))
    x, hessian = top.x, top.hessian
    for _ in range(2):
        curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
        kept = curvatures > spurious
        firm = vectors[:, kept] / scale[:, None] / np.sqrt(curvatures[kept])
        x = x + firm @ (objective.gradients(x)[1] @ firm)
        hessian = objective.hessian(x, hessian)
        if not np.isfinite(hessian / np.outer(scale, scale)).all():
            return replace(optimum, outcome="stalled")
    curvatures, vectors = np.linalg.eigh(-hessian / np.outer(scale, scale))
    vectors = vectors / scale[:, None]
    flat = curvatures < 2e-15 * size
    for k in np.flatnonzero(~flat & (curvatures < doubtful)):
        others = vectors[:, k + 1 :] / np.sqrt(curvatures[k + 1 :])
        step = 0.1 * vectors[:, k] / np.sqrt(curvatures[k])
        step /= max(2 * np.abs(step[space.logarithmic]).max(initial=0), 1)
        expected = -step @ hessian @ step / 2
        drops = top.value - np.array(
            [best_across(objective, x + s, others)[1] for s in (step, -step)]
        )
        flat[k] = expected < 1e-3 * NEGLIGIBLE or drops.min() < 0.05 * expected
        if flat[k] and drops.min() < -1e-4:
            return replace(optimum, outcome="stalled")
    if curvatures[0] < -min(100 * doubtful, 3e-3):
        return replace(optimum, outcome="stalled")
    root = vectors[:, ~flat] / np.sqrt(curvatures[~flat])
    return replace(optimum, x=x, hessian=hessian, flat=vectors[:, flat], root=root)


def _divergence(
    objective: Objective, top: Ascent, space: Space, faded: np.ndarray, doubtful: float
) -> np.ndarray | None:
    """A direction in which the function never falls, though it falls the opposite way."""
    curvatures, vectors = np.linalg.eigh(faded)
    weak, steepest = vectors[:, curvatures < doubtful], np.maximum(top.steepest, 1e-300)
    ways = [
        weak @ (weak.T @ (d * steepest)) / steepest for d in (top.approach, top.x - space.neutral)
    ]
    if has_cholesky(-top.hessian):
        root = inverse_root(-top.hessian)
        onward = 8 * root @ (top.gradient @ root)
        if objective.values(top.x - 4 * onward) < top.value - VISIBLE:
            ways.append(onward)
    way = straight_divergence(objective, top, ways)
    return curved_divergence(objective, top, space) if way is None else way


def interior(optimum: Optimum, space: Space) -> np.ndarray:
    """A start near the peak from which an ascent is not stuck on an edge or a plateau."""
    if optimum.outcome != "maximum":
        return space.neutral
    return np.where(optimum.boundary, space.neutral + 1.5 * optimum.boundary, optimum.x)
