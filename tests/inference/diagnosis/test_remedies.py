"""For each kind of finding, doing what its remedy says makes it go."""

import numpy as np
import pymc as pm
import pytest

import pymc_asymptotics as pma

NOISE, X = np.random.default_rng(1).normal(size=(2, 120))
GROUP = np.arange(120) % 4
CLUSTERS = NOISE + np.where(GROUP == 0, -4, 4)
OVERDISPERSED = np.random.default_rng(1).negative_binomial(1, 0.1, 300)
REMEDIES = {}


def remedy(kind, words):
    """Register a model, built with or without the cure that `words` in the remedy describe."""

    def register(build):
        REMEDIES[build.__name__] = kind, words, build
        return build

    return register


@remedy("nonidentified", "pm.ZeroSumNormal")
def effects_beside_an_intercept(cured):
    effects = (pm.ZeroSumNormal if cured else pm.Normal)("effects", sigma=3, shape=4)
    pm.Normal("y", pm.Normal("a", 0, 5) + effects[GROUP], 1, observed=NOISE + GROUP)


@remedy("weakly_identified", "Widen the prior")
def tight_prior(cured):
    pm.Normal("y", pm.Normal("b", 0, 3 if cured else 0.01) * X, 1, observed=NOISE)


@remedy("aliasing", "transforms.ordered")
def label_switching(cured):
    order = {"transform": pm.distributions.transforms.ordered, "initval": [-1, 1]} if cured else {}
    mu = pm.Normal("mu", 0, 5, shape=2, **order)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, 1, observed=CLUSTERS)


@remedy("aliasing", "pm.HalfNormal")
def sign(cured):
    root = (pm.HalfNormal if cured else pm.Normal)("root", sigma=3)
    pm.Normal("y", root**2, 1, observed=4 + NOISE)


@remedy("aliasing", "one period")
def period(cured):
    phase = pm.Uniform("phase", -np.pi, np.pi) if cured else pm.Normal("phase", 0, 6)
    pm.Normal("y", 3 * pm.math.sin(X + phase), 1, observed=3 * np.sin(X + 1) + NOISE)


@remedy("multimodal", "pm.Normal")
def heavy_tails_in_conflict(cured):
    effect = pm.StudentT("effect", nu=4, sigma=0.6)
    (pm.Normal if cured else pm.Cauchy)("y", effect, 0.4, observed=[9.7, 10.4])


def mixture(sigma):
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 5, shape=2, transform=ordered, initval=[-1, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma, observed=CLUSTERS)


@remedy("unbounded", "Share one scale")
def shared_scale(cured):
    mixture(pm.HalfNormal("sigma", 2, shape=() if cured else 2))


@remedy("unbounded", "pm.Truncated")
def scale_kept_from_zero(cured):
    mixture(pm.Truncated("sigma", pm.HalfNormal.dist(2), lower=0.1 * cured, shape=2))


@remedy("separation", "merge that group")
def group_of_zeros(cured):
    level = np.minimum(GROUP, 2) if cured else GROUP
    rate = pm.math.exp(pm.Normal("log_rate", 0, 3, shape=3 if cured else 4))
    pm.Poisson("y", rate[level], observed=(GROUP < 3) * (1 + (NOISE > 0)))


@remedy("separation", "`pm.Normal` for `pm.StudentT`")
def light_tails(cured):
    mu, sigma, y = pm.Normal("mu"), pm.HalfNormal("sigma", 2), np.tanh(NOISE / 2)
    if cured:
        pm.Normal("y", mu, sigma, observed=y)
    else:
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mu, sigma=sigma, observed=y)


@remedy("boundary", "bounds=")
def edge_set_by_the_prior(cured):
    pm.Normal("y", pm.HalfNormal("mu"), 1, observed=NOISE - NOISE.mean() - 0.05)
    return {"bounds": {"mu": (-np.inf, np.inf)}} if cured else None


@remedy("boundary", "fix the variable there")
def no_extra_zeros(cured):
    psi, y = 1.0 if cured else pm.Beta("psi", 1, 1), 1 + GROUP
    pm.ZeroInflatedPoisson("y", psi, pm.Exponential("mu", 0.2), observed=y)


@remedy("prior_excludes", "Widen the prior of mu")
def short_prior(cured):
    pm.Normal("y", pm.Uniform("mu", 0, 20 if cured else 5), 1, observed=6 + NOISE)


@remedy("improper", "pm.HalfNormal")
def flat_prior_on_a_shape(cured):
    nu = pm.HalfNormal("nu", 20) if cured else pm.HalfFlat("nu")
    pm.StudentT("y", nu=nu, observed=NOISE * np.exp(X / 3))


@remedy("growing_dimension", "latent=['mu']")
def a_mean_for_each_pair(cured):
    mu, y = pm.Normal("mu", 0, 3, shape=(60, 1)), 3 * X[:60, None] + NOISE.reshape(60, 2)
    pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=y)
    return {"latent": ["mu"]} if cured else None


@remedy("non_normal", "More data")
def rare_events(cured):
    pm.Poisson("y", pm.Gamma("rate", 0.1, 0.1), observed=[0, 0, 1, 0] * (100 if cured else 1))


@remedy("nonsmooth", "`pm.StudentT` in place of `pm.Laplace`")
def absolute_errors(cured):
    mu = pm.Normal("mu", 0, 5)
    if cured:
        pm.StudentT("y", nu=4, mu=mu, observed=NOISE)
    else:
        pm.Laplace("y", mu, 1, observed=NOISE)


@remedy("misspecified", "pm.NegativeBinomial")
def overdispersion(cured):
    mu = pm.Exponential("mu", 0.1)
    if cured:
        pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("alpha", 0.3), observed=OVERDISPERSED)
    else:
        pm.Poisson("y", mu, observed=OVERDISPERSED)


def diagnosed(build, cured):
    with pm.Model():
        return pma.diagnose(pma.wrap(**build(cured) or {}), progressbar=False)


@pytest.mark.parametrize("name", REMEDIES)
def test_the_finding_goes(name):
    kind, words, build = REMEDIES[name]
    before, after = diagnosed(build, False), diagnosed(build, True)
    assert any(each.kind == kind and words in each.remedy for each in before.findings), before
    assert after.checks[kind] == "passed", after


def test_the_sandwich_mends_standard_errors_by_the_factor_reported():
    with pm.Model():
        overdispersion(cured=False)
        [finding] = pma.diagnose(progressbar=False).findings
        plain, robust = (pma.find_mle(covariance=c).se["mu"] for c in ("observed", "HC0"))
    assert "covariance='sandwich'" in finding.remedy
    assert float(robust) == pytest.approx(OVERDISPERSED.std() / np.sqrt(300))
    assert float(robust / plain) == pytest.approx(finding.evidence["se_ratio"]["mu"])
