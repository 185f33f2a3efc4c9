"""Index arithmetic for ragged arrays, along the last axis of a batch."""

import math

import numpy as np
from scipy import sparse

LONG_RUN = 6  # neighbours with one target, from which summing in place beats a sparse product


def _runs(targets: np.ndarray) -> np.ndarray:
    """Where each target begins; nothing unless they are in order."""
    steps = np.diff(targets, prepend=-1)
    return np.flatnonzero(steps) if steps.min() >= 0 else steps[:0]


class Summer:
    """Adds element i of the last axis into position `targets[i]` of a new one."""

    def __init__(self, targets: np.ndarray, size: int) -> None:
        self.size, self.count = size, len(targets)
        self._where: slice | np.ndarray | None = None
        self._runs: np.ndarray | None = None
        if not self.count:
            self._where = targets
        elif self.count >= LONG_RUN * size and len(runs := _runs(targets)) == size:
            self._runs = runs
        elif np.all(np.diff(targets) > 0):
            unbroken = targets[-1] - targets[0] + 1 == self.count
            self._where = slice(targets[0], targets[-1] + 1) if unbroken else targets
        else:
            columns = np.ones(self.count), targets, np.arange(self.count + 1)
            self._matrix = sparse.csc_array(columns, shape=(size, self.count)).tocsr()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        batch = values.shape[:-1]
        if self._runs is not None:
            return np.add.reduceat(values, self._runs, -1, values.dtype)
        if isinstance(self._where, slice) and self.count == self.size:
            return values
        if self._where is not None:
            total = np.zeros((*batch, self.size), values.dtype)
            total[..., self._where] = values
            return total
        rows = values.reshape(math.prod(batch), self.count)
        if self.count > 4000 and len(rows):  # transposing would cost more than the loop
            total = np.array([self._matrix @ row for row in rows])
        else:
            total = (self._matrix @ rows.T).T
        return total.reshape(*batch, self.size).astype(values.dtype, copy=False)


def expand(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All positions in the given ranges: which range each is in, and the position itself."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(lengths) + lengths)[owner]


def pattern_of(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A boolean matrix with sorted entries."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def entries(pattern: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the stored entries, in storage order."""
    rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    return rows, pattern.indices.astype(np.int64)
