"""The likelihood's maximum where a hypothesis holds."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.identification import absorbed, parked
from pymc_asymptotics.fitting.search import plan_for
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.modes import find_modes
from pymc_asymptotics.numerics.optimize.newton import Style, ascend
from pymc_asymptotics.numerics.optimize.starts import scattered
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


def merit(fit: RestrictedFit) -> float:
    """A stalled ascent that got clearly higher shows that a finished one is not the maximum."""
    return fit.optimum.value - {"stalled": 0.1, "unbounded": np.inf}.get(fit.optimum.outcome, 0)


def _approached(problem: Problem, restriction: Restriction) -> Restriction:
    """Near a curved null's maximum, in short ascents, since no choice of pivots serves it all."""
    for _ in range(10):
        objective, free = restriction.on(problem.objective.warm_started()), restriction.free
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
    objective, space = usable.on(problem.objective), problem.space.only(free := usable.free)
    others = scattered(objective, usable.origin[free], space, problem.prior_width[free])
    for z in chain([space.neutral], others) if free.any() else ():
        if np.isfinite(objective.values(z)):
            return usable.moved_to(objective.lift(z))
    return None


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
    objective, free = usable.on(problem.objective.warm_started()), usable.free
    space, start = problem.space.only(free), usable.origin[free]
    # On a boundary, vanishing parameters make any optimum look doubtful and rounding is the usual
    # cause of a failure, so the first ascent stands unless it has failed.
    optimum = maximise(objective, start, space) if usable.boundary.any() or not persist else None
    if optimum is None or (persist and optimum.outcome != "maximum"):
        optimum = find_modes(objective, start, space, plan_for(problem, usable)).best
    if usable.boundary.any() or optimum.flat.size:
        held = absorbed(problem, usable)[free]
        optimum = parked(objective, optimum, space, usable.equations.width[free], held)
    x = objective.lift(optimum.x)
    return RestrictedFit(usable.moved_to(x), optimum, x)
