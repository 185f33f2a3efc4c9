"""Long sums as a low-rank term, and maps as edges, against the general route."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import pymc_asymptotics as pma
from pymc_asymptotics.fitting.latent_variance import _by_selected_inverse, latent_variance
from pymc_asymptotics.graph.sparsity import long_sums
from pymc_asymptotics.model import areal
from pymc_asymptotics.objectives.marginal.bordered import Bordered

SIZE = 30
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=SIZE), RNG.poisson(4, SIZE)
LINKS = np.triu(np.eye(SIZE, k=1) + (RNG.random((SIZE, SIZE)) < 0.05), 1).clip(max=1)
LINKS += LINKS.T


def thresholds(monkeypatch, size):
    monkeypatch.setattr(long_sums, "LONG_SUM", size)
    monkeypatch.setattr(areal, "LARGE_MAP", size)


def convolution(scale):
    share = pm.Beta("share", 2, 2)
    own = pt.sqrt(1 - share) * pm.Normal("own", shape=SIZE)
    return scale * (own + pt.sqrt(share) * pm.ICAR("u", LINKS))


def two_walks(scale):
    u = pm.Flat("u", shape=(2, SIZE // 2))
    pm.Potential("walk", pm.logp(pm.Normal.dist(0, scale), pt.diff(u)))
    pm.Normal("zero", u.sum(1), 0.01, observed=np.zeros(2))
    return u.ravel()


def weighted_penalty(scale):
    u = pm.Normal("u", 0, scale, shape=SIZE)
    pm.Potential("penalty", -pt.square(u @ X / scale**2))
    return u


def centred(scale):
    u = pm.Normal("u", 0, scale, shape=SIZE)
    return u - u.mean()


EFFECTS = {
    "BYM2": convolution,
    "observed sums": two_walks,
    "weighted penalty": weighted_penalty,
    "centred": centred,
    "zero sum": lambda scale: pm.ZeroSumNormal("u", scale, shape=SIZE),
}


def counts(effect):
    with pm.Model() as model:
        risk = pm.Normal("level") + effect(pm.HalfNormal("scale"))
        pm.Poisson("y", pm.Deterministic("rate", pt.exp(risk)), observed=Y)
    return model


def summary(model):
    latent = [name for name in ("own", "u") if name in model.named_vars]
    problem = pma.wrap(model, latent=latent, prior_potentials=[]).likelihood()
    marginal = problem.marginal
    x = problem.density.start + np.random.default_rng(1).normal(0, 0.5, (2, marginal.size))
    mode = marginal.mode(x[0])
    results = [*marginal.gradients(x), mode.u, marginal.conditional.sensitivity(mode)]
    return problem, mode, [*results, mode.factor.selected_inverse()[0]]


@pytest.mark.parametrize("name", EFFECTS)
def test_agrees_with_the_dense_route(name, monkeypatch):
    model = counts(EFFECTS[name])
    problem, mode, expected = summary(model)
    rate = problem.joint_outputs({"rate": problem.density.quantities["rate"]})
    expected.append(latent_variance(problem, rate, mode))
    thresholds(monkeypatch, 10)
    problem, mode, found = summary(model)
    rate = problem.joint_outputs({"rate": problem.density.quantities["rate"]})
    found.append(_by_selected_inverse(problem, rate.context, rate.graphs["rate"], mode))
    assert isinstance(problem.marginal.conditional, Bordered)
    assert len(problem.marginal.conditional.gram.rows) < 8 * SIZE
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, 1e-7, 1e-8)


def test_an_intrinsic_field_whose_scale_vanishes(monkeypatch):
    thresholds(monkeypatch, 10)
    problem = pma.wrap(counts(lambda scale: scale * pm.ICAR("u", LINKS))).likelihood()
    x, _ = problem.density.unconstrain({"level": 1.0, "scale": 1e-14})
    assert_allclose(problem.objective.values(x), stats.poisson.logpmf(Y, np.e).sum(), 1e-10)


@pytest.mark.filterwarnings("ignore:.*not implemented for sparse")
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, lambda w: pm.Data("W", w)])
def test_car_is_a_multivariate_normal(form, monkeypatch):
    thresholds(monkeypatch, 10)
    y = np.random.default_rng(2).normal(size=(3, SIZE))
    with pm.Model() as model:
        alpha, tau = pm.Uniform("alpha", -1, 1), pm.HalfNormal("tau")
        pm.CAR("y", pm.Normal("slope") * X, form(LINKS), alpha, tau, observed=y)
    problem = pma.wrap(model).likelihood()

    def expected(x, links=LINKS):
        precision = np.exp(x[1]) * (np.diag(links.sum(1)) - np.tanh(x[0] / 2) * links)
        return stats.multivariate_normal.logpdf(y, x[2] * X, np.linalg.inv(precision)).sum()

    x, steps = np.array([1.5, -1, 0.2]), 1e-5 * np.eye(3)
    value, slope = problem.objective.gradients(x)
    assert_allclose(value, expected(x), 1e-11)
    assert_allclose(slope, [(expected(x + h) - expected(x - h)) / 2e-5 for h in steps], 1e-6)
    ahead, behind = problem.objective.gradients(np.array([x + steps, x - steps]))[1]
    assert_allclose(problem.objective.hessian(x), (ahead - behind) / 2e-5, 1e-6)
    if "W" in model.named_vars:
        density, other = problem.density, LINKS[::-1, ::-1]
        program = density.context(["W"]).program([density.term("y").sum()])
        assert_allclose(program(other, x)[0], expected(x, other), 1e-11)


@pytest.mark.filterwarnings("ignore:PyMC's ICAR density")
@pytest.mark.parametrize(
    "effect",
    [
        lambda scale: pm.ICAR("u", LINKS, scale, pm.Data("spread", 0.01)),
        lambda scale: pm.CAR("u", X / 9, LINKS, pm.Beta("alpha", 2, 2), scale, shape=(2, SIZE))[1],
    ],
)
def test_edges_give_pymcs_density(effect, monkeypatch):
    model = counts(effect)
    expected = summary(model)[2]
    thresholds(monkeypatch, 10)
    for own, other in zip(summary(model)[2], expected, strict=True):
        assert_allclose(own, other, 1e-7, 1e-8)


def test_car_names_an_area_without_neighbours(monkeypatch):
    thresholds(monkeypatch, 10)
    linked = np.arange(SIZE) != 29
    model = counts(lambda tau: pm.CAR("u", 0 * X, LINKS * np.outer(linked, linked), 0.5, tau))
    with pytest.raises(pma.ModelError, match="Area 29 of 'u'"):
        pma.find_mle(model)
