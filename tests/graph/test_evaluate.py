"""The evaluation engine on its own: batches, bad points, loops and the two backends."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytest import approx
from scipy import special, stats

import pymc_asymptotics as pma
from pymc_asymptotics.graph.derivatives import gradient
from pymc_asymptotics.graph.evaluate import program as programs
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.evaluate.special import trigamma
from pymc_asymptotics.graph.rebuild import stabilise
from pymc_asymptotics.numerics.linalg import dense

x = pt.tensor("x", shape=(3,), dtype="float64")


def function(output, derivative=False):
    outputs = [output, gradient(output, x)] if derivative else [output]
    return Program({x: np.ones(3)}, outputs, {}, derivative=derivative)


@pytest.fixture(scope="module")
def backends():
    terms = [
        pm.logp(pm.Bernoulli.dist(logit_p=x[0]), 1),
        pm.logcdf(pm.Normal.dist(), x[1]),
        pm.logp(pm.Poisson.dist(pt.exp(x[2])), 3),
    ]
    [logp] = stabilise([pt.add(*terms)])
    outputs = [logp, gradient(logp, x)]
    return [Program({x: np.ones(3)}, outputs, {}, name, True) for name in ("numpy", "numba")]


@settings(deadline=None, derandomize=True, database=None, max_examples=60)
@given(st.lists(st.floats(-600, 600), min_size=3, max_size=3))
@example([-600, -600, -600])
@example([600, 600, 600])
@example([0, -1, 0])
def test_the_backends_agree(backends, point):
    (value, slope), compiled = (backend(np.array(point, float)) for backend in backends)
    assert value == approx(compiled[0], 1e-10)
    assert slope == approx(compiled[1], 1e-7, 1e-12)
    a, b, c = point
    assert value == approx(
        special.log_expit(a) + special.log_ndtr(b) + 3 * c - np.exp(c) - np.log(6), 1e-6
    )


@pytest.mark.usefixtures("no_compiler")
class TestNumPy:
    def test_batch_axes_broadcast_and_are_chunked(self):
        other = pt.tensor(shape=(), dtype="float64")
        program = Program({x: np.ones(3), other: np.ones(())}, [pt.exp(x * other).sum()], {})
        program.chunk = 7
        points, scales = np.random.default_rng(0).normal(size=(20, 1, 3)), np.arange(4.0)
        assert program(points, scales)[0] == approx(np.exp(points * scales[:, None]).sum(-1))
        assert program(points[:0], scales)[0].shape == (0, 4)

    def test_constants_with_an_inner_graph_are_folded_without_a_compiler(self):
        [output] = stabilise([x @ pt.special.softmax(np.arange(3.0), axis=-1)])
        assert function(output)(np.eye(3))[0] == approx(special.softmax(np.arange(3)))

    def test_counts_are_tabulated(self):
        counts = np.random.default_rng(0).poisson(4, 500)
        program = function(pt.gammaln(counts + x[0]).sum(), derivative=True)
        assert "table" in [step.name for step in program.schedule.steps]
        values, slopes = program(np.array([[0.5, 0, 0], [7, 0, 0]]))
        assert values == approx(special.gammaln(counts + np.array([[0.5], [7]])).sum(1))
        assert slopes[:, 0] == approx(special.psi(counts + np.array([[0.5], [7]])).sum(1))

    def test_a_branch_not_taken_leaves_the_gradient_alone(self):
        program = function(pt.switch(x > 0, pt.sqrt(x), 0).sum(), derivative=True)
        assert program(np.array([4.0, 0, -1]))[1] == approx([0.25, 0, 0])

    def test_a_failed_parameter_check_is_zero_density(self):
        program = function(pm.logp(pm.Normal.dist(0, x[0]), 1.0))
        assert program(np.array([[2.0, 0, 0], [-2, 0, 0]]))[0] == approx(
            [stats.norm.logpdf(1, 0, 2), -np.inf]
        )

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_a_singular_matrix_spoils_only_its_own_point(self, dynamic):
        matrix = pt.outer(x, x) + pt.diag(x - 1)  # singular at the example too
        output = pt.linalg.inv(matrix).sum() + (x[x > 0].sum() if dynamic else x.sum())
        found = function(output)(np.array([[1.0, 1, 1], [2, 2, 2]]))[0]
        assert found == approx([np.nan, 3 / 13 + 6], nan_ok=True)

    def test_an_op_that_refuses_the_start(self):
        @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
        def beyond_one(value):
            if value <= 1:
                raise ValueError("too small")
            return np.asarray(np.log(value - 1))

        found = function(beyond_one(x[0]))(np.array([[1.0, 0, 0], [3, 0, 0]]))[0]
        assert found == approx([np.nan, np.log(2)], nan_ok=True)

    def test_an_op_without_python_code_is_named(self):
        class Unwritten(Op):
            def make_node(self, value):
                return Apply(self, [value], [value.type()])

            def perform(self, node, inputs, outputs):
                raise NotImplementedError

        with pytest.raises(pma.ModelError, match="Unwritten has no Python implementation"):
            function(Unwritten()(x))

    def test_a_list_of_tensors_is_batched(self):
        program = function(pt.choose(np.array([2, 0]), [x[0], x[1], x[2]]))
        assert program(np.arange(6.0).reshape(2, 3))[0] == approx(np.array([[2, 0], [5, 3]]))

    def test_a_series_stops_at_nan(self):
        program = function(pt.gammainc(x[0], x[1]), derivative=True)
        slope = (special.gammainc(2 + 1e-6, 3) - special.gammainc(2 - 1e-6, 3)) / 2e-6
        assert program(np.array([[2, 3, 0], [np.nan, 3, 0]]))[1][0, 0] == approx(slope)

    def test_a_scan_of_no_steps(self):
        rows = pytensor.scan(pt.dot, [pt.zeros((0, 3))], non_sequences=x, return_updates=False)
        assert function(rows.sum() + x[0])(np.eye(3))[0] == approx([1, 0, 0])

    def test_a_scan_is_compiled_only_after_it_has_run_long(self, monkeypatch):
        monkeypatch.setattr(programs, "compile_with_numba", lambda *graph: lambda x: [np.array(-1)])
        monkeypatch.setattr(programs, "SECONDS_TO_COMPILE", 1e-3)
        path = pytensor.scan(pt.mul, None, x[0], x[1], n_steps=10, return_updates=False)
        program = Program({x: np.ones(3)}, [path[-1]], {}, "auto")
        values = [program(np.array([1.0, 2, 0]))[0] for _ in range(100)]
        assert (values[0], values[-1]) == (1024, -1)


def test_trigamma():
    points = np.geomspace(1e-6, 1e9, 200)
    assert trigamma(points) == approx(special.polygamma(1, points), 1e-13)


@pytest.mark.parametrize("order", [3, dense.SMALL + 1])
@pytest.mark.parametrize(("left", "right"), [((), ()), ((), (4,)), ((4,), ()), ((2, 1), (4,))])
def test_matrix_kernels_broadcast(order, left, right):
    rng = np.random.default_rng(0)
    root, b = rng.normal(size=(*left, order, order)), rng.normal(size=(*right, order, 2))
    a = root @ root.mT + np.eye(order)
    factor = dense.cholesky(a)
    assert factor == approx(np.linalg.cholesky(a))
    assert dense.matmul(a, b) == approx(a @ b)
    assert dense.solve(a, b) == approx(np.linalg.inv(a) @ b)
    assert dense.cholesky_solve(factor, b) == approx(np.linalg.inv(a) @ b)
    assert dense.cholesky_inverse(factor) == approx(np.linalg.inv(a))
