"""Times to an event."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


@case(why="a correctly specified Weibull regression with hundreds of events before censoring")
def censored_weibull_regression():
    rng = np.random.default_rng(101)
    treated = np.arange(400) % 2
    time = np.exp(1.0 + 0.5 * treated) * rng.weibull(1.5, 400)
    with pm.Model() as model:
        baseline = pm.Normal("baseline", 0, 3)
        effect = pm.Normal("effect", 0, 2)
        shape = pm.LogNormal("shape", 0, 1)
        lifetime = pm.Weibull.dist(shape, pt.exp(baseline + effect * treated))
        pm.Censored("time", lifetime, lower=None, upper=5.0, observed=np.minimum(time, 5.0))
    return model


@case(why="a concave log-likelihood; seconds, pascals and metres only scale and shear it")
def valve_lifetimes_in_si_units():
    rng = np.random.default_rng(102)
    pressure = rng.normal(2e6, 1e5, 500)
    gap = rng.normal(5e-5, 1e-5, 500)
    seconds = rng.exponential(np.exp(25 - 4e-6 * pressure + 3e4 * gap))
    with pm.Model() as model:
        baseline = pm.Normal("baseline", 20, 30)
        per_pascal = pm.Normal("per_pascal", 0, 2e-5)
        per_metre = pm.Normal("per_metre", 0, 2e5)
        log_mean = baseline + per_pascal * pressure + per_metre * gap
        pm.Exponential("seconds", pt.exp(-log_mean), observed=seconds)
    return model


@case(
    expect={"separation": ["vaccine"]},
    allow=["weakly_identified", "non_normal"],
    innocent=["age_effect", "log_hazard"],
    why="no vaccinated subject has an event, so the likelihood rises as vaccine -> -inf",
)
def trial_arm_without_events():
    rng = np.random.default_rng(103)
    vaccinated = np.arange(240) < 60
    age = rng.normal(size=240)
    years = rng.uniform(1, 3, 240)
    events = np.where(vaccinated, 0, rng.poisson(years * np.exp(-1 + 0.4 * age)))
    with pm.Model() as model:
        log_hazard = pm.Normal("log_hazard", 0, 3)
        age_effect = pm.Normal("age_effect", 0, 2)
        vaccine = pm.Normal("vaccine", 0, 5)
        hazard = pt.exp(log_hazard + age_effect * age + vaccine * vaccinated)
        pm.Poisson("events", years * hazard, observed=events)
    return model


@case(
    expect={"nonidentified": ["wear", "shock"]},
    allow=["weakly_identified", "non_normal"],
    innocent=["load_effect"],
    why="the first of two exponential failures has rate wear + shock; its cause is not recorded",
)
def competing_risks_without_causes():
    rng = np.random.default_rng(104)
    load = rng.normal(size=300)
    time = rng.exponential(1 / (0.5 * np.exp(0.4 * load)))
    with pm.Model() as model:
        wear = pm.Gamma("wear", 3, 10)
        shock = pm.Gamma("shock", 2, 10)
        load_effect = pm.Normal("load_effect", 0, 2)
        pm.Exponential("time", (wear + shock) * pt.exp(load_effect * load), observed=time)
    return model


@case(
    expect={"misspecified": ["log_hazard", "effect"]},
    why="Weibull times of shape 1/2 have variance 5 mean^2, so scores vary 5 times the curvature",
)
def constant_hazard_for_early_failures():
    rng = np.random.default_rng(105)
    x = rng.normal(size=800)
    time = np.exp(-0.5 * x) * rng.weibull(0.5, 800)
    with pm.Model() as model:
        log_hazard = pm.Normal("log_hazard", 0, 3)
        effect = pm.Normal("effect", 0, 2)
        pm.Exponential("time", pt.exp(log_hazard + effect * x), observed=time)
    return model


@case(
    expect={"nonsmooth": ["guarantee"]},
    allow=["boundary", "non_normal"],
    innocent=["rate"],
    why="the support starts at guarantee: the likelihood rises up to the first failure, then is 0",
)
def exponential_with_guarantee_time():
    time = 3 + np.random.default_rng(106).exponential(2, 120)
    with pm.Model() as model:
        guarantee = pm.HalfNormal("guarantee", 5, initval=1.0)
        rate = pm.HalfNormal("rate", 2)
        pm.CustomDist(
            "time",
            guarantee,
            rate,
            logp=lambda value, start, rate: pm.logp(pm.Exponential.dist(rate), value - start),
            observed=time,
        )
    return model


@case(
    expect={"unbounded": ["threshold", "shape"]},
    allow=["nonsmooth", "boundary", "non_normal"],
    why="with shape < 1 the density of the first failure diverges as the threshold approaches it",
)
def three_parameter_weibull():
    time = 2 + 3 * np.random.default_rng(107).weibull(0.6, 60)

    def logp(value, threshold, shape, scale):
        z = (value - threshold) / scale
        return pt.log(shape / scale) + (shape - 1) * pt.log(z) - z**shape

    with pm.Model() as model:
        threshold = pm.Uniform("threshold", 0, time.min())
        shape = pm.LogNormal("shape", 0, 1)
        scale = pm.LogNormal("scale", 1, 1.5)
        pm.CustomDist("time", threshold, shape, scale, logp=logp, observed=time)
    return model
