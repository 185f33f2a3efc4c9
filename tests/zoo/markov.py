"""Two-state hidden Markov models of many short series, with the states summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .case import case


def _series(seed, count=100, length=5):
    rng = np.random.default_rng(seed)
    stay = np.array([0.8, 0.65])
    states = [rng.integers(2, size=count)]
    for _ in range(length - 1):
        last = states[-1]
        states.append(np.where(rng.random(count) < stay[last], last, 1 - last))
    return rng.normal(np.array([-1.0, 2.0])[np.array(states)], 0.7)


def _forward(series, stay, level, sigma):
    """The log-likelihood of each column, from equally likely first states."""
    emitted = [pm.logp(pm.Normal.dist(level[k], sigma), series) for k in range(2)]
    keep, leave = pt.log(stay), pt.log1p(-stay)
    first, second = emitted[0][0], emitted[1][0]
    for t in range(1, len(series)):
        first, second = (
            emitted[0][t] + pt.logaddexp(first + keep[0], second + leave[1]),
            emitted[1][t] + pt.logaddexp(first + leave[0], second + keep[1]),
        )
    return pt.logaddexp(first, second) - np.log(2)


@case(
    expect={"aliasing": ["level", "stay"]},
    allow=["multimodal", "non_normal"],
    innocent=["sigma"],
    why="renaming the states swaps the elements of level and of stay and changes nothing else",
)
def hidden_states_swap():
    with pm.Model() as model:
        stay = pm.Beta("stay", 2, 2, shape=2)
        level = pm.Normal("level", 0, 4, shape=2)
        sigma = pm.HalfNormal("sigma", 2)
        pm.Potential("forward", _forward(_series(401), stay, level, sigma))
    return model


@case(why="ordered levels name the states, which are 4 sd apart and share one noise scale")
def hidden_states_ordered():
    with pm.Model() as model:
        stay = pm.Beta("stay", 2, 2, shape=2)
        ordered = pm.distributions.transforms.ordered
        level = pm.Normal("level", 0, 4, shape=2, transform=ordered, initval=[-0.5, 0.5])
        sigma = pm.HalfNormal("sigma", 2)
        pm.Potential("forward", _forward(_series(402), stay, level, sigma))
    return model
