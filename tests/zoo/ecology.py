"""Occupancy and capture-recapture."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


def _occupancy_model(visits, seed):
    rng = np.random.default_rng(seed)
    detections = rng.binomial(visits, 0.5 * rng.binomial(1, 0.6, 400))
    with pm.Model() as model:
        occupancy = pm.Beta("occupancy", 2, 2)
        detection = pm.Beta("detection", 2, 2)
        pm.ZeroInflatedBinomial(
            "detections", psi=occupancy, n=visits, p=detection, observed=detections
        )
    return model


@case(
    expect={"nonidentified": ["occupancy", "detection"]},
    allow=["weakly_identified", "non_normal"],
    why="one visit is Bernoulli(occupancy * detection), which is flat along a hyperbola",
)
def occupancy_from_one_visit():
    return _occupancy_model(visits=1, seed=501)


@case(why="five visits to 400 sites tell absence from non-detection")
def occupancy_from_five_visits():
    return _occupancy_model(visits=5, seed=502)


def _recapture_model(highest_survival, seed):
    """Cormack-Jolly-Seber with constant rates: the year in which each bird is first seen again."""
    missed = np.arange(5)

    def first_seen(survival, recapture):
        return survival * recapture * (survival * (1 - recapture)) ** missed

    chance = first_seen(0.8, 0.45)
    year = np.random.default_rng(seed).choice(6, 900, p=[*chance, 1 - chance.sum()])
    with pm.Model() as model:
        survival = pm.Uniform("survival", 0, highest_survival)
        recapture = pm.Beta("recapture", 1, 1)
        seen = first_seen(survival, recapture)
        pm.Categorical("year", p=pt.concatenate([seen, 1 - seen.sum(keepdims=True)]), observed=year)
    return model


@case(why="constant rates are identified by the decay of first recaptures among 900 birds")
def ringed_birds():
    return _recapture_model(highest_survival=1.0, seed=503)


@case(
    expect={"prior_excludes": ["survival"]},
    allow=["boundary", "non_normal", "misspecified"],
    innocent=["recapture"],
    why="the likelihood peaks near a survival of 0.8, many standard errors above the cap of 0.6",
)
def ringed_birds_with_capped_survival():
    return _recapture_model(highest_survival=0.6, seed=504)


@case(
    expect={"improper": ["unmarked"]},
    allow=["non_normal"],
    why="with one recapture the likelihood has a peak but decays like 1 / N, under a flat prior",
)
def petersen_estimate_from_one_recapture():
    with pm.Model() as model:
        unmarked = pm.HalfFlat("unmarked")
        pm.Binomial("recaptured", n=30, p=40 / (40 + unmarked), observed=1)
    return model
