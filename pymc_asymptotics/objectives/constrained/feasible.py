"""Finding a point at which a hypothesis holds, inside the parameter space or on its edge."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.objectives.constrained.equations import Equations
from pymc_asymptotics.objectives.constrained.restricted import Restriction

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
        jacobian, residual = equations.jacobian(x), equations.values(x)
        slopes = jacobian @ metric
        norms = np.linalg.norm(slopes, axis=1)
        if not np.isfinite(norms + residual).all():
            break
        norms = np.where(norms > 0, norms, 1.0)
        move = np.linalg.lstsq(slopes / norms[:, None], -residual / norms, rcond=1e-9)[0]
        step = metric @ move
        rounding = 1e-13 * np.abs(jacobian) @ np.abs(x) / norms
        # A vague prior makes `metric` long, so the step must be small beside the point too.
        fine = (np.abs(step) < 1e-7 * np.abs(x) + 1e-13 * equations.width).all()
        if fine and np.linalg.norm(move) < 1e-9 + rounding.max():
            return x + step, bool(np.all(np.abs(residual / norms) < 1e-6 + 10 * rounding))
        step /= max(np.abs(step[space.logarithmic]).max(initial=0) / 3, 1)
        trials = x + np.outer(0.5 ** np.r_[:12, 12:100:3], step)
        sizes = np.nan_to_num(np.linalg.norm(equations.values(trials) / norms, axis=1), nan=np.inf)
        if not sizes.min() < np.linalg.norm(residual / norms):
            return x, bool(np.abs(residual / norms).max() < 1e-6)  # as near as rounding allows
        x = trials[sizes.argmin()]
    return x, False


def _lengths(equations: Equations, x: np.ndarray) -> np.ndarray:
    """How much each equation changes over a typical step."""
    return np.abs(equations.jacobian(x)) @ equations.width


def informative(equations: Equations, x: np.ndarray) -> Equations:
    """Without repeats, and those that hold everywhere, such as `sum(p) = 1` on a simplex."""
    steps = np.random.default_rng(0).normal(size=(3, len(x))) * equations.width
    values = equations.values(x + 0.3 * steps)
    small = (np.abs(values) < 1e-12).all(0)
    if small.any():  # rounding error, unlike a quantity in tiny units, does not follow its slope
        points, step = x + 0.3 * steps, 1e-4 * steps[0]
        change = equations.values(points + step) - equations.values(points - step)
        expected = 2 * equations.jacobian(points) @ step
        small &= ~(np.abs(change - expected) < 0.01 * np.abs(expected)).any(0)
    slopes = equations.jacobian(x) if equations.count > 1 else np.zeros((equations.count, 0))
    first = np.unique(np.hstack([values.T, slopes]), axis=0, return_index=True)[1]
    return equations.only(np.sort(first[~small[first]]))


def _is_singular(equations: Equations, x: np.ndarray) -> bool:
    """Does an equation jump at `x`, or is its slope infinite, or zero there but not beside it?"""
    way = equations.width * np.cos(np.arange(len(x)))
    here, near, nearer = (_lengths(equations, x + step * way) for step in (0, 1e-5, 1e-7))
    jump = np.abs(equations.values(x + np.outer([-1e-7, 1e-7], way)) - equations.values(x)).max(0)
    vanishes = (here < 1e-3 * near) & (here < 0.1 * nearer)
    return bool((~np.isfinite(here) | vanishes | (jump > 1e-2 * (here + nearer) + 1e-12)).any())


def _runaway(
    equations: Equations, start: np.ndarray, found: np.ndarray, metric: np.ndarray, space: Space
) -> tuple[np.ndarray, np.ndarray] | None:
    """The point and the edge that a descent was heading for, if the equations hold there."""
    gone = np.minimum(np.abs(found - start), np.abs(found - space.neutral)) > 8
    boundary = np.sign(found - space.neutral).astype(int) * (gone & space.logarithmic)
    if not boundary.any():
        return None
    pushed = np.where(boundary, space.neutral + FAR * boundary, found)
    limit = _descend(equations, pushed, metric * (boundary == 0)[:, None], space)[0]
    typical = np.abs(equations.values(start)) + _lengths(equations, start)
    holds = (np.abs(equations.values(limit)) <= 1e-13 * typical).all()
    return (
        (limit, boundary)
        if holds and (np.abs(limit - pushed) < 1e-4 * equations.width).all()
        else None
    )


def _inside(
    equations: Equations, x: np.ndarray, metric: np.ndarray, space: Space, attempts: int = 4
) -> np.ndarray | None:
    """A solution off the edges; a singular one only if no other is found."""
    rng, singular = np.random.default_rng(0), None
    for attempt in range(attempts):  # a ratio or a product has no slope at a start of zero
        start = x + metric @ rng.standard_normal(metric.shape[1]) * attempt
        found, rested = _descend(equations, start, metric, space)
        if _runaway(equations, start, found, metric, space):
            break
        distance = np.minimum(np.abs(found - x), np.abs(found - space.neutral))
        if rested and distance[space.logarithmic].max(initial=0) < 25:
            if not _is_singular(equations, found):
                return found
            singular = found
    return singular


def _at_boundary(
    equation: Equations, x: np.ndarray, space: Space, objective: Objective
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A point where one equation holds only in the limit, with its edge and pinned coordinates."""
    size, width = len(x), equation.width
    shaken = x + 0.1 * width * np.random.default_rng(0).standard_normal(size)
    involved = np.nan_to_num(equation.jacobian(shaken)[0], nan=1) != 0
    logs, before = np.flatnonzero(involved & space.logarithmic), abs(equation.values(shaken)[0])
    singles = [side * np.eye(size, dtype=int)[j] for j in logs for side in (-1, 1)]

    def pushed(boundary: np.ndarray, base: np.ndarray = x) -> np.ndarray:
        return np.where(boundary, space.neutral + FAR * boundary, base)

    helpful = [
        boundary
        for boundary in singles
        if abs(equation.values(pushed(boundary, shaken))[0]) < before
    ]
    solutions = []
    for boundary in [*helpful, *[np.sign(sum(helpful))] * (len(helpful) > 1)]:
        point = _descend(
            equation, pushed(boundary), np.diag(width)[:, involved & ~space.logarithmic], space
        )[0]
        if abs(equation.values(point)[0]) < 1e-9 * before:
            nudged = np.abs(equation.values(point + 0.1 * np.diag(width))[:, 0]) > 1e-7 * before
            solutions.append((point, boundary, nudged | (boundary != 0)))
    solutions = [each for each in solutions if np.abs(each[1]).sum() == 1] or solutions
    return max(solutions, key=lambda each: objective.values(each[0]), default=None)


def _rank_revealing(matrix: np.ndarray) -> np.ndarray:
    """Independent columns, the strongest first."""
    if not matrix.size:
        return np.zeros(0, int)
    triangle, order = qr(matrix, mode="r", pivoting=True)
    return order[: np.sum(np.abs(np.diag(triangle)) > 1e-8)]


def _on_boundaries(
    equations: Equations, x: np.ndarray, space: Space, objective: Objective
) -> tuple[Equations, np.ndarray, np.ndarray, np.ndarray]:
    """The equations left once the edges are reached, a solution, the edge, and what is pinned."""
    metric, origin, ordinary = np.diag(equations.width), x, []
    boundary, pinned = np.zeros(len(x), int), np.zeros(len(x), bool)
    shaken = equations.shaken(x, 0.1)
    unbounded = ~equations.jacobian(shaken)[:, space.logarithmic].any(1)
    for row in range(equations.count):
        one = equations.only(np.array([row]))
        if (equations.count > 1 and unbounded[row]) or _inside(one, x, metric, space) is not None:
            ordinary.append(row)
            continue
        base = np.where(boundary, x, origin)
        mirrored = np.where(space.logarithmic, base, np.where(base, -base, equations.width))
        limit = _at_boundary(one, base, space, objective) or _at_boundary(
            one, mirrored, space, objective
        )
        if limit is None:
            which = "One of the equations" if equations.count > 1 else "The hypothesis"
            raise ImpossibleError(
                f"{which} holds nowhere in the parameter space. If only a prior's support "
                "rules the value out, lift it with `pma.wrap(model, bounds=...)`."
            )
        point, side, held = limit
        if (side * boundary < 0).any():
            raise _contradiction()
        origin = np.where(held | (point != base), point, origin)
        boundary, pinned = boundary | side, pinned | held
    equations = equations.only(np.array(ordinary, int))
    metric, rest = metric[:, ~pinned], replace(space, logarithmic=space.logarithmic & ~pinned)
    if (found := _inside(equations, origin, metric, rest)) is not None:
        return equations, found, boundary, pinned
    # Equations that each hold inside may hold together only on an edge, as `mu = 0` when ordered.
    found = _descend(equations, origin, metric, rest)[0]
    if (joint := _runaway(equations, origin, found, metric, rest)) is None:
        raise _contradiction()
    return equations, joint[0], boundary | joint[1], pinned | (joint[1] != 0)


def _unit_rows(slopes: np.ndarray) -> np.ndarray:
    return slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)


def restrict(
    equations: Equations,
    x: np.ndarray,
    space: Space,
    objective: Objective,
    root: np.ndarray | None = None,
) -> Restriction:
    """The restriction nearest to `x`; `root` says which ways from there cost the least."""
    equations, width = informative(equations, x), equations.width
    boundary, pinned = np.zeros(len(x), int), np.zeros(len(x), bool)
    origin = _inside(equations, x, np.diag(width), space)
    if origin is None:
        equations, origin, boundary, pinned = _on_boundaries(equations, x, space, objective)
    elif root is not None:
        guided, rested = _descend(equations, x, root, space)
        if rested and objective.values(guided) > objective.values(origin):
            origin = origin if _is_singular(equations, guided) else guided
    if _is_singular(equations, origin):
        raise ImpossibleError(
            "An equation has no slope, or an infinite one, where it holds, so the dimensions it "
            "removes cannot be counted. Write `b = 0` in place of `b**2 = 0` or `abs(b) = 0`."
        )
    slopes = _unit_rows(np.where(pinned, 0, equations.jacobian(origin)) * width)
    rows = np.sort(_rank_revealing(slopes.T))
    # A logarithmic coordinate should stay free if it can, since it may need to reach its edge.
    pivots = _rank_revealing(slopes[rows] * np.where(space.logarithmic, 0.05, 1))
    return Restriction(equations.only(rows[: len(pivots)]), origin, pivots, pinned, boundary)


def repivoted(restriction: Restriction, x: np.ndarray, hessian: np.ndarray) -> Restriction:
    """At `x`, solved for the coordinates that move the equations most in a standard error."""
    equations = restriction.equations
    lengths = (np.abs(np.nan_to_num(np.diag(hessian))) + equations.width**-2.0) ** -0.5
    slopes = np.where(restriction.pinned, 0, np.nan_to_num(equations.jacobian(x))) * lengths
    pivots = _rank_revealing(_unit_rows(slopes))
    complete = len(pivots) == len(restriction.pivots)
    return replace(restriction, origin=x, pivots=pivots if complete else restriction.pivots)


def other_branches(restriction: Restriction, space: Space) -> Iterator[Restriction]:
    """Other pieces of a null: the mirror image of `a * b = 1`, the other axis of `a * b = 0`."""
    equations, origin = restriction.equations, restriction.origin
    metric = np.diag(equations.width * ~restriction.pinned)
    signed = ~space.logarithmic & ~restriction.pinned
    shaken = origin + 0.1 * metric @ np.cos(np.arange(len(origin)))
    if np.array_equal(equations.jacobian(origin), equations.jacobian(shaken)):
        return

    def signs(x: np.ndarray) -> bytes:
        slopes = _unit_rows(equations.jacobian(x) * equations.width)[:, signed]
        return np.sign(np.nan_to_num(slopes).round(9)).astype(int).tobytes()

    def searches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        involved = np.flatnonzero(equations.jacobian(shaken).any(0) & signed)
        for flips in itertools.islice(itertools.product((-1, 1), repeat=len(involved)), 8):
            start = origin.copy()
            start[involved] *= np.array(flips, int)
            if signs(start) not in seen:
                yield start, metric
        for solved in itertools.islice(itertools.combinations(involved, equations.count), 12):
            yield shaken, metric[:, solved]

    seen = {signs(origin)}
    for start, ways in searches():
        found = _inside(equations, start, ways, space, attempts=1 if start is shaken else 4)
        if found is not None and signs(found) not in seen and not _is_singular(equations, found):
            seen.add(signs(found))
            yield repivoted(restriction, found, np.zeros((len(found),) * 2))


def _contradiction() -> ImpossibleError:
    return ImpossibleError(
        "The equations cannot all hold: they contradict each other or the model's constraints."
    )


def at_working_depth(
    restriction: Restriction, space: Space, objective: Objective
) -> Restriction | None:
    """As near the edge as the objective can be computed; None if it falls to -inf there."""
    if not restriction.boundary.any():
        return restriction
    # Uneven offsets, so that rounding noise cannot pass for a limit by agreeing with itself.
    depths = np.add.outer(np.arange(6, FAR - 5, 2), [0, -0.37, -1.1, -2])[..., None]
    points = np.where(
        restriction.boundary, space.neutral + depths * restriction.boundary, restriction.origin
    )
    change = np.nan_to_num(np.ptp(objective.values(points), axis=1), nan=np.inf)
    if change.min() > 0.05:
        return None
    settled = np.flatnonzero(change < 1e-7)
    return restriction.moved_to(points[settled[0] if len(settled) else change.argmin(), 0])
