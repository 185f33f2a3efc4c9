"""Each unit's share of the information, from which its leverage follows."""

from collections.abc import Iterator

import numpy as np

from pymc_asymptotics.fitting.covariance.information import information_roots
from pymc_asymptotics.fitting.covariance.scores import Units
from pymc_asymptotics.fitting.covariance.units import weights_of
from pymc_asymptotics.model.predictors import predictor_groups
from pymc_asymptotics.numerics.linalg.segments import Summer

MOST_EXPECTED = 5000  # observations; quadrature over each one's values costs a hundred scores
STEP = 0.01  # standard errors; long enough for differences of scores that are differences too
RANK = 1e-5  # a smaller part of a row's curvature is the error of those differences

type Roots = tuple[np.ndarray, np.ndarray]  # vectors `(root, direction)`, and the owner of each


def information_shares(units: Units, x: np.ndarray, basis: np.ndarray) -> Roots:
    """Vectors whose outer products add up to the information in one copy of each counted unit."""
    parts = _expected(units, x, basis) or list(_observed(units, x, basis))
    vectors, terms = map(np.concatenate, zip(*parts, strict=True))
    owners, counts = units.of_term[terms], units.counts
    if (counts == 1).all():
        return vectors, owners
    vectors, owners = vectors[counts[owners] > 0], owners[counts[owners] > 0]
    return vectors / np.sqrt(counts[owners, None]), (np.cumsum(counts > 0) - 1)[owners]


def _expected(units: Units, x: np.ndarray, basis: np.ndarray) -> list[Roots] | None:
    """By term. These give the hat values of a GLM, however its parameters are written."""
    problem, spans = units.problem, units.terms.spans
    if len(units.rows) > MOST_EXPECTED or problem.density.potentials.likelihood:
        return None
    if weights_of(problem) or (roots := information_roots(problem, x, basis)) is None:
        return None
    return [
        (root.reshape(len(root), -1).T, np.tile(np.r_[span], root.shape[1]))
        for root, span in zip(roots, spans.values(), strict=True)
    ]


def _observed(units: Units, x: np.ndarray, basis: np.ndarray) -> Iterator[Roots]:
    """By a term of each row: the positive part of its curvature, a linear predictor at a time.

    Between a coefficient and a dispersion, a row's curvature is only a multiple of its residual.
    """
    problem, pairs = units.problem, units.rows * len(units.counts) + units.of_term
    _, first, rows = np.unique(pairs, return_index=True, return_inverse=True)
    by_row = Summer(rows, len(first))
    for axes in _orthogonal(basis, predictor_groups(problem.density)):
        own, size = basis @ axes.T, len(axes)
        probes = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
        products: list[np.ndarray] = []
        while True:  # Nystrom's method, with probes until there are more than a row's rank
            for way in probes[len(products) : max(2 * len(products), 2)] @ own.T:
                behind, ahead = (units.term_scores(x + h * way, own) for h in (-STEP, STEP))
                products.append(by_row(behind - ahead).T / (2 * STEP))
            seen = np.nan_to_num(np.stack(products, 1), copy=False, posinf=0, neginf=0)
            core = (seen.reshape(-1, size) @ probes[: len(products)].T).reshape(
                len(first), len(products), -1
            )
            values, vectors = np.linalg.eigh((core + core.mT) / 2)
            least, most = np.abs(values).min(1), np.abs(values).max(1, keepdims=True)
            if len(products) == size or least.sum() <= RANK * most.sum():
                break
        row, kept = np.nonzero(values > RANK * most)
        roots = (vectors.mT @ seen)[row, kept] / np.sqrt(values[row, kept, None])
        yield roots @ axes, first[row]


def _orthogonal(basis: np.ndarray, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
    """For each group, the combinations of `basis` that move it and none of the groups before."""
    left = np.eye(basis.shape[1])
    basis = basis / np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), 1e-300)
    for group in groups:
        _, sizes, axes = np.linalg.svd(basis[group] @ left.T)
        own, left = np.split(axes @ left, [(sizes > 1e-10).sum()])
        if len(own):
            yield own
