"""Models of many kinds, each simulated with about `n` rows. Every one has a parameter `b`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.special import expit, softmax


def ordinal(rng: np.random.Generator, n: int) -> None:
    x = rng.normal(size=(n, 8))
    y = np.digitize(x @ np.linspace(-0.5, 0.5, 8) + rng.logistic(size=n), [-1.5, -0.3, 0.6, 1.8])
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=[-2, -1, 1, 2])
    pm.OrderedLogistic("y", x @ pm.Normal("b", shape=8), cuts, observed=y)


def multinomial(rng: np.random.Generator, n: int) -> None:
    x, zero = rng.normal(size=(n, 6)), np.zeros((n, 1))
    chances = softmax(np.hstack([zero, x @ np.linspace(-0.5, 0.5, 18).reshape(6, 3)]), 1)
    logits = pt.concatenate([zero, x @ pm.Normal("b", shape=(6, 3))], 1)
    pm.Categorical("y", logit_p=logits, observed=rng.multinomial(1, chances).argmax(1))


def survival(rng: np.random.Generator, n: int) -> None:
    x = rng.normal(size=(n, 10))
    times = np.exp(1 + x @ np.linspace(-0.3, 0.3, 10)) * rng.weibull(1.4, n)
    scale = pt.exp(pm.Normal("a", 0, 3) + x @ pm.Normal("b", shape=10))
    lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 0.5), scale)
    pm.Censored("y", lifetime, lower=None, upper=5, observed=np.minimum(times, 5))


def zero_inflated(rng: np.random.Generator, n: int) -> None:
    x = rng.normal(size=(n, 6))
    mean = np.exp(1 + x @ np.linspace(-0.3, 0.3, 6))
    y = rng.negative_binomial(3, 3 / (3 + mean)) * rng.binomial(1, expit(1 + x[:, 0]))
    psi = pm.math.invlogit(pm.Normal("g0") + pm.Normal("g1") * x[:, 0])
    mu = pt.exp(pm.Normal("a") + x @ pm.Normal("b", shape=6))
    pm.ZeroInflatedNegativeBinomial("y", psi, mu, pm.Exponential("shape", 0.2), observed=y)


def spline(rng: np.random.Generator, n: int) -> None:
    x = rng.random(n)
    basis = BSpline.design_matrix(x, np.r_[0, 0, 0, np.linspace(0, 1, 28), 1, 1, 1], 3).toarray()
    weights = pm.Normal("weights", 0, pm.HalfNormal("tau", 2), shape=30)
    mu = pm.Deterministic("mu", pm.Normal("b") + basis @ weights)
    pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(np.sin(9 * x), 0.3))


def hsgp(rng: np.random.Generator, n: int) -> None:
    x = rng.uniform(0, 10, n)
    kernel = pm.HalfNormal("eta", 1.5) ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ls", 5, 8))
    f = pm.gp.HSGP(m=[60], c=1.5, cov_func=kernel).prior("f", x[:, None])
    pm.Bernoulli("y", logit_p=pm.Normal("b") + f, observed=rng.binomial(1, expit(2 * np.sin(x))))


def state_space(rng: np.random.Generator, n: int) -> None:
    x, y = rng.normal(size=n), rng.normal(np.cumsum(rng.normal(0, 0.1, n)))
    start = pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("q"), init_dist=start, shape=n)
    pm.Normal("y", level + pm.Normal("b") * x, pm.HalfNormal("r"), observed=y)


def garch(rng: np.random.Generator, n: int) -> None:
    y, variance = np.zeros(n), 1.0
    for t in range(n):
        y[t] = rng.normal(0, np.sqrt(variance))
        variance = 0.1 + 0.15 * y[t] ** 2 + 0.75 * variance
    a = pm.Uniform("a", 0, 1)
    pm.GARCH11("y", pm.HalfNormal("omega"), a, pm.Uniform("b", 0, 1 - a), 1.0, observed=y)


def nonlinear_mixed(rng: np.random.Generator, n: int) -> None:
    groups = n // 6
    t, group = np.tile([0.5, 1, 2, 4, 8, 12], groups), np.repeat(np.arange(groups), 6)
    dose, rate = rng.lognormal([[2], [-1.5]], 0.3, (2, groups))[:, group]
    y = rng.normal(dose * np.exp(-rate * t), 0.3)
    z = pm.Normal("z_dose", shape=groups), pm.Normal("z_rate", shape=groups)
    dose = pt.exp(pm.Normal("b", 2, 1) + pm.HalfNormal("sd_dose", 0.5) * z[0])
    rate = pt.exp(pm.Normal("c", -1, 1) + pm.HalfNormal("sd_rate", 0.5) * z[1])
    pm.Normal("y", dose[group] * pt.exp(-rate[group] * t), pm.HalfNormal("sigma"), observed=y)


def dense(rng: np.random.Generator, n: int) -> None:
    x = rng.normal(size=(n, n // 10))
    mu = pm.Deterministic("mu", x @ pm.Normal("b", shape=n // 10))
    y = rng.normal(x @ rng.normal(0, 0.1, n // 10))
    pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)


def value_per_row(rng: np.random.Generator, n: int) -> None:
    x = rng.normal(size=(n, 5))
    p = pm.Deterministic("p", pm.math.invlogit(x @ pm.Normal("b", shape=5)))
    pm.Bernoulli("y", p, observed=rng.binomial(1, expit(x[:, 0])))


LARGE_ROWS = {
    ordinal: 5000,
    multinomial: 5000,
    survival: 20_000,
    zero_inflated: 10_000,
    spline: 5000,
    hsgp: 3000,
    state_space: 5000,
    garch: 1500,
    nonlinear_mixed: 2400,
    dense: 20_000,
    value_per_row: 300_000,
}
