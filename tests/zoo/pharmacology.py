"""Concentration curves and dose responses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


@case(why="log concentration is linear in time; only the units make the parameters 1e-7 to 1e-1")
def intravenous_bolus_in_si_units():
    rng = np.random.default_rng(201)
    seconds = np.linspace(600, 86_400, 150)
    dose = 5e-6
    level = dose / 0.04 * np.exp(-8e-7 / 0.04 * seconds + rng.normal(0, 0.15, 150))
    with pm.Model() as model:
        clearance = pm.LogNormal("clearance", np.log(1e-6), 1.5)
        volume = pm.LogNormal("volume", np.log(0.05), 1.5)
        sigma = pm.HalfNormal("sigma", 1)
        log_level = pt.log(dose / volume) - clearance / volume * seconds
        pm.LogNormal("level", log_level, sigma, observed=level)
    return model


@case(
    expect={"aliasing": ["absorption", "elimination"]},
    allow=["multimodal", "non_normal"],
    innocent=["sigma", "clearance"],
    why="at a given clearance the oral curve is symmetric in its two rate constants",
)
def flip_flop_kinetics():
    rng = np.random.default_rng(202)
    hours = np.repeat([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16], 12)

    def curve(ka, ke, clearance):
        return 100 * ka * ke / (clearance * (ka - ke)) * (np.exp(-ke * hours) - np.exp(-ka * hours))

    level = rng.normal(curve(1.4, 0.2, 4.0), 0.8)
    with pm.Model() as model:
        absorption = pm.LogNormal("absorption", -0.5, 1.2)
        elimination = pm.LogNormal("elimination", -0.8, 1.2)
        clearance = pm.LogNormal("clearance", 1, 1)
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("level", curve(absorption, elimination, clearance), sigma, observed=level)
    return model


def _emax_model(doses, seed):
    dose = np.repeat(doses, 30)
    response = np.random.default_rng(seed).normal(10 + 40 * dose / (50 + dose), 2)
    with pm.Model() as model:
        placebo = pm.Normal("placebo", 0, 30)
        emax = pm.LogNormal("emax", np.log(40), 0.5)
        ed50 = pm.LogNormal("ed50", np.log(50), 0.5)
        sigma = pm.HalfNormal("sigma", 5)
        pm.Normal("response", placebo + emax * dose / (ed50 + dose), sigma, observed=response)
    return model


@case(why="the doses run from placebo to the plateau, which pins down both emax and ed50")
def emax_over_the_whole_curve():
    return _emax_model([0, 10, 25, 50, 150, 600], seed=203)


@case(
    expect={"weakly_identified": ["emax", "ed50"]},
    allow=["non_normal"],
    innocent=["sigma"],
    why="far below ed50 the curve is nearly a line: the data give emax / ed50, the prior the rest",
)
def emax_at_low_doses_only():
    return _emax_model([0, 1, 2, 4, 6, 8], seed=204)
