"""The range of each element of some quantities, and Wald limits that stay inside it."""

import math

import numpy as np
from scipy.special import expit, logit

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.outputs import Outputs

PROBES = 6  # pairs of opposite directions
NEARER = 3.0, 30.0  # standard errors


@np.errstate(all="ignore")
def ranges(problem: Problem, outputs: Outputs, optimum: Optimum) -> np.ndarray:
    """Lower and upper ends, from far-off points: a value that they settle on, or a sign kept."""
    x, root = optimum.x, optimum.root
    rng, logarithmic = np.random.default_rng(0), problem.space.logarithmic
    latents = problem.density.latent_size * (len(outputs.wrt) > 1)
    extremes = np.full((2, 2, sum(map(math.prod, outputs.shapes.values()))), np.nan)
    for _ in range(PROBES):
        way = np.outer([1, -1], rng.uniform(0.3, 1, len(x) + latents))
        way *= rng.choice([-1, 1], len(x) + latents)
        for own, depth in zip(extremes, (120, 240), strict=True):
            reach = np.where(logarithmic, depth, problem.prior_width * 10 ** (depth / 10))
            u = [way[:, len(x) :] * 10 ** (depth / 10)] * bool(latents)
            values = outputs.flat(x + way[:, : len(x)] * reach, *u)
            own[:] = np.fmin.reduce([own[0], *values]), np.fmax.reduce([own[1], *values])
    near, far = extremes
    ends = np.where(np.abs(near - far) < 1e-9 * (1 + np.abs(far)), far, [[-np.inf], [np.inf]])
    ends = np.where(np.abs(ends) < 1e-12, 0.0, ends)
    one_signed = np.array([np.fmin(near[0], far[0]) >= 0, np.fmax(near[1], far[1]) <= 0])
    ends = np.where(one_signed & np.isinf(ends), 0.0, ends)
    # Far off, a difference of two risks is often 0 on one side. Nearer points refute such an end.
    limits = np.outer([-1, 1], np.where(logarithmic, 10, np.inf))
    for scale in NEARER:
        steps = scale * rng.standard_normal((PROBES, root.shape[1])) @ root.T
        u = [scale * rng.standard_normal((2 * PROBES, latents))] * bool(latents)
        values = outputs.flat(x + np.clip(np.vstack([steps, -steps]), *limits), *u)
        slack = 1e-9 * (1 + np.abs(ends))
        passed = [(values < ends[0] - slack[0]).any(0), (values > ends[1] + slack[1]).any(0)]
        ends = np.where(passed, [[-np.inf], [np.inf]], ends)
    return ends


@np.errstate(all="ignore")
def wald_limits(estimate: np.ndarray, reach: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`estimate` less and plus `reach`, on the log or logit scale where there are `ends`."""
    steps = np.multiply.outer([-1, 1], reach)
    low = np.where(ends[0] < estimate, ends[0], -np.inf)
    high = np.where(ends[1] > estimate, ends[1], np.inf)
    below, above, length = estimate - low, high - estimate, high - low
    both = low + length * expit(logit(below / length) + steps * length / (below * above))
    choices = [both, low + below * np.exp(steps / below), high - above * np.exp(-steps / above)]
    return np.select(np.isfinite([length, low, high]), choices, estimate + steps)
