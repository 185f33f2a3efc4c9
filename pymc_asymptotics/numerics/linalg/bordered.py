"""The factor of a sparse matrix plus the low-rank term that a few long sums add to it.

With sums s = A u as extra variables, a quadratic form in (u, s) has a sparse matrix with a border,
[[S, B'], [B, D]]. In u alone it is H = S + A'B + B'A + A'DA, which is dense and is never formed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.numerics.linalg import dense
from pymc_asymptotics.numerics.linalg.cholesky import Factor, sparse_cholesky

SMALL_PIVOT = 1e-8  # of its diagonal entry: half the digits are lost, so other pins are tried
DEPENDENT = 1e-13  # what rounding leaves of a vector in the span of others


class BorderedCholesky:
    """A `SparseCholesky` of H. Its values are those of the bordered pattern, then the rows of A.

    S alone is singular for an intrinsic prior. So one node for each sum is pinned, by doubling its
    diagonal entry, and the low-rank term takes the pins out again. `typical` is one value of A.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, typical: np.ndarray) -> None:
        self.count, self.size = count, size = typical.shape
        high, low = np.maximum(rows, columns), np.minimum(rows, columns)
        self.entries, self.inside = len(rows), np.flatnonzero(high < size)
        self.border = np.flatnonzero(high >= size)
        self.cells = high[self.border] - size, low[self.border]
        self.coupled = np.unique(self.cells[0][self.cells[1] < size])  # the rows of B in use
        self.rows, self.columns = rows, columns = high[self.inside], low[self.inside]
        self.on_diagonal = np.flatnonzero(rows == columns)
        self.sparse = sparse_cholesky(rows, columns, size)
        self.pins = _pivots(typical * (1 + np.bincount(np.r_[rows, columns], minlength=size)))
        owners = np.r_[np.arange(count), np.arange(count), self.coupled]
        reads = (typical != 0) | ~typical.any(1, keepdims=True)
        self.shares = (reads / reads.sum(1, keepdims=True))[owners]
        rank = len(owners)
        self.work = self.sparse.work + rank * (self.sparse.slots + rank * size)
        self.calls, self.slots = self.sparse.calls + rank + 2, self.sparse.slots + rank * size

    def factor(self, values: np.ndarray, ridge: np.ndarray | None = None) -> BorderedFactor:
        batch, count, size = values.shape[:-1], self.count, self.size
        sums = values[..., self.entries :].reshape(*batch, count, size)
        border = np.zeros((*batch, count, size + count))
        border[..., *self.cells] = values.take(self.border, -1)
        base, pins = self._pinned(values.take(self.inside, -1), ridge, sums)
        # H = base + U' M U. The sums come first, so a stiff penalty stays in the leading entries.
        vectors = np.concatenate([sums, pins, border[..., self.coupled, :size]], -2)
        rank = vectors.shape[-2]
        middle, corner = np.zeros((*batch, rank, rank)), border[..., size:]
        middle[..., :count, :count] = corner + np.tril(corner, -1).mT
        held, partners = np.arange(count, 2 * count), np.arange(2 * count, rank)
        middle[..., held, held] = -1
        middle[..., self.coupled, partners] = middle[..., partners, self.coupled] = 1
        basis, weights = _orthonormal(np.moveaxis(base.whiten(np.moveaxis(vectors, -2, 0)), 0, -2))
        root = dense.cholesky(np.eye(rank) + weights @ middle @ weights.mT)
        # Each sum's part of the determinant is spread over the nodes that it reads.
        stretch = np.exp(np.log(np.diagonal(root, axis1=-2, axis2=-1)) @ self.shares)
        inverse = dense.solve_triangular(root, np.broadcast_to(np.eye(rank), root.shape), True)
        return BorderedFactor(self, base.diagonal * stretch, base, basis, weights, middle, inverse)

    def _pinned(
        self, values: np.ndarray, ridge: np.ndarray | None, sums: np.ndarray
    ) -> tuple[Factor, np.ndarray]:
        """The factor of S + P'P, and P."""
        scale = np.zeros((*values.shape[:-1], self.size))
        scale[..., self.rows[self.on_diagonal]] = np.abs(values.take(self.on_diagonal, -1))
        scale, ridge = np.where(scale > 0, scale, 1), 0 * scale if ridge is None else ridge

        def attempt(nodes: np.ndarray) -> tuple[Factor, np.ndarray, np.ndarray]:
            pins = (nodes[..., None] == np.arange(self.size)) * scale[..., None, :]
            factor = self.sparse.factor(values, ridge + pins.sum(-2))
            return factor, np.sqrt(pins), (factor.diagonal**2 / scale).min(-1) > SMALL_PIVOT

        factor, pins, sound = attempt(self.pins)
        if not sound.all():  # a step of inverse iteration shows where S is singular
            nearby = self.sparse.factor(values, ridge + SMALL_PIVOT * scale)
            if (retry := ~sound & np.isfinite(nearby.diagonal.sum(-1))).any():
                loose = np.moveaxis(nearby.solve(np.moveaxis(sums, -2, 0)) * scale**0.5, 0, -2)
                factor, pins, _ = attempt(np.where(retry[..., None], _pivots(loose), self.pins))
        return factor, pins


def _pivots(vectors: np.ndarray) -> np.ndarray:
    """A column for each row, as Gaussian elimination picks them."""
    vectors, found = np.array(vectors), []
    for k in range(vectors.shape[-2]):
        found.append(np.abs(vectors[..., k, :]).argmax(-1))
        column = np.take_along_axis(vectors, found[-1][..., None, None], -1)
        pivot = column[..., [k], :]
        vectors -= column / np.where(pivot, pivot, 1) * vectors[..., [k], :]
    return np.stack(found, -1)


def _orthonormal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows Q and a triangle R with `vectors` = R'Q; a dependent vector gives a row of zeros.

    Gram-Schmidt, run twice, keeps independent blocks of nodes apart, which reflections would not.
    """
    rank = vectors.shape[-2]
    basis, weights = np.zeros(vectors.shape), np.zeros((*vectors.shape[:-1], rank))
    for k in range(rank):
        left, earlier = vectors[..., k, :], basis[..., :k, :]
        floor = DEPENDENT * np.sqrt(np.vecdot(left, left))
        for _ in range(2 * bool(k)):
            along = np.matvec(earlier, left)
            left = left - np.vecmat(along, earlier)
            weights[..., :k, k] += along
        weights[..., k, k] = length = np.sqrt(np.vecdot(left, left))
        basis[..., k, :] = left / np.where(length > floor, length, np.inf)[..., None]
    return basis, weights


@dataclass
class BorderedFactor:
    """A `cholesky.Factor` C (I + Q'(L - I) Q), for C of `base`, Q `basis` and L^-1 `inverse`."""

    plan: BorderedCholesky
    diagonal: np.ndarray
    base: Factor
    basis: np.ndarray
    weights: np.ndarray
    middle: np.ndarray
    inverse: np.ndarray

    def _within(self, matrix: np.ndarray, z: np.ndarray) -> np.ndarray:
        along = np.matvec(self.basis, z)
        return z + np.vecmat(np.matvec(matrix, along) - along, self.basis)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        return self._within(self.inverse, self.base.whiten(b))

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        return self.base.unwhiten(self._within(self.inverse.mT, z))

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(b))

    @cached_property
    def _directions(self) -> np.ndarray:
        return np.moveaxis(self.base.unwhiten(np.moveaxis(self.basis, -2, 0)), 0, -2)

    @cached_property
    def _solved(self) -> np.ndarray:
        """U H^-1, by the triangle, since a solve would cancel under a stiff penalty."""
        return (self.inverse @ self.weights).mT @ self.inverse @ self._directions

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances of u, and the covariances of (u, s) on the bordered pattern."""
        plan, directions = self.plan, self._directions
        diagonal, inside = self.base.selected_inverse()
        change = self.inverse.mT @ self.inverse @ directions - directions
        result = np.empty((*diagonal.shape[:-1], plan.entries))
        result[..., plan.inside] = inside + np.einsum(
            "...ki,...ki->...i", change.take(plan.rows, -1), directions.take(plan.columns, -1)
        )
        white = self.inverse @ self.weights[..., : plan.count]
        border = np.concatenate([self._solved[..., : plan.count, :], white.mT @ white], -1)
        result[..., plan.border] = border[..., *plan.cells]
        return diagonal + (change * directions).sum(-2), result

    def pull_sums(self) -> np.ndarray:
        """The derivative of -log det H / 2 in A."""
        return -self.middle[..., : self.plan.count, :] @ self._solved
