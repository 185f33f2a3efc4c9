"""Regression models drawn from a seeded grammar, each written twice: in PyMC and in SciPy."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import special, stats

# Each prior is (PyMC class, its arguments for a unit u, the SciPy distribution for u = 1).
SIGNED = {
    "normal": (pm.Normal, lambda u: {"mu": 0, "sigma": 2 * u}, stats.norm(0, 2)),
    "vague": (pm.Normal, lambda u: {"mu": 0, "sigma": 100 * u}, stats.norm(0, 100)),
    "student": (pm.StudentT, lambda u: {"nu": 4, "sigma": u}, stats.t(4)),
    "cauchy": (pm.Cauchy, lambda u: {"alpha": 0, "beta": 2.5 * u}, stats.cauchy(0, 2.5)),
    "laplace": (pm.Laplace, lambda u: {"mu": 0, "b": u}, stats.laplace()),
    "logistic": (pm.Logistic, lambda u: {"mu": 0, "s": u}, stats.logistic()),
    "gumbel": (pm.Gumbel, lambda u: {"mu": 0, "beta": 2 * u}, stats.gumbel_r(0, 2)),
    "uniform": (pm.Uniform, lambda u: {"lower": -2 * u, "upper": 3 * u}, stats.uniform(-2, 5)),
    "truncated": (
        pm.TruncatedNormal,
        lambda u: {"mu": 0, "sigma": 2 * u, "lower": -u},
        stats.truncnorm(-0.5, np.inf, 0, 2),
    ),
}
POSITIVE = {
    "halfnormal": (pm.HalfNormal, lambda u: {"sigma": 2 * u}, stats.halfnorm(0, 2)),
    "halfcauchy": (pm.HalfCauchy, lambda u: {"beta": u}, stats.halfcauchy()),
    "exponential": (pm.Exponential, lambda u: {"lam": 1 / u}, stats.expon()),
    "gamma": (pm.Gamma, lambda u: {"alpha": 2, "beta": 1 / u}, stats.gamma(2)),
    "inverse": (pm.InverseGamma, lambda u: {"alpha": 3, "beta": 2 * u}, stats.invgamma(3, 0, 2)),
    "lognormal": (pm.LogNormal, lambda u: {"mu": np.log(u), "sigma": 1}, stats.lognorm(1)),
    "uniform": (pm.Uniform, lambda u: {"lower": 0, "upper": 10 * u}, stats.uniform(0, 10)),
}
# Each link's inverse, in PyTensor and in NumPy.
REAL = {"identity": (lambda x: x, lambda x: x)}
RATE = {"log": (pt.exp, np.exp), "softplus": (pt.softplus, lambda x: np.logaddexp(0, x))}
CHANCE = {
    "logit": (pm.math.invlogit, special.expit),
    "probit": (pm.math.invprobit, special.ndtr),
    "cloglog": (lambda x: 1 - pt.exp(-pt.exp(x)), lambda x: -np.expm1(-np.exp(x))),
}
# Each family is (links, PyMC class, its arguments, SciPy's class, its arguments), for a mean-like m
# and a dispersion s.
FAMILIES = {
    "normal": (REAL, pm.Normal, lambda m, s: (m, s), stats.norm, lambda m, s: (m, s)),
    "logistic": (REAL, pm.Logistic, lambda m, s: (m, s), stats.logistic, lambda m, s: (m, s)),
    "gumbel": (REAL, pm.Gumbel, lambda m, s: (m, s), stats.gumbel_r, lambda m, s: (m, s)),
    "cauchy": (REAL, pm.Cauchy, lambda m, s: (m, s), stats.cauchy, lambda m, s: (m, s)),
    "lognormal": (
        RATE,
        pm.LogNormal,
        lambda m, s: (pt.log(m), s),
        stats.lognorm,
        lambda m, s: (s, 0, m),
    ),
    "gamma": (
        RATE,
        pm.Gamma,
        lambda m, s: (s**-2, s**-2 / m),
        stats.gamma,
        lambda m, s: (s**-2, 0, m * s**2),
    ),
    "weibull": (
        RATE,
        pm.Weibull,
        lambda m, s: (1 / s, m),
        stats.weibull_min,
        lambda m, s: (1 / s, 0, m),
    ),
    "exponential": (RATE, pm.Exponential, lambda m, s: (1 / m,), stats.expon, lambda m, s: (0, m)),
    "poisson": (RATE, pm.Poisson, lambda m, s: (3 * m,), stats.poisson, lambda m, s: (3 * m,)),
    "negative binomial": (
        RATE,
        pm.NegativeBinomial,
        lambda m, s: (3 * m, 1 / s),
        stats.nbinom,
        lambda m, s: (1 / s, 1 / (1 + 3 * m * s)),
    ),
    "bernoulli": (CHANCE, pm.Bernoulli, lambda m, s: (m,), stats.bernoulli, lambda m, s: (m,)),
    "binomial": (CHANCE, pm.Binomial, lambda m, s: (8, m), stats.binom, lambda m, s: (8, m)),
    "geometric": (CHANCE, pm.Geometric, lambda m, s: (m,), stats.geom, lambda m, s: (m,)),
    "beta": (
        {"logit": CHANCE["logit"]},
        pm.Beta,
        lambda m, s: (8 * m / s, 8 * (1 - m) / s),
        stats.beta,
        lambda m, s: (8 * m / s, 8 * (1 - m) / s),
    ),
}
WITHOUT_DISPERSION = {"exponential", "poisson", "bernoulli", "binomial", "geometric"}
NODES = np.linspace(-5, 5, 61)


@dataclass(frozen=True)
class Form:
    """A way to write a model down, which changes neither its likelihood nor its posterior."""

    x_unit: float = 1.0
    y_unit: float = 1.0  # for the location-scale families
    centred: bool = False
    transform: str = "default"
    layout: str = "dot"


@dataclass(frozen=True, repr=False)
class Recipe:
    """Parameters: `a`, then any of slopes `b`, a dispersion `s` and a group scale `tau`."""

    family: str
    link: str
    priors: dict
    x: np.ndarray
    y: np.ndarray
    groups: int
    forms: tuple

    def __repr__(self):
        shape = f"x {self.x.shape}, {self.groups} groups"
        return f"{self.family}/{self.link}, {shape}, {self.priors}, {self.forms}"

    def units(self, form):
        y_unit = form.y_unit if self.link == "identity" else 1.0
        return {"a": y_unit, "b": y_unit / form.x_unit, "s": y_unit, "tau": y_unit}

    def prior(self, name):
        return (SIGNED if name in "ab" else POSITIVE)[self.priors[name]]

    def build(self, form):
        links, likelihood, arguments, *_ = FAMILIES[self.family]
        (rows, columns), units, free = self.x.shape, self.units(form), {}
        with pm.Model(coords={"column": list("uvwxyz"[:columns])}) as model:
            for name in self.priors:
                family, given, _ = self.prior(name)
                options = {"dims": "column"} if name == "b" else {}
                if name == "s" and self.priors[name] != "uniform" and form.transform != "default":
                    options["default_transform"] = getattr(transforms, form.transform, None)
                free[name] = family(name, **given(units[name]), **options)
            eta, x = free["a"] + pt.zeros(rows), self.x * form.x_unit
            if columns and form.layout == "terms":
                eta = eta + sum(free["b"][j] * x[:, j] for j in range(columns))
            elif columns and form.layout == "data":
                eta = eta + (pm.Data("x", x) * free["b"]).sum(-1)
            elif columns:
                eta = eta + x @ free["b"]
            if self.groups:
                z = pm.Normal("z", 0, free["tau"] if form.centred else 1, shape=self.groups)
                eta = eta + (z if form.centred else free["tau"] * z)[np.arange(rows) % self.groups]
            shape = (2, rows // 2) if form.layout == "matrix" else (rows,)
            mean = links[self.link][0](eta).reshape(shape)
            y = self.y * units["a"] if self.link == "identity" else self.y
            likelihood("obs", *arguments(mean, free.get("s")), observed=y.reshape(shape))
        return model

    def coordinates(self, values, form):
        """Natural values of a model in this form, as points for `log_posterior`."""
        units = self.units(form)
        batch = np.shape(values["a"])
        scaled = {
            n: np.reshape(np.asarray(values[n]), (*batch, -1)) / units[n] for n in self.priors
        }
        return np.concatenate([x if n in "ab" else np.log(x) for n, x in scaled.items()], -1)

    def _naturals(self, points):
        sizes = [self.x.shape[1] if name == "b" else 1 for name in self.priors]
        pieces = zip(self.priors, np.split(points, np.cumsum(sizes)[:-1], 1), strict=True)
        return {name: x if name in "ab" else np.exp(x) for name, x in pieces}

    def log_likelihood(self, points):
        """In standard units, with any group effects summed over a grid."""
        links, _, _, likelihood, arguments = FAMILIES[self.family]
        values = self._naturals(points)
        eta = values["a"] + values.get("b", points[:, :0]) @ self.x.T
        if self.groups:
            eta = eta + NODES[:, None, None] * values["tau"]
        density = getattr(likelihood, "logpdf", None) or likelihood.logpmf
        terms = density(self.y, *arguments(links[self.link][1](eta), values.get("s")))
        terms = np.where(np.isnan(terms), -np.inf, terms)
        if not self.groups:
            return terms.sum(-1)
        by_group = terms.reshape(len(NODES), len(points), -1, self.groups).sum(2)
        weights = special.log_softmax(-(NODES**2) / 2)[:, None, None]
        return special.logsumexp(by_group + weights, 0).sum(-1)

    def log_posterior(self, points):
        total = np.concatenate([self.log_likelihood(x) for x in np.array_split(points, 8)])
        for name, x in self._naturals(points).items():
            total += (self.prior(name)[2].logpdf(x) + (0 if name in "ab" else np.log(x))).sum(1)
        return np.where(np.isfinite(total), total, -np.inf)


def recipe(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return list(choices)[rng.integers(len(choices))]

    family = pick(FAMILIES)
    links, _, _, likelihood, arguments = FAMILIES[family]
    link, groups, columns = pick(links), pick([0, 0, 0, 0, 0, 0, 4, 10]), pick([0, 1, 1, 2, 5])
    rows = groups * pick([2, 4]) or pick([4, 8, 20, 60, 200])
    names = ["a", *["b"] * bool(columns), *["s"] * (family not in WITHOUT_DISPERSION)]
    priors = {n: pick(SIGNED if n in "ab" else POSITIVE) for n in names + ["tau"] * bool(groups)}
    x = rng.standard_normal((rows, columns)) + pick([0, 0, 1]) * rng.standard_normal((rows, 1))
    x = (x > 0.5).astype(float) if rng.random() < 0.2 else x
    eta = rng.normal(0, 0.5) + x @ rng.normal(0, 0.4, columns)
    if groups:
        eta += rng.normal(0, 0.6, groups)[np.arange(rows) % groups]
    mean = links[link][1](np.clip(eta, -2.5, 2.5))
    y = likelihood.rvs(*arguments(mean, rng.uniform(0.4, 1)), random_state=rng)
    layouts = ["dot", "terms", "data", "matrix"]
    centred = pick([False, True])
    other = Form(
        10.0 ** rng.integers(-6, 7),
        10.0 ** rng.integers(-6, 7),
        not centred,
        pick(["default", "default", "log_exp_m1", "none"]),
        pick(layouts),
    )
    forms = Form(centred=centred, layout=pick(layouts)), other
    return Recipe(family, link, priors, x, y, groups, forms)


def posterior_moments(case, guess, rng):
    """Means, sds and the effective sample size, by importance sampling from wide t distributions.

    `guess` only places the first proposal; the weights come from SciPy's densities alone.
    """
    mean, covariance = guess.mean(0), np.atleast_2d(np.cov(guess.T))
    for count in (600, 1500) if case.groups else (2000, 10_000):
        parts = [stats.multivariate_t(mean, k * covariance, df=3, seed=rng) for k in (0.8, 4)]
        points = np.vstack([part.rvs(count // 2).reshape(count // 2, -1) for part in parts])
        with np.errstate(all="ignore"):
            ratios = case.log_posterior(points) - np.logaddexp(*(p.logpdf(points) for p in parts))
        weights = special.softmax(ratios)
        mean = weights @ points
        own = (weights * (points - mean).T) @ (points - mean)
        covariance = (own + covariance) / 2
    return mean, np.sqrt(np.diag(own)), 1 / (weights @ weights)
