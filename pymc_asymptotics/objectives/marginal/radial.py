"""Quadrature for small blocks with several modes or heavy tails.

Each mode takes the points nearest to it, and they are integrated along rays from it: a
spherical-radial rule (Monahan and Genz, 1997). On a ray the distance is a sinh, which resolves a
peak and a long tail alike, and the nodes of Clenshaw and Curtis (1960) double until they agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.objectives.marginal.conditional import Conditional, Data, Mode
from pymc_asymptotics.objectives.marginal.marginal import LOOSE, Marginal
from pymc_asymptotics.objectives.marginal.peaks import (
    NEGLIGIBLE,
    STRIDE,
    Landscape,
    Peaks,
    picked,
    times,
)
from pymc_asymptotics.objectives.marginal.quadrature import Precision, Quadrature, covered_sizes

# By the size of the largest block, from the default up: the rays in a circle (a line has two).
ORDERS = {1: (64, 256, 1024), 2: (16, 32, 64, 128), 3: (10, 16, 24)}
NODES_PER_ORDER = 2  # the most on a ray
FINEST_SLOPE = 5e-3  # in sds: closer agreement is not worth four times the nodes
# Between a rule and its half, whose error is about the root of its own: for fits, and for draws.
AGREEMENT, ROUGH_AGREEMENT = 2e-5, 1e-2
BULK = 6.0  # the fall in log-density within which a block's shape matters to Laplace's method


@cache
def _sphere(order: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Directions `(ray, size, position)` and their shares of the sphere's area `(ray, size)`."""
    count = {1: 2, 2: order, 3: order**2 // 2}[largest]
    ways, areas = np.zeros((count, 4, 3)), np.zeros((count, 4))
    ways[:2, 1, 0], areas[:2, 1] = (1, -1), 1
    angles = 2 * np.pi * np.arange(count) / count
    ways[:, 2, 0], ways[:, 2, 1], areas[:, 2] = np.cos(angles), np.sin(angles), 2 * np.pi / count
    if largest == 3:
        z, weights = np.repeat(np.polynomial.legendre.leggauss(order // 2), order, 1)
        angles, radius = angles * (order // 2), np.sqrt(1 - z**2)
        ways[:, 3] = np.column_stack([radius * np.cos(angles), radius * np.sin(angles), z])
        areas[:, 3] = weights * 2 * np.pi / order
    return ways[..., :largest], areas


@cache
def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count + 1` nodes on [0, 1], and their weights."""
    angles, k = np.pi * np.arange(count + 1) / count, np.arange(1, count // 2 + 1)
    terms = np.where(2 * k == count, 1, 2) / (4 * k**2 - 1)
    weights = (1 - np.cos(2 * np.outer(angles, k)) @ terms) / count
    weights[[0, -1]] /= 2
    return (1 - np.cos(angles)) / 2, weights


@dataclass(frozen=True)
class Survey(Mode):
    """A mode in which each small block is at its heaviest peak, with all the other peaks."""

    landscape: Landscape
    peaks: Peaks
    view: np.ndarray
    directions: np.ndarray
    areas: np.ndarray
    agreement: float
    most_nodes: int

    @cached_property
    def ways(self) -> np.ndarray:
        return times(self.peaks.root[:, None], self.directions)

    @cached_property
    def ends(self) -> np.ndarray:
        """`(peak, ray, point, block)`: where a ray's mass ends, or another peak is nearer."""
        peaks, t = self.peaks, STRIDE * np.arange(1, len(self.view) + 1).reshape(-1, 1, 1, 1, 1)
        counts = peaks.log_mass > peaks.log_mass[0] - NEGLIGIBLE
        widths, limit = np.linalg.norm(peaks.root[0], axis=-1), np.array(np.inf)
        for centre, real in zip(peaks.centre, counts, strict=True):
            gap = ((centre - peaks.centre) / widths)[:, None]
            closing = 2 * np.vecdot(self.ways / widths, gap)
            halfway = np.where(real & (closing > 0), np.vecdot(gap, gap) / closing, np.inf)
            limit = np.minimum(limit, np.arcsinh(halfway))
        mass = self.view + peaks.log_volume[:, None] + self.landscape.sizes * t
        last = (t * ((mass > peaks.log_mass[0] - NEGLIGIBLE) & (t < limit))).max(0)
        return np.minimum(last + STRIDE, limit) * (counts[:, None] & (self.areas > 0))

    def points(self, t: np.ndarray) -> np.ndarray:
        return self.peaks.centre[:, None] + np.sinh(t)[..., None] * self.ways

    def _integrand(self, nodes: np.ndarray) -> np.ndarray:
        t, peaks = np.multiply.outer(nodes, self.ends), self.peaks
        scale = (peaks.log_volume - peaks.log_mass[0])[:, None]
        values = np.exp(self.landscape.heights(self.points(t)) + scale) * np.cosh(t)
        if self.directions.shape[-1] > 1:
            values *= np.sinh(t) ** (self.landscape.sizes - 1)
        return np.where(self.ends > 0, values * (self.ends * self.areas), 0)

    @cached_property
    def parts(self) -> np.ndarray:
        """`(node, peak, ray, point, block)`: the integral's terms, over the first peak's mass."""
        count, values = 16, self._integrand(_clenshaw_curtis(16)[0])
        while count < self.most_nodes:
            rays = np.tensordot(_clenshaw_curtis(count)[1], values, 1)
            half = np.tensordot(_clenshaw_curtis(count // 2)[1], values[::2], 1)
            if not (np.abs(rays - half).sum((0, 1)) > self.agreement * rays.sum((0, 1))).any():
                break
            count, known, values = 2 * count, values, np.empty((2 * count + 1, *values.shape[1:]))
            values[::2], values[1::2] = known, self._integrand(_clenshaw_curtis(count)[0][1::2])
        return values * _clenshaw_curtis(count)[1].reshape(-1, 1, 1, 1, 1)

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """All points `(node, point, block, position)`, and their shares of each block's mass."""
        x = self.points(np.multiply.outer(_clenshaw_curtis(len(self.parts) - 1)[0], self.ends))
        parts = self.parts.reshape(-1, *self.parts.shape[-2:])
        parts = np.where(self.landscape.sizes > 0, parts, 1)
        return x.reshape(-1, *x.shape[-3:]), parts / parts.sum(0)

    @property
    def log_concave(self) -> bool:
        """Whether every block has one peak that matters, and bends down throughout its bulk."""
        peaks, view = self.peaks, self.view[:, 0]
        if (peaks.log_mass[1:] > peaks.log_mass[0] - BULK).any():
            return False
        fall = np.concatenate([np.zeros(view[:1].shape), peaks.height[0] - view])
        steps = np.diff(np.sinh(STRIDE * np.arange(len(fall)))).reshape(-1, 1, 1, 1)
        slopes = np.diff(fall, axis=0) / steps
        return not ((slopes[1:] < slopes[:-1] - 1e-3) & (fall[2:] < BULK)).any()


class RadialQuadrature(Quadrature):
    """`anchors` are values of the latents, given the parameters, at which a narrow mode may lie."""

    ladders = ORDERS

    def __init__(
        self, conditional: Conditional, order: int | None = None, anchors: Sequence[Variable] = ()
    ) -> None:
        super().__init__(conditional)
        self.order, self.anchors = order or ORDERS[self.largest][0], anchors
        self._anchors = conditional.context.program(anchors) if anchors else None
        ways, areas = _sphere(self.order, self.largest)
        self._directions, self._areas = ways[:, None, self._sizes], areas[:, None, self._sizes]
        nodes = 100 * len(ways)
        self.seconds = nodes * (self.blocks.program.seconds + 5e-8 * conditional.size)
        self.overhead = 40 * self.blocks.program.overhead + 2e-3
        self.chunk = max(min(2**19 // (nodes * conditional.size), conditional.chunk), 1)

    def with_order(self, order: int) -> RadialQuadrature:
        return RadialQuadrature(self.conditional, order, self.anchors)

    def on(self, conditional: Conditional) -> RadialQuadrature:
        same = covered_sizes(conditional).max() == self.largest
        return RadialQuadrature(conditional, self.order if same else None, self.anchors)

    def settled(
        self, marginal: Marginal, x: np.ndarray, root: np.ndarray, precision: Precision
    ) -> tuple[Quadrature, np.ndarray]:
        return super().settled(marginal, x, root, Precision(max(precision.slope, FINEST_SLOPE), 0))

    def solve(
        self, data: Data, theta: np.ndarray, starts: Sequence[np.ndarray], tolerance: float
    ) -> Survey:
        conditional, rest = self.conditional, starts[-1]
        anchors = self._anchors(*data, theta, rest) if self._anchors else []
        landscape = Landscape(conditional, self._sizes, data, theta, rest)
        # A remembered start would make the peaks that are found depend on history.
        each = np.array([np.broadcast_to(u, landscape.rest.shape) for u in anchors or [rest]])
        peaks, view = landscape.explored(
            landscape.by_block(each), self._directions, max(tolerance, 1e-16)
        )
        top = landscape.flat(peaks.centre[0])
        starts = [np.where(self.approximate, u, top) for u in starts]
        mode = conditional.solve(
            data, theta, starts if self.approximate.any() else starts[:1], tolerance
        )
        return Survey(
            **vars(mode),
            landscape=landscape,
            peaks=peaks,
            view=view,
            directions=self._directions,
            areas=self._areas,
            agreement=ROUGH_AGREEMENT if tolerance >= LOOSE else AGREEMENT,
            most_nodes=NODES_PER_ORDER * self.order,
        )

    def log_ratios(self, mode: Mode) -> np.ndarray:
        assert isinstance(mode, Survey)
        exact = np.log(mode.parts.sum((0, 1, 2))) + mode.peaks.log_mass[0]
        rough = mode.landscape.heights(mode.landscape.by_block(mode.u))
        rough -= self.blocks.by_latent(np.log(mode.factor.diagonal / np.sqrt(2 * np.pi)))
        return np.where(self._sizes > 0, exact - rough, 0)

    def gradient(self, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(mode, Survey)
        x, shares = mode.nodes
        u = np.where(self.approximate, mode.u, mode.landscape.flat(x))
        return self.log_ratios(mode), self._mean_gradient(mode, shares, u.__getitem__)

    def draw(self, mode: Mode, rng: np.random.Generator) -> np.ndarray:
        """A node by its share, moved off the grid by a few steps of Metropolis's method."""
        assert isinstance(mode, Survey)
        (x, shares), landscape, peaks = mode.nodes, mode.landscape, mode.peaks
        chosen = (shares.cumsum(0)[:-1] < rng.random(shares.shape[1:])).sum(0)
        x = picked(x, chosen[None])[0]
        height, found = landscape.heights(x), np.isfinite(peaks.height).sum(0)
        for _ in range(8):
            root = picked(peaks.root, (rng.random(found.shape) * found).astype(int)[None])[0]
            trial = x + times(root, rng.standard_normal(x.shape)) / 2
            value = landscape.heights(trial)
            moved = value - height > -rng.exponential(size=height.shape)
            x, height = np.where(moved[..., None], trial, x), np.where(moved, value, height)
        return np.where(np.isfinite(mode.value)[:, None], landscape.flat(x), np.nan)
