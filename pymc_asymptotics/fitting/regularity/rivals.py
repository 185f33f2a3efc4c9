"""Several modes that each hold material mass."""

from collections.abc import Callable
from functools import cache

import numpy as np

from pymc_asymptotics.display.words import digits_to_tell_apart, format_number, listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.delta import delta, variables_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.symmetry import same_likelihood
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.modes import MATERIAL, Modes


def differing_elements(problem: Problem, optimum: Optimum, x: np.ndarray) -> np.ndarray:
    """The natural elements in which `x` is clearly apart from an optimum."""
    estimate = delta(problem, optimum)
    gap = np.abs(estimate.at(optimum.x) - estimate.at(x)) / (np.nan_to_num(estimate.se) + 1e-300)
    return gap > min(2, gap.max() / 2)


def several_modes(
    problem: Problem,
    modes: Modes,
    remedy: str,
    are_copies: Callable[[Optimum, Optimum], bool] | None = None,
) -> list[Finding]:
    """A finding if another mode than the best is material; copies of a mode may count as one."""
    heads, shares = [modes.best], [0.0]
    for mode, share in zip(modes.optima, modes.shares, strict=True):
        if share < MATERIAL / len(modes.optima) and mode is not modes.best:
            continue
        same = (mode is head or bool(are_copies and are_copies(head, mode)) for head in heads)
        if (home := next((i for i, found in enumerate(same) if found), len(heads))) == len(heads):
            heads, shares = [*heads, mode], [*shares, 0.0]
        shares[home] += share
    kept = [i for i, share in enumerate(shares) if share > MATERIAL or not i]
    heads, shares = [heads[i] for i in kept], [shares[i] for i in kept]
    if len(heads) < 2:
        return []
    differing = np.any([differing_elements(problem, heads[0], each.x) for each in heads[1:]], 0)
    names = problem.element_names[differing]
    values = [problem.naturals.flat(mode.x)[differing.argmax()] for mode in heads]
    texts = (format_number(x, digits_to_tell_apart(values)) for x in values)
    places = [
        f"{share:.0%} near {listing(names[:1])} = {x}"
        for share, x in zip(shares, texts, strict=True)
    ]
    message = (
        f"The {'likelihood' if problem.target == 'likelihood' else 'posterior'} has {len(heads)} "
        f"modes{' that are not copies of each other' * bool(are_copies)}, which differ in "
        f"{listing(names)}. Its mass lies {listing(places)}."
    )
    evidence = {"shares": shares, "point": heads[0].x, "other": heads[1].x}
    return [Finding("multimodal", variables_of(problem, differing), message, remedy, evidence)]


def rival_modes(problem: Problem, modes: Modes) -> list[Finding]:
    """Those that are real alternatives, and no mere relabelling."""

    @cache
    def likelihood() -> Problem:
        if problem.target == "likelihood":
            return problem
        return (
            Problem.of(problem.density, "likelihood")
            .rebound(problem.data)
            .given(*problem.state.values())
        )

    def are_copies(a: Optimum, b: Optimum) -> bool:
        """Freed of the prior, they ascend to separate points of the same likelihood."""
        if not problem.density.data_names:
            return False
        if (same := same_likelihood(own := likelihood(), a.x, b.x)) or own is problem:
            return same
        a, b = (maximise(own.objective.warm_started(), each.x, own.space) for each in (a, b))
        return -(a.x - b.x) @ a.hessian @ (a.x - b.x) > 0.01 and same_likelihood(own, a.x, b.x)

    remedy = (
        "An estimate and its errors describe the first alone: `Fit.maxima` lists all, `initvals=` "
        "picks one, and `pma.laplace` covers them. If they come from a conflict of heavy tails, "
        "use a `pm.Normal` prior or likelihood; if from clusters in the data, `pm.Mixture`."
    )
    return several_modes(problem, modes, remedy, are_copies)
