"""The interface of a sparse Cholesky factorisation, for a batch of matrices with one pattern."""

from typing import Protocol

import numpy as np

from pymc_asymptotics.numerics.linalg.elimination import Elimination


class Factor(Protocol):
    """A = C C'. `diagonal` is C's, and holds a NaN wherever A is not positive definite."""

    diagonal: np.ndarray

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """C^-1 b."""

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """C'^-1 z, which has covariance A^-1 if z is standard normal."""

    def solve(self, b: np.ndarray) -> np.ndarray:
        """A^-1 b."""

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """A^-1 on its diagonal, and at the entries of the pattern."""


class SparseCholesky(Protocol):
    """An analysed pattern. A factor takes `work` multiply-adds in `calls`, and holds `slots`."""

    work: float
    calls: int
    slots: int

    def factor(self, values: np.ndarray, ridge: np.ndarray | None = None) -> Factor:
        """`values` are at the pattern's entries; `ridge` is added to the diagonal."""


def sparse_cholesky(rows: np.ndarray, columns: np.ndarray, size: int) -> SparseCholesky:
    """The backend for a symmetric pattern, given by one triangle's entries."""
    return Elimination(rows, columns, size)
