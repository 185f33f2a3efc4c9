"""Rough ascents from many starts, to see where another maximum may be."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior
from pymc_asymptotics.numerics.optimize.scans import VISIBLE
from pymc_asymptotics.numerics.optimize.starts import OSCILLATING, SCALE, scanned
from pymc_asymptotics.numerics.sampling.proposal import Normal

FEWEST_ASCENTS = 8
FAR_SOLVE = 8  # how much longer latents take to solve for, far from where they were last known


@dataclass(frozen=True)
class Search:
    """Where to look. What takes time to make is a function, since most searches never need it.

    `kinds` says what each coordinate may hide, and `width` is the prior's. `seeds(x, root, count)`
    are starts around a maximum. `subsample(seconds)` is the objective on enough of the data to
    cut a job that long down to size, and its share of them. A `guided` search keeps the first,
    and `priors` says whether they are part of the objective.
    """

    kinds: np.ndarray
    width: Callable[[], np.ndarray]
    seeds: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    subsample: Callable[[float], tuple[Objective, float]]
    starts: int | None = None
    guided: bool = False
    priors: bool = True


def basin(search: Search) -> float:
    """The sds within which ascents return to a maximum. Curvature says little of steps or waves."""
    return 0.3 if search.kinds.max() == OSCILLATING else 1.5 + 0.5 * np.sqrt(len(search.kinds))


def rough_ascents(
    objective: Objective,
    share: float,
    best: Optimum,
    space: Space,
    search: Search,
    count: int,
    seconds: float,
) -> np.ndarray:
    """Where ascents end that do not lead back to `best`. They all go in one batch."""
    cost, kinds, size = objective.cost, search.kinds, objective.size
    x = best.x if best.regular else interior(best, space)
    scales = np.flatnonzero(space.logarithmic & (kinds >= SCALE))
    width = np.ones(size)
    if len(scales) < np.count_nonzero(kinds) or count:
        width = 2 * np.abs(x - space.neutral) + 3 * np.linalg.norm(best.root, axis=1)
        width = search.width() if count or search.priors or not best.regular else width
    height = best.value if best.regular and share == 1 else None
    starts = scanned(objective, x, space, kinds, width, seconds / 5, height)[:6]
    each = 20 * cost.gradient + 2e-7 * size**2
    scales = scales[: afford(seconds - 15 * cost.call, 2 * each, 0, 4 * (not count) or 2)]
    if not (count or len(starts) or len(scales)):
        return starts
    root = (
        best.root / np.sqrt(share)
        if best.regular
        else np.diag(np.minimum(widths(objective.values, x, 0.5), search.width()))
    )

    def ascents(
        frame: Normal, z: np.ndarray, steps: int, held: np.ndarray | None = None
    ) -> np.ndarray:
        def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, g = Slice(objective, frame.mean, root).gradients(z)
            return values, g if held is None else g - np.vecdot(g, held[rows])[:, None] * held[rows]

        return ascend_together(
            gradients, z, steps, 10.0, 1e-2, returning if frame is home and held is None else None
        )[0]

    def returning(z: np.ndarray, g: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(z, axis=1)
        straight = np.linalg.norm(z + g, axis=1) < 0.3 * distance
        return (
            (distance < basin(search)) | (straight & (kinds.max() < OSCILLATING))
        ) & best.regular

    home = Normal(x, root)
    if share < 1 and best.regular:  # the subsample's own maximum is a few of its sds away
        home = Normal(home.place(ascents(Normal(x, root), np.zeros((1, size)), 10)[0]), root)
    z, whitened = home.whiten(starts), Slice(objective, home.mean, root)
    if len(scales):  # a scale is held far below and far above its value, while the rest adjust
        ways, offsets = np.tile(root[scales], (2, 1)), np.repeat([-5, 2], len(scales))
        held = ways / np.linalg.norm(ways, axis=1, keepdims=True)
        moved = home.mean + np.eye(size)[np.tile(scales, 2)] * offsets[:, None]
        ends = home.place(ascents(home, home.whiten(moved), 6, held))
        # Beside an edge an ascent crawls, so each starts from the top of the way back.
        back = np.linspace(0, 1, 7)[:, None, None] * (home.mean - moved)
        path = objective.values(ends + back)
        tops = np.argmax(np.diff(path, axis=0, append=-np.inf) < -VISIBLE, 0)
        z = np.vstack([z, home.whiten(ends + back[tops, np.arange(len(ends))])])
    if count:
        seeds = home.whiten(search.seeds(x, root, count))
        seeds = seeds[~returning(seeds / 2, np.inf * seeds)]
        afforded = count if search.starts else afford(seconds, each, FEWEST_ASCENTS, count)
        # A start from which the way home is not all uphill probably belongs to another maximum.
        far = cost.value * (1 if objective.exact else FAR_SOLVE)
        rest = seeds[afforded:][: afford(seconds, 3 * far, FEWEST_ASCENTS // 2, count)]
        path = whitened.values(np.multiply.outer([1, 0.65, 0.3], rest))
        dips = (np.diff(path, axis=0) < 0).any(0)
        z = np.vstack(
            [z, seeds[:afforded], rest[dips][np.argsort(-path[0, dips])][: afforded // 2]]
        )
    if not len(z := z[~returning(z, np.inf * z)]):
        return home.place(z)
    z = ascents(home, z, afford(seconds, cost.call, 20, 40))
    return home.place(z[~returning(z, whitened.gradients(z)[1])])
