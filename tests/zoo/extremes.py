"""Extreme values and quantiles."""

import numpy as np
import pymc as pm

from .case import case


@case(why="the Gumbel family is regular and its support fixed; litres only make the numbers large")
def annual_floods_in_litres_per_second():
    flow = np.random.default_rng(701).gumbel(3e6, 6e5, 300)
    with pm.Model() as model:
        location = pm.Normal("location", 2e6, 3e6)
        scale = pm.LogNormal("scale", np.log(1e6), 1.5)
        pm.Gumbel("flow", location, scale, observed=flow)
    return model


@case(
    expect={"non_normal": ["surge_rate"]},
    innocent=["storm_rate"],
    why="one surge gives a Gamma(1.1) posterior, whose logarithm has an exponential left tail",
)
def one_surge_on_record():
    storms = np.random.default_rng(702).poisson(6, 80)
    with pm.Model() as model:
        storm_rate = pm.Gamma("storm_rate", 1, 0.1)
        surge_rate = pm.Gamma("surge_rate", 0.1, 0.1)
        pm.Poisson("storms", storm_rate, observed=storms)
        pm.Poisson("surges", 80 * surge_rate, observed=1)
    return model


@case(
    expect={"nonsmooth": ["intercept", "slope"]},
    allow=["misspecified"],
    innocent=["rate"],
    why="the check loss is piecewise linear, and its optimum passes through two observations",
)
def upper_quartile_regression():
    rng = np.random.default_rng(703)
    x = rng.normal(size=201)
    y = 1 + 0.6 * x + rng.exponential(1 / 0.75, 201) - rng.exponential(1 / 0.25, 201)
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 10)
        slope = pm.Normal("slope", 0, 10)
        rate = pm.HalfNormal("rate", 3)
        pm.AsymmetricLaplace("y", mu=intercept + slope * x, b=rate, q=0.75, observed=y)
    return model
