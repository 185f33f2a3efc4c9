"""Dense matrix kernels. Those that batch give NaN, not an exception, on a singular input."""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pymc_asymptotics.numerics.threads import threads_for

SMALL = 12  # up to this order, looping over rows beats looping over the batch


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, as a single product whenever one side is shared by the whole batch."""
    if a.shape[-1] == 1:
        return a * b
    if a.ndim == b.ndim == 2:
        a, b = (x.copy() if 0 in x.strides else x for x in (a, b))  # or NumPy will not use BLAS
        with threads_for(a.size * b.shape[1]):
            return a @ b
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if not math.prod(shape) or not a.size:
        return np.zeros(shape, a.dtype)
    if math.prod(b.shape[:-2]) == 1:
        return (a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])).reshape(shape)
    if math.prod(a.shape[:-2]) == 1:
        product = _rows_times(b.mT.reshape(-1, b.shape[-2]), a.reshape(a.shape[-2:]).T)
        return product.reshape(*shape[:-2], shape[-1], shape[-2]).mT
    return a @ b


def _rows_times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Unit vectors, which is how a Jacobian is probed, only pick rows of the matrix."""
    if matrix.shape[0] < 48 or (np.count_nonzero(rows, axis=1) > 1).any():
        with threads_for(len(rows) * matrix.size):
            return rows @ matrix
    picked = (rows != 0).argmax(1)
    scales = rows[np.arange(len(rows)), picked, None]
    if (np.diff(picked) == 1).all() and (scales == 1).all():
        return matrix[picked[0] : picked[-1] + 1]
    return matrix.T.take(picked, 1).T * scales


def cholesky(a: np.ndarray, lower: bool = True) -> np.ndarray:
    a = np.asarray(a if lower else a.mT, float)
    order = a.shape[-1]
    if order <= SMALL and a.ndim > 2:
        factor = np.zeros(a.shape)
        for j in range(order):
            column = a[..., j:, j] - (factor[..., j:, :j] * factor[..., j, None, :j]).sum(-1)
            factor[..., j:, j] = column / np.sqrt(column[..., :1])
    else:
        factor = a.mT.copy().mT  # each matrix in Fortran order, to be overwritten in place
        for index in np.ndindex(a.shape[:-2]):
            if lapack.dpotrf(factor[index], lower=True, overwrite_a=True)[1]:
                factor[index] = np.nan
    return factor if lower else factor.mT


def solve_triangular(a: np.ndarray, b: np.ndarray, lower: bool, unit: bool = False) -> np.ndarray:
    """Solve for the columns of `b`."""
    order = a.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = np.broadcast_to(b, batch + b.shape[-2:])
    if order <= SMALL and batch:
        rows: dict[int, Any] = {}
        for i in range(order) if lower else reversed(range(order)):
            row = b[..., i, :]
            for j, solved in rows.items():
                row = row - a[..., i, j, None] * solved
            rows[i] = row if unit else row / a[..., i, i, None]
        return np.moveaxis(np.array([rows[i] for i in range(order)]), 0, -2)
    if b.shape[-1] == 1 and order < 3 * math.prod(a.shape[:-2]) and order <= 100:
        x = np.array(b[..., 0])
        for i in range(order) if lower else reversed(range(order)):
            known = slice(i) if lower else slice(i + 1, order)
            x[..., i] -= np.vecdot(a[..., i, known], x[..., known])
            x[..., i] /= 1 if unit else a[..., i, i]
        return x[..., None]
    a = a.reshape((1,) * (b.ndim - a.ndim) + a.shape)
    result = np.empty(b.shape)
    for index in np.ndindex(a.shape[:-2]):
        shared = tuple(slice(None) if n == 1 else i for i, n in zip(index, a.shape, strict=False))
        sides, own = b[shared].mT, a[index]
        flip = own.flags.c_contiguous  # LAPACK reads that as its transpose, without a copy
        matrix, right = own.T if flip else own, sides.reshape(-1, order).T
        solved, failed = lapack.dtrtrs(matrix, right, lower != flip, flip, unit)
        result[shared] = np.nan if failed else solved.T.reshape(sides.shape).mT
    return result


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solve a general system for the columns of `b`."""
    if a.ndim == 2 and b.ndim > 2:  # one factorisation serves the whole batch
        columns = np.moveaxis(b, -2, 0)
        solved = solve(a, columns.reshape(len(a), math.prod(columns.shape[1:])))
        return np.moveaxis(solved.reshape(columns.shape), 0, -2)
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        singular = ~np.isfinite(np.linalg.slogdet(a)[1])[..., None, None]
        solved = np.linalg.solve(np.where(singular, np.eye(a.shape[-1]), a), b)
        return np.where(singular, np.nan, solved)


def cholesky_solve(factor: np.ndarray, b: np.ndarray, lower: bool = True) -> np.ndarray:
    factor = factor if lower else factor.mT
    return solve_triangular(factor.mT, solve_triangular(factor, b, True), False)


def cholesky_inverse(factor: np.ndarray) -> np.ndarray:
    """The inverse of `factor @ factor.T`."""
    inverse = np.empty(factor.shape)
    for index in np.ndindex(factor.shape[:-2]):
        half, failed = lapack.dpotri(factor[index], lower=True)
        np.add(half, half.T, out=inverse[index])
        np.fill_diagonal(inverse[index], np.nan if failed else np.diag(half))
    return inverse


def has_cholesky(matrix: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


def inverse_root(curvature: np.ndarray) -> np.ndarray:
    """R with R R' the inverse of a positive definite matrix."""
    if not len(curvature):
        return curvature
    return lapack.dtrtri(np.linalg.cholesky(curvature).T)[0]


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-12))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return values, vectors / scale[:, None]


def is_semidefinite(matrix: np.ndarray) -> bool:
    """Apart from flat directions."""
    return bool(np.isfinite(matrix).all() and _spectrum(matrix)[0].min(initial=0) > -1e-11)


def pseudo_root(matrix: np.ndarray) -> np.ndarray:
    """R with R R' a generalised inverse, with a column for each direction that is not flat."""
    values, vectors = _spectrum(matrix)
    return vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])
