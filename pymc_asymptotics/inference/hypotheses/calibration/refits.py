"""Likelihood ratios for a batch of data sets at once."""

from weakref import WeakKeyDictionary

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Data, Refit
from pymc_asymptotics.inference.hypotheses.calibration.screened import Screened
from pymc_asymptotics.inference.hypotheses.caveats import is_spurious
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.probes import idle
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior

SEARCH_STARTS = 8

_KEPT: WeakKeyDictionary[Null, tuple[Refit, Refit]] = WeakKeyDictionary()  # for the next batch


def unrestricted_refit(
    problem: Problem,
    x: np.ndarray,
    boundary: np.ndarray,
    full: Optimum,
    loose: np.ndarray | None,
    tangent: np.ndarray | None = None,
) -> Refit:
    """From the null's own values, and from across the `loose` coordinates if there are any.

    With the null's `tangent`, each data set gets the starts that suit it.
    """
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
    root = np.diag(np.minimum(widths(problem.objective.values, start, 0.5), width))
    if tangent is None:
        return Refit(problem, starts, space, root=root)
    spurious = is_spurious(problem, full, x)
    estimate = space.drawn_in(interior(full, space))
    if spurious:  # neither it nor `initvals` that led to it may favour the real data
        estimate, starts[0] = start, space.neutral
    return Screened(
        problem,
        starts,
        space,
        root=root,
        null=x,
        boundary=boundary,
        tangent=tangent,
        estimate=estimate,
        spurious=spurious,
    )


def refits(null: Null) -> tuple[Refit, Refit]:
    """For the restricted model and the whole one."""
    if null in _KEPT:
        return _KEPT[null]
    problem, fit = null.problem, null.fit
    assert fit is not None
    free, boundary = fit.restriction.free, fit.restriction.boundary
    space = problem.space.only(free)
    root = fit.optimum.root if fit.optimum.regular else None
    starts = interior(fit.optimum, space)[None]
    smaller = Refit(problem, starts, space, fit.restriction.on, root, fit.optimum.kink)
    loose, tangent = None, None
    if null.vanishing or null.singular:
        loose = ~free | idle(problem, fit.x, free)
        tangent = fit.restriction.tangent(fit.x) @ fit.optimum.root
        boundary = boundary + fit.everywhere(fit.optimum.boundary)
    larger = unrestricted_refit(problem, fit.x, boundary, null.full, loose, tangent)
    return _KEPT.setdefault(null, (smaller, larger))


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
    found = ratios(smaller, larger, *data)[0] if data[0] else np.nan
    if isinstance(larger, Screened) and larger.spurious and np.isfinite(found):
        return float(found)
    return float(np.fmax(statistic, found))
