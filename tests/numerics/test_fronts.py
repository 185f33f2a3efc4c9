"""The supernodal factorisation and its order, against dense NumPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse
from scipy.spatial import Delaunay

from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.numerics.linalg import elimination
from pymc_asymptotics.numerics.linalg.cholesky import sparse_cholesky
from pymc_asymptotics.numerics.linalg.elimination import LongLevel, TooMuchFillError
from pymc_asymptotics.numerics.linalg.fronts import Fronts
from pymc_asymptotics.numerics.linalg.tree import Tree, minimum_degree
from pymc_asymptotics.numerics.threads import numerical_work


@pytest.fixture(autouse=True)
def one_thread():
    with numerical_work():
        yield


def lattice(side):
    line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    return sparse.kronsum(line, line)


def districts(rng, n=330):
    """A planar graph, with a second effect at each node."""
    corners, mask = Delaunay(rng.random((n, 2))).simplices, np.eye(2 * n, k=n)
    mask[corners, np.roll(corners, 1, 1)] = 1
    return mask


def with_hubs(rng):
    mask = lattice(22).toarray()
    mask[rng.choice(len(mask), 3)] = 1
    return mask


def crossed(rng):
    mask = np.zeros((650, 650))
    mask[:400, 400:] = rng.random((400, 250)) < 0.05
    return mask


PATTERNS = {
    "lattice": lambda rng: lattice(24).toarray(),
    "second order": lambda rng: (lattice(18) @ lattice(18) + lattice(18)).toarray(),
    "districts": districts,
    "islands": lambda rng: sparse.block_diag([lattice(k) for k in (1, 2, 20, 1, 9, 3)]).toarray(),
    "blocks": lambda rng: np.kron(np.eye(9), np.ones((40, 40))),
    "small blocks": lambda rng: np.kron(np.eye(60), np.ones((7, 7))),
    "hubs": with_hubs,
    "crossed": crossed,
    "scattered": lambda rng: rng.random((450, 450)) < 0.008,
    "dense": lambda rng: np.ones((230, 230)),
}


def matrices(rng, mask, batch):
    """Positive definite, on the shuffled pattern, with the entries of its lower triangle."""
    order = rng.permutation(len(mask))
    mask = (mask + mask.T + np.eye(len(mask)))[order][:, order] != 0
    a = rng.normal(size=batch + mask.shape) * mask
    a = a + a.mT
    a += np.eye(len(mask)) * (np.abs(a).sum(-1, keepdims=True) + 0.1)
    return a, *np.nonzero(np.tril(mask))


def assert_matches(plan, a, rows, columns, rng):
    ridge = rng.random(a.shape[:-1])
    factor = plan.factor(a[..., rows, columns], ridge)
    a = a + ridge[..., None] * np.eye(a.shape[-1])
    inverse = np.linalg.inv(a)
    np.testing.assert_allclose(np.log(factor.diagonal).sum(-1), np.linalg.slogdet(a)[1] / 2)
    diagonal, selected = factor.selected_inverse()
    np.testing.assert_allclose(diagonal, np.diagonal(inverse, axis1=-2, axis2=-1))
    np.testing.assert_allclose(selected, inverse[..., rows, columns], atol=1e-12)
    for shape in (), (0, 1), (3, 1), (40, 2, *a.shape[:-2]):
        b = rng.normal(size=(*shape, a.shape[-1]))
        x, z = np.matvec(inverse, b), factor.whiten(b)
        np.testing.assert_allclose(factor.solve(b), x, atol=1e-11, strict=True)
        np.testing.assert_allclose(factor.unwhiten(z), x, atol=1e-11, strict=True)
        np.testing.assert_allclose(np.vecdot(z, z), np.vecdot(b, x))


@pytest.mark.parametrize("batch", [(), (1,), (2,)], ids=str)
@pytest.mark.parametrize("name", PATTERNS)
def test_factor_matches_dense_algebra(name, batch):
    rng = np.random.default_rng(sum(batch))
    a, rows, columns = matrices(rng, PATTERNS[name](rng), batch)
    assert_matches(sparse_cholesky(rows, columns, a.shape[-1]), a, rows, columns, rng)


@pytest.mark.parametrize("seed", range(8))
def test_any_order_and_any_cuts_give_the_factor(seed):
    rng = np.random.default_rng(seed)
    a, rows, columns = matrices(rng, rng.random((60, 60)) < 0.01 * seed, (2,))
    widths = np.diff(np.unique([0, 60, *rng.integers(60, size=25)]))
    assert_matches(Fronts(rows, columns, rng.permutation(60), widths), a, rows, columns, rng)


@pytest.mark.parametrize("name", ["lattice", "islands", "hubs", "scattered"])
def test_tree_predicts_the_fill(name):
    rng = np.random.default_rng(3)
    a, rows, columns = matrices(rng, PATTERNS[name](rng), ())
    edges = rows[rows != columns], columns[rows != columns], len(a)
    order = np.argsort(minimum_degree(*edges))
    counts = np.count_nonzero(np.linalg.cholesky(a[order][:, order]), axis=0) - 1
    np.testing.assert_array_equal(np.sort(Tree(*edges).counts), np.sort(counts))


@pytest.mark.parametrize("name", ["lattice", "crossed", "dense"])
@pytest.mark.parametrize("fault", [-1, np.nan])
def test_indefinite_matrix_does_not_spoil_its_batch(name, fault):
    rng = np.random.default_rng(4)
    a, rows, columns = matrices(rng, PATTERNS[name](rng), (3,))
    plan = sparse_cholesky(rows, columns, a.shape[-1])
    a[1, plan.tail[5], plan.tail[5]] = fault
    factor = plan.factor(a[:, rows, columns])
    for result in factor.diagonal, factor.solve(a[0, 0]), factor.selected_inverse()[0]:
        np.testing.assert_array_equal(np.isnan(result).any(-1), [False, True, False])


def planned(pattern):
    rows, columns = np.array(sparse.tril(sparse.coo_array(pattern)).coords, int)
    return sparse_cholesky(rows, columns, pattern.shape[0])


def test_each_structure_gets_its_method():
    field = planned(lattice(100))
    assert field.slots < 80 * field.size
    assert len(field.fronts.fronts) < field.size / 100
    band = sparse.diags_array([1.0, 1], offsets=[-1, -2], shape=(5000, 5000))
    assert planned(band).fronts is None
    assert isinstance(planned(crossed(np.random.default_rng(0)).T).levels[0], LongLevel)


def test_too_large_a_field_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "MAX_ENTRIES", 10_000)
    with pytest.raises(TooMuchFillError):
        planned(lattice(40))


def test_an_old_factor_steers_to_the_same_mode(monkeypatch):
    rng, (a, b) = np.random.default_rng(5), sparse.tril(lattice(20)).tocoo().coords

    def field(u, scale):
        return -(pt.sum(u**2) / 10 + pt.sum((u[a] - u[b]) ** 2)) / scale - 200 * pt.log(scale)

    with pm.Model() as model:
        u = pm.CustomDist("u", pm.HalfNormal("scale"), logp=field, shape=400)
        pm.Poisson("y", pt.exp(pm.Normal("level") + u), observed=rng.poisson(6, 400))
    marginal, results, factors = wrap(model).likelihood().marginal, [], []
    factor = marginal.conditional.plan.factor
    monkeypatch.setattr(
        marginal.conditional.plan, "factor", lambda *x: factors.append(len(results)) or factor(*x)
    )
    for rate in 0.0, 0.02:
        monkeypatch.setattr(marginal.conditional, "_coasting_rate", lambda _, rate=rate: rate)
        results.append(np.column_stack(marginal.gradients(np.array([[-2, 1.8], [-3, 1.7]]))))
    np.testing.assert_allclose(*results, rtol=1e-8)
    assert factors.count(1) < factors.count(0)
