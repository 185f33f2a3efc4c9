"""A control variate for simulated likelihood ratios, from the information identity.

Along any direction the squared score has the mean of the curvature. A ratio follows the first
closely, and the second hardly varies, so their difference takes out most of the ratio's noise.
"""

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.objective import Objective

STEP = 1e-3  # standard errors


def mixed(directions: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    """Ways along which the curvature has the mean of its sum over the `directions`."""
    return rng.choice([-1, 1], (count, len(directions))) @ directions


def curvatures(
    objective: Objective, x: np.ndarray, slopes: np.ndarray, ways: np.ndarray
) -> np.ndarray:
    """For each data set, along its own way or a shared one; `slopes` is the gradient at `x`."""
    return np.vecdot(slopes - objective.gradients(x + STEP * ways)[1], ways) / STEP


def refit_seconds(problem: Problem) -> float:
    """An estimate for one replicate of a batch: a few gradients more than there are parameters."""
    size = problem.density.size
    each = problem.objective.cost.gradient / (1 + bool(problem.density.latents))
    return (6 + min(size, 8)) * (each + 1e-6 + 3e-9 * size**2)
