"""The product J' D J on a fixed pattern, and its derivative, for a batch of matrices."""

from functools import cached_property

import numpy as np

from pymc_asymptotics.numerics.linalg.colouring import Probes
from pymc_asymptotics.numerics.linalg.segments import Summer, expand
from pymc_asymptotics.numerics.threads import side_by_side, threads_for

ROWS_AT_ONCE = 2048
FEW_HUBS = 8
LARGEST_TABLE = 2**20  # elements; a larger one is read from memory more slowly than it is remade
TABLE_BATCH = 4  # points, from which one product with a table beats a product for each


def pair_table(
    design: np.ndarray, middle: tuple[np.ndarray, np.ndarray], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The matrix that takes D's values at `middle` to those of A' D A at (`rows`, `columns`)."""
    return design[middle[0]].take(rows, 1) * design[middle[1]].take(columns, 1)


class Gram:
    """The lower triangle of J' D J, as values at (`rows`, `columns`).

    D is given by its values at `middle` (both triangles, sorted by row). J is given as the
    products `(..., probe, row)` of `side`, whose first probes are its `full` columns.
    """

    def __init__(
        self, middle: tuple[np.ndarray, np.ndarray], side: Probes, full: np.ndarray, height: int
    ) -> None:
        self.middle, self.side, self.full, self.height = middle, side, full, height
        self.width = width = len(side.colours)
        left, right = middle
        self.diagonal = len(left) == height and np.array_equal(left, right)
        lengths = np.bincount(side.rows, minlength=height)
        starts = np.cumsum(lengths) - lengths
        entry, first = expand(starts[left], lengths[left])
        again, second = expand(starts[right[entry]], lengths[right[entry]])
        entry, first = entry[again], first[again]
        lower = side.columns[first] >= side.columns[second]
        self.entry, first, second = entry[lower], first[lower], second[lower]
        self.first, self.second = side.source[first], side.source[second]
        keys = side.columns[first] * width + side.columns[second]
        keys, self.slot = np.unique(keys, return_inverse=True)
        self.thin, self.thin_of = np.unique(side.columns, return_inverse=True)
        self.corner = np.tril_indices(len(full))
        self.splits = np.cumsum([len(keys), len(full) * len(self.thin)])
        mixed = np.repeat(full, len(self.thin)), np.tile(self.thin, len(full))
        self.rows = np.concatenate([keys // width, np.maximum(*mixed), full[self.corner[0]]])
        self.columns = np.concatenate([keys % width, np.minimum(*mixed), full[self.corner[1]]])
        self._by_slot = Summer(self.slot, len(keys))
        self._by_thin = Summer(self.thin_of, len(self.thin))
        self._by_left = Summer(left, height)
        self._crowded = not self.diagonal and height**2 < 16 * len(left)  # D is as good as dense
        self._constant: np.ndarray | None = None

    def tabulate(self, j: np.ndarray) -> bool:
        """Note that J is always `j`, and say if batches will then use a table of its pairs."""
        if len(self.full) and len(self.middle[0]) * len(self.rows) <= LARGEST_TABLE:
            self._constant = j
        return self._constant is not None

    @cached_property
    def _table(self) -> np.ndarray:
        j, side = np.reshape(self._constant, (-1, self.height)), self.side  # type: ignore[arg-type]
        design = np.zeros((self.height, self.width))
        design[:, self.full] = j[: len(self.full)].T
        design[side.rows, side.columns] = j.take(side.source)
        return pair_table(design, self.middle, self.rows, self.columns)

    @property
    def work(self) -> float:
        """Estimated nanoseconds for each product of a batch."""
        count, entries = len(self.full), len(self.middle[0])
        if self._constant is not None:
            return 0.08 * entries * len(self.rows)
        if self._crowded:
            weighing = self.height**2 * (1 + 0.1 * count) * bool(count)
        else:
            weighing = 3 * count * (entries + len(self.side.rows))
        return 5 * len(self.entry) + weighing + 0.05 * self.height * count**2

    @cached_property
    def _arrow(self) -> tuple[np.ndarray, ...] | None:
        """D as its diagonal and a few full rows, which is what a scale or a shape gives it."""
        left, right = self.middle
        degree = np.bincount(left, minlength=self.height)
        rank = degree * self.height + np.arange(self.height)
        own = np.flatnonzero(rank[left] > rank[right])
        hubs, row = np.unique(left[own], return_inverse=True)
        diagonal = np.flatnonzero(left == right)
        if len(hubs) > FEW_HUBS or len(diagonal) < self.height:
            return None
        return diagonal, hubs, own, row * self.height + right[own]

    def _arrow_product(self, d: np.ndarray, full: np.ndarray) -> np.ndarray:
        diagonal, hubs, own, cells = self._arrow or ()
        rows = np.zeros((*d.shape[:-1], len(hubs) * self.height))
        rows[..., cells] = d.take(own, -1)
        rows = rows.reshape(*d.shape[:-1], len(hubs), self.height)
        product = full[..., hubs] @ (rows @ full.mT)
        product, d = product + product.mT, d.take(diagonal, -1)

        def piece(start: int) -> np.ndarray:
            # It stays in the cache, whereas a whole weighted copy is as large as the data.
            columns, weights = (
                x[..., start : start + ROWS_AT_ONCE] for x in (full, d[..., None, :])
            )
            if (weights <= 0).all():  # BLAS halves the work for a matrix times its own transpose
                scaled = columns * np.sqrt(-weights)
                return -(scaled @ scaled.mT)
            return (columns * weights) @ columns.mT

        starts = range(0, self.height, ROWS_AT_ONCE)
        return sum(side_by_side(piece, starts, product.size * self.height), product)

    def _middle_times(self, d: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.diagonal:
            return d[..., None, :] * columns
        if self._crowded:
            matrix = np.zeros((*d.shape[:-1], self.height, self.height))
            matrix[..., *self.middle] = d
            return columns @ matrix.mT
        return self._by_left(d[..., None, :] * columns.take(self.middle[1], -1))

    def pairs(self, j: np.ndarray) -> np.ndarray:
        """The part of the product that depends on J alone."""
        flat = j.reshape(*j.shape[:-2], -1)
        return flat.take(self.first, -1) * flat.take(self.second, -1)

    def __call__(self, d: np.ndarray, j: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        if j is self._constant and len(d) >= TABLE_BATCH:
            return d @ self._table
        thin = self._by_slot(d.take(self.entry, -1) * pairs)
        if not len(self.full):
            return thin
        full = j[..., : len(self.full), :]
        if not len(self.thin) and self._arrow is not None:
            return self._arrow_product(d, full)[..., *self.corner]
        weighted = self._middle_times(d, full)
        values = j.reshape(*j.shape[:-2], 1, -1).take(self.side.source, -1)
        mixed = self._by_thin(weighted.take(self.side.rows, -1) * values)
        with threads_for(weighted.size * len(self.full)):
            corner = (full @ weighted.mT)[..., *self.corner]
        return np.concatenate([thin, mixed.reshape(*mixed.shape[:-2], -1), corner], -1)

    @cached_property
    def _adjoint_summers(self) -> tuple[Summer, ...]:
        size = self.side.count * self.height
        return (
            Summer(self.entry, len(self.middle[0])),
            Summer(self.side.rows, self.height),
            *(Summer(at, size) for at in (self.first, self.second, self.side.source)),
        )

    def pull_middle(self, inverse: np.ndarray, j: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The derivative in D of trace(S J' D J), for a symmetric S given like the product."""
        if j is self._constant and len(inverse) >= TABLE_BATCH:
            return (inverse * np.where(self.rows == self.columns, 1.0, 2.0)) @ self._table.T
        thin, through = self._spread(inverse, j)
        result = self._adjoint_summers[0](thin * pairs)
        if through is not None and self._crowded:
            result = result + (through.mT @ j[..., : len(self.full), :])[..., *self.middle]
        elif through is not None:
            left, right = (slice(None),) * 2 if self.diagonal else self.middle
            full = j[..., : len(self.full), :]
            result = result + (through[..., left] * full[..., right]).sum(-2)
        return result

    def pull_side(self, inverse: np.ndarray, d: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The derivative in J of the same trace, laid out like `j`."""
        _, _, by_first, by_second, by_source = self._adjoint_summers
        thin, through = self._spread(inverse, j)
        flat, thin = j.reshape(*j.shape[:-2], -1), thin * d.take(self.entry, -1)
        result = by_first(thin * flat.take(self.second, -1))
        result = result + by_second(thin * flat.take(self.first, -1))
        shape = (*result.shape[:-1], *j.shape[-2:])
        if through is None:
            return result.reshape(shape)
        mixed, corner = self._blocks(inverse)
        weighted = self._middle_times(d, j[..., : len(self.full), :])
        result = result + by_source((mixed * weighted.take(self.side.rows, -1)).sum(-2))
        result = result.reshape(shape)
        result[..., : len(self.full), :] += corner @ weighted + self._middle_times(d, through)
        return result

    def _blocks(self, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, mixed, lower = np.split(inverse, self.splits, -1)
        batch, count = inverse.shape[:-1], len(self.full)
        corner = np.zeros((*batch, count, count))
        corner[..., *self.corner] = corner[..., *self.corner[::-1]] = lower
        return 2 * mixed.reshape(*batch, count, len(self.thin)).take(self.thin_of, -1), corner

    def _spread(self, inverse: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        own = slice(self.splits[0])
        twice = np.where(self.rows[own] == self.columns[own], 1.0, 2.0)
        thin = (inverse[..., own] * twice).take(self.slot, -1)
        if not len(self.full):
            return thin, None
        mixed, corner = self._blocks(inverse)
        values = j.reshape(*j.shape[:-2], 1, -1).take(self.side.source, -1)
        return thin, corner @ j[..., : len(self.full), :] + self._adjoint_summers[1](mixed * values)
