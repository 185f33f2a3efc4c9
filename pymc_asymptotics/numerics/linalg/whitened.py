"""A sparse curvature W plus the inverse of a dense covariance K = L L' on some of its nodes.

K is never inverted: with the field as L w, the matrix to factor is I + L' W L, which is as well
conditioned as that of Rasmussen and Williams (2006, section 3.4.3) and allows W of either sign.
The other nodes are eliminated first. Vectors lie along a last axis.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from pymc_asymptotics.numerics.linalg.cholesky import sparse_cholesky
from pymc_asymptotics.numerics.threads import threads_for

SHARP = (
    1e6  # of the data's precision over the prior's; beyond it, W - W S W cancels too many digits
)


def times(lower: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
    """A lower triangle in Fortran order, or its transpose, times each vector."""
    if x.size == len(lower):
        return blas.dtrmv(lower, x.ravel(), lower=1, trans=transposed).reshape(x.shape)
    columns = x.reshape(-1, len(lower)).T
    return blas.dtrmm(1.0, lower, columns, lower=1, trans_a=transposed).T.reshape(x.shape)


def over(lower: np.ndarray, x: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The same with its inverse."""
    if x.size == len(lower):
        return blas.dtrsv(lower, x.ravel(), lower=1, trans=transposed).reshape(x.shape)
    columns = x.reshape(-1, len(lower)).T
    return blas.dtrsm(1.0, lower, columns, lower=1, trans_a=transposed).T.reshape(x.shape)


def _reversed(matrix: np.ndarray) -> np.ndarray:
    return np.array(matrix[::-1, ::-1], order="F")


def _diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ii->i", matrix)  # a view that can be written to


class Split:
    """One triangle of W's pattern, divided between the nodes `inside` the field and the others."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int, inside: np.ndarray):
        self.size, self.inside, self.rows, self.columns = size, inside, rows, columns
        self.outside = outside = np.setdiff1d(np.arange(size), inside)
        rank = np.argsort(np.concatenate([inside, outside])) - len(inside)
        high, low = np.maximum(rank[rows], rank[columns]), np.minimum(rank[rows], rank[columns])
        kinds = high < 0, (high >= 0) & (low < 0), low >= 0
        self.own, self.mixed, self.other = map(np.flatnonzero, kinds)
        self.own_at = high[self.own] + len(inside), low[self.own] + len(inside)
        self.mixed_at = high[self.mixed], low[self.mixed] + len(inside)
        self.other_at = high[self.other], low[self.other]
        self.plan = sparse_cholesky(*self.other_at, len(outside)) if len(outside) else None
        self.separate = np.array_equal(*self.own_at)  # W is diagonal within the field
        self._on = np.flatnonzero(rows == columns)
        off = np.flatnonzero(rows != columns)
        ends = np.append(rows, columns[off]), np.append(columns, rows[off])
        source = np.append(np.arange(len(rows)), off)
        self._sources = sparse.csr_array((source + 1, ends), (size, size))

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        own = self._sources
        return sparse.csr_array((values[own.data - 1], own.indices, own.indptr), own.shape)

    def diagonal(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows[self._on], values[self._on], self.size)


class Whitened:
    """The factor at one point, in coordinates that are w inside the field and unchanged outside.

    Its `diagonal` has a NaN if the matrix is not positive definite. `ridge` is added to W's.
    """

    def __init__(
        self, split: Split, root: np.ndarray, values: np.ndarray, ridge: np.ndarray | None = None
    ) -> None:
        self.split, self.root, self.values = split, root, values
        inside, outside, n = split.inside, split.outside, len(root)
        ridge = np.zeros(split.size) if ridge is None else ridge
        self.diagonal, self.border = np.empty(split.size), np.zeros((0, n))
        with threads_for(n**2 * (n / 3 + len(outside))):
            if split.plan is not None:
                self.others = split.plan.factor(values[None, split.other], ridge[None, outside])
                self.diagonal[outside] = self.others.diagonal[0]
                links = np.zeros((n, 1, len(outside)))
                links[split.mixed_at[1], 0, split.mixed_at[0]] = values[split.mixed]
                self.border = self.others.whiten(links)[:, 0].T
            self._within: Any = (split.diagonal(values) + ridge)[inside]
            if not split.separate:
                own = split.matrix(values)[inside][:, inside] + sparse.diags_array(ridge[inside])
                self._within = own.toarray() if 20 * own.nnz > n**2 else own
            # As V' V with V lower, so that the covariance's root L / V is triangular too.
            upper, failed = lapack.dpotrf(_reversed(self._whitened()), overwrite_a=1)
        self.lower = _reversed(upper)
        self.diagonal[inside] = np.nan if failed else np.diag(self.lower)
        self.definite = bool(np.isfinite(self.diagonal).all())

    def _whitened(self) -> np.ndarray:
        """The lower triangle of I + L' S L, for the Schur complement S."""
        root, within, taken = self.root, self._within, times(self.root, self.border, True)
        if self.split.separate:
            scaled = root * np.sqrt(np.maximum(within, 0))[:, None]
            matrix = lapack.dlauum(scaled, lower=1, overwrite_c=1)[0]
            if (convex := within < 0).any():
                taken = np.vstack([taken, root[convex] * np.sqrt(-within[convex, None])])
        else:
            matrix = blas.dtrmm(1.0, root, within @ root, lower=1, trans_a=1)
        if len(taken):
            matrix = blas.dsyrk(-1.0, taken.T, 1.0, matrix, lower=1, overwrite_c=1)
        _diagonal(matrix)[:] += 1
        return matrix

    def whiten(self, b: np.ndarray) -> np.ndarray:
        inside, outside, z = self.split.inside, self.split.outside, np.empty(b.shape)
        own = b[..., inside]
        if len(outside):
            z[..., outside] = rest = self.others.whiten(b[..., None, outside])[..., 0, :]
            own = own - times(self.root, rest @ self.border, True)
        z[..., inside] = over(self.lower, own, True)
        return z

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        inside, outside, x = self.split.inside, self.split.outside, np.empty(z.shape)
        x[..., inside] = own = over(self.lower, z[..., inside])
        if len(outside):
            rest = z[..., outside] - times(self.root, own) @ self.border.T
            x[..., outside] = self.others.unwhiten(rest[..., None, :])[..., 0, :]
        return x

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(b))

    @cached_property
    def covariance(self) -> np.ndarray:
        """The lower triangle of the inverse, for the field L w."""
        n = len(self.root)
        half = np.zeros((n, n), order="F")
        with threads_for(n**3 / 3):
            for a, b in pairwise(np.linspace(0, n, 5).astype(int)):  # to skip most of the zeros
                own = self.lower[:b, :b], self.root[a:b, :b]
                half[a:b, :b] = blas.dtrsm(1.0, *own, side=1, lower=1)
            return _reversed(lapack.dlauum(_reversed(half), overwrite_c=1)[0])

    @cached_property
    def _symmetric(self) -> np.ndarray:
        return self.covariance + np.tril(self.covariance, -1).T

    @cached_property
    def inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """On the diagonal and at W's entries, for the field L w and the other nodes."""
        split = self.split
        diagonal, entries = np.empty(split.size), np.empty(len(split.rows))
        diagonal[split.inside] = np.diag(self.covariance)
        entries[split.own] = self.covariance[split.own_at]
        if len(split.outside):
            pull = np.ascontiguousarray(self.others.unwhiten(self.border.T[:, None])[:, 0].T)
            across, (alone, paired) = pull @ self._symmetric, self.others.selected_inverse()
            diagonal[split.outside] = alone[0] + np.vecdot(across, pull)
            entries[split.mixed] = -across[split.mixed_at]
            entries[split.other] = paired[0] + _products_at(across, pull, *split.other_at)
        return diagonal, entries

    def whitened_variances(self) -> np.ndarray:
        """The inverse's diagonal for w."""
        half = lapack.dtrtri(self.lower, lower=1)[0]
        return np.einsum("ij,ij->i", half, half)

    def determinant_slope(self) -> np.ndarray:
        """The lower triangle of -(K + S^-1)^-1, minus the log-determinant's slope in K."""
        within, border, root = self._within, self.border, self.root
        own = within if self.split.separate else within.diagonal()
        with threads_for(len(root) ** 3):
            if (own * np.diag(root) ** 2).max() > SHARP and np.diag(root).all():
                undone = lapack.dtrtri(root, lower=1)[0]
                half = over(self.lower, undone.T, True)
                return np.asfortranarray(np.tril(half @ half.T - undone.T @ undone))
            if self.split.separate and not border.any():
                result = self.covariance * own[:, None]
                result *= own
                _diagonal(result)[:] -= own
                return result
            within = sparse.diags_array(own) if self.split.separate else within
            if 2 * len(border) > len(root):
                within, border = within - border.T @ border, border[:0]
            half = (within @ self._symmetric - border.T @ (border @ self._symmetric)).T
            _diagonal(half)[:] -= 1
            return np.asfortranarray(np.tril(within @ half - border.T @ (border @ half)))


def _products_at(a: np.ndarray, b: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some entries of a b'."""
    if 30 * len(rows) > len(a) ** 2:
        return (a @ b.T)[rows, columns]
    pieces = (slice(start, start + 256) for start in range(0, len(rows), 256))
    return np.concatenate([np.zeros(0), *(np.vecdot(a[rows[k]], b[columns[k]]) for k in pieces)])


@dataclass(frozen=True)
class Coordinates:
    """A node of the field is `offset + L w` if it is `centred`, and otherwise `scale * w`.

    To that are added the other nodes at `tilting`, times `tilt`.
    """

    inside: np.ndarray
    centred: np.ndarray
    root: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    tilting: np.ndarray
    tilt: np.ndarray

    def _with(self, x: np.ndarray, field: np.ndarray) -> np.ndarray:
        x = np.array(x, float)
        x[..., self.inside] = field
        return x

    def field(self, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        """With L w in place of w; if `transposed`, a gradient in L w as one in w."""
        return self._with(x, times(self.root, x[..., self.inside], transposed))

    def _tilted(self, x: np.ndarray, sign: int, transposed: bool) -> np.ndarray:
        x = np.array(x, float)
        if len(self.tilting) and transposed:
            x[..., self.tilting] += sign * x[..., self.inside] @ self.tilt.T
        elif len(self.tilting):
            x[..., self.inside] += sign * x[..., self.tilting] @ self.tilt
        return x

    def step(self, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The same for a change in the nodes themselves."""
        x = self._tilted(x, 1, True) if transposed else x
        own = x[..., self.inside] * self.scale
        if self.centred.any():
            own = np.where(self.centred, times(self.root, own * self.centred, transposed), own)
        return self._with(x, own) if transposed else self._tilted(self._with(x, own), 1, False)

    def unstep(self, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The inverse of `step`."""
        x = x if transposed else self._tilted(x, -1, False)
        own, centred = x[..., self.inside] / self.scale, self.centred
        if centred.all():
            own = over(self.root, own, transposed)
        elif centred.any():
            block = np.asfortranarray(self.root[np.ix_(centred, centred)])
            own[..., centred] = over(block, own[..., centred], transposed)
        return self._tilted(self._with(x, own), -1, True) if transposed else self._with(x, own)

    @property
    def stretch(self) -> np.ndarray:
        """The diagonal of `step`'s triangle."""
        return np.abs(np.where(self.centred, np.diag(self.root), self.scale))


class FieldFactor:
    """A `cholesky.Factor` for a batch of such matrices, in the nodes' own coordinates."""

    def __init__(self, points: list[tuple[Whitened, Coordinates]]) -> None:
        self.points = points
        self.diagonal = np.array([factor.diagonal for factor, _ in points])
        self.diagonal[:, points[0][1].inside] /= [own.stretch for _, own in points]

    def _each(self, function: Any, x: np.ndarray) -> np.ndarray:
        x = np.broadcast_to(x, np.broadcast_shapes(x.shape, self.diagonal.shape))
        if len(self.points) == 1:
            return function(*self.points[0], x)
        return np.stack([function(*own, x[..., k, :]) for k, own in enumerate(self.points)], -2)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        return self._each(lambda factor, own, b: factor.whiten(own.step(b, True)), b)

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        return self._each(lambda factor, own, z: own.step(factor.unwhiten(z)), z)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(b))

    def selected_inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal alone: the matrix has no pattern in these coordinates."""
        result = np.empty(self.diagonal.shape)
        for row, (factor, own) in zip(result, self.points, strict=True):
            if own.centred.any() or len(factor.split.outside):
                row[:] = factor.inverse[0]
            if not own.centred.all():
                variances = factor.whitened_variances() * own.scale**2
                row[own.inside[~own.centred]] = variances[~own.centred]
            if len(own.tilting):
                units = np.equal.outer(own.inside, np.arange(len(row))).astype(float)
                row[own.inside] = np.square(factor.whiten(own.step(units, True))).sum(-1)
        return result, result[:, :0]
