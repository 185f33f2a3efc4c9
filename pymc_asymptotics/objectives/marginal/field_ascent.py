"""Newton's method for latents with a dense prior, which factors once, at the end, if it can."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.linalg.whitened import Coordinates, Split, Whitened
from pymc_asymptotics.objectives.marginal.conditional import BACKTRACKING, Mode


@dataclass(frozen=True)
class Point:
    """The latents `x` with each field whitened, and `rest`, the other terms as functions of it."""

    x: np.ndarray
    value: float
    slope: np.ndarray
    rest: Mode


def point_at(rest: Callable[[np.ndarray], Mode], own: Coordinates, x: np.ndarray) -> Point:
    mode, w = rest(own.field(x)), x[own.inside]
    slope = own.field(mode.gradient[0], True)
    slope[own.inside] -= w
    value = mode.value[0] - w @ w / 2
    return Point(x, value if np.isfinite(value + slope.sum()) else -np.inf, slope, mode)


def ascend(
    split: Split,
    gaussian: bool,
    at: Callable[[np.ndarray], Point],
    own: Coordinates,
    point: Point,
    tolerance: float,
) -> tuple[Point, Whitened, bool]:
    """The last point, the factor there, and whether it is stationary."""
    factor, guide, previous, length, gain = None, None, np.inf, 1.0, 0.0
    for _ in range(100 if np.isfinite(point.value) else 0):
        values, step = point.rest.curvature[0], None
        if not gaussian:
            step = _iterated(split, own, values, point.slope, guide, tolerance)
        if step is None:
            if factor is None or not gaussian:
                factor = Whitened(split, own.root, values)
                guide = factor if factor.definite else _ridged(split, own, values)
            step = (guide or factor).solve(point.slope)
        decrement = step @ point.slope
        if not (decrement > tolerance and (decrement > 1e-6 or decrement < 0.1 * previous)):
            break
        # Newton's method descends an exponential one e-fold a step, so go faster there.
        steep = 100 < decrement < 0.45 * previous and gain > 0.6 * previous
        length, previous = 2 * length if steep else min(100 * length, 1), decrement
        for cut in BACKTRACKING:
            trial = at(point.x + length * step)
            if trial.value > point.value - 1e-9 - 1e-12 * abs(point.value):
                break
            length *= cut
        if not length:
            break
        gain, point = trial.value - point.value, trial
        if length <= 0.02 and gain <= 1e-4 + 1e-9 * abs(point.value):
            break
    if factor is None or not np.array_equal(factor.values, point.rest.curvature[0]):
        factor = Whitened(split, own.root, point.rest.curvature[0])
    return point, factor, factor.definite and factor.solve(point.slope) @ point.slope < 1e-3


def _iterated(
    split: Split,
    own: Coordinates,
    values: np.ndarray,
    slope: np.ndarray,
    guide: Whitened | None,
    tolerance: float,
) -> np.ndarray | None:
    """Newton's step by conjugate gradients; None if factoring is cheaper, or it bends up."""
    matrix, scale = split.matrix(values), np.abs(split.diagonal(values))
    scale[own.inside] = 1
    precondition = (lambda x: x / scale) if guide is None else guide.solve
    step, residual, way = np.zeros(split.size), slope, precondition(slope)
    first = size = residual @ way
    goal = max(first * min(first, 1e-3), min(tolerance, first) / 100)
    for _ in range(10 + len(own.inside) // (20 if guide is None else 60)):
        if size <= goal:
            return step
        bent = own.field(matrix @ own.field(way), True)
        bent[own.inside] += way[own.inside]
        if not (bend := way @ bent) > 0:
            break
        step, residual = step + size / bend * way, residual - size / bend * bent
        scaled, last = precondition(residual), size
        size = residual @ scaled
        way = scaled + size / last * way
    return None


def _ridged(split: Split, own: Coordinates, values: np.ndarray) -> Whitened:
    """A ridge that gives a way uphill. It steers the search, and never enters a result."""
    diagonal = split.diagonal(values)
    ridge, scale = np.maximum(-diagonal, 0), np.abs(diagonal) + 0.1 * np.abs(diagonal).mean()
    for strength in 0.025 * 4.0 ** np.arange(12):
        if (factor := Whitened(split, own.root, values, ridge + strength * scale)).definite:
            break
    return factor
