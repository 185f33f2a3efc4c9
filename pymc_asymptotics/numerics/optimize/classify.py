"""What kind of place an ascent has reached: a maximum, a boundary, a ridge or infinity."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root
from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.divergence import at_limit, divergence
from pymc_asymptotics.numerics.optimize.flat import flat_by_walking, flat_off_boundary
from pymc_asymptotics.numerics.optimize.newton import PLAIN, Ascent, Style, ascend
from pymc_asymptotics.numerics.optimize.nonsmooth import ascend_nonsmooth
from pymc_asymptotics.numerics.optimize.scans import (
    believable_scale,
    is_pointed,
    past_inflection,
    rounding_noise,
    scan_boundaries,
    scan_steps,
)

type Outcome = Literal["maximum", "diverges", "unbounded", "stalled"]


@dataclass(frozen=True)
class Optimum:
    """The end of a maximisation.

    `boundary` is +1 or -1 for a coordinate held on its way to infinity, and `kink` marks those held
    where the function is not smooth. The columns of `flat` span the directions without curvature,
    and `root @ root.T` inverts the curvature in the others. `direction` is the way out when the
    outcome is "diverges" or "unbounded", and `lost` spans those that lose their curvature on that
    way. It is `doubtful` if Newton's method crept up to it, or if the way there forked: a mixture
    started with its components alike can put two on one cluster.
    """

    outcome: Outcome
    x: np.ndarray
    value: float
    hessian: np.ndarray
    boundary: np.ndarray
    kink: np.ndarray
    flat: np.ndarray
    root: np.ndarray
    direction: np.ndarray
    lost: np.ndarray
    doubtful: bool = False

    @property
    def regular(self) -> bool:
        return self.outcome == "maximum" and self.root.shape[1] == len(self.x)

    @property
    def isolated(self) -> bool:
        return self.outcome == "maximum" and not self.flat.shape[1]

    @property
    def failed(self) -> bool:
        """Whether its height means nothing. One that diverges still gives the supremum."""
        return self.outcome in ("stalled", "unbounded")

    @cached_property
    def scale(self) -> np.ndarray:
        """The inverse width of each coordinate with the others held, or 1 where there is none."""
        scale = np.sqrt(np.abs(np.nan_to_num(np.diag(self.hessian))))
        return np.where(self.root.any(1) & (scale > 0), scale, 1.0)


@np.errstate(all="ignore")
def maximise(
    objective: Objective,
    x: np.ndarray,
    space: Space,
    style: Style = PLAIN,
    near: np.ndarray | None = None,
    restarts: int = 2,
    seen: np.ndarray | float = 0.0,
) -> Optimum:
    """Ascend, hold what reaches a boundary or a kink, and examine the rest.

    `seen` is the scale of each coordinate elsewhere, against which its curvature may have faded.
    """
    size, steepest, doubted = len(x), np.zeros(len(x)) + seen, False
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
            return _failure("unbounded", x, top.value, np.sign(travelled) * spike)
        reach = np.where(space.logarithmic, 1, np.abs(x) + np.abs(space.neutral) + (x == 0))
        weak = space.logarithmic & ~kink & ~(np.abs(curvature) > 1e-2)
        better, sides, level = scan_boundaries(objective, x, top.value, np.flatnonzero(weak), space)
        if better is not None:
            x, boundary, idle = better, np.zeros(size, int), np.zeros(size, bool)
        elif (sides != boundary).any() or (level != idle).any():
            boundary, idle = sides, level
        elif not top.converged or is_pointed(part, top):
            nonsmooth = None if kink.any() else ascend_nonsmooth(part, top, space.only(free))
            if nonsmooth is None:
                if top.converged:
                    break
                credible = top.value - 1e3 * rounding_noise(objective, x, space.logarithmic)
                return _failure("stalled", x, credible, np.zeros(size))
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
        return _failure("stalled", x, top.value, np.zeros(size))
    inner = _examine(part, top, space.only(free))
    if restarts and (higher := past_inflection(part, inner.x, inner.flat, inner.root)) is not None:
        x[free] = higher
        return maximise(objective, x, space, style, None, restarts - 1, seen)
    doubted = doubted or (objective.exact and top.decrement > 1e-8 and free.all())
    if free.all():
        return replace(inner, doubtful=doubted)
    lifted = embedded(inner, x, free, idle)
    return replace(lifted, boundary=boundary, kink=kink, doubtful=doubted)


def embedded(inner: Optimum, x: np.ndarray, free: np.ndarray, idle: np.ndarray) -> Optimum:
    """An optimum over the `free` coordinates of `x`, in all of them; the `idle` ones are flat."""
    lift, hessian = np.eye(len(x))[:, free], np.zeros((len(x), len(x)))
    x = x.copy()
    x[free], hessian[np.ix_(free, free)] = inner.x, inner.hessian
    boundary, kink = (lift @ inner.boundary).astype(int), lift @ inner.kink > 0
    flat = np.hstack([lift @ inner.flat, np.eye(len(x))[:, idle]])
    root, way = lift @ inner.root, lift @ inner.direction
    return Optimum(
        inner.outcome, x, inner.value, hessian, boundary, kink, flat, root, way, lift @ inner.lost
    )


def _failure(outcome: Outcome, x: np.ndarray, value: float, direction: np.ndarray) -> Optimum:
    size, none = len(x), np.zeros((len(x), 0))
    boundary, kink = np.zeros(size, int), np.zeros(size, bool)
    return Optimum(
        outcome, x, value, np.zeros((size, size)), boundary, kink, none, none, direction, none
    )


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
    if (way := divergence(objective, top, space, faded, doubtful)) is not None:
        root, flat, lost = at_limit(objective, top, space, way)
        hessian = -np.diag(steepest**2)
        return replace(
            optimum,
            outcome="diverges",
            hessian=hessian,
            flat=flat,
            root=root,
            direction=way,
            lost=lost,
        )
    # Beside a curved ridge, the curvature along it is about as large as the slope across.
    spurious = max(doubtful, min(30 * np.sqrt(top.decrement), 1e-3))
    if has_cholesky(-top.hessian / np.outer(scale, scale) - spurious * np.eye(size)):
        return replace(optimum, hessian=top.hessian, root=inverse_root(-top.hessian))
    if (found := flat_by_walking(objective, top, space, scale, spurious, doubtful)) is None:
        return replace(optimum, outcome="stalled")
    x, hessian, flat, root = found
    return replace(optimum, x=x, hessian=hessian, flat=flat, root=root)


def lasting_flat(objective: Objective, optimum: Optimum, space: Space) -> np.ndarray:
    """The flat directions, less those due to another coordinate being on its boundary."""
    if (
        optimum.outcome != "maximum"
        or not optimum.boundary.any()
        or not (flat := optimum.flat).size
    ):
        return optimum.flat
    steps = 0.1 * flat.T / np.abs(flat.T * optimum.scale).max(1, keepdims=True)
    return flat[:, flat_off_boundary(objective, interior(optimum, space), steps)]


def interior(optimum: Optimum, space: Space) -> np.ndarray:
    """A start near the optimum from which an ascent is not stuck on a boundary or a plateau."""
    if optimum.outcome != "maximum":
        return space.neutral
    return np.where(optimum.boundary, space.neutral + 1.5 * optimum.boundary, optimum.x)
