"""Models whose values are plain, and whose derivatives PyTensor lacks or gets wrong."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import optimize, sparse, stats

import pymc_asymptotics as pma
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.differenced import with_differences
from pymc_asymptotics.graph.evaluate.program import Program

RNG = np.random.default_rng(3)
GROUP, TIME = np.repeat(np.arange(8), 5), np.tile(np.arange(5.0), 8)
DECAY = 3 * np.exp(-0.5 * TIME) + RNG.normal(0, 0.5, 8)[GROUP] + RNG.normal(0, 0.2, 40)
SPREAD = np.exp(np.linspace(-0.8, 0.8, 8))[GROUP]
EDGES, COUNTS = np.array([0, 0.5, 1, 2, np.inf]), np.array([8, 14, 17, 9])


def same_fit(models, name, rel=1e-4):
    got, want = map(pma.find_mle, models)
    assert got.logp == pytest.approx(want.logp, abs=1e-5)
    assert got.se[name].item() == pytest.approx(want.se[name].item(), rel=rel)


@pytest.mark.parametrize(
    ("family", "cdf"),
    [
        (pm.Weibull, lambda a, b: stats.weibull_min(a, scale=b).cdf(EDGES)),
        (pm.Gamma, lambda a, b: stats.gamma(a, scale=1 / b).cdf(EDGES)),
        (pm.LogNormal, lambda a, b: stats.lognorm(b, scale=np.exp(a)).cdf(EDGES)),
        (pm.Logistic, lambda a, b: stats.logistic(a, b).cdf(EDGES)),
        (pm.Gumbel, lambda a, b: stats.gumbel_r(a, b).cdf(EDGES)),
    ],
)
def test_an_interval_with_an_open_end(family, cdf):
    with pm.Model():
        x = family.dist(pm.HalfNormal("a"), pm.HalfNormal("b"))
        ends = pm.logcdf(x, pm.Data("upper", EDGES[1:])), pm.logcdf(x, EDGES[:-1])
        pm.Potential("seen", COUNTS * pm.math.logdiffexp(*ends))
        fit = pma.find_mle()
    best = optimize.minimize(lambda q: -COUNTS @ np.log(np.diff(cdf(*np.exp(q)))), [0, 0])
    assert fit.logp == pytest.approx(-best.fun, abs=1e-5)


def decay_model(curve, effect=lambda u: u[GROUP]):
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=8)
        mean = pm.Normal("top", 0, 5) * curve(pm.HalfNormal("rate")) + effect(u)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=DECAY)
    return model


def exponential(rate):
    return pt.exp(-rate * TIME)


def test_a_black_box_beside_random_effects():
    box = wrap_py([pt.dscalar], [pt.dvector])(lambda rate: np.exp(-rate * TIME))
    same_fit([decay_model(box), decay_model(exponential)], "rate", rel=1e-3)


def test_a_clipped_or_truncated_gradient_is_made_whole():
    def looped(rate):
        factor = pytensor.gradient.grad_scale(pt.exp(-rate), 0.5)
        steps = pytensor.scan(
            lambda last, factor: last * factor,
            outputs_info=pt.ones(()),
            non_sequences=factor,
            n_steps=4,
            truncate_gradient=2,
            return_updates=False,
        )
        return pt.concatenate([pt.ones(1), steps])[TIME.astype(int)]

    same_fit([decay_model(looped), decay_model(exponential)], "rate")


def test_a_sparse_design_links_only_its_own_effects():
    design = sparse.csr_matrix(np.eye(8)[GROUP])
    model = decay_model(exponential, lambda u: ps.structured_dot(design, u[:, None])[:, 0])
    same_fit([model, decay_model(exponential)], "rate")
    assert len(pma.wrap(model).likelihood().marginal.conditional.gram.rows) == 8


@pytest.mark.parametrize(
    ("family", "y", "density"),
    [
        (
            lambda k, mean, y: pm.Censored("y", pm.Gamma.dist(k, k / mean), None, 2, observed=y),
            stats.gamma(9, scale=SPREAD / 9).rvs(random_state=0).clip(max=2),
            lambda k, mean, y: np.where(
                y < 2, stats.gamma.pdf(y, k, scale=mean / k), stats.gamma.sf(2, k, scale=mean / k)
            ),
        ),
        (
            lambda k, mean, y: pm.VonMises("y", 0, k * mean, observed=y),
            stats.vonmises(9 * SPREAD**2).rvs(random_state=0),
            lambda k, mean, y: stats.vonmises.pdf(y, k * mean),
        ),
    ],
)
def test_special_functions_under_a_random_intercept(family, y, density):
    with pm.Model():
        mean = pt.exp(pm.HalfNormal("tau") * pm.Normal("z", shape=8)[GROUP])
        family(pm.HalfNormal("k", 5), mean, y)
        fit = pma.find_mle()
    tau, k = fit.estimate["tau"].item(), fit.estimate["k"].item()
    z = np.linspace(-6, 6, 601)
    groups = density(k, np.exp(tau * z[:, None]), y).reshape(-1, 8, 5).prod(-1)
    assert fit.logp == pytest.approx(np.log(0.02 * stats.norm.pdf(z) @ groups).sum(), abs=0.15)


def test_differences_in_the_shapes_of_an_incomplete_beta():
    point, x = np.array([2.0, 30.0, 0.1]), pt.dvector()
    plain = pt.betainc(x[0], x[1], x[2])
    [own] = with_differences([plain], Context({x: point}, {}), x, pt.dvector())
    got, want = Program({x: point}, [pt.grad(own, x), pt.grad(plain, x)], {})(point)
    assert got == pytest.approx(want, rel=1e-5)


def test_complex_eigenvalues():
    """The modulus of a +- i is sqrt(a^2 + 1)."""
    with pm.Model():
        matrix = pm.HalfNormal("a") * np.eye(2) + np.array([[0, -1], [1, 0]])
        pm.Normal("y", pt.abs(pt.linalg.eig(matrix)[0]), 0.1, observed=[1.9, 2.1])
        assert pma.find_mle().estimate["a"].item() == pytest.approx(np.sqrt(3), abs=1e-5)


def test_the_tails_of_a_beta_and_of_a_deterministic():
    with pm.Model():
        pm.Beta("p", 2, 0.5)
        pm.Deterministic("soft", pt.log1p(pt.exp(pm.Flat("m"))))
        density = pma.wrap().density("unconstrained")
    program = density.context().program([density.term("p"), density.quantities["soft"]])
    assert program(np.array([60.0, 800.0])) == pytest.approx([30 + np.log(0.75), 800])


def test_one_op_on_two_shapes_of_one_vector():
    x, values = pt.dvector(), np.arange(6.0)
    outputs = [pt.repeat(x.reshape(shape), 2, 0).diagonal() for shape in ((2, 3), (3, 2))]
    outputs += [x.reshape(shape).diagonal() for shape in ((2, 3), (3, 2))]
    found = Program({x: values}, outputs, {})(values)
    assert [each.tolist() for each in found] == [[0, 1, 5], [0, 1], [0, 4], [0, 3]]


def test_numba_hands_zero_times_infinity_to_the_interpreter():
    h = pt.dscalar()
    value = pt.where(np.array([False, True]), pt.sqrt(h * np.array([0.0, 1.0])), 0).sum()
    program = Program({h: 1.0}, [value, pt.grad(value, h)], {}, "numba", derivative=True)
    program._compiled = lambda _: [np.array(2.0), np.array(np.nan)]  # compiling takes seconds
    assert program(4.0) == pytest.approx([2, 0.25])


def test_a_product_has_second_derivatives_even_at_a_zero():
    with pm.Model():
        pm.Normal("y", pt.prod(pm.Normal("b", shape=(2, 3)), axis=1), 1, observed=[1.0, 2.0])
        objective = pma.wrap().likelihood().objective
    assert objective.exact
    assert objective.hessian(np.array([0.0, 2, 3, 1, 1, 2]))[0, :3] == pytest.approx([-36, 3, 2])
