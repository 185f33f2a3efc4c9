"""Sparse LDL' for a batch of matrices with one pattern.

Each level eliminates a set of unconnected nodes at once, so a level is a few array operations for
the whole batch; what remains after the last is dense and goes to LAPACK. Random intercepts take one
level, and a random walk of length n about log2(n).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.numerics.linalg import dense
from pymc_asymptotics.numerics.linalg.colouring import independent_set
from pymc_asymptotics.numerics.linalg.segments import Summer, expand

MAX_DENSE = 6000
MAX_PAIRS = 150_000_000


class TooMuchFillError(Exception):
    """The factor would not fit the limits above."""


class Level(ABC):
    """Pivots `nodes`. Edge e, kept at `slot[e]`, joins `nodes[owner[e]]` to `neighbour[e]`."""

    def __init__(
        self, nodes: np.ndarray, owner: np.ndarray, neighbour: np.ndarray, slot: np.ndarray
    ):
        self.nodes, self.owner, self.neighbour, self.slot = nodes, owner, neighbour, slot
        self.by_owner = Summer(owner, len(nodes))
        self.touched, self.local = np.unique(neighbour, return_inverse=True)
        self.by_neighbour = Summer(self.local, len(self.touched))

    @abstractmethod
    def update(self, work: np.ndarray, edges: np.ndarray, multipliers: np.ndarray) -> None:
        """Subtract this level's Schur complement."""

    @abstractmethod
    def inverse_times(self, inverse: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """For each edge, the later nodes' inverse times its pivot's multipliers."""


class SparseLevel(Level):
    """Works through the pairs of edges that share a pivot."""

    def link(self, first: np.ndarray, second: np.ndarray, target: np.ndarray) -> None:
        self.first, self.second, self.target = first, second, target
        self.changed, position = np.unique(target, return_inverse=True)
        self.by_target = Summer(position, len(self.changed))

    def update(self, work: np.ndarray, edges: np.ndarray, multipliers: np.ndarray) -> None:
        products = edges.take(self.first, -1) * multipliers.take(self.second, -1)
        work[..., self.changed] -= self.by_target(products)

    @cached_property
    def _by_edge(self) -> tuple[Summer, Summer]:
        return Summer(self.first, len(self.slot)), Summer(self.second, len(self.slot))

    def inverse_times(self, inverse: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        shared = inverse.take(self.target, -1) * np.where(self.first == self.second, 0.5, 1)
        by_first, by_second = self._by_edge
        forward = by_first(shared * multipliers.take(self.second, -1))
        return forward + by_second(shared * multipliers.take(self.first, -1))


class BorderLevel(Level):
    """Fills in all its neighbours, as in crossed effects, so a matrix product does the work."""

    def link(self, block: np.ndarray) -> None:
        self.block, self.lower = block, np.tril_indices(len(block))
        self.cell = self.owner * len(block) + self.local

    def _dense(self, edges: np.ndarray) -> np.ndarray:
        dense = np.zeros((*edges.shape[:-1], len(self.nodes) * len(self.block)))
        dense[..., self.cell] = edges
        return dense.reshape(*edges.shape[:-1], len(self.nodes), len(self.block))

    def update(self, work: np.ndarray, edges: np.ndarray, multipliers: np.ndarray) -> None:
        product = self._dense(edges).mT @ self._dense(multipliers)
        work[..., self.block[self.lower]] -= product[..., *self.lower]

    def inverse_times(self, inverse: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        product = self._dense(multipliers) @ inverse.take(self.block, -1)
        return product.reshape(*product.shape[:-2], -1).take(self.cell, -1)


class Elimination:
    """The symbolic factorisation of a symmetric pattern, given by one triangle's entries."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        self.size = self.slots = size  # slot i holds diagonal entry i
        self._keys, self._slot = np.zeros(0, int), np.zeros(0, int)
        self.entry_slot = self._slots_of(rows, columns)
        self.levels: list[Level] = []
        self.work = 0.0
        alive = np.ones(size, bool)
        while alive.any() and self._add_level(alive):
            pass
        self.tail = np.flatnonzero(alive)
        if len(self.tail) > MAX_DENSE:
            raise TooMuchFillError
        self.tail_block, self.calls = self._block(self.tail), len(self.levels)
        self.work += size + len(self.tail) ** 2 * (1 + len(self.tail) / 300)

    def _slots_of(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Where the entries (a, b) are kept; new edges are given new slots."""
        off = a != b
        keys, which = np.unique(
            (np.maximum(a, b) * self.size + np.minimum(a, b))[off], return_inverse=True
        )
        at = np.searchsorted(self._keys, keys)
        new = np.append(self._keys, -1)[at] != keys
        found = np.append(self._slot, 0)[at]
        found[new] = self.slots + np.arange(new.sum())
        self.slots += int(new.sum())
        self._keys = np.insert(self._keys, at[new], keys[new])
        self._slot = np.insert(self._slot, at[new], found[new])
        slots = a.copy()
        slots[off] = found[which]
        return slots

    def _block(self, nodes: np.ndarray) -> np.ndarray:
        a, b = np.meshgrid(nodes, nodes)
        return self._slots_of(a.ravel(), b.ravel()).reshape(a.shape)

    def _add_level(self, alive: np.ndarray) -> bool:
        """Eliminate some nodes of low degree, unless what is left is better off dense."""
        high, low = np.divmod(self._keys, self.size)
        rows, columns = np.concatenate([high, low]), np.concatenate([low, high])
        degree, left = np.bincount(rows, minlength=self.size), int(alive.sum())
        limit = max(np.median(degree[alive]) * 2, 2)
        chosen = independent_set(rows, columns, np.where(alive & (degree <= limit), degree, np.inf))
        nodes, pairs = np.flatnonzero(chosen), float(np.square(degree[chosen]).sum()) / 2
        saved = (left**2 - (left - len(nodes)) ** 2) * (1 + left / 200)
        if 3 * pairs > saved + 200 and len(nodes) < left / 2:
            return False
        own = np.flatnonzero(chosen[rows])
        own = own[np.argsort(rows[own], kind="stable")]
        edges = nodes, np.searchsorted(nodes, rows[own]), columns[own], np.tile(self._slot, 2)[own]
        kept = ~chosen[high] & ~chosen[low]
        self._keys, self._slot = self._keys[kept], self._slot[kept]
        alive[nodes] = False
        border = len(np.unique(columns[own]))
        dense_work = len(nodes) * border * (1 + border / 100)
        level: Level
        if dense_work < 2 * pairs and 8 < border <= MAX_DENSE and border**2 < 8 * pairs:
            level = BorderLevel(*edges)
            level.link(self._block(level.touched))
        else:
            if self.work + pairs > MAX_PAIRS:
                raise TooMuchFillError
            level = SparseLevel(*edges)
            starts = (np.cumsum(degree[chosen]) - degree[chosen])[level.owner]
            first, second = expand(starts, np.arange(len(own)) - starts + 1)
            level.link(
                first, second, self._slots_of(level.neighbour[first], level.neighbour[second])
            )
        self.levels.append(level)
        self.work += min(2 * pairs, dense_work) + 2 * len(own)
        return True

    def factor(self, values: np.ndarray, ridge: np.ndarray | None = None) -> LevelFactor:
        """`values` are at the pattern's entries; `ridge` is added to the diagonal."""
        work = np.zeros((*values.shape[:-1], self.slots))
        work[..., self.entry_slot] = values
        if ridge is not None:
            work[..., : self.size] += ridge
        diagonal, multipliers = np.empty((*values.shape[:-1], self.size)), []
        for level in self.levels:
            pivots, edges = work.take(level.nodes, -1), work.take(level.slot, -1)
            diagonal[..., level.nodes] = np.sqrt(np.where(pivots > 0, pivots, np.nan))
            multipliers.append(edges / pivots.take(level.owner, -1))
            if len(level.slot):
                level.update(work, edges, multipliers[-1])
        tail = (
            dense.cholesky(work.take(self.tail_block, -1))
            if len(self.tail)
            else work[..., :0, None]
        )
        diagonal[..., self.tail] = np.diagonal(tail, axis1=-2, axis2=-1)
        return LevelFactor(self, diagonal, multipliers, tail)


@dataclass
class LevelFactor:
    """A `cholesky.Factor` as the multipliers of each level and a dense tail."""

    plan: Elimination
    diagonal: np.ndarray
    multipliers: list[np.ndarray]
    tail: np.ndarray

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """C^-1 b."""
        plan, shape = self.plan, np.broadcast_shapes(b.shape, self.diagonal.shape)
        b = np.array(np.broadcast_to(b, shape))
        for level, multipliers in zip(plan.levels, self.multipliers, strict=True):
            if len(level.slot):
                sources = b.take(level.nodes[level.owner], -1)
                b[..., level.touched] -= level.by_neighbour(multipliers * sources)
        z = b / self.diagonal
        if len(plan.tail):
            z[..., plan.tail] = dense.solve_triangular(self.tail, b[..., plan.tail, None], True)[
                ..., 0
            ]
        return z

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """C'^-1 z, which has covariance A^-1 if z is standard normal."""
        plan, x = self.plan, z / self.diagonal
        if len(plan.tail):
            x[..., plan.tail] = dense.solve_triangular(
                self.tail.mT, z[..., plan.tail, None], False
            )[..., 0]
        for level, multipliers in zip(plan.levels[::-1], self.multipliers[::-1], strict=True):
            if len(level.slot):
                x[..., level.nodes] -= level.by_owner(multipliers * x.take(level.neighbour, -1))
        return x

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(b))

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """By the recurrences of Takahashi, Fagan and Chin (1973)."""
        plan = self.plan
        inverse = np.zeros((*self.diagonal.shape[:-1], plan.slots))
        if len(plan.tail):
            inverse[..., plan.tail_block] = dense.cholesky_inverse(self.tail)
        for level, multipliers in zip(plan.levels[::-1], self.multipliers[::-1], strict=True):
            inverse[..., level.nodes] = self.diagonal.take(level.nodes, -1) ** -2
            if len(level.slot):
                pulled = level.inverse_times(inverse, multipliers)
                inverse[..., level.slot] = -pulled
                inverse[..., level.nodes] += level.by_owner(multipliers * pulled)
        return inverse[..., : plan.size], inverse.take(plan.entry_slot, -1)
