"""A search for other local maxima, as thorough as the cost of an evaluation allows."""

import numpy as np

from pymc_asymptotics.numerics.objective import Objective, Slice, Space
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.newton import Style, ascend
from pymc_asymptotics.numerics.sampling.proposal import Normal

MOST_MODES = 8


def other_optima(
    objective: Objective, first: Optimum, space: Space, starts: np.ndarray, seconds: float
) -> list[Optimum]:
    """Regular maxima apart from `first`, from as many of `starts` as `seconds` of work buys."""
    cost, normal = objective.cost, Normal(first.x, first.root)
    whitened = Slice(objective, first.x, first.root)
    near = 1.5 + 0.5 * np.sqrt(objective.size)

    def returning(z: np.ndarray, g: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(z, axis=1)
        return (distance < near) | (np.linalg.norm(z + g, axis=1) < 0.3 * distance)

    with np.errstate(all="ignore"):
        z = normal.whiten(starts)
        z = z[np.linalg.norm(z, axis=1) > 2 * near]
        afforded = int(seconds / (20 * cost.gradient + 2e-7 * objective.size**2))
        screened = z[afforded : afforded + max(int(seconds / (12 * cost.value + 1e-9)), 4)]
        # A start from which the way to the mode is not all uphill probably belongs to another.
        path = whitened.values(np.multiply.outer([1, 0.65, 0.3], screened))
        dips = (np.diff(path, axis=0) < 0).any(0)
        suspects = screened[dips][np.argsort(-path[0, dips])][: max(afforded // 2, 2)]
        if not len(z := np.vstack([z[:afforded], suspects])):
            return []
        # However few the starts, each step pays for a call.
        steps = int(np.clip(seconds / cost.call, 15, 40))
        z, values, _ = ascend_together(
            lambda z, _: whitened.gradients(z), z, steps, 10.0, 1e-2, returning
        )
        away = ~returning(z, whitened.gradients(z)[1])
    ends, values, found = normal.place(z[away]), values[away], [first]
    attempts = int(np.clip(seconds / (5 * cost.hessian + 5 * cost.call), 2, 2 * MOST_MODES))
    for index in np.argsort(-values):
        if not values[index] > first.value - 15 - objective.size or not attempts:
            break
        if len(found) < MOST_MODES and not _known(found, ends[index], near):
            attempts -= 1
            with np.errstate(all="ignore"):
                top = ascend(objective, ends[index], space.logarithmic, Style(iterations=30))
            if not top.converged:
                continue
            optimum = maximise(objective, top.x, space)
            if optimum.regular and not _known(found, optimum.x, 0.1):
                found.append(optimum)
    return found[1:]


def _known(optima: list[Optimum], x: np.ndarray, distance: float) -> bool:
    return any(
        -(x - optimum.x) @ optimum.hessian @ (x - optimum.x) < distance**2 for optimum in optima
    )
