"""A null hypothesis given as a smaller model of the same data."""

import itertools
from functools import cached_property

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.integration import comparable
from pymc_asymptotics.fitting.refit import Refit
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.search import Solution, restarted
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate, simulated
from pymc_asymptotics.inference.hypotheses.calibration.refits import (
    ratios,
    searched,
    unrestricted_refit,
)
from pymc_asymptotics.inference.hypotheses.caveats import SIMULATE
from pymc_asymptotics.inference.hypotheses.language.expression import (
    equations_from,
    require_continuous,
)
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.optimize.classify import interior, lasting_flat

DEPTH = 30.0
MOST_TRIED = 6  # logarithmic coordinates whose edges are tried in every combination


def _dimension(fit: Solution) -> int:
    problem, optimum, _ = fit
    return len(optimum.x) - lasting_flat(problem.objective, optimum, problem.space).shape[1]


class Nested:
    def __init__(self, smaller: Wrapped, larger: Wrapped) -> None:
        self.models = smaller, larger
        self.renaming = _same_data(smaller, larger)
        fits = comparable([model.mle() for model in self.models])
        for problem, optimum, _ in fits:
            require_continuous(problem)
            if optimum.failed:
                require_maximum(problem, optimum)
        self.smaller, self.larger = fits
        self.words = f"the smaller model, with {listing(smaller.parameters)}"

    def __reduce__(self) -> tuple[type, tuple[Wrapped, Wrapped]]:
        return Nested, self.models

    @cached_property
    def _matched(self) -> tuple[np.ndarray, np.ndarray]:
        """The smaller fit in the larger model's coordinates, by name, and those it lacks."""
        (small, optimum, _), (large, _, _) = self.smaller, self.larger
        known = {
            n: x
            for n, x in small.naturals(optimum.x).items()
            if large.naturals.shapes.get(n) == x.shape
        }
        x, missing = large.density.unconstrain(known)[0], np.ones(large.density.size, bool)
        for name in known:
            missing[large.density.parameters[name].span] = False
        x = np.nan_to_num(x)
        return np.where(large.space.logarithmic, np.clip(x, -700, 700), x), missing

    @cached_property
    def embedding(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The smaller fit as a point of the larger model, and the edges that it lies on.

        Variables that it lacks are tried at zero, at one and at their edges.
        """
        (x, missing), optimum, large = self._matched, self.smaller.optimum, self.larger.problem
        x = np.where(missing, 0.0, x)
        tried = np.flatnonzero(missing & large.space.logarithmic)
        if len(tried) > MOST_TRIED:
            return None
        sides = np.array(
            sorted(itertools.product((0, -1, 1), repeat=len(tried)), key=np.count_nonzero)
        )
        boundaries = np.zeros((len(sides), len(x)), int)
        boundaries[:, tried] = sides
        for depth in (DEPTH, 12.0):  # some densities cannot be computed any nearer
            points = np.where(boundaries, large.space.neutral + depth * boundaries, x)
            gaps = np.abs(large.objective.values(points) - optimum.value)
            if (same := gaps < 1e-3 + 1e-2 * (depth < DEPTH)).any():
                return points[same.argmax()], boundaries[same.argmax()]
        return None

    @cached_property
    def statistic(self) -> float:
        (_, small, _), (problem, large, _) = self.smaller, self.larger
        value = large.value
        if value < small.value - 1e-4 and self.embedding:
            value = max(restarted(problem, large, self.embedding[0]).value, small.value)
        if value < small.value - 1e-3:
            raise HypothesisError(
                "The smaller model fits better than the larger one, so it is not nested in it. "
                "Pass the smaller model first, or compare the two with `az.compare`."
            )
        same_boundary = large.boundary.any() and not small.boundary.any()
        ratio = 2 * (value - small.value)
        ratio = float(ratio) if ratio > (1e-3 if same_boundary else NEGLIGIBLE) else 0.0
        return searched(ratio, *self._refits()) if self.irregularity else ratio

    @cached_property
    def df(self) -> int:
        if (df := _dimension(self.larger) - _dimension(self.smaller)) <= 0:
            raise HypothesisError(
                f"The null model has {_dimension(self.smaller)} identified parameters and the "
                f"other {_dimension(self.larger)}. Pass the smaller model first."
            )
        return df

    @cached_property
    def on_boundary(self) -> Null | None:
        """The hypothesis that just the edges hold, if the smaller model lies on any."""
        if self.embedding is None or not (boundary := self.embedding[1]).any():
            return None
        problem, optimum, _ = self.larger
        at = np.flatnonzero(boundary)
        distance = (problem.density.theta[at] - problem.space.neutral[at]) * -boundary[at]
        return Null(problem, self.words, equations_from(problem, np.e**distance), optimum)

    @cached_property
    def irregularity(self) -> Finding | None:
        if self.on_boundary is not None:
            return self.on_boundary.irregularity
        small, large = (model.snapshot for model in self.models)
        kinds = [[each.family(name) for name in each.observed] for each in (small, large)]
        grew = self.larger.problem.density.latent_size > self.smaller.problem.density.latent_size
        mixed = not families.MIXTURES.isdisjoint(kinds[1])
        if self.embedding is not None or not (grew or mixed or kinds[0] != kinds[1]):
            return None
        message = (
            "The smaller model lacks a random effect or a component, or has another family, so it "
            "may lie on the larger one's boundary, where chi-square theory fails."
        )
        return Finding(
            "boundary", self.models[1].parameters, message, SIMULATE, severity="calibration"
        )

    def _refits(self) -> tuple[Refit, Refit]:
        (small, optimum, _), (large, top, _) = self.smaller, self.larger
        root = optimum.root if optimum.regular else None
        smaller = Refit(
            small, interior(optimum, small.space)[None], small.space, root=root, kink=optimum.kink
        )
        matched, missing = self._matched
        loose = missing if self.irregularity else None
        guess = matched if self.irregularity else interior(top, large.space)
        x, boundary = self.embedding or (guess, 0 * top.boundary)
        return smaller, unrestricted_refit(large, x, boundary, top, loose)

    def simulate(
        self, simulate: Simulate | None, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        small, optimum, _ = self.smaller
        data = simulated(small, optimum.x, optimum.boundary, simulate, rng, count)
        return ratios(*self._refits(), data, {self.renaming.get(n, n): y for n, y in data.items()})


def _same_data(smaller: Wrapped, larger: Wrapped) -> dict[str, str]:
    """The larger model's name for each of the smaller's observed variables."""
    theirs, renaming = dict(larger.snapshot.observations), {}
    for name, y in smaller.snapshot.observations.items():
        same = [other for other, x in theirs.items() if np.array_equal(x, y)]
        if not same:
            raise HypothesisError(
                f"The two models describe different data: the larger has nothing equal to "
                f"{name!r}. Fit both to the same rows, in the same order."
            )
        renaming[name] = name if name in same else same[0]
        del theirs[renaming[name]]
    if theirs:
        raise HypothesisError(f"Only the larger model observes {listing(theirs)}.")
    if {
        smaller.snapshot.is_discrete(a) == larger.snapshot.is_discrete(b)
        for a, b in renaming.items()
    } - {True}:
        raise HypothesisError("One model treats the data as discrete and the other as continuous.")
    return renaming
