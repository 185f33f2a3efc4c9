"""A density that is unbounded away from its maximum, as when a component collapses on a datum."""

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.irregular import NAMES
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR

DEPTHS = np.array([10.0, 15.0, 20.0])  # e-folds by which a scale is shrunk


def spike_elsewhere(problem: Problem, optimum: Optimum) -> list[Finding]:
    """Put each element on an extreme observation, and shrink each scale in turn.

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
    natural, spans = problem.naturals.flat(x), problem.naturals.spans
    elements = np.concatenate([np.r_[spans[name]] for name in density.owners(nonlinear)])
    extremes = [end for y in data[:3] for end in (y.min(), y.max())]
    placed = np.where(
        np.arange(len(natural)) == elements[:, None], np.reshape(extremes, (-1, 1, 1)), natural
    )
    starts, _ = density.unconstrain(problem.naturals.split(np.vstack(list(placed))))
    usable = np.flatnonzero(np.isfinite(starts).all(1))
    points = starts[usable, None, None] + DEPTHS[:, None] * ways[:, None]
    rises = np.nan_to_num(np.diff(values(points)), nan=-1, posinf=-1)
    if not len(spikes := np.argwhere((rises > 2).all(-1) & (np.ptp(rises, axis=-1) < 0.5))):
        return []
    start, way, names = (
        usable[spikes[0, 0]],
        ways[spikes[0, 1]],
        density.owners(ways[spikes[:, 1]].any(0)),
    )
    extreme, element = divmod(start, len(elements))
    scale = problem.element_names[
        np.argmax(np.abs(np.log(np.abs(problem.naturals.flat(x + way) / natural))))
    ]
    location = problem.element_names[elements[element]]
    message = (
        f"The {NAMES[problem.target]} grows without limit if {location} sits on the observation "
        f"{extremes[extreme]:.4g} while {scale} shrinks that component to a spike. An interior "
        "maximum is still usable, but it is only a local one."
    )
    remedy = (
        f"Share one scale among the components, or bound {listing(names)} away from the edge, as "
        "with `pm.Truncated(name, pm.HalfNormal.dist(), lower=0.1)`. A `pm.LogNormal` prior is "
        "enough for the posterior."
    )
    return [
        Finding(
            "unbounded", names, message, remedy, {"point": starts[start], "direction": way}, "note"
        )
    ]
