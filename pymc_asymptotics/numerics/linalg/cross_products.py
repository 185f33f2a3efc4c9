"""The product A' D A for a constant design A, as a linear map of D's values, and its transpose."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from pymc_asymptotics.numerics.linalg.colouring import Probes
from pymc_asymptotics.numerics.linalg.gram import (
    LARGEST_TABLE,
    ROWS_AT_ONCE,
    TABLE_BATCH,
    Gram,
    pair_table,
)
from pymc_asymptotics.numerics.linalg.segments import entries
from pymc_asymptotics.numerics.threads import LARGE, side_by_side

DENSE_SHARE = 1 / 8  # BLAS is about 64 times as fast for each pair of entries in a row
MOST_PAIRS = 100_000  # of entries in a row, which take some 10 ms to list

type Matrix = np.ndarray | sparse.csr_array


def is_dense(matrix: Matrix) -> bool:
    count = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    return bool(count > DENSE_SHARE * matrix.shape[0] * matrix.shape[1])


def triangular_factor(blocks: Sequence[Matrix]) -> np.ndarray:
    """R of the QR decomposition of the blocks side by side, which is never held whole."""
    width = sum(block.shape[1] for block in blocks)
    factor, step = np.zeros((width, width), order="F"), max(ROWS_AT_ONCE // 4, width)
    for start in range(0, blocks[0].shape[0], step):
        parts = (block[start : start + step] for block in blocks)
        piece = np.hstack([x if isinstance(x, np.ndarray) else x.toarray() for x in parts])
        factor = lapack.dtpqrt(0, min(width, 8 + width // 16), factor, piece, True, True)[0]
    return np.triu(factor)


def _pairs_of(
    design: sparse.csr_array, middle: tuple[np.ndarray, np.ndarray]
) -> tuple[Gram, sparse.csr_array]:
    """The pattern of A' D A, and the map from D's values to its own."""
    side = Probes(*entries(design), np.arange(design.nnz), np.zeros(design.shape[1], int))
    gram = Gram(middle, side, np.zeros(0, int), design.shape[0])
    shape = len(gram.rows), len(middle[0])
    return gram, sparse.csr_array((gram.pairs(design.data[None]), (gram.slot, gram.entry)), shape)


class CrossProducts:
    """The lower triangle of A' D A, as values at (`rows`, `columns`), for A = [`full`, `thin`].

    The symmetric D is given by its values at `middle` (both triangles, sorted by row).
    """

    def __init__(
        self, full: np.ndarray, thin: sparse.csr_array, middle: tuple[np.ndarray, np.ndarray]
    ) -> None:
        self.full, self.thin, self.middle = full, thin, middle
        (height, count), width = full.shape, thin.shape[1]
        self._diagonal, self._corner = len(middle[0]) == height, np.tril_indices(count)
        self._cells = self._corner[0] * count + self._corner[1]
        mixed, own = np.indices((width, count)).reshape(2, -1), self._thin_pattern()
        self.rows = np.concatenate([self._corner[0], count + mixed[0], count + own[0]])
        self.columns = np.concatenate([self._corner[1], mixed[1], count + own[1]])
        self._splits = np.cumsum([len(self._corner[0]), width * count])

    @property
    def work(self) -> float:
        """Estimated nanoseconds for each product of a batch."""
        if costs := self._table_costs:
            return min(costs.values()) + 2 * len(self.rows)
        count = self.full.shape[1]
        dense = len(self.middle[0]) * count * (1 + 0.05 * count) + self.thin.nnz * count
        return dense + self._pairs[1].nnz

    @cached_property
    def _table_costs(self) -> dict[str, float]:
        """Of the forms in which the whole map is small enough to be written out."""
        size, costs = len(self.middle[0]) * len(self.rows), {}
        if len(self.middle[0]) <= MOST_PAIRS:
            lengths = np.count_nonzero(self.full, axis=1) + np.diff(self.thin.indptr)
            if (pairs := lengths[self.middle[0]] @ (lengths[self.middle[1]] + 1) / 2) <= MOST_PAIRS:
                costs["sparse"] = float(pairs)
        return costs | ({"dense": 0.08 * size} if size <= LARGEST_TABLE else {})

    @cached_property
    def _table(self) -> Matrix:
        """The whole map, with a row for each of D's values."""
        design = sparse.hstack([sparse.csr_array(self.full), self.thin], format="csr")
        if min(self._table_costs, key=self._table_costs.__getitem__) == "dense":
            return pair_table(design.toarray(), self.middle, self.rows, self.columns)
        (gram, pairs), width = _pairs_of(design, self.middle), design.shape[1]
        order = np.argsort(keys := self.rows * width + self.columns)
        at = order[np.searchsorted(keys[order], gram.rows * width + gram.columns)]
        slots, sources = entries(pairs)
        return sparse.csr_array((pairs.data, (sources, at[slots])), (pairs.shape[1], len(keys)))

    @cached_property
    def _pairs(self) -> tuple[Gram, sparse.csr_array]:
        """The map from D to the thin columns' own products."""
        return _pairs_of(self.thin, self.middle)

    def _thin_pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return self._pairs[0].rows, self._pairs[0].columns

    def _with_full(self, d: np.ndarray) -> np.ndarray:
        full, (height, count) = self.full, self.full.shape
        if not count:
            return np.zeros(0)
        if self._diagonal:
            root = np.sqrt(-d)[:, None] if (d <= 0).all() else None

            def piece(start: int) -> np.ndarray:
                own = slice(start, start + ROWS_AT_ONCE)
                if root is None:
                    return full[own].T @ (d[own, None] * full[own])
                scaled = root[own] * full[own]
                return -(scaled.T @ scaled)  # BLAS halves the work for a matrix times itself

            pieces = side_by_side(piece, range(0, height, ROWS_AT_ONCE), full.size * count)
            corner = reduce(np.add, pieces)
            if not self.thin.shape[1]:
                return corner.take(self._cells)
            values = self.thin.data * np.repeat(d, np.diff(self.thin.indptr))
            weighted = sparse.csr_array(
                (values, self.thin.indices, self.thin.indptr), self.thin.shape
            )
            mixed = weighted.T @ full
        else:
            product = sparse.csr_array((d, self.middle), (height, height)) @ full
            corner, mixed = full.T @ product, self.thin.T @ product
        return np.concatenate([corner[self._corner], mixed.ravel()])

    def __call__(self, d: np.ndarray) -> np.ndarray:
        """For a batch along one first axis."""
        if len(d) >= TABLE_BATCH and self._table_costs:
            return np.ascontiguousarray(d @ self._table)
        return np.array([np.append(self._with_full(x), self._pairs[1] @ x) for x in d])

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """The derivative in D of the weighted sum of the values."""
        if len(weights) >= TABLE_BATCH and self._table_costs:
            return np.ascontiguousarray(weights @ self._table.T)
        return np.array([self._pull(x) for x in weights])

    def _pull(self, weights: np.ndarray) -> np.ndarray:
        lower, mixed, own = np.split(weights, self._splits)
        result, full, count = self._pairs[1].T @ own, self.full, self.full.shape[1]
        if not count:
            return result
        corner = np.zeros((count, count))
        corner.ravel()[self._cells] = lower

        def piece(start: int) -> np.ndarray:
            part = slice(start, start + ROWS_AT_ONCE)
            left, right = (part if self._diagonal else index[part] for index in self.middle)
            if full.size * count > LARGE:  # threads share this, and only NumPy lets go of the lock
                through = full[left] @ corner
            else:
                through = blas.dtrmm(1.0, corner.T, full[left].T).T
            if len(mixed):
                through += self.thin[left] @ mixed.reshape(-1, count)
            return np.vecdot(through, full[right])

        starts = range(0, len(result), ROWS_AT_ONCE)
        return result + np.concatenate([*side_by_side(piece, starts, len(result) * corner.size)])


class FixedCrossProducts(CrossProducts):
    """For a diagonal D that is always a multiple of `profile`, so that one entry tells it all."""

    def __init__(self, full: np.ndarray, thin: sparse.csr_array, profile: np.ndarray) -> None:
        self._pivot = int(np.abs(profile).argmax())
        profile = -profile / profile[self._pivot]
        self._own = sparse.tril(thin.T @ (sparse.diags_array(profile) @ thin), format="csr")
        super().__init__(full, thin, (np.arange(len(profile)),) * 2)
        self._values = -np.append(self._with_full(profile), self._own.data)
        self.full = full[:, :0].copy()  # the design is not needed again

    @property
    def work(self) -> float:
        return len(self._values)

    def _thin_pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return entries(self._own)

    def __call__(self, d: np.ndarray) -> np.ndarray:
        return d[:, self._pivot, None] * self._values

    def pull(self, weights: np.ndarray) -> np.ndarray:
        result = np.zeros((len(weights), len(self.full)))
        result[:, self._pivot] = weights @ self._values
        return result
