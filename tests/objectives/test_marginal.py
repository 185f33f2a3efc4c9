"""The marginal objective and its gradient, against dense algebra on the joint density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.integration import by_quadrature
from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.posterior.surface import fit_surface
from pymc_asymptotics.objectives.marginal.laplace_error import sampled_error
from pymc_asymptotics.objectives.marginal.marginal import Integrator, Marginal

RNG = np.random.default_rng(0)
ROWS = 90
GROUP, OTHER = np.repeat(np.arange(15), 6), RNG.integers(7, size=ROWS)
X, BASIS = RNG.normal(size=ROWS), RNG.normal(size=(ROWS, 5)) / 2
COUNTS = RNG.poisson(np.exp(0.5 + RNG.normal(0, 0.6, 15)[GROUP]))


def effects(name, size):
    return pm.HalfNormal(f"{name}_sd") * pm.Normal(name, shape=size)


def centred(name, size):
    return pm.Normal(name, 0, pm.HalfNormal(f"{name}_sd"), shape=size)


def walk():
    return pm.GaussianRandomWalk("u", 0, pm.HalfNormal("sd"), init_dist=pm.Normal.dist(), shape=15)


def process():
    kernel = pm.gp.cov.Matern32(1, pm.Gamma("length", 4, 2))
    return pm.gp.Latent(cov_func=kernel).prior("f", np.arange(15.0)[:, None])


# Each predictor, with the route it should take: (cut, J varies, forward trace, dense columns).
PREDICTORS = {
    "intercepts": (lambda: effects("u", 15)[GROUP], (False, False, False, False)),
    "walk": (lambda: walk()[GROUP], (False, False, False, False)),
    "crossed": (
        lambda: centred("u", 15)[GROUP] + centred("v", 7)[OTHER],
        (True, False, False, False),
    ),
    "scaled and crossed": (
        lambda: effects("u", 15)[GROUP] + effects("v", 7)[OTHER] * X,
        (True, True, False, False),
    ),
    "spline and intercepts": (
        lambda: effects("u", 15)[GROUP] + BASIS @ effects("w", 5),
        (True, True, False, True),
    ),
    "slope times score": (
        lambda: (pt.exp(effects("v", 7) / 4) * centred("u", 15)[:, None])[GROUP, OTHER],
        (True, True, False, False),
    ),
    "process": (lambda: process()[GROUP], (True, True, True, True)),
    "nonlinear": (
        lambda: pt.tanh(centred("u", 15))[GROUP] * pt.exp(centred("v", 7) / 4)[OTHER],
        (True, False, False, False),
    ),
}


def problem_of(predictor):
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a") + pm.Normal("b") * X + predictor()), observed=COUNTS)
    return pma.wrap(model).problem("unconstrained")


def differences(function, x, step=1e-4):
    ahead, behind = function(x + step * np.array([np.eye(len(x)), -np.eye(len(x))]))
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize("name", PREDICTORS)
def test_value_and_gradient(name):
    predictor, route = PREDICTORS[name]
    objective = problem_of(predictor).objective
    conditional, x = objective.conditional, np.linspace(0.3, -0.5, objective.size)
    middle, side = conditional._traces
    forward = middle.forward or bool(side and side.forward)
    assert (
        conditional.curvature.cutting,
        bool(side),
        forward,
        conditional.gram.full.size > 0,
    ) == route

    [u] = objective.mode(x).u
    top, slope = conditional.gradient(x, u)
    hessian = differences(lambda u: conditional.gradient(x, u)[1], u)
    value, gradient = objective.gradients(x)
    np.testing.assert_allclose(slope, 0, atol=1e-7)
    assert value == pytest.approx(top - np.linalg.slogdet(-hessian / (2 * np.pi))[1] / 2, abs=1e-6)
    np.testing.assert_allclose(gradient, differences(objective.values, x), rtol=1e-5, atol=1e-6)


def test_a_batch_agrees_with_its_points_however_far_they_stray():
    objective = problem_of(PREDICTORS["scaled and crossed"][0]).objective
    objective = objective.warm_started(np.zeros(objective.size))
    x = np.random.default_rng(1).normal(0, 0.1, (600, objective.size))
    x[:8] *= 25
    x[8] = np.nan
    values = objective.values(x)
    assert np.isneginf(values).nonzero()[0].tolist() == [8]
    np.testing.assert_allclose(values[:12], [objective.values(each) for each in x[:12]], rtol=1e-8)


@pytest.mark.parametrize("scale", [1, 3])
def test_sampled_remainder_matches_quadrature(scale):
    """Zero counts under a wide prior have a steep wall on one side, which traps careless chains."""
    rng = np.random.default_rng(2)
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("a") + effects("u", 80))
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(rng.normal(-1, 1.8, 80))))
    problem = pma.wrap(model).problem("unconstrained")
    x, basis = np.array([-1, np.log(scale)]), np.diag([0.3, 0.15])
    exact, rough = (each.gradients(x) for each in (by_quadrature(problem), problem.objective))
    laplace_error = sampled_error(problem.objective, x[None], basis, rng, 3000, moves=6)
    np.testing.assert_allclose(laplace_error.slope, (exact[1] - rough[1]) @ basis, atol=0.05)
    np.testing.assert_allclose(laplace_error.values, exact[0] - rough[0], atol=0.4)


def test_surface_recovers_a_curved_function_from_noisy_slopes():
    rng = np.random.default_rng(3)
    z = 1.2 * rng.normal(size=(400, 2))
    values = np.logaddexp(0, z[:, 0]) - z[:, 1] / 2
    slopes = np.column_stack([1 / (1 + np.exp(-z[:, 0])), np.full(400, -0.5)])
    surface = fit_surface(z, values, slopes + 0.3 * rng.normal(size=z.shape))
    assert np.std(surface(z)[0] - values) < 0.08
    np.testing.assert_allclose(
        surface(3 * z[0])[1], differences(lambda x: surface(x)[0], 3 * z[0]), atol=1e-6
    )


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_a_costly_fit_reaches_the_same_maximum_from_fewer_factors(family, monkeypatch):
    rng, solved = np.random.default_rng(0), []
    a, b, x = rng.integers(40, size=500), rng.integers(12, size=500), rng.normal(size=(500, 4))
    mean = 1 + 0.3 * x[:, 0] + rng.normal(0, 0.5, 40)[a] + rng.normal(0, 0.4, 12)[b]
    with pm.Model() as model:
        eta = pm.Normal("level") + x @ pm.Normal("beta", shape=4)
        eta += pm.Normal("u", 0, pm.HalfNormal("s"), shape=40)[a]
        eta += pm.Normal("v", 0, pm.HalfNormal("t"), shape=12)[b]
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=rng.normal(mean))
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(mean)))
    cheap, solve = pma.find_mle(model), Integrator.solve
    monkeypatch.setattr(Marginal, "cost", Cost(0.03, 0.001, 1.0))
    monkeypatch.setattr(
        Integrator, "solve", lambda *given: solved.append(len(given[2])) or solve(*given)
    )
    costly = pma.find_mle(model, starts=1)
    assert costly.logp == pytest.approx(cheap.logp, abs=1e-8)
    assert np.diag(costly.covariance) == pytest.approx(np.diag(cheap.covariance), 2e-3)
    assert sum(solved) < 45
