"""Where a smaller model lies in a larger one, judged by what their likelihoods do."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.fitting.integration import is_exact
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.inference.hypotheses.probes import (
    SPARE,
    Probes,
    drawn,
    idle,
    lengths,
    off_edges,
)
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.optimize.classify import interior
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR

# Distances between two distributions, in standard errors. Beyond `APART` a model is not nested,
# or beyond `ROUGHLY_APART` if an integral is approximate; beyond `SAME` it is only a limit.
SAME, APART, ROUGHLY_APART = 1e-3, 0.03, 0.25
DEPTHS = {30.0: 1e-4, 12.0: 1e-2}  # with tolerances; some densities cannot be computed as near


@dataclass(frozen=True)
class Embedding:
    """A point `x` of the larger model that belongs to the smaller, and the edges that it is on.

    The smaller model's parameters move it along `tangent`, by about a standard error, and nothing
    changes along `flat`. The larger has `rank` dimensions, and fewer at `x` if that is `singular`.
    """

    x: np.ndarray
    boundary: np.ndarray
    tangent: np.ndarray
    flat: np.ndarray
    singular: bool
    rank: int = 0


def embed(smaller: Solution, larger: Solution, renaming: dict[str, str]) -> Embedding | None:
    """None if nesting can be neither shown nor ruled out."""
    points = typical_points(smaller)
    if found := _by_name(smaller, larger.problem, points):
        return found
    small, large = smaller.problem, larger.problem
    exact, refuted = is_exact(small) and is_exact(large), False
    for point in points:  # one may be beyond a bound that only the larger model has
        data = drawn(small, point, large.density.size + SPARE)
        theirs = Probes.of(small, data)
        ours = Probes.of(large, data and {renaming[name]: y for name, y in data.items()})
        if theirs is None or ours is None:
            return None
        target = theirs.values(point)
        if target.shape != ours.values(larger.optimum.x).shape:
            return None
        for start in _starts(small, point, larger):
            x, distance = _nearest(ours, target, start, exact)
            refuted |= bool(np.isfinite(distance))
            if distance < (APART if exact else ROUGHLY_APART):
                return _examined(ours, x, theirs.scores(point), exact, distance)
    mixed = not families.MIXTURES.isdisjoint(map(small.snapshot.family, small.snapshot.observed))
    if refuted and not (mixed or larger.optimum.kink.any()):  # where a search may well miss it
        raise not_nested()
    return None


def not_nested() -> HypothesisError:
    return HypothesisError(
        "The smaller model is not nested in the larger: no values of the larger one's parameters "
        "give the same distribution, so the likelihood ratio has no chi-square law. Give the "
        "larger model every term of the smaller, or compare the two by the `.aic` of "
        "`pma.find_mle`."
    )


def typical_points(fit: Solution) -> np.ndarray:
    """Two near the estimate, at which no parameter is without effect by coincidence."""
    problem, optimum, _ = fit
    space, x, root = problem.space, optimum.x, optimum.root
    if optimum.outcome != "maximum":
        x, root = space.neutral, np.diag(lengths(problem, space.neutral))
    else:
        weak = space.logarithmic & (np.linalg.norm(root, axis=1) > 2)
        sides = np.where(optimum.boundary, optimum.boundary, weak * np.sign(x - space.neutral))
        x = off_edges(problem, x, sides)
    shake = root @ np.random.default_rng(0).uniform(0.5, 1, root.shape[1])
    shake /= max(np.sqrt(root.shape[1]) / 2, 2 * np.abs(shake[space.logarithmic]).max(initial=0), 1)
    return x + np.outer([1, -1], shake)


def _matched(small: Problem, points: np.ndarray, large: Problem) -> tuple[np.ndarray, np.ndarray]:
    """In the larger model's coordinates, by the names of elements; and those left unmatched."""
    place = {name: i for i, name in enumerate(small.element_names)}
    source = np.array([place.get(name, -1) for name in large.element_names], int)
    padded = np.column_stack([small.naturals.flat(points), np.zeros(len(points))])
    natural = large.naturals.split(padded[:, source])
    missing = np.zeros(large.density.size, bool)
    for name, lacks in large.naturals.split(source < 0).items():
        span = large.density.parameters[name].span
        missing[span] = lacks.ravel() if lacks.size == len(missing[span]) else lacks.any()
    x = np.array(
        [
            large.density.unconstrain({n: v[i] for n, v in natural.items()})[0]
            for i in range(len(points))
        ]
    )
    return np.where(np.isfinite(x) & ~(missing & large.space.logarithmic), x, 0.0), missing


def _by_name(smaller: Solution, large: Problem, points: np.ndarray) -> Embedding | None:
    """The usual case, which needs no other data: what the smaller lacks is 0, 1 or on an edge."""
    (small, optimum, _), space = smaller, large.space
    if not set(small.element_names) <= set(large.element_names):
        return None
    (x, missing), wanted = _matched(small, points, large), small.objective.values(points)
    tried = np.flatnonzero(missing & space.logarithmic)
    sides = [(side,) * len(tried) for side in (-1, 0, 1)]
    sides += itertools.product((-1, 0, 1), repeat=len(tried)) if len(tried) <= 3 else ()
    for (depth, tolerance), side in itertools.product(DEPTHS.items(), dict.fromkeys(sides)):
        boundary = np.zeros(len(missing), int)
        boundary[tried] = side
        there = np.where(boundary, space.neutral + depth * boundary, x)
        if (np.abs(large.objective.values(there) - wanted) < tolerance).all():
            break
    else:
        return None
    x, lost = there[0], np.zeros(len(missing), bool)
    for j in tried:  # in turn, since each of two edges may make the other needless
        lost |= idle(large, x, np.arange(len(x)) == j)
        x = np.where(lost, space.neutral, x)
    lost |= idle(large, x, missing & ~space.logarithmic)
    free = np.diag(lengths(small, points[0])) if not optimum.regular else optimum.root
    ends = _matched(small, points[0] + 1e-3 * np.vstack([free.T, -free.T, 0 * points[0]]), large)[0]
    tangent = (ends[: len(free)] - ends[len(free) : -1]).T / 2e-3
    return Embedding(x, boundary * ~lost, tangent, np.eye(len(x))[:, lost], bool(lost.any()))


def _starts(small: Problem, point: np.ndarray, larger: Solution) -> Iterator[np.ndarray]:
    problem, optimum, _ = larger
    yield (fitted := interior(optimum, problem.space))
    [x], missing = _matched(small, point[None], problem)
    yield np.where(missing, problem.space.neutral, x)
    rng = np.random.default_rng(0)
    for _ in range(4 * (problem.density.search_kinds(False).max() >= NONLINEAR)):
        yield fitted + 3 * lengths(problem, fitted) * rng.standard_normal(len(x))


def _nearest(
    probes: Probes, target: np.ndarray, x: np.ndarray, exact: bool
) -> tuple[np.ndarray, float]:
    """Levenberg-Marquardt on the log-ratios, damped by their size (Yamashita and Fukushima, 2001).

    Their mean is of second order, so it is left out of the steps.
    """
    width, logarithmic = probes.problem.prior_width, probes.problem.space.logarithmic

    def best(steps: list[np.ndarray]) -> tuple[float, np.ndarray, np.ndarray]:
        longest = np.abs(np.array(steps) * logarithmic).max(1, keepdims=True)
        points = x + steps / np.maximum(longest / 4, 1)
        gaps = (target - probes.values(points)).T
        spread = probes.centred(gaps)
        # An approximate integral may be off by a constant.
        sizes = np.linalg.norm(gaps if exact else spread + 1e-3 * (gaps - spread), axis=0)
        k = np.argmin(sizes := np.where(np.isfinite(sizes), sizes, np.inf))
        return float(sizes[k]), points[k], spread[:, k]

    (distance, x, gap), slow = best([0 * x]), 0
    for _ in range(60):
        if not 1e-7 < distance < np.inf or slow > 2:
            break
        left, sizes, ways = np.linalg.svd(probes.scores(x) * width, full_matrices=False)
        pull = sizes * (gap @ left) * (sizes > 1e-11 * sizes[0])
        step, *damped = (
            width * (pull / (sizes**2 + damping * gap @ gap + 1e-300) @ ways)
            for damping in (1e-8, 1e-2, 1, 100)
        )
        # Near an edge the likelihood is linear in exp(x) or its square, and x itself would creep.
        leaps = [
            np.where(
                logarithmic, -np.sign(step) * np.log(np.maximum(1 - k * abs(step), 0.02)) / k, step
            )
            for k in (1, 2)
        ]
        new = best([step, *leaps])
        if new[0] > distance / 2:
            new = min(new, best([step / 3, step / 20, *damped]), key=lambda each: each[0])
        if new[0] >= distance:
            break
        slow = slow + 1 if new[0] > 0.97 * distance else 0
        distance, x, gap = new
    return x, distance


def _examined(
    probes: Probes, x: np.ndarray, their_scores: np.ndarray, exact: bool, distance: float
) -> Embedding:
    """The smaller model's scores must be combinations of the larger's, which gives the tangent."""
    problem, boundary = probes.problem, np.zeros(len(x), int)
    space, here = problem.space, probes.values(x)
    weak = space.logarithmic & (np.linalg.norm(probes.scores(x), axis=0) < 10 * (SAME + distance))
    for j in np.flatnonzero(weak):
        points, middle = np.tile(x, (3, 1)), space.neutral[j]
        points[:, j] = min(x[j] - 2, middle - 6), middle, max(x[j] + 2, middle + 6)
        change = np.linalg.norm(probes.values(points) - here, axis=1)
        low, centre, high = change < 3 * (SAME + distance)
        boundary[j] = int(high) - int(low)
        x = points[1] if low and centre and high else x
    firm, lost, flat = probes.directions(x, off_edges(problem, x, boundary), boundary == 0)
    norms = np.maximum(np.linalg.norm(their_scores, axis=0), 1e-300)
    theirs, sizes, _ = np.linalg.svd(their_scores / norms, full_matrices=False)
    theirs, ours = theirs[:, sizes > 1e-6], probes.scores(x) @ firm
    weights = np.linalg.lstsq(ours, theirs)[0]
    spare = (1 - firm.shape[1] / len(ours)) ** 0.5
    unexplained = np.linalg.norm(theirs - ours @ weights, axis=0).max(initial=0) / spare
    singular = bool(lost.size) or (exact and distance > SAME)
    if unexplained > (APART if exact and not singular else ROUGHLY_APART):
        raise not_nested()
    rank = len(x) - flat.shape[1]
    return Embedding(x, boundary, firm @ weights, np.hstack([lost, flat]), singular, rank)
