"""Adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994) for the small blocks of latents."""

import itertools
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_asymptotics.objectives.marginal.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal.marginal import Integrator, Marginal

# Nodes in each dimension, by the size of the largest block covered: the default, and the choices.
NODES = {1: 25, 2: 11, 3: 6}
LADDERS = {1: (5, 9, 15, 25, 50, 100, 200), 2: (4, 7, 11, 20, 32), 3: (3, 4, 6, 9, 13)}


class Precision(NamedTuple):
    """`slope` is in sds, and `cheap` the estimated seconds an integral not worth saving."""

    slope: float
    cheap: float = 0.002


def covered_sizes(conditional: Conditional) -> np.ndarray:
    """Each block's size, or 0 if it is too large for quadrature."""
    sizes = conditional.blocks.sizes
    return sizes * np.isin(sizes, list(NODES))


@cache
def _rules(order: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes `(node, size, position)` and log-weights `(node, size)` for blocks of every size.

    All blocks share each evaluation, so the smaller ones get finer rules for nothing.
    """
    count = order**largest
    nodes, weights = np.zeros((count, largest + 1, largest)), np.zeros((count, largest + 1))
    weights[0, 0] = 1
    for size in range(1, largest + 1):
        each = min(int(count ** (1 / size) + 1e-9), LADDERS[size][-1])
        points, masses = np.polynomial.hermite_e.hermegauss(each)
        grid = np.array([*itertools.product(range(each), repeat=size)])
        nodes[: len(grid), size, :size] = points[grid]
        weights[: len(grid), size] = (masses / masses.sum())[grid].prod(1)
    with np.errstate(divide="ignore"):
        return nodes, np.log(weights)


class Quadrature(Integrator):
    """Blocks too large for it are left to Laplace's method."""

    ladders: Mapping[int, tuple[int, ...]] = LADDERS

    def __init__(self, conditional: Conditional, order: int | None = None) -> None:
        super().__init__(conditional)
        self.blocks, self._sizes = conditional.blocks, covered_sizes(conditional)
        self.largest, self.approximate = self._sizes.max(), self._sizes[self.blocks.of_latent] == 0
        self.order = order or NODES[self.largest]
        self._nodes, self._log_weights = _rules(self.order, self.largest)
        self.seconds = 1.5 * len(self._nodes) * self.blocks.program.seconds
        self.name = "adaptive quadrature" + " and Laplace's method" * bool(self.approximate.any())

    def with_order(self, order: int) -> Quadrature:
        return Quadrature(self.conditional, order)

    def on(self, conditional: Conditional) -> Quadrature:
        same = covered_sizes(conditional).max() == self.largest
        return Quadrature(conditional, self.order if same else None)

    def settled(
        self, marginal: Marginal, x: np.ndarray, root: np.ndarray, precision: Precision
    ) -> tuple[Quadrature, np.ndarray]:
        """The first rule whose slopes along `root` the next one confirms, and those slopes."""
        ladder = self.ladders[self.largest]
        if self.seconds < 1.5 * precision.cheap:
            ladder = ladder[ladder.index(self.order) :]
        rule = self.with_order(ladder[0])
        slopes = marginal.with_integrator(rule).gradients(x)[1] @ root
        for order in ladder[1:]:
            finer = self.with_order(order)
            checked = marginal.with_integrator(finer).gradients(x)[1] @ root
            if not np.abs(checked - slopes).max(initial=0) > precision.slope:
                break
            rule, slopes = finer, checked
        return rule, slopes

    @property
    def exhausted(self) -> bool:
        """Whether this is the finest rule, so that none has confirmed it."""
        return self.order == self.ladders[self.largest][-1]

    def _pieces(self, mode: Mode, count: int) -> list[slice]:
        step = max(2 * self.blocks.program.chunk // len(mode.u), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def _points(self, mode: Mode, piece: slice) -> tuple[np.ndarray, np.ndarray]:
        blocks = self.blocks
        z = self._nodes[piece, self._sizes[blocks.of_latent], blocks.position * ~self.approximate]
        return z[:, None], mode.u + mode.factor.unwhiten(z[:, None])

    def _terms(self, mode: Mode) -> np.ndarray:
        """`(node, point, block)`: each node's part of the integral over Laplace's value."""
        blocks, run = self.blocks, self.blocks.program.given(*mode.data, mode.theta)
        top, parts = blocks.totals(run(mode.u)), []
        for piece in self._pieces(mode, len(self._nodes)):
            z, u = self._points(mode, piece)
            parts.append(blocks.totals(run(u)) - top + blocks.by_latent(z**2) / 2)
        terms = np.exp(np.concatenate(parts) + self._log_weights[:, None, self._sizes])
        return np.where(np.isnan(terms), 0, terms)

    def log_ratios(self, mode: Mode) -> np.ndarray:
        return np.log(self._terms(mode).sum(0))

    def gradient(self, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
        terms = self._terms(mode)
        total = terms.sum(0)
        slope = self._mean_gradient(mode, terms / total, lambda piece: self._points(mode, piece)[1])
        return np.log(total), slope

    def _mean_gradient(
        self, mode: Mode, shares: np.ndarray, points: Callable[[slice], np.ndarray]
    ) -> np.ndarray:
        """The gradient is the conditional mean of the joint density's (Fisher's identity)."""
        shares = np.pad(shares, [(0, 0), (0, 0), (0, 1)], constant_values=1 / len(shares))
        run = self.blocks.weighted_gradient.given(*mode.data, mode.theta)
        total = np.zeros(mode.theta.shape)
        for piece in self._pieces(mode, len(shares)):
            # A node of no weight may lie where the density is undefined.
            used = shares[piece][..., self.blocks.of_latent] > 1e-200
            u = np.where(used, points(piece), mode.u)
            total += run(u, shares[piece])[1].sum(0)
        if self.approximate.any():  # what their determinant adds to their density at the mode
            total += self.conditional.marginal_gradient(mode, self.approximate)
            total -= run(mode.u, np.ones(shares.shape[1:]))[1]
        return total
