"""Meta-analyses and mixed models."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


def _meta_analysis(estimate, se):
    with pm.Model(coords={"trial": range(len(se))}) as model:
        pooled = pm.Normal("pooled", 0, 2)
        tau = pm.HalfNormal("tau", 1)
        effect = pm.Normal("effect", pooled, tau, dims="trial")
        pm.Normal("estimate", effect, se, observed=estimate, dims="trial")
    return model


@case(
    expect={"boundary": ["tau"]},
    allow=["non_normal"],
    innocent=["pooled"],
    why="the trials scatter less than their standard errors, so the likelihood peaks at tau = 0",
)
def meta_analysis_without_heterogeneity():
    rng = np.random.default_rng(801)
    se = rng.uniform(0.1, 0.3, 18)
    return _meta_analysis(rng.normal(0.3, 0.85 * se), se)


@case(why="120 precise trials put tau many standard errors from 0, and the integral is exact")
def meta_analysis_with_heterogeneity():
    rng = np.random.default_rng(802)
    se = rng.uniform(0.1, 0.3, 120)
    return _meta_analysis(rng.normal(0.3, np.hypot(0.5, se)), se)


@case(why="a Gaussian random intercept in 80 groups; calendar years only shear the fixed effects")
def growth_by_calendar_year():
    rng = np.random.default_rng(803)
    tree = np.repeat(np.arange(80), 5)
    year = np.tile(np.arange(2015, 2020), 80)
    girth = rng.normal(90 + 2.5 * (year - 2015) + rng.normal(0, 8, 80)[tree], 2)
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 2e4)
        growth = pm.Normal("growth", 0, 10)
        tree_sd = pm.HalfNormal("tree_sd", 20)
        z = pm.Normal("z", shape=80)
        sigma = pm.HalfNormal("sigma", 10)
        pm.Normal("girth", intercept + growth * year + tree_sd * z[tree], sigma, observed=girth)
    return model


@case(why="about 100 counts in each of 80 clinics make every random effect very nearly Gaussian")
def clinic_counts_with_random_intercepts():
    rng = np.random.default_rng(804)
    clinic = np.repeat(np.arange(80), 4)
    x = rng.normal(size=320)
    visits = rng.poisson(np.exp(3.2 + 0.2 * x + rng.normal(0, 0.5, 80)[clinic]))
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 5)
        slope = pm.Normal("slope", 0, 2)
        clinic_sd = pm.HalfNormal("clinic_sd", 2)
        offset = pm.Normal("offset", 0, clinic_sd, shape=80)
        pm.Poisson("visits", pt.exp(intercept + slope * x + offset[clinic]), observed=visits)
    return model
