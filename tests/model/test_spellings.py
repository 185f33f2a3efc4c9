"""One model, written in many ways, has one set of latents and one verdict on integrating them."""

import itertools
import operator

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc import HalfNormal, Normal

import pymc_asymptotics as pma
from pymc_asymptotics.model.integrable import obstacle

ROWS = 5
POSITIVE = {
    "half": lambda name, **shape: pm.HalfCauchy(name, 1, **shape),
    "truncated": lambda name, **shape: pm.Truncated(name, pm.Cauchy.dist(0, 1), lower=0, **shape),
    "truncated normal": lambda name, **shape: pm.TruncatedNormal(name, 0, 1, lower=0, **shape),
    "gamma": lambda name, **shape: pm.Gamma(name, 1, 1, **shape),
    "uniform": lambda name, **shape: pm.Uniform(name, 0, 10, **shape),
    "exponentiated": lambda name, **shape: pt.exp(Normal(name, 1, **shape)),
}


def named(x):
    return pm.Deterministic(f"d{len(pm.modelcontext(None).deterministics)}", x)


TIMES = {"plain": operator.mul, "named": lambda a, b: named(named(a) * named(b))}


def products(times):
    """Every order and grouping of three factors."""
    for i, j, k in itertools.permutations(range(3)):
        yield lambda *x, i=i, j=j, k=k: times(times(x[i], x[j]), x[k])
        yield lambda *x, i=i, j=j, k=k: times(x[i], times(x[j], x[k]))


# The first factor is the effect, which stays in the numerator.
QUOTIENTS = [
    lambda z, a, b: z / (1 / a) * b,
    lambda z, a, b: z * b / (1 / a),
    lambda z, a, b: z / (1 / (a * b)),
    lambda z, a, b: a * (z / (1 / b)),
    lambda z, a, b: z * (a / (1 / b)),
    lambda z, a, b: z / (a**-1 / b),
]
SPELLINGS = [*products(TIMES["plain"]), *products(TIMES["named"]), *QUOTIENTS]


def reading(mean, groups=6, noise=lambda group: HalfNormal("noise")):
    """The latents, and whether they are refused."""
    group = np.repeat(np.arange(groups), ROWS)
    x, y = np.random.default_rng(0).normal(size=(2, len(group)))
    with pm.Model() as model:
        sd = noise(group)
        Normal("y", mean(group, x), sd, observed=y)
    wrapped = pma.wrap(model)
    return wrapped.latent, obstacle(wrapped.structure, wrapped.latent) is not None


@pytest.mark.parametrize("product", SPELLINGS)
def test_a_scale_is_found_anywhere_in_a_product(product):
    def mean(g, x):
        return product(Normal("z", shape=6)[g], HalfNormal("tau"), pt.exp(Normal("b") * x))

    assert reading(mean) == (("z",), False)


@pytest.mark.parametrize("product", SPELLINGS)
def test_a_product_without_a_scale_has_no_latents(product):
    def mean(g, x):
        return product(
            Normal("z", shape=6)[g], 1 / (HalfNormal("k") + x**2), pt.exp(Normal("b") * x)
        )

    assert reading(mean) == ((), False)


@pytest.mark.parametrize("product", SPELLINGS)
def test_a_horseshoe_is_refused_in_any_order(product):
    def mean(g, x):
        return product(Normal("z", shape=6)[g], HalfNormal("tau"), HalfNormal("l", shape=6)[g])

    assert reading(mean) == (("z",), True)


def test_a_scale_is_found_inside_an_exponential():
    def mean(g, x):
        return Normal("z", shape=6)[g] * pt.exp(Normal("log_tau") + Normal("b") * x)

    assert reading(mean) == (("z",), False)


def effects(centred, scale, groups):
    return Normal("z", 0, scale, shape=groups) if centred else Normal("z", shape=groups) * scale


@pytest.mark.parametrize("groups", range(3, 10))
def test_the_number_of_groups_decides_nothing(groups):
    def signed(g, x):
        return Normal("tau", 1) * Normal("z", shape=groups)[g]

    def in_potential(g, x):
        z = pm.Flat("z", shape=groups)
        pm.Potential("prior", pm.logp(Normal.dist(0, HalfNormal("tau")), z))
        return z[g]

    def scanned(g, x):
        return pytensor.scan(
            lambda shock, last, scale: 0.7 * last + scale * shock,
            sequences=Normal("z", shape=groups),
            outputs_info=pt.zeros((), "float64"),
            non_sequences=HalfNormal("tau"),
            return_updates=False,
        )[g]

    def loaded(g, x):
        loadings = HalfNormal("l", shape=ROWS)[np.arange(len(g)) % ROWS]
        return HalfNormal("tau") * Normal("z", shape=groups)[g] * loadings

    for mean in (signed, in_potential, scanned, loaded):
        assert reading(mean, groups) == (("z",), False), mean.__name__


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("family", POSITIVE)
def test_scales_are_judged_by_their_role_and_not_their_family(family, centred):
    positive = POSITIVE[family]

    def horseshoe(g, x):
        return effects(centred, positive("tau") * positive("l", shape=6), 6)[g]

    def own_noise(g):
        own_noise.sd = positive("s", shape=6)
        return own_noise.sd[g]

    def in_noise_units(g, x):
        return effects(centred, positive("tau") * own_noise.sd, 6)[g]

    assert reading(lambda g, x: effects(centred, positive("tau"), 6)[g]) == (("z",), False)
    assert reading(horseshoe) == (("z",), True)
    assert reading(in_noise_units, noise=own_noise) == (("z",), False)


@pytest.mark.parametrize("family", ["half", "truncated", "truncated normal"])
def test_local_scales_that_are_themselves_latent_are_refused(family):
    def mean(g, x):
        top = HalfNormal("top")
        local = {
            "half": lambda: pm.HalfCauchy("l", top, shape=6),
            "truncated": lambda: pm.Truncated("l", pm.Cauchy.dist(0, top), lower=0, shape=6),
            "truncated normal": lambda: pm.TruncatedNormal("l", 0, top, lower=0, shape=6),
        }[family]()
        return Normal("z", 0, HalfNormal("tau") * local, shape=6)[g]

    assert reading(mean) == (("l", "z"), True)


@pytest.mark.parametrize("centred", [True, False])
def test_a_conjugate_prior_leaves_coefficients_as_parameters(centred):
    def mean(g, x):
        return np.c_[x, x**2, x**3] @ effects(centred, 10 * pm.modelcontext(None)["noise"], 3)

    assert reading(mean) == ((), False)


@pytest.mark.parametrize(
    "divided",
    [lambda x, b, s: x @ b / s, lambda x, b, s: x @ (b / s), lambda x, b, s: 1 / s * (x @ b)],
)
def test_a_divided_predictor_has_no_latents(divided):
    def mean(g, x):
        return divided(np.c_[x, x**2, x**3], Normal("b", shape=3), HalfNormal("s"))

    assert reading(mean) == ((), False)


def test_a_likelihood_in_a_potential_is_not_a_prior():
    def mean(g, x):
        b = pm.Flat("b", shape=6)
        pm.Potential("more", pm.logp(Normal.dist(b[g], HalfNormal("s")), x))
        return b[g]

    assert reading(mean) == ((), False)


SCORES = {
    "factor": lambda f, item: f * item(Normal("l", shape=4)),
    "marker": lambda f, item: f * item(pt.concatenate([[1.0], Normal("l", shape=3)])),
    "Rasch": lambda f, item: f - item(Normal("b", shape=4)),
    "2PL": lambda f, item: item(HalfNormal("a", shape=4)) * (f - item(Normal("b", shape=4))),
}


@pytest.mark.parametrize("long", [True, False])
@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(("sd", "latent"), [(1, ("f",)), (10, ())])
def test_standard_normal_scores_are_latent(name, long, sd, latent):
    y, (person, item) = np.zeros((40, 4)), np.divmod(np.arange(160), 4)
    with pm.Model() as model:
        f = Normal("f", 0, sd, shape=40)
        mean = SCORES[name](f[person] if long else f[:, None], lambda x: x[item] if long else x)
        Normal("y", mean, HalfNormal("s"), observed=y.ravel() if long else y)
    assert pma.wrap(model).latent == latent


@pytest.mark.parametrize("effect", [pmd.Normal, pmd.ZeroSumNormal])
@pytest.mark.parametrize("local", [False, True])
def test_named_dimensions_are_read_alike(effect, local):
    y = pmd.as_xtensor(np.zeros((6, ROWS)), dims=("group", "row"))
    with pm.Model(coords={"group": range(6), "row": range(ROWS)}) as model:
        core = {"core_dims": "group"} if effect is pmd.ZeroSumNormal else {}
        mean = effect("z", dims="group", **core) * pmd.HalfNormal("tau")
        if local:
            mean = mean * pmd.TruncatedNormal("l", 0, pmd.HalfNormal("top"), lower=0, dims="group")
        pmd.Normal("y", mean, pmd.HalfNormal("s"), observed=y)
    wrapped = pma.wrap(model)
    assert wrapped.latent == (("z", "l") if local else ("z",))
    assert (obstacle(wrapped.structure, wrapped.latent) is not None) == local


@pytest.mark.parametrize("predictor", [operator.matmul, lambda x, b: (x * b).sum(1)])
def test_many_coefficients_are_not_scores(predictor):
    def mean(g, x):
        return (
            predictor(np.cos(np.outer(x, range(40))), Normal("b", shape=40))
            + Normal("a", shape=9)[g]
        )

    assert reading(mean, groups=9) == ((), False)
