"""Which variables `latent="auto"` takes, and which it refuses to integrate out."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc import HalfNormal, Normal

import pymc_asymptotics as pma

RNG = np.random.default_rng(0)
GROUP, X, Y = np.repeat(np.arange(12), 5), RNG.normal(size=(60, 3)), RNG.normal(size=60)
NEIGHBOURS = np.eye(12, k=1, dtype=int) + np.eye(12, k=-1, dtype=int)


def correlated(noise):
    chol, _, _ = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    return ((Normal("u", shape=(12, 3)) @ chol.T)[GROUP] * X).sum(1)


def scanned(noise):
    states = pytensor.scan(
        lambda shock, last, scale: 0.7 * last + scale * shock,
        sequences=Normal("u", shape=12),
        outputs_info=pt.zeros((), "float64"),
        non_sequences=HalfNormal("t"),
        return_updates=False,
    )
    return states[GROUP]


def centred_potential(noise):
    u = pm.Flat("u", shape=12)
    pm.Potential("prior", pm.logp(Normal.dist(0, HalfNormal("t")), u))
    return u[GROUP]


def standard_potential(noise):
    u = pm.Flat("u", shape=12)
    pm.Potential("prior", -(u**2).sum() / 2)
    return HalfNormal("t") * u[GROUP]


def abilities(noise):
    gaps = Normal("u", shape=12)[GROUP] - Normal("difficulty", shape=5)[np.arange(60) % 5]
    return HalfNormal("a") * gaps


def ordered(noise):
    rising = pm.distributions.transforms.ordered
    return Normal("m", 0, HalfNormal("t"), shape=12, transform=rising, initval=np.arange(12))[GROUP]


TAKEN = {
    "centred": lambda _: Normal("u", Normal("m"), HalfNormal("t"), shape=12)[GROUP],
    "non-centred": lambda _: (HalfNormal("t") * Normal("u", shape=12))[GROUP],
    "signed scale": lambda _: Normal("t") * Normal("u", shape=12)[GROUP],
    "summed steps": lambda _: pt.cumsum(Normal("u", shape=60)) * HalfNormal("t"),
    "ridge": lambda _: X @ Normal("u", 0, HalfNormal("t"), shape=3),
    "gamma": lambda _: pm.Gamma("u", HalfNormal("k"), 1, shape=12)[GROUP],
    "powered": lambda _: pm.LogNormal("u", 0, 1, shape=12)[GROUP] ** HalfNormal("t"),
    "ICAR": lambda _: HalfNormal("t") * pm.ICAR("u", NEIGHBOURS)[GROUP],
    "CAR": lambda _: pm.CAR("u", np.zeros(12), NEIGHBOURS, 0.8, HalfNormal("t"))[GROUP],
} | {f.__name__: f for f in (correlated, scanned, centred_potential, standard_potential, abilities)}
LEFT = {
    "fixed effects": lambda _: Normal("b", shape=12)[GROUP],
    "conjugate prior": lambda noise: X @ Normal("b", 0, 10 * noise, shape=3),
    "divided predictor": lambda _: X @ Normal("b", shape=3) / HalfNormal("scale"),
    "learned bound": lambda _: pm.Uniform("b", 0, HalfNormal("top"), shape=12)[GROUP],
    "saturation": lambda _: Normal("b", shape=12)[GROUP] / (HalfNormal("k") + X[:, 0] ** 2),
    "divided scalars": lambda _: sum(Normal(f"b{i}") * X[:, i] for i in range(3)) / HalfNormal("s"),
    "powered and plain": lambda _: ((b := pm.LogNormal("b", shape=12)) ** HalfNormal("t") + b)[
        GROUP
    ],
    "ordered": ordered,
}
REFUSED = {
    "kink": lambda _: pm.Laplace("u", 0, HalfNormal("t"), shape=12)[GROUP],
    "horseshoe": lambda _: (
        X @ (Normal("u", shape=3) * pm.HalfCauchy("t", 1) * pm.HalfCauchy("local", 1, shape=3))
    ),
}


def model_of(mean):
    with pm.Model() as model:
        noise = HalfNormal("noise")
        Normal("y", mean(noise), noise, observed=Y)
    return model


@pytest.mark.parametrize("name", TAKEN)
def test_random_effects_are_taken(name):
    assert pma.wrap(model_of(TAKEN[name])).latent == ("u",)


@pytest.mark.parametrize("inside", [True, False])
def test_scalar_offsets_written_in_a_loop_are_taken(inside):
    def mean(_):
        a, tau, offsets = Normal("a"), Normal("tau"), [Normal(f"u{i}") for i in range(4)]
        effects = pt.stack([a + tau * u for u in offsets]) if inside else tau * pt.stack(offsets)
        return effects[GROUP % 4]

    assert pma.wrap(model_of(mean)).latent == ("u0", "u1", "u2", "u3")


@pytest.mark.parametrize("name", LEFT)
def test_other_vectors_are_left(name):
    assert pma.wrap(model_of(LEFT[name])).latent == ()


@pytest.mark.parametrize("name", REFUSED)
def test_likelihood_is_refused_where_laplaces_method_cannot_serve(name):
    with pytest.raises(pma.ModelError, match=name):
        pma.find_mle(model_of(REFUSED[name]))


def test_piecewise_quadratic_density_is_not_called_gaussian():
    model = model_of(lambda _: pt.abs(Normal("u", 1, HalfNormal("t"), shape=12))[GROUP])
    assert not pma.wrap(model).likelihood().objective.conditional.gaussian
    assert pma.wrap(model_of(TAKEN["ICAR"])).likelihood().objective.conditional.gaussian
