"""Sparse LDL' for a batch of matrices with one pattern.

Each level eliminates a set of unconnected nodes at once, so a level is a few array operations for
the whole batch. Random intercepts take one level, and a random walk of length n about log2(n). What
remains after the last is the tail, which goes to LAPACK: whole, or in fronts if it is a field.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_asymptotics.numerics.linalg import dense
from pymc_asymptotics.numerics.linalg.colouring import independent_set
from pymc_asymptotics.numerics.linalg.fronts import FrontFactor, Fronts
from pymc_asymptotics.numerics.linalg.segments import Summer, expand
from pymc_asymptotics.numerics.linalg.tree import Tree

MAX_DENSE = 10_000
MAX_PAIRS = 150_000_000
MAX_ENTRIES = 400_000_000  # of the fronts' panels and indices
FEW_NODES = 200  # up to here, even a dense factor takes less time than finding an order
MANY_PAIRS = 10_000  # from here, a level repays building sparse matrices at each call


class TooMuchFillError(Exception):
    """The factor would not fit the limits above."""


class Level(ABC):
    """Pivots `nodes`. Edge e, kept at `slot[e]`, joins `nodes[owner[e]]` to `neighbour[e]`."""

    def __init__(
        self, nodes: np.ndarray, owner: np.ndarray, neighbour: np.ndarray, slot: np.ndarray
    ):
        self.nodes, self.owner, self.neighbour, self.slot = nodes, owner, neighbour, slot
        self.by_owner = Summer(owner, len(nodes))
        self.first_edge = np.searchsorted(owner, np.arange(len(nodes) + 1))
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


class LongLevel(Level):
    """The same pairs as a sparse matrix with a row for each edge, which needs no sorting."""

    def link(self, first: np.ndarray, second: np.ndarray, target: np.ndarray) -> None:
        self.second, self.target = second, target
        self.starts = np.searchsorted(first, np.arange(len(self.slot) + 1))

    def update(self, work: np.ndarray, edges: np.ndarray, multipliers: np.ndarray) -> None:
        shape = work.shape[-1], len(self.slot)
        for index in np.ndindex(work.shape[:-1]):
            pairs = multipliers[index].take(self.second), self.target, self.starts
            work[index] -= sparse.csc_array(pairs, shape) @ edges[index]

    def inverse_times(self, inverse: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        result = -inverse.take(self.neighbour, -1) * multipliers  # both triangles hold the diagonal
        for index in np.ndindex(result.shape[:-1]):
            pairs = inverse[index].take(self.target), self.second, self.starts
            lower = sparse.csr_array(pairs, (len(self.slot),) * 2)
            result[index] += lower @ multipliers[index] + lower.T @ multipliers[index]
        return result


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
        tree = self._add_levels(alive)
        self.tail = np.flatnonzero(alive)
        self.fronts: Fronts | None = None
        self.calls, self.work = len(self.levels), self.work + size
        if len(self.tail) <= FEW_NODES:
            self.tail_slots = self._block(self.tail)
            self.work += len(self.tail) ** 2 * (1 + len(self.tail) / 300)
        else:
            self.tail_slots = np.append(self.tail, self._slot)
            self.fronts = self._fronts(alive, tree)
            self.work += self.fronts.work + len(self.tail_slots)
        self.stored, self.edges = self.slots, sum(len(level.slot) for level in self.levels)
        self.slots += self.fronts.slots if self.fronts else 0
        del self._keys, self._slot

    def _remaining(self, alive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges that are left, between nodes numbered among the living."""
        number, (high, low) = np.cumsum(alive) - 1, np.divmod(self._keys, self.size)
        return number[high], number[low]

    def _tree(self, alive: np.ndarray) -> Tree | None:
        """Unless so much is filled in that no order could help."""
        left = int(alive.sum())
        return Tree(*self._remaining(alive), left) if 8 * len(self._keys) < left**2 else None

    def _fronts(self, alive: np.ndarray, tree: Tree | None) -> Fronts:
        nodes = np.arange(len(self.tail))
        order, widths, borders = nodes, np.array([len(nodes)]), np.zeros(1, int)
        if tree is not None:
            order, widths, borders = np.argsort(np.argsort(tree.order)), tree.widths, tree.borders
        entries = widths @ (widths + borders) + borders @ borders / 2
        if (widths + borders).max() > MAX_DENSE or entries > MAX_ENTRIES:
            raise TooMuchFillError
        high, low = self._remaining(alive)
        return Fronts(np.append(nodes, high), np.append(nodes, low), order, widths)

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

    def _pair_slots(self, level: Level, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Where the pairs' products go. If many coincide, a table finds them without sorting."""
        border = len(level.touched)
        if border**2 > 4 * len(first):
            return self._slots_of(level.neighbour[first], level.neighbour[second])
        cells, table = level.local[first] * border + level.local[second], np.zeros(border**2, int)
        table[cells] = 1
        used = np.flatnonzero(table)
        table[used] = self._slots_of(level.touched[used // border], level.touched[used % border])
        return table[cells]

    def _edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those that are left, in both directions, and each node's degree."""
        high, low = np.divmod(self._keys, self.size)
        rows, columns = np.concatenate([high, low]), np.concatenate([low, high])
        return rows, columns, np.bincount(rows, minlength=self.size)

    def _add_levels(self, alive: np.ndarray) -> Tree | None:
        """Eliminate nodes of low degree, until what is left is better off dense or in fronts."""
        compared = False
        while left := int(alive.sum()):
            rows, columns, degree = edges = self._edges()
            low = alive & (degree <= max(np.median(degree[alive]) * 2, 2))
            chosen = independent_set(rows, columns, np.where(low, degree, np.inf))
            count, pairs = int(chosen.sum()), float(np.square(degree[chosen]).sum()) / 2
            saved = (left**2 - (left - count) ** 2) * (1 + left / 200)
            stop = 3 * pairs > saved + 200 and count < left / 2
            # Any order would begin with most of the nodes, or with those that add no edges.
            plain = count >= left / 2 or pairs <= 1.5 * degree[chosen].sum()
            if left > FEW_NODES and (stop or not (plain or compared)):
                tree, compared = self._tree(alive), True
                # A pair takes 6 ns, and levels make up to thrice the pairs of the tree's order.
                if tree and (stop or 9 * np.square(tree.counts, dtype=float).sum() > tree.work):
                    nodes = np.flatnonzero(alive)
                    for leaves in tree.leaves:
                        chosen = np.bincount(nodes[leaves], minlength=self.size) > 0
                        self._add_level(alive, chosen, *self._edges(), filling=False)
                    return tree
            if stop:
                break
            self._add_level(alive, chosen, *edges, filling=True)
        return None

    def _add_level(
        self,
        alive: np.ndarray,
        chosen: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        degree: np.ndarray,
        filling: bool,
    ) -> None:
        """With `filling`, it may join all the neighbours of the `chosen`, if that is quicker."""
        nodes, pairs = np.flatnonzero(chosen), float(np.square(degree[chosen]).sum()) / 2
        own = np.flatnonzero(chosen[rows])
        own = own[np.argsort(rows[own], kind="stable")]
        edges = nodes, np.searchsorted(nodes, rows[own]), columns[own], np.tile(self._slot, 2)[own]
        kept = ~(chosen[rows] | chosen[columns])[: len(self._keys)]
        self._keys, self._slot = self._keys[kept], self._slot[kept]
        alive[nodes] = False
        border = np.count_nonzero(np.bincount(columns[own]))
        dense_work = len(nodes) * border * (1 + border / 100)
        level: Level
        if filling and dense_work < 2 * pairs and 8 < border <= MAX_DENSE and border**2 < 8 * pairs:
            level = BorderLevel(*edges)
            level.link(self._block(level.touched))
        else:
            if self.work + pairs > MAX_PAIRS:
                raise TooMuchFillError
            level = (LongLevel if pairs > max(MANY_PAIRS, self.slots / 20) else SparseLevel)(*edges)
            starts = (np.cumsum(degree[chosen]) - degree[chosen])[level.owner]
            first, second = expand(starts, np.arange(len(own)) - starts + 1)
            level.link(first, second, self._pair_slots(level, first, second))
        self.levels.append(level)
        self.work += min(2 * pairs, dense_work) + 2 * len(own)

    def factor(self, values: np.ndarray, ridge: np.ndarray | None = None) -> LevelFactor:
        """`values` are at the pattern's entries; `ridge` is added to the diagonal."""
        work = np.zeros((*values.shape[:-1], self.stored))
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
        values = work.take(self.tail_slots, -1)
        tail = self.fronts.factor(values) if self.fronts else DenseFactor(values)
        diagonal[..., self.tail] = tail.diagonal
        return LevelFactor(self, diagonal, multipliers, tail)


class DenseFactor:
    """A small tail, whose operations a batch can share."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.lower = dense.cholesky(matrix) if matrix.size else matrix
        self.diagonal = np.diagonal(self.lower, axis1=-2, axis2=-1)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        return dense.solve_triangular(self.lower, b[..., None], True)[..., 0]

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        return dense.solve_triangular(self.lower.mT, z[..., None], False)[..., 0]

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        inverse = dense.cholesky_inverse(self.lower)
        return np.diagonal(inverse, axis1=-2, axis2=-1), inverse


@dataclass
class LevelFactor:
    """A `cholesky.Factor` as the multipliers of each level and the tail's factor."""

    plan: Elimination
    diagonal: np.ndarray
    multipliers: list[np.ndarray]
    tail: DenseFactor | FrontFactor

    @cached_property
    def _matrices(self) -> list[tuple[Level, sparse.csr_array, sparse.csc_array]]:
        """A lone factor's multipliers, from each level's pivots to its neighbours and back."""
        matrices = []
        for level, multipliers in zip(self.plan.levels, self.multipliers, strict=True):
            shape = len(level.nodes), len(level.touched)
            matrix = sparse.csr_array((multipliers.ravel(), level.local, level.first_edge), shape)
            matrices.append((level, matrix, matrix.T))
        return matrices

    def _by_columns(self, b: np.ndarray) -> bool:
        """Do sparse products repay their set-up? They spare a value for each edge and column."""
        plan = self.plan
        return (
            self.diagonal.size == plan.size
            and b.size * plan.edges > MANY_PAIRS * plan.size * plan.calls
        )

    def _swept(self, b: np.ndarray, forward: bool, backward: bool) -> np.ndarray:
        shape, tail = np.broadcast_shapes(b.shape, self.diagonal.shape), self.plan.tail
        x = np.array(b.reshape(-1, shape[-1]).T, float, order="C")
        for level, _, matrix in self._matrices if forward else ():
            x[level.touched] -= matrix @ x.take(level.nodes, 0)
        rest = x.take(tail, 0).T.reshape(*shape[:-1], len(tail))
        x /= self.diagonal.reshape(-1, 1) ** (forward + backward)
        if len(tail):
            rest = self.tail.whiten(rest) if forward else rest
            x[tail] = (self.tail.unwhiten(rest) if backward else rest).reshape(-1, len(tail)).T
        for level, matrix, _ in self._matrices[::-1] if backward else ():
            x[level.nodes] -= matrix @ x.take(level.touched, 0)
        return np.ascontiguousarray(x.T).reshape(shape)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """C^-1 b."""
        if self._by_columns(b):
            return self._swept(b, forward=True, backward=False)
        plan, shape = self.plan, np.broadcast_shapes(b.shape, self.diagonal.shape)
        b = np.array(np.broadcast_to(b, shape))
        for level, multipliers in zip(plan.levels, self.multipliers, strict=True):
            if len(level.slot):
                sources = b.take(level.nodes[level.owner], -1)
                b[..., level.touched] -= level.by_neighbour(multipliers * sources)
        z = b / self.diagonal
        if len(plan.tail):
            z[..., plan.tail] = self.tail.whiten(b.take(plan.tail, -1))
        return z

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """C'^-1 z, which has covariance A^-1 if z is standard normal."""
        if self._by_columns(z):
            return self._swept(z, forward=False, backward=True)
        plan, x = self.plan, z / self.diagonal
        if len(plan.tail):
            x[..., plan.tail] = self.tail.unwhiten(z.take(plan.tail, -1))
        for level, multipliers in zip(plan.levels[::-1], self.multipliers[::-1], strict=True):
            if len(level.slot):
                x[..., level.nodes] -= level.by_owner(multipliers * x.take(level.neighbour, -1))
        return x

    def solve(self, b: np.ndarray) -> np.ndarray:
        if self._by_columns(b):
            return self._swept(b, forward=True, backward=True)
        return self.unwhiten(self.whiten(b))

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """By the recurrences of Takahashi, Fagan and Chin (1973)."""
        plan = self.plan
        inverse = np.zeros((*self.diagonal.shape[:-1], plan.stored))
        if len(plan.tail):
            inverse[..., plan.tail_slots] = self.tail.selected_inverse()[1]
        for level, multipliers in zip(plan.levels[::-1], self.multipliers[::-1], strict=True):
            inverse[..., level.nodes] = self.diagonal.take(level.nodes, -1) ** -2
            if len(level.slot):
                pulled = level.inverse_times(inverse, multipliers)
                inverse[..., level.slot] = -pulled
                inverse[..., level.nodes] += level.by_owner(multipliers * pulled)
        return inverse[..., : plan.size], inverse.take(plan.entry_slot, -1)
