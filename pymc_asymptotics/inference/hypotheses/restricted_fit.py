"""The likelihood's maximum where a hypothesis holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.identification import absorbed, parked
from pymc_asymptotics.fitting.starts import scattered
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.newton import Style, ascend
from pymc_asymptotics.objectives.constrained.feasible import at_working_depth, repivoted
from pymc_asymptotics.objectives.constrained.restricted import Curved, Restriction


@dataclass(frozen=True)
class RestrictedFit:
    """`optimum` is in the restriction's free coordinates, and `x` is that point in all of them."""

    restriction: Restriction
    optimum: Optimum
    x: np.ndarray

    def everywhere(self, flags: np.ndarray) -> np.ndarray:
        full = np.zeros(len(self.x), flags.dtype)
        full[self.restriction.free] = flags
        return full


def _approached(problem: Problem, restriction: Restriction) -> Restriction:
    """Near a curved null's maximum, in short climbs, since no choice of pivots serves it all."""
    for _ in range(10):
        objective, free = restriction.on(problem.objective.tracking()), restriction.free
        if not isinstance(objective, Curved) or not free.any():
            break
        start, logarithmic = restriction.origin[free], problem.space.logarithmic[free]
        top = ascend(objective, start, logarithmic, Style(iterations=3))
        if not np.isfinite(top.value) or objective.parent_hessian is None:
            break
        restriction = repivoted(restriction, objective.lift(top.x), objective.parent_hessian)
        if top.decrement < 1e-2:
            break
    return restriction


def _possible(problem: Problem, restriction: Restriction) -> Restriction | None:
    """With an origin at which the data are possible."""
    usable = at_working_depth(restriction, problem.space, problem.objective)
    if usable is None or np.isfinite(problem.objective.values(usable.origin)):
        return usable
    objective = usable.on(problem.objective)
    for z in _other_starts(problem, usable, objective) if usable.free.any() else ():
        if np.isfinite(objective.values(z)):
            return usable.moved_to(objective.lift(z))
    return None


def _other_starts(
    problem: Problem, restriction: Restriction, objective: Any
) -> Iterator[np.ndarray]:
    free, space = restriction.free, problem.space
    yield space.neutral[free]
    yield from scattered(
        restriction.origin[free], problem.prior_width[free], space.logarithmic[free], objective
    )


def fit_restricted(
    problem: Problem, restriction: Restriction, persist: bool = True
) -> RestrictedFit | None:
    """None if the data are impossible wherever the restriction holds."""
    if (usable := _possible(problem, restriction)) is None:
        return None
    fit = _ascended(problem, _approached(problem, usable), persist)
    if usable.boundary.any():  # the other coordinates decide how near the edge rounding sets in
        again = at_working_depth(fit.restriction, problem.space, problem.objective)
        if again and abs(problem.objective.values(again.origin) - fit.optimum.value) > 1e-6:
            return _ascended(problem, again, persist)
    return fit


def _ascended(problem: Problem, usable: Restriction, persist: bool) -> RestrictedFit:
    objective, free = usable.on(problem.objective.tracking()), usable.free
    space = problem.space.only(free)
    # On an edge, vanishing parameters make any peak look doubtful and rounding is the usual cause
    # of a failure, so retries are made only after one, and only where they are cheap.
    retries = _other_starts(problem, usable, objective) if persist else None
    optimum = maximise(
        objective, usable.origin[free], space, None if usable.boundary.any() else retries
    )
    if usable.boundary.any() or optimum.flat.size:
        held = absorbed(problem, usable)[free]
        optimum = parked(objective, optimum, space, usable.equations.width[free], held)
    if (
        usable.boundary.any()
        and persist
        and optimum.outcome != "maximum"
        and objective.cost.hessian < 0.005
    ):
        optimum = maximise(objective, usable.origin[free], space, retries)
    x = objective.lift(optimum.x)
    return RestrictedFit(usable.moved_to(x), optimum, x)
