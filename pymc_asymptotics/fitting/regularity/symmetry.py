"""Other points with the same likelihood, and words for how they relate."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem

type Point = Mapping[str, np.ndarray]

MOST_VARIABLES = 8  # whose pairs are tried
MOST_ELEMENTS = 12  # that are shifted one at a time


def _swaps(point: Point) -> Iterator[Point]:
    """Two components exchanged along every axis of one length, as in a relabelled mixture."""
    scalars = [name for name, x in point.items() if x.size == 1]
    complements = {name: 1 - point[name] for name in scalars if 0 < point[name] < 1}
    for count in sorted({n for x in point.values() for n in x.shape if 1 < n <= 12}):
        order = [1, 0, *range(2, count)]
        swapped: dict[str, np.ndarray] = {}
        for name, x in point.items():
            for axis in np.flatnonzero(np.equal(x.shape, count)):
                swapped[name] = np.take(swapped.get(name, x), order, axis)
        yield swapped
        yield swapped | complements
        yield from (swapped | {name: x} for name, x in complements.items())
    pairs = list(itertools.combinations(scalars[:MOST_VARIABLES], 2))
    for chosen in [*itertools.combinations(pairs, 1), *itertools.combinations(pairs, 2)][:150]:
        names = [name for pair in chosen for name in pair]
        if len(set(names)) == len(names):
            swapped = {a: point[b].reshape(point[a].shape) for p in chosen for a, b in (p, p[::-1])}
            yield swapped
            yield from (swapped | {name: x} for name, x in complements.items() if name not in names)


def _flips(point: Point) -> Iterator[Point]:
    names = list(point)[:MOST_VARIABLES]
    for chosen in (*itertools.combinations(names, 1), *itertools.combinations(names, 2), names):
        yield {name: -point[name] for name in chosen}
    for name, x in point.items():
        for axis in range(x.ndim if x.size > 1 else 0):
            flipped = x.copy()
            np.moveaxis(flipped, axis, 0)[:1] *= -1
            yield {name: flipped}


def _shifts(point: Point) -> Iterator[Point]:
    """The periods of angles and of frequencies sampled at whole numbers."""
    scalars = [(name, at) for name, x in point.items() for at in np.ndindex(x.shape[:3])]
    for (name, at), period in itertools.product(scalars[:MOST_ELEMENTS], (2 * np.pi, np.pi, 1)):
        for step in (period, -period):
            moved = point[name].copy()
            moved[at] += step
            yield {name: moved}


def mirror_images(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Where the usual symmetries would put a copy of `x`, if that is in the parameter space."""
    point = {name: np.array(value) for name, value in problem.naturals(x).items()}
    changes = [*_flips(point), *_swaps(point), *_shifts(point)]
    stacked = {
        name: np.array([change.get(name, own) for change in changes]) for name, own in point.items()
    }
    images = problem.density.unconstrain(stacked)[0]
    images = images[np.isfinite(images).all(1)]
    return images[np.sort(np.unique(images.round(9), axis=0, return_index=True)[1])]


def same_likelihood(problem: Problem, a: np.ndarray, b: np.ndarray) -> bool:
    """Observation by observation, so that two modes of equal height do not pass for copies."""
    points = np.array([a, b])
    if not np.ptp(problem.objective.values(points)) < 1e-4:
        return False
    return bool(
        problem.density.latents or np.ptp(data_terms(problem).flat(points), axis=0).max() < 1e-3
    )


@dataclass(frozen=True)
class Symmetry:
    words: str
    remedy: str


def describe(problem: Problem, a: np.ndarray, b: np.ndarray, differing: np.ndarray) -> Symmetry:
    before, after = problem.naturals.flat(np.array([a, b]))[:, differing]
    names, gap = problem.element_names[differing], np.abs(after - before)

    def near(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(x - y) < 1e-3 * gap

    traded = near(after, problem.naturals.flat(a)[:, None]).any(0) | near(after, 1 - before)
    if near(after, -before).all():
        flip = "signs of {} can flip together" if len(names) > 1 else "sign of {} can flip"
        return Symmetry(
            f"the {flip.format(listing(names))}",
            f"Fix one sign: give {names[np.abs(before).argmax()]} a positive prior such as "
            "`pm.HalfNormal`.",
        )
    if traded.sum() >= min(2, len(names)) and not near(after, -before)[traded].all():
        rest = f", with {listing(names[~traded])} adjusting" * (not traded.all())
        return Symmetry(
            f"the components in {listing(names[traded])} can swap{rest}",
            "Order one of them with `transform=pm.distributions.transforms.ordered` and an "
            "increasing `initval`, or write one as the other plus a positive variable.",
        )
    further = problem.naturals.split(
        problem.naturals.flat(a) + 2 * np.diff(problem.naturals.flat(np.array([a, b])), axis=0)[0]
    )
    again = problem.density.unconstrain(further)[0]
    if len(names) == 1 and (not np.isfinite(again).all() or same_likelihood(problem, a, again)):
        return Symmetry(
            f"{names[0]} repeats with a period of {gap[0]:.4g}",
            f"Confine {names[0]} to one period with `pm.Uniform`, or use `pm.VonMises` for "
            "an angle.",
        )
    moves = [
        f"{name} from {x:.4g} to {y:.4g}" for name, x, y in zip(names, before, after, strict=True)
    ]
    return Symmetry(
        f"moving {listing(moves)} changes nothing",
        "Restrict the priors to one of the copies: a positive amplitude, one period, or an order.",
    )
