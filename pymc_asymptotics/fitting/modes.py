"""A posterior's modes, and how its mass divides among them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.starts import mode_seeds
from pymc_asymptotics.numerics.modes import other_peaks
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.peak import Peak
from pymc_asymptotics.numerics.proposal import Normal
from pymc_asymptotics.objectives.periodic import OneTurn

MATERIAL = 0.02  # share of the mass from which a mode counts
SEARCH_SECONDS = 0.05
QUICK = 2e-4  # estimated seconds a gradient, up to which a point estimate is worth a search


def sampled_density(problem: Problem, peak: Peak) -> Objective:
    objective, angles = problem.objective.rough(), problem.density.circular
    return OneTurn(objective, angles, peak.x) if angles.any() else objective


def all_modes(problem: Problem, peak: Peak, seconds: float = SEARCH_SECONDS) -> list[Peak]:
    """The regular maxima that hold any mass worth counting, the heaviest first."""
    if not peak.regular or not len(peak.x):
        return [peak]
    seeds = mode_seeds(problem.density, peak, problem.prior_width, 48)
    peaks = [
        peak,
        *other_peaks(sampled_density(problem, peak), peak, problem.space, seeds, seconds),
    ]
    shares = mode_shares(peaks)
    return [peaks[i] for i in np.argsort(-shares.round(6), kind="stable") if shares[i] > 1e-3]


def highest(problem: Problem, initvals: Mapping[str, Any] | None) -> Problem:
    """The problem, started again if a quick search finds a clearly better maximum.

    It must hold more mass as well, or a mixture would trade its maximum for a near spike.
    """
    peak, cost = problem.peak(initvals), problem.objective.cost
    if initvals is not None or problem.is_guided or not (peak.regular and len(peak.x)):
        return problem
    if cost.gradient + cost.call / 10 > QUICK:
        return problem
    seeds = mode_seeds(problem.density, peak, problem.prior_width, 36)
    others = other_peaks(problem.objective, peak, problem.space, seeds, SEARCH_SECONDS)
    peaks = [peak, *(other for other in others if other.value > peak.value + 0.1)]
    best = peaks[mode_shares(peaks).argmax()]
    return problem if best is peak else problem.variant(problem.objective, best)


def mode_shares(peaks: list[Peak]) -> np.ndarray:
    return softmax([Normal.at_mode(peak.x, peak.root, peak.value).log_mass for peak in peaks])


def differing_elements(problem: Problem, a: Peak, b: Peak) -> np.ndarray:
    """The natural elements in which two modes are clearly apart."""
    naturals = problem.naturals
    sd = np.linalg.norm(naturals.slopes((a.x,), a.root.T), axis=0)
    gap = np.abs(naturals.flat(a.x) - naturals.flat(b.x)) / (sd + 1e-300)
    return gap > min(2, gap.max() / 2)
