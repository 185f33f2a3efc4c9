"""The search for a problem's maxima, and the solution that it gives."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_asymptotics.findings import Check
from pymc_asymptotics.fitting.covariance.units import data_terms, units_of
from pymc_asymptotics.fitting.problem import NotIntegrableError, Problem
from pymc_asymptotics.fitting.regularity.checks import Checks
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.starts import mode_seeds
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.modes import SECONDS, Modes, find_modes
from pymc_asymptotics.numerics.optimize.screening import Search
from pymc_asymptotics.numerics.optimize.starts import OSCILLATING
from pymc_asymptotics.objectives.constrained.restricted import Restriction

FEWEST_ROWS = 300  # of a subsample; ten times as many for a frequency, whose signal may be faint
TRACING = 0.03, 0.3  # estimated seconds to set a subsample up, without latents and with them


class Solution(NamedTuple):
    """`problem` is at the best discrete state, warm started, and by quadrature if needed."""

    problem: Problem
    optimum: Optimum
    checks: Checks

    @classmethod
    def of(cls, problem: Problem, modes: Modes, integration: Check | None = None) -> Solution:
        problem = replace(problem, objective=problem.objective.warm_started(modes.best.x))
        return cls(problem, modes.best, Checks(problem, modes, integration))

    @property
    def modes(self) -> Modes:
        return self.checks.modes


def search(problem: Problem, near: Optimum | None = None, starts: int | None = None) -> Solution:
    """A regular optimum `near` says which maximum is meant, so no other is looked for."""
    objective, x, hessian = (
        vars(problem).get("at_start", problem.objective).warm_started(),
        None,
        None,
    )
    if near is not None and near.regular:
        x, hessian, starts = near.x, near.hessian, 1
    start = problem.start(x, objective)
    if start is not x:
        known = np.array_equal(start, problem.density.start) and "first_hessian" in vars(problem)
        hessian = problem.first_hessian if known else None
    plan = replace(plan_for(problem), starts=starts)
    modes = find_modes(objective, start, problem.space, plan, hessian)
    return Solution.of(replace(problem, objective=objective), modes)


def polished(solution: Solution, objective: Objective) -> Solution:
    """The same maxima of a more exact objective."""
    problem, old = replace(solution.problem, objective=objective), solution.modes
    modes = replace(old, optima=(search(problem, old.best, 1).optimum,))
    for other in old.by_mass(1e-6):
        if (
            other.regular
            and other is not old.best
            and (new := search(problem, other).optimum).regular
        ):
            modes = modes.including(new)
    return Solution.of(problem, modes)


def restarted(problem: Problem, optimum: Optimum, x: np.ndarray) -> Optimum:
    """The better of `optimum` and an ascent from `x`, where a restricted fit has beaten it."""
    again = maximise(problem.objective.warm_started(), problem.space.drawn_in(x), problem.space)
    better = not again.failed and (again.value > optimum.value or optimum.failed)
    if optimum.failed and not better:
        require_maximum(problem, optimum)
    return again if better else optimum


def plan_for(problem: Problem, restriction: Restriction | None = None) -> Search:
    """The search over all the coordinates, or over those that a restriction leaves free."""
    free = np.ones(problem.density.size, bool) if restriction is None else restriction.free
    narrow = restriction.on if restriction else lambda objective: objective
    kinds = problem.density.search_kinds(problem.target != "likelihood")

    def seeds(z: np.ndarray, root: np.ndarray, count: int) -> np.ndarray:
        x, lift = (
            np.zeros(len(free)) if restriction is None else restriction.origin.copy(),
            np.eye(len(free))[:, free],
        )
        x[free] = z
        return mode_seeds(problem.density, problem.prior_width, x, lift @ root, count)[:, free]

    @cache
    def subsample(seconds: float) -> tuple[Objective, float]:
        objective, share = _subsample(problem, seconds, kinds.max() == OSCILLATING)
        return narrow(objective), share

    guided = problem.initvals is not None and restriction is None
    return Search(
        kinds[free],
        lambda: problem.prior_width[free],
        seeds,
        subsample,
        None,
        guided,
        problem.target != "likelihood",
    )


def _subsample(problem: Problem, seconds: float, oscillating: bool) -> tuple[Objective, float]:
    """The objective on random units of the longest data, if that saves time; and their share."""
    whole, tracing = (problem.objective, 1.0), TRACING[bool(problem.density.latents)]
    if seconds < SECONDS + 2 * tracing or problem.density.summed or not problem.density.data_names:
        return whole
    terms = data_terms(problem)
    name = max(terms.shapes, key=lambda name: terms.shapes[name][:1])
    [rows] = terms.shapes[name][:1] or [1]
    fewest = max(FEWEST_ROWS * (10 if oscillating else 1), 20 * problem.density.size)
    if (share := max(SECONDS / seconds, fewest / rows)) > 0.5:
        return whole
    units = units_of(problem)[terms.spans[name]].reshape(rows, -1)[:, 0]
    kept = np.random.default_rng(0).random(units.max() + 1)[units] < share
    try:
        objective = problem.on_rows(kept)
    except NotIntegrableError:
        return whole
    return whole if objective is None else (objective, float(kept.mean()))
