"""A posterior's modes, and how its mass divides among them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.starts import mode_seeds
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.modes import other_optima
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.objectives.periodic import OneTurn

MATERIAL = 0.02  # share of the mass from which a mode counts
SEARCH_SECONDS = 0.05
QUICK = 2e-4  # estimated seconds a gradient, up to which a point estimate is worth a search


def sampled_density(problem: Problem, optimum: Optimum) -> Objective:
    objective, angles = problem.objective.rough(), problem.density.circular
    return OneTurn(objective, angles, optimum.x) if angles.any() else objective


def all_modes(problem: Problem, optimum: Optimum, seconds: float = SEARCH_SECONDS) -> list[Optimum]:
    """The regular maxima that hold any mass worth counting, the heaviest first."""
    if not optimum.regular or not len(optimum.x):
        return [optimum]
    seeds = mode_seeds(problem.density, optimum, problem.prior_width, 48)
    optima = [
        optimum,
        *other_optima(sampled_density(problem, optimum), optimum, problem.space, seeds, seconds),
    ]
    shares = mode_shares(optima)
    return [optima[i] for i in np.argsort(-shares.round(6), kind="stable") if shares[i] > 1e-3]


def highest(problem: Problem, initvals: Mapping[str, Any] | None) -> Problem:
    """The problem, started again if a quick search finds a clearly better maximum.

    It must hold more mass as well, or a mixture would trade its maximum for a near spike.
    """
    optimum, cost = problem.optimum(initvals), problem.objective.cost
    if initvals is not None or problem.is_guided or not (optimum.regular and len(optimum.x)):
        return problem
    if cost.gradient + cost.call / 10 > QUICK:
        return problem
    seeds = mode_seeds(problem.density, optimum, problem.prior_width, 36)
    others = other_optima(problem.objective, optimum, problem.space, seeds, SEARCH_SECONDS)
    optima = [optimum, *(other for other in others if other.value > optimum.value + 0.1)]
    best = optima[mode_shares(optima).argmax()]
    return problem if best is optimum else problem.variant(problem.objective, best)


def mode_shares(optima: list[Optimum]) -> np.ndarray:
    return softmax(
        [Normal.at_mode(optimum.x, optimum.root, optimum.value).log_mass for optimum in optima]
    )


def differing_elements(problem: Problem, a: Optimum, b: Optimum) -> np.ndarray:
    """The natural elements in which two modes are clearly apart."""
    naturals = problem.naturals
    sd = np.linalg.norm(naturals.slopes((a.x,), a.root.T), axis=0)
    gap = np.abs(naturals.flat(a.x) - naturals.flat(b.x)) / (sd + 1e-300)
    return gap > min(2, gap.max() / 2)
