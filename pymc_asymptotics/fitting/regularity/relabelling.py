"""The remaining copies of a mode, from the relabellings that relate those already found."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.optimize.classify import maximise
from pymc_asymptotics.numerics.optimize.modes import Modes

MOST_COPIES = 120  # five components
SAME = 1e-3  # the difference in log-density, and in standard errors, between copies


def with_relabellings(problem: Problem, modes: Modes) -> Modes:
    """The search finds a few of a mixture's K! modes; permuting them in turn gives the others."""
    from scipy.optimize import linear_sum_assignment

    best, naturals = modes.best, problem.naturals
    copies = [o for o in modes.optima if o.regular and abs(o.value - best.value) < SAME]
    if len(copies) < 2 or not best.regular:
        return modes
    home, orders = naturals.flat(best.x), []
    errors = np.linalg.norm(naturals.slopes((best.x,), best.root.T), axis=0) + 1e-12
    for copy in copies:
        gaps = np.abs(naturals.flat(copy.x)[:, None] - home) / errors
        # Equal elements stay in place.
        rows, order = linear_sum_assignment(np.minimum(gaps, 1) - 1e-6 * np.eye(len(home)))
        if (gaps[rows, order] < 10 * SAME).all() and (rows != order).any():
            orders.append(order)
    for copy in copies:  # which grows
        for order in orders:
            x = problem.density.unconstrain(naturals.split(naturals.flat(copy.x)[order]))[0]
            if len(copies) >= MOST_COPIES or modes.near(x, 0.1):
                continue
            if abs(problem.objective.values(x) - best.value) < SAME:
                copies.append(found := maximise(problem.objective.warm_started(), x, problem.space))
                modes = replace(modes, optima=(*modes.optima, found))
    return modes
