"""Item response and factor analysis."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

from .case import case


@case(why="with known abilities each item is a logistic regression on 600 overlapping answers")
def item_calibration_with_known_abilities():
    rng = np.random.default_rng(301)
    ability = rng.normal(size=(600, 1))
    correct = rng.binomial(1, expit([1.2, 1.6, 1.4] * (ability - [-0.5, 0.0, 0.4])))
    with pm.Model(coords={"item": list("abc")}) as model:
        discrimination = pm.LogNormal("discrimination", 0, 1, dims="item")
        difficulty = pm.Normal("difficulty", 0, 2, dims="item")
        pm.Bernoulli("correct", logit_p=discrimination * (ability - difficulty), observed=correct)
    return model


@case(
    expect={"growing_dimension": ["ability"]},
    allow=["separation", "weakly_identified", "non_normal", "misspecified"],
    why="every person adds a fixed ability and only six answers; perfect scores also separate",
)
def rasch_with_fixed_abilities():
    rng = np.random.default_rng(302)
    correct = rng.binomial(1, expit(rng.normal(size=(70, 1)) - np.linspace(-1, 1, 6)))
    with pm.Model(coords={"person": range(70), "item": range(6)}) as model:
        ability = pm.Normal("ability", 0, 3, dims="person")
        difficulty = pm.ZeroSumNormal("difficulty", 2, dims="item")
        logit = ability[:, None] - difficulty
        pm.Bernoulli("correct", logit_p=logit, observed=correct, dims=("person", "item"))
    return model


@case(
    expect={"integration_error": ["person_sd", "item_sd", "person", "item"]},
    allow=["non_normal"],
    why="two binary answers leave each ability skewed, so Laplace's method shrinks person_sd",
)
def crossed_persons_and_items():
    rng = np.random.default_rng(303)
    who = np.repeat(np.arange(250), 2)
    what = np.concatenate([rng.choice(20, 2, replace=False) for _ in range(250)])
    correct = rng.binomial(1, expit(rng.normal(0, 2.2, 250)[who] + rng.normal(0, 1.2, 20)[what]))
    with pm.Model() as model:
        easiness = pm.Normal("easiness", 0, 3)
        person_sd = pm.HalfNormal("person_sd", 3)
        item_sd = pm.HalfNormal("item_sd", 3)
        person = pm.Normal("person", 0, person_sd, shape=250)
        item = pm.Normal("item", 0, item_sd, shape=20)
        pm.Bernoulli("correct", logit_p=easiness + person[who] + item[what], observed=correct)
    return model


def _factor_scores(seed, n=400):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 1)) * [0.8, 0.7, 0.75, 0.65] + rng.normal(0, 0.7, (n, 4))


def _observe_one_factor(loading, uniqueness, scores):
    cov = pt.outer(loading, loading) + pt.diag(uniqueness)
    pm.MvNormal("scores", np.zeros(scores.shape[1]), cov=cov, observed=scores)


@case(
    expect={"aliasing": ["loading"]},
    allow=["multimodal", "non_normal"],
    innocent=["uniqueness"],
    why="the covariance holds only products of two loadings, so all their signs can flip at once",
)
def factor_with_free_signs():
    with pm.Model() as model:
        loading = pm.Normal("loading", 0, 2, shape=4)
        uniqueness = pm.HalfNormal("uniqueness", 2, shape=4)
        _observe_one_factor(loading, uniqueness, _factor_scores(304))
    return model


@case(why="positive loadings remove the sign flip, and four strong indicators identify one factor")
def factor_with_positive_loadings():
    with pm.Model() as model:
        loading = pm.HalfNormal("loading", 2, shape=4)
        uniqueness = pm.HalfNormal("uniqueness", 2, shape=4)
        _observe_one_factor(loading, uniqueness, _factor_scores(305))
    return model


@case(
    expect={"boundary": ["uniqueness"]},
    allow=["non_normal"],
    innocent=["loading"],
    why="r12 r13 / r23 > 1, so the exact fit would need a negative first uniqueness",
)
def heywood_case():
    # Whitened noise, so that the second moments are exactly this matrix.
    correlation = np.array([[1, 0.7, 0.6], [0.7, 1, 0.39], [0.6, 0.39, 1]])
    noise, _ = np.linalg.qr(np.random.default_rng(306).normal(size=(150, 3)))
    scores = np.sqrt(150) * noise @ np.linalg.cholesky(correlation).T
    with pm.Model() as model:
        loading = pm.HalfNormal("loading", 2, shape=3)
        uniqueness = pm.HalfNormal("uniqueness", 2, shape=3)
        _observe_one_factor(loading, uniqueness, scores)
    return model
