"""Sparse algebra and sparsity analysis, against dense NumPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import sparse

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.numerics.linalg import elimination
from pymc_asymptotics.numerics.linalg.colouring import jacobian_probes, symmetric_probes
from pymc_asymptotics.numerics.linalg.elimination import BorderLevel, Elimination, TooMuchFillError
from pymc_asymptotics.numerics.linalg.gram import Gram
from pymc_asymptotics.numerics.linalg.segments import Summer


def crossed(rng):
    mask = np.zeros((230, 230), bool)
    mask[:200, 200:] = rng.random((200, 30)) < 0.5
    return mask


def arrow(rng):
    mask = np.eye(80, k=1, dtype=bool)
    mask[rng.choice(80, 2)] = True
    return mask


PATTERNS = {
    "single": lambda rng: np.zeros((1, 1), bool),
    "diagonal": lambda rng: np.zeros((9, 9), bool),
    "chain": lambda rng: np.eye(100, k=1, dtype=bool),
    "grid": lambda rng: (np.eye(144, k=1) + np.eye(144, k=12)) > 0,
    "blocks": lambda rng: np.kron(np.eye(20), np.ones((3, 3))) > 0,
    "dense": lambda rng: np.ones((25, 25), bool),
    "scattered": lambda rng: rng.random((120, 120)) < rng.uniform(0.003, 0.05),
    "crossed": crossed,
    "arrow": arrow,
}


def definite(rng, mask, batch=()):
    """Diagonally dominant matrices on a pattern."""
    a = rng.normal(size=batch + mask.shape) * mask
    a = a + a.mT
    return a + np.eye(len(mask)) * (2 * np.abs(a).sum(-1, keepdims=True) + 1)


def factored(a):
    rows, columns = np.nonzero(np.tril(a.reshape(-1, *a.shape[-2:])[0]))
    plan = Elimination(rows, columns, a.shape[-1])
    return plan.factor(a[..., rows, columns]), rows, columns


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", PATTERNS)
def test_factor_matches_dense_algebra(name, seed):
    rng = np.random.default_rng(seed)
    a = definite(rng, PATTERNS[name](rng), (1 + 2 * seed,))
    factor, rows, columns = factored(a)
    inverse, b = np.linalg.inv(a), rng.normal(size=a.shape[:-1])
    np.testing.assert_allclose(np.log(factor.diagonal).sum(-1), np.linalg.slogdet(a)[1] / 2)
    np.testing.assert_allclose(factor.solve(b), (inverse @ b[..., None])[..., 0], atol=1e-12)
    selected = factor.selected_inverse()[1]
    np.testing.assert_allclose(selected, inverse[:, rows, columns], atol=1e-12)
    identity = np.eye(a.shape[-1])[:, None]
    root = np.moveaxis(factor.unwhiten(identity), 0, -1)
    np.testing.assert_allclose(root @ root.mT, inverse, atol=1e-12)
    np.testing.assert_allclose(np.moveaxis(factor.whiten(identity), 0, -1), root.mT, atol=1e-12)


@pytest.mark.parametrize("name", PATTERNS)
def test_indefinite_matrix_does_not_spoil_its_batch(name):
    rng = np.random.default_rng(0)
    a = definite(rng, PATTERNS[name](rng), (3,))
    a[1, -1, -1] = -1
    with np.errstate(all="ignore"):
        found = np.log(factored(a)[0].diagonal).sum(-1)
    assert np.isnan(found[1])
    np.testing.assert_allclose(found[::2], np.linalg.slogdet(a[::2])[1] / 2)


def test_structure_is_exploited():
    steps = np.arange(1, 20_000)
    chain = Elimination(steps, steps - 1, 20_000)
    assert len(chain.levels) < 25
    assert chain.slots < 3 * chain.size
    plan = Elimination(*np.nonzero(crossed(np.random.default_rng(0))), 230)
    assert isinstance(plan.levels[0], BorderLevel)
    assert len(plan.tail) <= 30


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "MAX_DENSE", 20)
    with pytest.raises(TooMuchFillError):
        Elimination(*np.tril_indices(260), 260)


@pytest.mark.parametrize("name", PATTERNS)
def test_symmetric_probes_recover_every_entry(name):
    rng = np.random.default_rng(1)
    a = definite(rng, PATTERNS[name](rng))
    probes = symmetric_probes(sparse.csr_array(a != 0))
    assert len(probes.source) == np.count_nonzero(a)
    found = (probes.vectors @ a).ravel()[probes.source]
    np.testing.assert_allclose(found, a[probes.rows, probes.columns])
    assert probes.count <= {"diagonal": 1, "chain": 3, "blocks": 3, "arrow": 5}.get(name, len(a))


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("full", [[], [2, 7], range(12)], ids=["sparse", "mixed", "dense"])
def test_gram_and_its_adjoints(full, coupled):
    rng, full = np.random.default_rng(2), np.array(full, int)
    mask = rng.random((40, 12)) < 0.15
    mask[:, full] = True
    j = rng.normal(size=(2, *mask.shape)) * mask
    d = definite(rng, rng.random((40, 40)) < 0.05 * coupled, (2,))
    probes, middle = jacobian_probes(sparse.csr_array(mask), full), np.nonzero(d[0])
    gram, side = Gram(middle, probes, full, 40), probes.vectors @ j.mT
    product = np.zeros((2, 12, 12))
    product[:, gram.rows, gram.columns] = gram(d[:, *middle], side, gram.pairs(side))
    np.testing.assert_allclose(product, np.tril(j.mT @ d @ j), atol=1e-10)

    s = definite(rng, np.ones((12, 12), bool), (2,))
    given = s[:, gram.rows, gram.columns]
    change = definite(rng, d[0] != 0)
    np.testing.assert_allclose(
        gram.pull_middle(given, side, gram.pairs(side)) @ change[middle],
        (s * (j.mT @ change @ j)).sum((1, 2)),
    )
    change = rng.normal(size=mask.shape) * mask
    np.testing.assert_allclose(
        (gram.pull_side(given, d[:, *middle], side) * (probes.vectors @ change.T)).sum((1, 2)),
        2 * (s * (j.mT @ d @ change)).sum((1, 2)),
    )


@pytest.mark.parametrize("count", [0, 7, 5000])
@pytest.mark.parametrize("kind", ["random", "sorted", "distinct"])
def test_summer_matches_add_at(kind, count):
    rng = np.random.default_rng(3)
    targets = rng.integers(count // 2 + 1, size=count)
    targets = {"random": targets, "sorted": np.sort(targets), "distinct": np.unique(targets)}[kind]
    values, expected = rng.normal(size=(2, 3, len(targets))), np.zeros((2, 3, count + 2))
    np.add.at(expected, (..., targets), values)
    np.testing.assert_allclose(Summer(targets, count + 2)(values), expected, atol=1e-12)


INDEX = np.array([3, 3, 0, 11, 5])
GRAPHS = {
    "gather": lambda x: pt.exp(x[INDEX]),
    "difference": lambda x: pt.diff(x) ** 2,
    "row sums": lambda x: pt.exp(x).reshape((4, 3)).sum(1),
    "outer": lambda x: x[:3, None] * x[None, 8:],
    "scatter": lambda x: pt.inc_subtensor(pt.zeros(12)[INDEX], x[:5] ** 2),
    "join": lambda x: pt.concatenate([x[::-2], [1.0], x[:2]]),
    "sparse dot": lambda x: pt.dot(np.eye(12)[INDEX] + np.eye(5, 12), x),
    "right dot": lambda x: x.reshape((4, 3)) @ np.arange(1.0, 7).reshape(3, 2),
    "softmax": lambda x: pt.special.softmax(x.reshape((3, 4)), axis=0),
    "transpose": lambda x: x.reshape((2, 3, 2)).transpose(1, 2, 0) * x[0],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_dependencies_are_the_jacobians_pattern(name):
    x, point = vector(12), np.random.default_rng(4).normal(size=12)
    program = Context({x: point}, {}).program([GRAPHS[name](x)])
    moved = program(point + np.eye(12))[0] - program(point)[0]
    expected = np.abs(moved.reshape(12, -1).T) > 1e-12
    [pattern] = dependencies(program.schedule, [0])
    np.testing.assert_array_equal(pattern.explicit(*expected.shape).toarray(), expected)


ROWS = np.arange(4)
PICKS = {
    "read": lambda x, y: x.reshape((4, 3))[ROWS, y] ** 2,
    "add": lambda x, y: pt.inc_subtensor(pt.zeros((4, 3))[ROWS, y], x[:4] ** 2),
    "add twice": lambda x, y: pt.inc_subtensor(pt.zeros((2, 3))[ROWS // 2, y], x[:4] ** 2),
}


def test_an_increment_that_ignores_duplicates():
    x, point = vector(3), np.array([1.0, 2, 3])
    graph = pt.inc_subtensor(pt.zeros(3)[[0, 0, 1]], x, ignore_duplicates=True)
    np.testing.assert_array_equal(Context({x: point}, {}).program([graph])(point)[0], [2, 3, 0])


@pytest.mark.parametrize("name", PICKS)
def test_an_index_read_at_run_time_keeps_rows_apart(name):
    x, y, point = vector(12), pt.tensor(dtype="int64", shape=(4,)), np.arange(1.0, 13)
    graph = PICKS[name](x, y)
    program = Context({y: ROWS % 3, x: point}, {}).program([graph])
    choices = np.array([[0, 0, 0, 0], [1, 1, 1, 1], [2, 2, -1, -1], [2, 0, 1, 0]])
    expected = [graph.eval({x: point, y: each}, mode="FAST_COMPILE") for each in choices]
    np.testing.assert_allclose(program(choices, point)[0], expected)
    assert np.isnan(program(ROWS, point)[0]).any()  # 3 is out of range
    moved = program(choices, point + np.eye(12)[:, None])[0] - expected
    reached = (moved != 0).any(1).reshape(12, -1).T
    [pattern] = dependencies(program.schedule, [1])
    np.testing.assert_array_equal(pattern.explicit(*reached.shape).toarray(), reached)
