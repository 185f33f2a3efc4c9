"""Mixed models on seeded simulated data, each with the glmmTMB call that fits its likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special


class Mixed(NamedTuple):
    model: pm.Model
    table: pd.DataFrame
    formula: str
    family: str


def clinic_visits(patients=1500):
    """Visits in each of ten years, with a Poisson rate for each patient."""
    rng = np.random.default_rng(1)
    patient, year = np.repeat(np.arange(patients), 10), np.tile(np.linspace(-1, 1, 10), patients)
    exposure = rng.normal(size=len(year))
    frailty = rng.normal(0, 0.5, patients)
    visits = rng.poisson(np.exp(1.2 + 0.15 * year - 0.2 * exposure + frailty[patient]))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=3)
        effect = pm.Normal("effect", 0, pm.HalfNormal("sd", 1), shape=patients)
        log_rate = beta[0] + beta[1] * year + beta[2] * exposure + effect[patient]
        pm.Poisson("visits", pm.math.exp(log_rate), observed=visits)
    table = pd.DataFrame({"y": visits, "year": year, "exposure": exposure, "patient": patient})
    return Mixed(model, table, "y ~ year + exposure + (1 | patient)", "poisson")


def exam_answers():
    """Right or wrong answers of 400 pupils, each to 40 of 80 questions: crossed effects."""
    rng = np.random.default_rng(2)
    pupil = np.repeat(np.arange(400), 40)
    question = rng.random((400, 80)).argsort(1)[:, :40].ravel()
    hint = rng.integers(2, size=len(pupil))
    logit = 0.2 + 0.6 * hint + rng.normal(0, 0.8, 400)[pupil] + rng.normal(0, 0.9, 80)[question]
    right = rng.binomial(1, special.expit(logit))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=2)
        skill = pm.HalfNormal("pupil_sd", 1) * pm.Normal("skill", shape=400)
        ease = pm.HalfNormal("question_sd", 1) * pm.Normal("ease", shape=80)
        logit = beta[0] + beta[1] * hint + skill[pupil] + ease[question]
        pm.Bernoulli("right", logit_p=logit, observed=right)
    table = pd.DataFrame({"y": right, "hint": hint, "pupil": pupil, "question": question})
    return Mixed(model, table, "y ~ hint + (1 | pupil) + (1 | question)", "binomial")


def growth_curves():
    """Eight heights of each of 500 seedlings, with correlated intercepts and slopes."""
    rng = np.random.default_rng(3)
    plant, week = np.repeat(np.arange(500), 8), np.tile(np.linspace(-1, 1, 8), 500)
    lines = rng.multivariate_normal([6, 2], [[1, 0.3], [0.3, 0.4]], 500)
    height = rng.normal(lines[plant, 0] + lines[plant, 1] * week, 0.5)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2, shape=2))
        line = pm.MvNormal("line", pm.Normal("beta", 0, 10, shape=2), chol=chol, shape=(500, 2))
        mean = line[plant, 0] + line[plant, 1] * week
        pm.Normal("height", mean, pm.HalfNormal("sigma", 2), observed=height)
    table = pd.DataFrame({"y": height, "week": week, "plant": plant})
    return Mixed(model, table, "y ~ week + (week | plant)", "gaussian")


MODELS = {build.__name__: build for build in (clinic_visits, exam_answers, growth_curves)}
