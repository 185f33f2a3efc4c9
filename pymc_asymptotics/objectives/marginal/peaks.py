"""Every mode of each small block of latents, found by climbing and looking out along rays.

Arrays end with the axes `(point, block)`, and then with a block's own, padded to the largest.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data

STRIDE = 0.35  # along a ray, in asinh of the distance in widths: each look is 40% further out
NEGLIGIBLE = 25.0  # the fall in log-mass beyond which nothing counts
MOST_PEAKS = 8  # a ring or a periodic density has no last one


class Peaks(NamedTuple):
    """`root` squares to the inverse curvature. Where a block has fewer, `height` is -inf."""

    centre: np.ndarray
    height: np.ndarray
    root: np.ndarray
    log_volume: np.ndarray

    @property
    def log_mass(self) -> np.ndarray:
        return self.height + self.log_volume

    def taken(self, order: np.ndarray) -> Peaks:
        return Peaks(*(picked(x, order) for x in self))

    def joined(self, other: Peaks) -> Peaks:
        return Peaks(*map(np.concatenate, zip(self, other, strict=True)))


def picked(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each block's own choice along the first axis."""
    return np.take_along_axis(x, order.reshape(order.shape + (1,) * (x.ndim - order.ndim)), 0)


def times(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return matrix[..., 0] * x if x.shape[-1] == 1 else np.matvec(matrix, x)


class Landscape:
    """The density of each block of nonzero `sizes`, with the other latents held at `rest`."""

    def __init__(
        self,
        conditional: Conditional,
        sizes: np.ndarray,
        data: Data,
        theta: np.ndarray,
        rest: np.ndarray,
    ) -> None:
        self.blocks, self.sizes = conditional.blocks, sizes
        self.fixed, self.rest = (
            (*data, theta),
            np.broadcast_to(rest, (len(theta), conditional.size)),
        )
        self.real = np.arange(sizes.max()) < sizes[:, None]
        self._covered = covered = sizes[self.blocks.of_latent] > 0
        self._slot = covered * (self.blocks.of_latent * sizes.max() + self.blocks.position)
        self._source = np.zeros(self.real.shape, int)
        self._source.flat[self._slot[covered]] = np.flatnonzero(covered)
        self._run = self.blocks.program.given(*self.fixed)

    def by_block(self, u: np.ndarray) -> np.ndarray:
        return np.where(self.real, u[..., self._source], 0)

    def flat(self, x: np.ndarray) -> np.ndarray:
        u = x.reshape(*x.shape[:-2], -1)[..., self._slot]
        return u if self._covered.all() else np.where(self._covered, u, self.rest)

    def heights(self, x: np.ndarray) -> np.ndarray:
        values = self.blocks.totals(self._run(self.flat(x.reshape(-1, *x.shape[-3:]))))
        return np.where(values < np.inf, values, -np.inf).reshape(x.shape[:-1])

    @cached_property
    def _bends(self) -> Callable[..., list[np.ndarray]]:
        return self.blocks.second_order.given(*self.fixed)

    def _shape(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slope, and the curvature's eigenvalues and eigenvectors."""
        u, size = self.flat(x), x.shape[-1]
        found = [self._bends(u, 1.0 * (self.blocks.position == j)) for j in range(size)]
        slope = np.nan_to_num(self.by_block(found[0][1]), posinf=0, neginf=0)
        curvature = -np.stack([self.by_block(each[2]) for each in found], -1)
        usable = np.isfinite(curvature).all((-1, -2), keepdims=True)
        usable = usable & self.real[..., None] & self.real[:, None]
        curvature = np.where(usable, curvature, np.eye(size))
        if size == 1:
            return slope, curvature[..., 0], np.ones(curvature.shape)
        return slope, *np.linalg.eigh(curvature)

    def climbed(self, x: np.ndarray, live: np.ndarray, tolerance: float) -> Peaks:
        """Newton's method in every block at once, each with its own step length."""
        height = np.where(live, self.heights(x), -np.inf)
        live, length = np.isfinite(height), np.ones(height.shape)
        for _ in range(60):
            slope, bends, axes = self._shape(x)
            concave, bends = (bends > 0).all(-1), np.maximum(np.abs(bends), 1e-100)
            step = times(axes, times(axes.mT, slope) / bends)
            decrement = np.vecdot(step, slope)
            live &= ~concave | (decrement > tolerance)
            if not live.any():
                break
            # From a saddle, symmetry would never let go.
            step += (
                (~concave & (decrement < 1e-2))[..., None] * axes[..., 0] / bends[..., :1] ** 0.5
            )
            trying, before = live.copy(), height
            for attempt in range(12):
                trial = x + np.where(trying[..., None], length[..., None] * step, 0)
                value = self.heights(trial)
                better = trying & (value >= height - 1e-13 * (1 + np.abs(height)))
                x, height = np.where(better[..., None], trial, x), np.where(better, value, height)
                if not (trying := trying & ~better).any():
                    break
                length[trying] *= 0.3 if attempt < 3 else 0.03
            # A step that gains more than a parabola promises is descending an exponential.
            gain = height - before
            hurry = (gain > 0.6 * decrement) & (decrement > 4)
            length = np.where(hurry, 2 * length, np.minimum(10 * length, 1))
            live &= ~trying & (gain > 0)
        root = (axes / np.sqrt(bends)[..., None, :]) @ axes.mT
        return Peaks(x, height, root, -np.log(bends).sum(-1) / 2)

    def along(self, peaks: Peaks, ways: np.ndarray) -> np.ndarray:
        """`(stride, peak, ray, point, block)`: the heights on rays, until all hope is gone.

        Beyond a deep valley another mode may lie as far off as any block's is from zero.
        """
        centre, found = peaks.centre[:, None], np.isfinite(peaks.height)
        extent = np.where(found[..., None], np.abs(peaks.centre), 0).max((0, 2), keepdims=True)
        pace = (np.abs(ways) / (8 * extent[:, None] + 8)).max(-1)
        live, parts = found[:, None] & (pace > 0), list[np.ndarray]()
        floor = peaks.height[:, None] - NEGLIGIBLE
        while live.any() and len(parts) < 20:
            t = STRIDE * (6 * len(parts) + np.arange(1, 7)).reshape(-1, 1, 1, 1, 1)
            values = self.heights(centre + (np.sinh(t) * live)[..., None] * ways)
            parts.append(np.where(live, values, -np.inf))
            live = live & ((values[-1] + self.sizes * t[-1] > floor) | (np.sinh(t[-1]) * pace < 1))
        return np.concatenate(parts or [np.full((6, *live.shape), -np.inf)])

    def explored(
        self, starts: np.ndarray, directions: np.ndarray, tolerance: float
    ) -> tuple[Peaks, np.ndarray]:
        """The peaks by mass, and the heights along their rays in the whitened `directions`."""
        live = np.broadcast_to(self.sizes > 0, starts.shape[:-1])
        peaks = new = _distinct(self.climbed(starts, live, tolerance), 0)
        views: list[np.ndarray] = []
        while True:
            ways = times(new.root[:, None], directions)
            views.append(self.along(new, ways))
            starts, live = _bumps(peaks, new, ways, views[-1])
            if len(peaks.height) >= MOST_PEAKS or not live.any():
                break
            both = peaks.joined(self.climbed(starts, live, tolerance))
            if not np.isfinite((new := _distinct(both, len(peaks.height))).height).any():
                break
            peaks = peaks.joined(new)
        longest = max(map(len, views))
        view = np.hstack(
            [
                np.pad(each, [(0, longest - len(each)), *[(0, 0)] * 4], constant_values=-np.inf)
                for each in views
            ]
        )
        order = _by_mass(peaks.log_mass, peaks.log_mass.max(0))
        return peaks.taken(order), np.take_along_axis(view, order[None, :, None], 1)


def _by_mass(log_mass: np.ndarray, top: np.ndarray) -> np.ndarray:
    """The order of the peaks, without the places at which no block has one that counts."""
    count = (log_mass > top - NEGLIGIBLE).sum(0).max()
    return np.argsort(-log_mass, 0, kind="stable")[: np.clip(count, 1, MOST_PEAKS)]


def _distinct(peaks: Peaks, known: int) -> Peaks:
    """Those after the first `known` that repeat no earlier one."""
    height, widths = peaks.height.copy(), np.linalg.norm(peaks.root, axis=-1)
    for k in range(max(known, 1), len(height)):
        gaps = np.abs(peaks.centre[:k] - peaks.centre[k]) / np.minimum(widths[:k], widths[k])
        height[k][((gaps.max(-1) < 0.1) & np.isfinite(height[:k])).any(0)] = -np.inf
    peaks = peaks._replace(height=height)
    # One of no mass is kept too, as the view from it may show another.
    return peaks.taken(known + _by_mass(peaks.log_mass[known:], np.array(-np.inf)))


def _bumps(
    known: Peaks, origins: Peaks, ways: np.ndarray, view: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The highest local maxima on the rays that no known peak explains, and which are real."""
    shape = view.shape[-2:]
    # Far out, rounding makes ripples.
    bump = (view[1:-1] > view[:-2] + 1e-9 * np.abs(view[1:-1])) & (view[1:-1] >= view[2:])
    stride, peak, ray, point, block = at = np.nonzero(bump & np.isfinite(view[:-2]))
    offset = np.sinh(STRIDE * (stride + 2))[:, None] * ways[peak, ray, point, block]
    x, height = origins.centre[peak, point, block] + offset, view[1:-1][at]
    gaps = np.linalg.norm(known.centre[:, point, block] - x, axis=-1)
    near = gaps < STRIDE * np.linalg.norm(offset, axis=-1)
    fresh = np.flatnonzero(~(near & (known.height[:, point, block] >= height)).any(0))
    owner = (point * shape[1] + block)[fresh]
    order = np.lexsort((-height[fresh], owner))
    fresh, rank = fresh[order], np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    fresh, rank = fresh[rank < 4], rank[rank < 4]
    starts = np.repeat(known.centre[:1], rank.max(initial=0) + 1, 0)
    live = np.zeros(starts.shape[:-1], bool)
    starts[rank, point[fresh], block[fresh]] = x[fresh]
    live[rank, point[fresh], block[fresh]] = True
    return starts, live
