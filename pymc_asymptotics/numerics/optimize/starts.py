"""Starts from which an ascent may reach another maximum."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.scans import VISIBLE

# What a coordinate may hide: nothing; a second maximum along its own line, as a scale or a
# heavy-tailed prior can; one anywhere; or many narrow ones, as a frequency or a threshold does.
CONCAVE, SCALE, NONLINEAR, OSCILLATING = range(4)
FEWEST_PLACES = np.array([0, 3, 16, 400])  # on a line, for each of those kinds


def scattered(
    objective: Objective, start: np.ndarray, space: Space, width: np.ndarray
) -> Iterator[np.ndarray]:
    """Starts at growing distances, by turns relative to the start's size and to the prior's."""
    rng, cost = np.random.default_rng(0), objective.cost
    for attempt in range(afford(0.1, cost.hessian + cost.call, 2, 12)):
        noise = rng.standard_normal((20, len(start))) * (0.3 + 0.15 * attempt)
        relative = (attempt % 2 == 0) & ~space.logarithmic & (start != 0)
        points = np.where(relative, start * np.exp(2 * noise), start + width * noise)
        yield points[objective.values(points).argmax()]


def scanned(
    objective: Objective,
    x: np.ndarray,
    space: Space,
    kinds: np.ndarray,
    width: np.ndarray,
    seconds: float,
    centre: float | None = None,
) -> np.ndarray:
    """The other local maxima on lines through `x`, whose height is `centre`, the highest first.

    A scale runs from far below its value to well above, and the rest across the prior. Where a
    line for each coordinate would cost too much, several share one.
    """
    moved, each = np.flatnonzero(kinds), objective.cost.value
    lines = np.array_split(moved, min(afford(seconds, 8 * each, 6, 200), len(moved)))
    centre = float(objective.values(x)) if centre is None else centre
    found = [(np.zeros(0), np.zeros((0, len(x))))]
    for line in lines:
        kind = kinds[line].max()
        count = afford(
            seconds / len(lines), each, FEWEST_PLACES[kind], 1000 if kind > SCALE else 24
        )
        levels, points = (np.arange(count)[:, None] + 0.5) / count, np.tile(x, (count, 1))
        across = space.neutral + 1.3 * width * ndtri(levels)
        scales = space.logarithmic & (kinds == SCALE)
        points[:, line] = np.where(scales, x + 12 * levels - 8, across)[:, line]
        values, split = objective.values(points), np.searchsorted(points[:, line[0]], x[line[0]])
        for side in (np.arange(split)[::-1], np.arange(split, count)):
            path = np.array([centre, *values[side], -np.inf])
            risen = path > np.minimum.accumulate(path) + VISIBLE
            top = side[(path[1:-1] >= np.maximum(path[:-2], path[2:])) & risen[1:-1]]
            found.append((values[top], points[top]))
    heights, places = map(np.concatenate, zip(*found, strict=True))
    return places[np.argsort(-heights)]
