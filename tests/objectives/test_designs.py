"""Constant designs, however they are written, against the route that probes them."""

import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from scipy import sparse

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph import squares
from pymc_asymptotics.graph.sparsity import design_curvature
from pymc_asymptotics.numerics.linalg.cross_products import FixedCrossProducts

RNG = np.random.default_rng(0)
ROWS = 1200
GROUP, OTHER = RNG.integers(40, size=ROWS), RNG.integers(25, size=ROWS)
X, BASIS = RNG.normal(size=ROWS), RNG.normal(size=(ROWS, 6)) / 3
LINES = np.column_stack([np.ones(ROWS), X / 3])
WEIGHTS, COUNTS = RNG.uniform(0.5, 2, ROWS), RNG.poisson(2, ROWS)
Y = X + BASIS[:, 0] + RNG.normal(size=ROWS)


def sd(name="sd", shape=()):
    return pm.HalfNormal(name, shape=shape)


def z(shape, name="z"):
    return pm.Normal(name, shape=shape)


def crossed(rows=slice(None)):
    return (sd("other_sd") * z(25, "other"))[OTHER[rows]] + pm.Normal("v", 0, sd("v_sd"), shape=20)[
        GROUP[rows] // 2
    ]


def root():
    return pm.math.expand_packed_triangular(2, pm.Normal("L", shape=3) + np.array([1, 0, 1]))


def hsgp():
    kernel = sd() ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 4))
    return pm.gp.HSGP(m=[12], c=1.5, cov_func=kernel).prior("f", X[:, None])


def indicators():
    matrix = sparse.csr_matrix((X, (np.arange(ROWS), GROUP)))
    return ps.structured_dot(ps.as_sparse(matrix), sd() * z((40, 1)))[:, 0] + crossed()


def normal(mean):
    pm.Normal("y", mean, sd("sigma"), observed=Y)


def weighted(mean):
    pm.Normal("y", mean, sd("sigma") * WEIGHTS, observed=Y)


def unequal(mean):
    pm.Normal("y", mean, pt.exp(pm.Normal("slope") * X), observed=Y)


def poisson(mean):
    pm.Poisson("y", pt.exp(mean), observed=COUNTS)


def student(mean):
    pm.StudentT("y", nu=6, mu=mean, sigma=sd("sigma"), observed=Y)


def distributional(mean):
    pm.Normal("y", mean, pt.exp(BASIS[:, ::-1] @ (sd("w_sd") * z(6, "w")) / 4), observed=Y)


# A predictor, a response, and what is kept: a triangular factor, cross-products or the design.
CASES = {
    "basis": (lambda: BASIS @ (sd() * z(6)), normal, "factor"),
    "centred, in data": (
        lambda: pm.Data("basis", BASIS) @ pm.Normal("z", 0, sd(), shape=6),
        weighted,
        "factor",
    ),
    "scaled columns": (lambda: (BASIS * pt.exp(-sd() * np.arange(6))) @ z(6), normal, "factor"),
    "summed by hand": (lambda: (sd() * z(6) * BASIS).sum(1), poisson, "design"),
    "HSGP": (hsgp, poisson, "design"),
    "scale last": (lambda: sd() * (z(6) @ BASIS.T) - crossed(), weighted, "factor"),
    "basis and groups": (lambda: BASIS @ z(6) / sd() + crossed(), student, "design"),
    "unequal variances": (lambda: BASIS @ (sd() * z(6)), unequal, "design"),
    "slopes": (
        lambda: ((z((40, 2)) @ root().T)[GROUP] * LINES).sum(1) + crossed(),
        normal,
        "products",
    ),
    "slopes by row": (
        lambda: ((z((40, 2))[GROUP] @ root().T) * LINES).sum(1) + crossed(),
        poisson,
        "design",
    ),
    "scales by kind": (
        lambda: sd(shape=2)[GROUP % 2] * X * z(40)[GROUP] + crossed(),
        normal,
        "products",
    ),
    "sparse matrix": (indicators, poisson, "design"),
    "joined": (
        lambda: pt.concatenate([BASIS[:900] @ (sd() * z(6)), z(40, "u")[GROUP[900:]]]) + crossed(),
        poisson,
        "design",
    ),
    "two predictors": (lambda: BASIS @ (sd() * z(6)) + crossed(), distributional, "design"),
    "moving basis": (lambda: pt.exp(-sd() * BASIS**2) @ z(6), normal, "nothing"),
}


def objective_of(predictor, response):
    with pm.Model() as model:
        response(pm.Normal("a") + pm.Normal("b") * X + predictor())
    latent = [v.name for v in model.free_RVs if v.name in {*"zuvw", "other", "f_hsgp_coeffs"}]
    return Problem.of(pma.wrap(model, latent=latent).density("likelihood"), "likelihood").objective


def kept_by(conditional):
    if conditional.curvature.size < ROWS:
        return "factor"
    parts = conditional.curvature.parts
    fixed = parts and isinstance(parts[0].products, FixedCrossProducts)
    return "products" if fixed else "design" if parts else "nothing"


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_probing(name, monkeypatch):
    predictor, response, kept = CASES[name]
    monkeypatch.setattr(design_curvature, "FEWEST_ENTRIES", 1000)
    fast = objective_of(predictor, response)
    monkeypatch.setattr(design_curvature, "FEWEST_ENTRIES", np.inf)
    monkeypatch.setattr(squares, "FEWEST_ROWS", np.inf)
    general = objective_of(predictor, response)
    assert (kept_by(fast.conditional), kept_by(general.conditional)) == (kept, "nothing")
    x = np.random.default_rng(1).normal(0, 0.2, (3, fast.size))
    for found, expected in zip(fast.gradients(x), general.gradients(x), strict=True):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-7)


def test_a_response_far_from_zero_loses_no_digits():
    def value(shift):
        with pm.Model() as model:
            mean = pm.Flat("a", initval=shift) + BASIS @ (sd() * z(6))
            pm.Normal("y", mean, sd("sigma"), observed=Y + shift)
        problem = pma.wrap(model).likelihood()
        assert kept_by(problem.objective.conditional) == "factor"
        return problem.objective.values(problem.density.start)

    assert value(1e7) == pytest.approx(value(0.0), abs=1e-5)


def test_some_rows_and_other_data():
    def problem_of(rows, y):
        with pm.Model() as model:
            mean = pm.Normal("a") + sd() * (BASIS[rows] @ z(6)) + crossed(rows)
            pm.Normal("y", mean, sd("sigma"), observed=y[rows])
        return pma.wrap(model, latent=["z", "v", "other"]).likelihood()

    kept, everything = np.arange(ROWS) % 12 > 0, slice(None)
    problem, x = problem_of(everything, Y), np.linspace(-0.5, 0.5, 5)
    for found, expected in (
        (problem.on_rows(kept), problem_of(kept, Y)),
        (problem.observing({"y": Y[::-1]}).objective, problem_of(everything, Y[::-1])),
    ):
        assert kept_by(found.conditional) != "nothing"
        np.testing.assert_allclose(found.gradients(x)[1], expected.objective.gradients(x)[1], 1e-8)
