"""Latents in small independent blocks, integrated out by adaptive Gauss-Hermite quadrature."""

import itertools
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from pymc_asymptotics.numerics.objective import Cost, defined
from pymc_asymptotics.objectives.marginal.blocks import Blocks
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.marginal.marginal import Marginal

# Nodes in each dimension, by the size of the largest block: the default, and the choices.
NODES = {1: 25, 2: 11, 3: 6}
LADDERS = {1: (5, 9, 15, 25, 50, 100, 200), 2: (4, 7, 11, 20, 32), 3: (3, 4, 6, 9, 13)}


class Precision(NamedTuple):
    """`slope` is in sds, and `cheap` the estimated seconds an integral not worth saving."""

    slope: float
    cheap: float = 0.002


class Quadrature(Marginal):
    def __init__(self, marginal: Marginal, blocks: Blocks, order: int | None = None) -> None:
        vars(self).update(vars(marginal))
        self.blocks, self.order = blocks, order or NODES[blocks.largest]
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.order)
        grid = np.array([*itertools.product(range(len(nodes)), repeat=blocks.largest)])
        self._nodes, self._log_weights = nodes[grid], np.log(weights / weights.sum())[grid].sum(1)

    @classmethod
    def settled(
        cls,
        marginal: Marginal,
        blocks: Blocks,
        x: np.ndarray,
        root: np.ndarray,
        precision: Precision,
    ) -> tuple[Self, np.ndarray]:
        """The first rule whose slopes along `root` the next confirms at `x`, and those slopes."""
        usual, ladder = NODES[blocks.largest], LADDERS[blocks.largest]
        if usual**blocks.largest * blocks.program.seconds < precision.cheap:
            ladder = ladder[ladder.index(usual) :]
        rule = cls(marginal, blocks, ladder[0])
        mode = marginal.mode(x)
        slopes = rule._value_and_gradient(mode)[0, 1:] @ root
        for order in ladder[1:]:
            finer = cls(marginal, blocks, order)
            checked = finer._value_and_gradient(mode)[0, 1:] @ root
            if not np.abs(checked - slopes).max(initial=0) > precision.slope:
                break
            rule, slopes = finer, checked
        return rule, slopes

    @property
    def exhausted(self) -> bool:
        """Whether this is the finest rule, so that none has confirmed it."""
        return self.order == LADDERS[self.blocks.largest][-1]

    @property
    def cost(self) -> Cost:
        base, extra = super().cost, len(self._nodes) * 1.5 * self.blocks.program.seconds
        return replace(base, value=base.value + extra, hessian=base.hessian + 8 * self.size * extra)

    def _pieces(self, mode: Mode) -> list[slice]:
        step = max(2 * self.blocks.program.chunk // len(mode.u), 1)
        return [slice(start, start + step) for start in range(0, len(self._nodes), step)]

    def _points(self, mode: Mode, piece: slice) -> tuple[np.ndarray, np.ndarray]:
        z = self._nodes[piece, self.blocks.position][:, None]
        return z, mode.u + mode.factor.spread(z)

    def log_terms(self, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
        """The log of each block's integral over Laplace's value, and each node's share of it."""
        blocks, run = self.blocks, self.blocks.program.given(*mode.data, mode.theta)
        top, parts = blocks.totals(run(mode.u)), []
        for piece in self._pieces(mode):
            z, u = self._points(mode, piece)
            parts.append(blocks.totals(run(u)) - top + blocks.by_latent(z**2) / 2)
        terms = np.exp(np.concatenate(parts) + self._log_weights[:, None, None])
        terms[np.isnan(terms)] = 0
        return np.log(terms.sum(0)), terms / terms.sum(0)

    def _value(self, mode: Mode) -> np.ndarray:
        return defined(mode.marginal + self.log_terms(mode)[0].sum(-1))

    def _value_and_gradient(self, mode: Mode) -> np.ndarray:
        """The gradient is the conditional mean of the joint density's (Fisher's identity)."""
        gains, shares = self.log_terms(mode)
        shares = np.pad(shares, [(0, 0), (0, 0), (0, 1)], constant_values=1 / len(shares))
        run = self.blocks.weighted_slope.given(*mode.data, mode.theta)
        total = np.zeros(mode.theta.shape)
        for piece in self._pieces(mode):
            # A node of no weight may lie where the density is undefined.
            used = shares[piece][..., self.blocks.of_latent] > 1e-200
            u = np.where(used, self._points(mode, piece)[1], mode.u)
            total += run(u, shares[piece])[1].sum(0)
        return np.column_stack([defined(mode.marginal + gains.sum(-1)), total])
