"""A seeded grammar of regressions, each written twice: in PyMC and as a SciPy formula.

The formulas stay accurate in the simpler limits, where a shape is infinite or a variance is 0.
Their arrays have the axes (parameter values, random intercept, row).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from scipy.special import binom, expit, gammaln, log_expit, log_ndtr, logsumexp
from scipy.stats import truncnorm

TRIALS, CELLS, LOWER = 8, 4, 0.5
NODES = np.linspace(-6, 6, 81)  # the trapezoid rule, in standard deviations of the intercepts


def normal(y, eta, p):
    return -np.square((y - eta) / p["sigma"]) / 2 - np.log(p["sigma"] * np.sqrt(2 * np.pi))


def student(y, eta, p):
    nu = np.minimum(p["nu"], 1e100)
    exact = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu / 2) / 2
    constant = np.where(nu < 100, exact, -1 / (4 * nu) + 1 / (24 * nu**3))
    kernel = (nu + 1) / 2 * np.log1p(np.square((y - eta) / p["sigma"]) / nu)
    return constant - kernel + normal(0, 0, p)


def gamma(y, eta, p):
    a = p["shape"]
    return a * (np.log(a * y) - eta - y * np.exp(-eta)) - np.log(y) - gammaln(a)


def negative_binomial(y, eta, p):
    """Poisson if there is no `alpha`."""
    alpha = np.minimum(p.get("alpha", np.inf), 1e100)
    rising = np.log1p(np.maximum(np.arange(-1, y.max()), 0) / alpha).cumsum(-1)[..., y]
    return rising + y * eta - (y + alpha) * np.log1p(np.exp(eta) / alpha) - gammaln(y + 1)


def zero_inflated(y, eta, p):
    counted = np.log(p["psi"]) + negative_binomial(y, eta, p)
    return np.where(y > 0, counted, np.log(1 - p["psi"] + np.exp(counted)))


def beta_binomial(y, eta, p):
    """Binomial if there is no `kappa`."""
    step, success, failure, mass = 1 / p.get("kappa", np.inf), expit(eta), expit(-eta), 1
    for j in range(TRIALS):
        mass *= np.where(j < y, success + j * step, failure + (j - y) * step) / (1 + j * step)
    return np.log(binom(TRIALS, y) * mass)


def ordinal(y, eta, p):
    edges = np.pad(p["cut"], [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    low, high = edges[..., y], edges[..., y + 1]
    return log_expit(high - eta) + log_expit(eta - low) + np.log(-np.expm1(low - high))


def draw_counts(rng, eta, p):
    alpha = min(p.get("alpha", np.inf), 1e12)
    counts = rng.poisson(np.exp(eta) * rng.gamma(alpha, 1 / alpha, len(eta)))
    return counts * (rng.random(len(eta)) < p.get("psi", 1))


def draw_positive_counts(rng, eta, p):
    """The first event of a Poisson process that has one, and then the rest."""
    return 1 + rng.poisson(np.exp(eta) + np.log1p(rng.random(len(eta)) * np.expm1(-np.exp(eta))))


def draw_successes(rng, eta, p):
    kappa = min(p.get("kappa", np.inf), 1e12)
    return rng.binomial(TRIALS, rng.beta(kappa * expit(eta), kappa * expit(-eta)))


@dataclass(frozen=True)
class Family:
    parameters: tuple[str, ...]
    formula: Callable
    draw: Callable
    observe: Callable
    lowest: int | None = None  # the response throughout an empty cell


def _counts(distribution, formula, *parameters):
    def observe(eta, p, **data):
        return distribution("y", mu=pm.math.exp(eta), **p, **data)

    return Family(parameters, formula, draw_counts, observe, 0)


FAMILIES = {
    "normal": Family(
        ("sigma",),
        normal,
        lambda rng, eta, p: rng.normal(eta, p["sigma"]),
        lambda eta, p, **data: pm.Normal("y", eta, **p, **data),
    ),
    "student": Family(
        ("sigma", "nu"),
        student,
        lambda rng, eta, p: eta + p["sigma"] * rng.standard_t(min(p["nu"], 1e12), len(eta)),
        lambda eta, p, **data: pm.StudentT("y", mu=eta, **p, **data),
    ),
    "truncated normal": Family(
        ("sigma",),
        lambda y, eta, p: normal(y, eta, p) - log_ndtr((eta - LOWER) / p["sigma"]),
        lambda rng, eta, p: truncnorm.rvs(
            (LOWER - eta) / p["sigma"], np.inf, eta, p["sigma"], random_state=rng
        ),
        lambda eta, p, **data: pm.TruncatedNormal("y", eta, lower=LOWER, **p, **data),
    ),
    "gamma": Family(
        ("shape",),
        gamma,
        lambda rng, eta, p: rng.gamma(p["shape"], np.exp(eta) / p["shape"]),
        lambda eta, p, **data: pm.Gamma("y", p["shape"], p["shape"] / pm.math.exp(eta), **data),
    ),
    "poisson": _counts(pm.Poisson, negative_binomial),
    "negative binomial": _counts(pm.NegativeBinomial, negative_binomial, "alpha"),
    "zero-inflated poisson": _counts(pm.ZeroInflatedPoisson, zero_inflated, "psi"),
    "zero-inflated negative binomial": _counts(
        pm.ZeroInflatedNegativeBinomial, zero_inflated, "psi", "alpha"
    ),
    "truncated poisson": Family(
        (),
        lambda y, eta, p: negative_binomial(y, eta, p) - np.log(-np.expm1(-np.exp(eta))),
        draw_positive_counts,
        lambda eta, p, **data: pm.Truncated("y", pm.Poisson.dist(pm.math.exp(eta)), 1, **data),
        1,
    ),
    "binomial": Family(
        (),
        beta_binomial,
        draw_successes,
        lambda eta, p, **data: pm.Binomial("y", TRIALS, logit_p=eta, **data),
        0,
    ),
    "beta-binomial": Family(
        ("kappa",),
        beta_binomial,
        draw_successes,
        lambda eta, p, **data: pm.BetaBinomial(
            "y",
            n=TRIALS,
            alpha=p["kappa"] * pm.math.invlogit(eta),
            beta=p["kappa"] * (1 - pm.math.invlogit(eta)),
            **data,
        ),
        0,
    ),
    "ordinal": Family(
        ("cut",),
        ordinal,
        lambda rng, eta, p: np.searchsorted(p["cut"], rng.logistic(eta)),
        lambda eta, p, **data: pm.OrderedLogistic("y", eta, p["cut"], compute_p=False, **data),
        0,
    ),
}
# What the slope `b` multiplies, given a module with `exp`.
CURVES = {
    "line": lambda x, p, math: x,
    "decay": lambda x, p, math: math.exp(-p["rate"] * x),
    "saturation": lambda x, p, math: x / (p["half"] + x),
}
TRUTHS = {
    "sigma": (0.4, 1), "nu": (2, 8), "shape": (1, 8), "alpha": (1, 6), "kappa": (2, 12),
    "psi": (0.6, 0.9), "tau": (0.3, 0.8), "rate": (0.7, 2), "half": (0.3, 1),
}  # fmt: skip
LIMITS = {"nu": np.inf, "alpha": np.inf, "kappa": np.inf, "psi": 1.0, "tau": 0.0}


@dataclass(frozen=True)
class Case:
    """A model and its data. The last four fields change how it is written, and not its meaning."""

    family: str
    curve: str
    limit: str
    truth: dict
    x: np.ndarray
    cell: np.ndarray
    group: np.ndarray
    y: np.ndarray
    missing: np.ndarray
    reordered: bool = False
    deterministic: bool = False
    centred: bool = False

    def __str__(self):
        parts = self.family, self.curve, "factor" * bool(self.cell.any())
        extras = "random intercepts" * ("tau" in self.truth), f"{len(self.y)} rows", self.limit
        return ", ".join(filter(None, parts + extras))

    def rows(self, index):
        names = "x", "cell", "group", "y", "missing"
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def predictor(self, p):
        levels = p.get("a", np.zeros((1, 1, 0)))
        if self.family == "ordinal":  # the cutpoints stand for the first cell's level
            levels = np.pad(levels, [(0, 0), (0, 0), (1, 0)])
        return levels[..., self.cell] + p["b"] * CURVES[self.curve](self.x, p, np)

    def by_group(self, p, z):
        """The log-density of each group's data and standardised intercept, which is `z`."""
        eta = self.predictor(p) + p["tau"] * z[..., self.group]
        terms = np.maximum(FAMILIES[self.family].formula(self.y, eta, p), -1e100)
        return terms @ np.eye(z.shape[-1])[self.group] - z**2 / 2 - np.log(2 * np.pi) / 2

    def log_likelihood(self, p):
        if "tau" not in p:
            return FAMILIES[self.family].formula(self.y, self.predictor(p), p).sum((1, 2))
        joint = self.by_group(p, np.outer(NODES, np.ones(self.group.max() + 1)))
        return (logsumexp(joint, 1) + np.log(NODES[1] - NODES[0])).sum(1)

    def by_laplace(self, p):
        """The same by Laplace's method, for one value of the parameters."""
        grid = np.outer(np.linspace(-6, 6, 241), np.ones(self.group.max() + 1))
        z = grid[self.by_group(p, grid)[0].argmax(0), 0]
        for _ in range(5):
            low, top, high = self.by_group(p, z + np.array([[-1e-3], [0], [1e-3]]))[0]
            curvature = (2 * top - low - high) / 1e-6
            z = z + (high - low) / 2e-3 / curvature
        return (top + np.log(2 * np.pi / curvature) / 2).sum()

    def model(self):
        def named(name, term):
            return pm.Deterministic(name, term) if self.deterministic else term

        with pm.Model() as model:
            p = {name: _prior(name, np.size(value)) for name, value in self.truth.items()}
            curve = CURVES[self.curve](self.x, p, pm.math)
            terms = [named("trend", curve * p["b"] if self.reordered else p["b"] * curve)]
            if "a" in p:
                first = np.zeros(int(self.family == "ordinal"))
                terms.append(
                    (pm.math.concatenate([first, p["a"]]) if first.size else p["a"])[self.cell]
                )
            if "tau" in p:
                u = pm.Normal("u", 0, p["tau"] if self.centred else 1, shape=len(set(self.group)))
                if self.centred:
                    terms.append(named("effect", u[self.group]))
                elif self.reordered:
                    terms.append(named("effect", u * p["tau"])[self.group])
                else:
                    terms.append(named("effect", p["tau"] * u[self.group]))
            first, *rest = terms[::-1] if self.reordered else terms
            y = np.ma.array(self.y, mask=self.missing) if self.missing.any() else self.y
            family = FAMILIES[self.family]
            own = {name: p[name] for name in family.parameters}
            family.observe(named("eta", sum(rest, first)), own, observed=y)
        return model


def _prior(name, size):
    if name == "cut":
        ordered = pm.distributions.transforms.ordered
        return pm.Normal(name, [-1, 0, 1], 5, transform=ordered)
    if name in ("a", "b"):
        return pm.Normal(name, 0, 5, shape=size if name == "a" else ())
    if name == "psi":
        return pm.Beta(name, 2, 2)
    return pm.Gamma(name, 2, 0.1) if name in ("nu", "alpha", "kappa") else pm.HalfNormal(name, 2)


def draw_case(rng):
    name = str(rng.choice(list(FAMILIES)))
    family, curve = FAMILIES[name], str(rng.choice(list(CURVES), p=[0.6, 0.2, 0.2]))
    cells = CELLS if rng.random() < 0.5 else 1
    grouped = rng.random() < (0.25 if curve == "line" else 0.06)  # with a curve, fits take seconds
    size = int(rng.choice([80, 120] if grouped else [60, 150, 400]))
    truth = {"a": rng.normal(0.7, 0.3, cells)[name == "ordinal" :]}
    truth["b"] = rng.uniform(-0.4, 0.4) if curve == "line" else rng.uniform(1.2, 2)
    if name in ("binomial", "beta-binomial"):
        truth["a"] -= 1.4
    others = {"decay": ["rate"], "saturation": ["half"]}.get(curve, []) + ["tau"] * grouped
    for each in (*family.parameters, *others):
        truth[each] = np.array([0, 1, 2.2]) if each == "cut" else rng.uniform(*TRUTHS[each])
    truth = {each: value for each, value in truth.items() if np.size(value)}

    limits = [each for each in truth if each in LIMITS]
    limits += ["empty cell"] * (cells > 1 and family.lowest is not None)
    limit = str(rng.choice(limits)) if limits and rng.random() < 0.5 else ""
    if limit in LIMITS:
        truth[limit], limit = LIMITS[limit], f"{limit} = {LIMITS[limit]:g}"

    x, cell = rng.uniform(0, 3, size), rng.permutation(size) % cells
    group, blank = np.arange(size) // 5 * grouped, np.zeros(size, bool)
    case = Case(name, curve, limit, truth, x, cell, group, blank, blank)
    eta = case.predictor({each: np.reshape(value, (1, 1, -1)) for each, value in truth.items()})
    y = family.draw(rng, eta[0, 0] + truth.get("tau", 0) * rng.normal(size=size)[group], truth)
    if limit == "empty cell":
        y[cell == cells - 1] = family.lowest
    return replace(case, y=y)
