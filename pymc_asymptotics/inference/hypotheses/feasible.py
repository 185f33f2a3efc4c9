"""Finding a point at which a hypothesis holds, inside the parameter space or on its edge."""

import numpy as np
from scipy.linalg import qr

from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.peak import Space
from pymc_asymptotics.objectives.restricted import Equations, Restriction

FAR = 36.0  # in a logarithmic coordinate, the edge to within rounding


class ImpossibleError(HypothesisError):
    """No point of the parameter space satisfies the equations."""


def _descend(
    equations: Equations, x: np.ndarray, metric: np.ndarray, space: Space
) -> tuple[np.ndarray, bool]:
    """Gauss-Newton steps of least length along the columns of `metric`; did they come to rest?"""
    if not equations.count:
        return x, True
    for _ in range(80):
        slopes, residual = equations.jacobian(x) @ metric, equations.values(x)
        norms = np.linalg.norm(slopes, axis=1)
        if not np.isfinite(norms + residual).all():
            break
        norms = np.where(norms > 0, norms, 1.0)
        move = np.linalg.lstsq(slopes / norms[:, None], -residual / norms, rcond=1e-9)[0]
        step = metric @ move
        rounding = 1e-13 * np.abs(equations.jacobian(x)) @ np.abs(x) / norms
        if np.linalg.norm(move) < 1e-9 + rounding.max():
            return x + step, bool(np.all(np.abs(residual / norms) < 1e-6 + 10 * rounding))
        step /= max(np.abs(step[space.logarithmic]).max(initial=0) / 3, 1)
        trials = x + np.outer(0.5 ** np.arange(20), step)
        sizes = np.nan_to_num(np.linalg.norm(equations.values(trials) / norms, axis=1), nan=np.inf)
        if not sizes.min() < np.linalg.norm(residual / norms):
            break
        x = trials[sizes.argmin()]
    return x, False


def _inside(
    equations: Equations, x: np.ndarray, metric: np.ndarray, space: Space
) -> np.ndarray | None:
    rng = np.random.default_rng(0)
    for attempt in range(4):  # a ratio or a product has no slope at a start of zero
        start = x + metric @ rng.standard_normal(metric.shape[1]) * attempt
        found, rested = _descend(equations, start, metric, space)
        distance = np.minimum(np.abs(found - x), np.abs(found - space.neutral))
        if rested and distance[space.logarithmic].max(initial=0) < 25:
            return found
    return None


def _at_edge(
    equation: Equations, x: np.ndarray, space: Space, objective: Objective
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A point where one equation holds only in the limit, with its edge and pinned coordinates."""
    size, width = len(x), equation.width
    shaken = x + 0.1 * width * np.random.default_rng(0).standard_normal(size)
    involved = np.nan_to_num(equation.jacobian(shaken)[0], nan=1) != 0
    logs, before = np.flatnonzero(involved & space.logarithmic), abs(equation.values(shaken)[0])
    singles = [side * np.eye(size, dtype=int)[j] for j in logs for side in (-1, 1)]

    def pushed(edge: np.ndarray) -> np.ndarray:
        return np.where(edge, space.neutral + FAR * edge, x)

    helpful = [
        edge for edge in singles if abs(equation.values(pushed(edge) + shaken - x)[0]) < before
    ]
    solutions = []
    for edge in [*helpful, *[np.sign(sum(helpful))] * (len(helpful) > 1)]:
        point = _descend(
            equation, pushed(edge), np.diag(width)[:, involved & ~space.logarithmic], space
        )[0]
        if abs(equation.values(point)[0]) < 1e-9 * before:
            nudged = np.abs(equation.values(point + 0.1 * np.diag(width))[:, 0]) > 1e-7 * before
            solutions.append((point, edge, nudged | (edge != 0)))
    solutions = [each for each in solutions if np.abs(each[1]).sum() == 1] or solutions
    return max(solutions, key=lambda each: objective.values(each[0]), default=None)


def _rank_revealing(matrix: np.ndarray) -> np.ndarray:
    """Independent columns, the strongest first."""
    if not matrix.size:
        return np.zeros(0, int)
    triangle, order = qr(matrix, mode="r", pivoting=True)
    return order[: np.sum(np.abs(np.diag(triangle)) > 1e-8)]


def restrict(
    equations: Equations,
    x: np.ndarray,
    space: Space,
    objective: Objective,
    root: np.ndarray | None = None,
) -> Restriction:
    """The restriction nearest to `x`; `root` says which ways from there cost the least."""
    size, width = len(x), equations.width
    edge, pinned = np.zeros(size, int), np.zeros(size, bool)
    origin = _inside(equations, x, np.diag(width), space)
    if origin is not None and root is not None:
        guided, rested = _descend(equations, x, root, space)
        origin = (
            guided if rested and objective.values(guided) > objective.values(origin) else origin
        )
    if origin is None:
        ordinary, origin = [], x
        for row in range(equations.count):
            one = equations.only(np.array([row]))
            if _inside(one, x, np.diag(width), space) is not None:
                ordinary.append(row)
            elif limit := _at_edge(one, np.where(edge, x, origin), space, objective):
                if (limit[1] * edge < 0).any():
                    raise _contradiction()
                origin, edge, pinned = (
                    np.where(limit[2], limit[0], origin),
                    edge | limit[1],
                    pinned | limit[2],
                )
            else:
                which = (
                    f"Equation {row + 1} of the hypothesis"
                    if equations.count > 1
                    else "The hypothesis"
                )
                raise ImpossibleError(
                    f"{which} holds nowhere in the parameter space. If only a prior's support "
                    "rules the value out, lift it with `pma.wrap(model, bounds=...)`."
                )
        equations = equations.only(np.array(ordinary, int))
        origin = _inside(
            equations,
            origin,
            np.diag(width)[:, ~pinned],
            Space(space.logarithmic & ~pinned, space.neutral),
        )
        if origin is None:
            raise _contradiction()
    slopes = np.where(pinned, 0, equations.jacobian(origin)) * width
    slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
    rows = np.sort(_rank_revealing(slopes.T))
    # A logarithmic coordinate should stay free if it can, since it may need to reach its edge.
    pivots = _rank_revealing(slopes[rows] * np.where(space.logarithmic, 0.05, 1))
    return Restriction(equations.only(rows[: len(pivots)]), origin, pivots, pinned, edge)


def _contradiction() -> ImpossibleError:
    return ImpossibleError(
        "The hypothesis' equations contradict each other, or the model's constraints."
    )


def at_working_depth(
    restriction: Restriction, space: Space, objective: Objective
) -> Restriction | None:
    """As near the edge as the objective can be computed; None if it falls to -inf there."""
    if not restriction.edge.any():
        return restriction
    depths = np.arange(4, FAR - 5, 2)[:, None]
    points = np.where(
        restriction.edge, space.neutral + depths * restriction.edge, restriction.origin
    )
    change = np.nan_to_num(np.abs(np.diff(objective.values(points))), nan=np.inf)
    if change.min() > 0.05:
        return None
    settled = np.flatnonzero(change < 1e-10)
    return restriction.moved_to(points[(settled[0] if len(settled) else change.argmin()) + 1])
