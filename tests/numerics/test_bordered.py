"""A sparse factor with a low-rank term, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_asymptotics.numerics.linalg.bordered import BorderedCholesky
from pymc_asymptotics.numerics.linalg.log_determinant import LogDeterminant

SIZE = 24


def chains(*cuts):
    links = np.eye(SIZE, k=1)
    links[list(cuts)] = 0
    return links + links.T


def laplacian(links):
    return np.diag(links.sum(1)) - links


def factored(matrices, sums):
    rows, columns = np.tril(np.any(matrices, 0) + np.eye(matrices.shape[-1])).nonzero()
    values = np.hstack([matrices[:, rows, columns], np.tile(sums.ravel(), (len(matrices), 1))])
    return BorderedCholesky(rows, columns, sums).factor(values), rows, columns


def bordered(sparse, border, corner):
    return np.block([[sparse, border.T], [border, corner]])


def case(kind, rng):
    halves, none = np.repeat(np.eye(2), SIZE // 2, 1), np.zeros((2, SIZE))
    if kind == "islands":
        return bordered(laplacian(chains(11)), none, np.diag(rng.uniform(1, 1e6, 2))), halves
    if kind == "pin on the wrong island":
        own = np.diag(halves[0] * rng.uniform(1, 2, SIZE))
        return bordered(laplacian(chains(11)) + own, none[:1], np.eye(1)), np.ones((1, SIZE))
    sparse = laplacian(chains()) + np.eye(SIZE)
    border = 0.1 * (halves if kind == "dependent" else rng.normal(size=(2, SIZE)))
    return bordered(sparse, border, np.array([[3, 1], [1, 2]])), halves


@pytest.mark.parametrize("kind", ["islands", "pin on the wrong island", "dependent", "coupled"])
def test_agrees_with_the_dense_matrix(kind):
    rng = np.random.default_rng(0)
    (first, sums), (second, _) = case(kind, rng), case(kind, rng)
    matrices, tie = np.array([first, second]), np.vstack([np.eye(SIZE), sums])
    factor, rows, columns = factored(matrices, sums)
    whole = tie.T @ matrices @ tie
    inverse, units = np.linalg.inv(whole), np.eye(SIZE)[:, None]
    assert_allclose(2 * np.log(factor.diagonal).sum(-1), np.linalg.slogdet(whole)[1], atol=1e-7)
    assert_allclose(factor.solve(units).swapaxes(0, 1), inverse, atol=1e-7)
    assert_allclose(
        factor.whiten(units).swapaxes(0, 1), factor.unwhiten(units).transpose(1, 2, 0), atol=1e-9
    )
    diagonal, entries = factor.selected_inverse()
    assert_allclose(diagonal, np.diagonal(inverse, axis1=1, axis2=2), atol=1e-7)
    assert_allclose(entries, (tie @ inverse @ tie.T)[:, rows, columns], atol=1e-7)
    assert_allclose(factor.pull_sums(), -(matrices @ tie @ inverse)[:, SIZE:], atol=1e-6)


def test_reports_each_matrix_that_is_not_positive_definite():
    sparse, none = laplacian(chains()) + np.eye(SIZE), np.zeros((1, SIZE))
    pairs = (sparse, 1), (sparse, -1), (-sparse, 1)
    matrices = np.array([bordered(own, none, sign * np.eye(1)) for own, sign in pairs])
    with np.errstate(all="ignore"):
        factor = factored(matrices, np.ones((1, SIZE)))[0]
    assert np.isfinite(factor.diagonal.sum(-1)).tolist() == [True, False, False]


def test_log_determinant_agrees_with_eigenvalues():
    links = chains(7) * np.add.outer(*[np.linspace(1, 2, SIZE)] * 2)
    links[0, 0] = links[1, 3] = links[3, 1] = 0.5
    degrees, ends = links.sum(1), np.tril(links).nonzero()
    roots = np.linalg.eigvalsh(links / np.sqrt(np.outer(degrees, degrees)))
    function = LogDeterminant(*ends, links[ends])
    t = np.array([-13, -7, -2, -0.5, 0, 0.3, 2.5, 4, 7, 10, 13])
    alpha = np.tanh(t)[:, None]
    ratios = roots * (1 - alpha**2) / (1 - alpha * roots)
    value = np.log(degrees * (1 - alpha * roots)).sum(1)
    expected = value, -ratios.sum(1), (2 * alpha * ratios - ratios**2).sum(1)
    rounding = 1e-12 + 1e-14 * np.exp(2 * np.abs(t) + 3)
    for order, own in enumerate(expected):
        assert np.all(np.abs(function(t, order) - own) < 100**order * rounding)
    assert np.isnan(function(np.array([np.nan, np.inf]))).all()
