"""Likelihood ratios for a batch of data sets at once."""

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Data, Refit
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior

SEARCH_STARTS = 8


def unrestricted_refit(
    problem: Problem, x: np.ndarray, boundary: np.ndarray, full: Optimum, loose: np.ndarray | None
) -> Refit:
    """From the null's own values, and from across the `loose` coordinates if there are any."""
    space, width = problem.space, problem.prior_width
    start = np.where(boundary, space.neutral + boundary, space.drawn_in(x, 1))
    far = start != x
    if loose is None:
        root = full.root if full.regular and not far.any() else None
        return Refit(problem, start[None], space, root=root, kink=full.kink)
    rng, spread = np.random.default_rng(0), np.linspace(-1.6, 1.6, SEARCH_STARTS)
    noise = np.column_stack([rng.permutation(spread) for _ in x])
    # The real data's own fit began at the model's start, so every replicate's does too.
    starts = np.vstack([problem.start(), start + noise * width * np.where(loose | far, 1, 0.1)])
    lengths = np.minimum(widths(problem.objective.values, start, 0.5), width)
    return Refit(problem, starts, space, root=np.diag(lengths))


def refits(null: Null) -> tuple[Refit, Refit]:
    """For the restricted model and the whole one."""
    problem, fit = null.problem, null.fit
    assert fit is not None
    space = problem.space.only(fit.restriction.free)
    root = fit.optimum.root if fit.optimum.regular else None
    starts = interior(fit.optimum, space)[None]
    smaller = Refit(problem, starts, space, fit.restriction.on, root, fit.optimum.kink)
    loose = None
    if null.vanishing:
        moved = problem.objective.values(fit.x + np.diag(problem.prior_width))
        loose = ~fit.restriction.free | (np.abs(moved - fit.optimum.value) < 1e-3)
    return smaller, unrestricted_refit(problem, fit.x, fit.restriction.boundary, null.full, loose)


def ratios(smaller: Refit, larger: Refit, data: Data, renamed: Data | None = None) -> np.ndarray:
    gain = 2 * (larger.maxima(renamed or data) - smaller.maxima(data))
    return np.where(gain < NEGLIGIBLE, 0.0, gain)


def _responses(problem: Problem) -> Data:
    """The problem's own, as a batch of one."""
    inputs, fixed = problem.density.replaceable(), problem.context().fixed
    return {name: np.asarray(fixed[inputs[name][0]])[None] for name in problem.snapshot.observed}


def searched(statistic: float, smaller: Refit, larger: Refit) -> float:
    """The real data's ratio, after the search that every replicate gets."""
    data = [_responses(refit.problem) for refit in (smaller, larger)]
    return float(np.fmax(statistic, ratios(smaller, larger, *data)[0])) if data[0] else statistic
