"""A density that is unbounded away from its maximum, as when a component collapses on a datum."""

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import NAMES
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR

DEPTHS = np.array([15.0, 19.0, 23.0])  # e-folds by which a scale is shrunk


def spike_elsewhere(problem: Problem, optimum: Optimum) -> list[Finding]:
    """Fit one observation exactly, and shrink each scale in turn.

    Only what enters nonlinearly is tried: a concave density has no spike that an ascent misses.
    """
    snapshot, density, values = problem.snapshot, problem.density, problem.objective.values
    data = [y for n, y in snapshot.observations.items() if y.size and not snapshot.is_discrete(n)]
    data += [y for _, y in density.replaceable().values() if not snapshot.observed and y.size > 1]
    nonlinear = density.search_kinds(False) >= NONLINEAR
    if not data or not len(scales := np.flatnonzero(nonlinear & density.logarithmic)):
        return []
    x = np.where(optimum.boundary, density.start, optimum.x)
    ways = np.vstack([-np.eye(len(x))[scales], np.eye(len(x))[scales]])
    # Shrinking a scale that every observation shares only makes things worse, and ever faster.
    near, far = optimum.value - values(x + DEPTHS[:2, None, None] * ways)
    if not len(ways := ways[far < 1.2 * near + 100]):
        return []
    starts = _on_extremes(problem, x, nonlinear, data)
    if not len(spikes := _rising(problem, starts, ways)) and not density.latents:
        starts = np.array([_through_nearest(problem, x, way) for way in ways])
        spikes = _rising(problem, starts, ways)
    if not len(spikes):
        return []
    start, way, names = (
        starts[spikes[0, 0]],
        ways[spikes[0, 1]],
        density.owners(ways[spikes[:, 1]].any(0)),
    )
    natural, shrunk, placed = problem.naturals.flat(np.array([x, x + way, start]))
    scale = problem.element_names[np.nanargmax(np.abs(np.log(np.abs(shrunk / natural))))]
    moved = np.argmax(np.abs(placed - natural) / (np.abs(placed) + np.abs(natural) + 1e-300))
    message = (
        f"The {NAMES[problem.target]} grows without limit if {problem.element_names[moved]} is "
        f"{placed[moved]:.4g}, which fits an observation exactly, while {scale} shrinks that "
        "component to a spike. An interior maximum is still usable, but it is only a local one."
    )
    remedy = (
        f"Share one scale among the components, or bound {listing(names)} away from the edge, as "
        "with `pm.Truncated(name, pm.HalfNormal.dist(), lower=0.1)`. A `pm.LogNormal` prior is "
        "enough for the posterior."
    )
    return [
        Finding("unbounded", names, message, remedy, {"point": start, "direction": way}, "note")
    ]


def _rising(problem: Problem, starts: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """The pairs of a start and a way along which the density keeps rising at one rate."""
    points = starts[:, None, None] + DEPTHS[:, None] * ways[:, None]
    rises = np.nan_to_num(np.diff(problem.objective.values(points)), nan=-1, posinf=-1)
    return np.argwhere((rises > 2).all(-1) & (np.ptp(rises, axis=-1) < 0.5))


def _on_extremes(
    problem: Problem, x: np.ndarray, nonlinear: np.ndarray, data: list[np.ndarray]
) -> np.ndarray:
    """`x`, and `x` with each element in turn on an extreme observation."""
    density, naturals = problem.density, problem.naturals
    elements = np.concatenate([np.r_[naturals.spans[name]] for name in density.owners(nonlinear)])
    extremes = np.reshape([end for y in data[:3] for end in (y.min(), y.max())], (-1, 1, 1))
    natural = naturals.flat(x)
    placed = np.where(np.arange(len(natural)) == elements[:, None], extremes, natural)
    starts, _ = density.unconstrain(naturals.split(np.vstack(list(placed))))
    return np.vstack([starts[np.isfinite(starts).all(1)], x])


def _through_nearest(problem: Problem, x: np.ndarray, way: np.ndarray) -> np.ndarray:
    """With the component that `way` shrinks moved through the observation that it fits best."""
    terms, signed = data_terms(problem), np.eye(len(x))[~problem.density.logarithmic]
    gains = np.nan_to_num(terms.flat(x + 4 * way) - terms.flat(x), nan=-np.inf)
    if not len(signed) or gains[row := gains.argmax()] < 1:
        return x
    slopes = terms.slopes((x + 4 * way,), signed)
    step = 0.1 * slopes[:, row] @ signed / np.abs(slopes[:, row] @ slopes).max()
    for depth in (4, 9, 14):  # the secant method, on a term that is ever more that component's
        here, there = (terms.slopes((p + depth * way,), step[None])[0, row] for p in (x, x + step))
        x, step = x + np.nan_to_num(step * here / (here - there)), step * np.exp(-5)
    return x
