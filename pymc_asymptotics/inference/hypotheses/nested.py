"""A null hypothesis given as a smaller model of the same data."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.linalg import qr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, HypothesisError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.counts import identified
from pymc_asymptotics.fitting.integration import comparable
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Refit
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.search import restarted
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate, simulated
from pymc_asymptotics.inference.hypotheses.calibration.refits import (
    ratios,
    searched,
    unrestricted_refit,
)
from pymc_asymptotics.inference.hypotheses.caveats import (
    SIMULATE,
    is_spurious,
    moving_support,
    passing_over_spurious,
    singular_information,
    support_boundaries,
)
from pymc_asymptotics.inference.hypotheses.embedding import Embedding, embed
from pymc_asymptotics.inference.hypotheses.equations import equations_from, require_continuous
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.probes import idle, lengths, off_edges
from pymc_asymptotics.inference.hypotheses.unit_root import unit_root
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE
from pymc_asymptotics.numerics.optimize.classify import interior

SAME_MAXIMUM = 2e-3  # in log-likelihood; an edge is held only near enough to compute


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
    def embedding(self) -> Embedding | None:
        """Raises if the models are not nested, and is None if that cannot be told."""
        if self.larger.problem.density.size <= identified(self.smaller):
            raise self._not_smaller()
        return embed(self.smaller, self.larger, self.renaming)

    def _not_smaller(self) -> HypothesisError:
        return HypothesisError(
            f"The null model has {identified(self.smaller)} identified parameters and the other "
            f"{identified(self.larger)}, so it is not nested in it as a smaller model. Pass the "
            "smaller model first, or compare the two by the `.aic` of `pma.find_mle`."
        )

    @cached_property
    def _singular(self) -> bool:
        """An edge that no single coordinate leads to shows only as a lost dimension."""
        found = self.embedding
        return found is not None and (found.singular or 0 < found.rank < identified(self.larger))

    @cached_property
    def equivalent(self) -> Null | None:
        """The same hypothesis as linear equations and edges in the larger model, if it is that.

        None also where parameters vanish, other than a random effect's correlations.
        """
        (problem, optimum, _), found, df = self.larger, self.embedding, self.df
        if found is None or (
            self._singular and not (found.boundary.any() and problem.density.latents)
        ):
            return None
        if not (parts := _linear_equations(problem, found) + _edges(problem, found.boundary)):
            return None
        try:
            null = Null(problem, self.words, equations_from(problem, flatten(parts)), optimum)
            gap = abs(null.fit.optimum.value - self.smaller.optimum.value) if null.fit else np.inf
            same = gap < SAME_MAXIMUM and null.df == df
        except AsymptoticsError:
            return None
        explained = not self._singular or (null.loses_parameters and not null.vanishing)
        return null if same and explained else None

    @cached_property
    def statistic(self) -> float:
        (_, small, _), (problem, large, _) = self.smaller, self.larger
        value = large.value
        if value < small.value - 1e-4 and self.embedding:
            value = max(restarted(problem, large, self.embedding.x).value, small.value)
        if value < small.value - 1e-3:
            raise HypothesisError(
                "The smaller model fits better than the larger one, so it is not nested in it. "
                "Pass the smaller model first, or compare the two by the `.aic` of `pma.find_mle`."
            )
        same_boundary = large.boundary.any() and not small.boundary.any()
        ratio = 2 * (value - small.value)
        ratio = float(ratio) if ratio > (1e-3 if same_boundary else NEGLIGIBLE) else 0.0
        return searched(ratio, *self._refits) if self._searches else ratio

    @cached_property
    def df(self) -> int:
        found, dimension = self.embedding, identified(self.larger)
        if found and found.singular:  # the larger fit may have lost the same parameters
            dimension = max(dimension, found.rank or len(found.x) * (not self._gains))
        if (df := dimension - identified(self.smaller)) <= 0:
            raise self._not_smaller()
        return df

    @property
    def _gains(self) -> bool:
        return self.larger.optimum.value > self.smaller.optimum.value + SAME_MAXIMUM

    @cached_property
    def on_boundary(self) -> Null | None:
        """The hypothesis that at least the edges hold, if the smaller model lies on any."""
        if self.embedding is None or not (boundary := self.embedding.boundary).any():
            return None
        problem, optimum, _ = self.larger
        return self.equivalent or Null(
            problem, self.words, equations_from(problem, *_edges(problem, boundary)), optimum
        )

    @cached_property
    def irregularity(self) -> Finding | None:
        if self.equivalent:
            return self.equivalent.irregularity
        (problem, optimum, _), found = self.larger, self.embedding
        if names := problem.density.owners(support_boundaries(problem, optimum)):
            return moving_support(names)
        if found is None:
            message = (
                "It could not be shown that the smaller model is nested in the larger, or that "
                "it lies inside its parameter space, so chi-square theory may fail."
            )
            return Finding(
                "boundary", self.models[1].parameters, message, SIMULATE, severity="calibration"
            )
        everything = tuple(problem.density.parameters)
        if self._singular:
            moving = np.abs(found.flat / problem.prior_width[:, None])
            names = problem.density.owners((moving > 0.1 * moving.max(0)).any(1))
            lost = singular_information(names or everything)
            return passing_over_spurious(lost) if is_spurious(problem, optimum, found.x) else lost
        return unit_root(problem, found.x, everything)

    @property
    def _searches(self) -> bool:
        """Whether a replicate may have maxima far from the null."""
        return bool(self.irregularity and self.irregularity.kind in ("nonidentified", "boundary"))

    @cached_property
    def _refits(self) -> tuple[Refit, Refit]:
        (small, optimum, _), (large, top, _) = self.smaller, self.larger
        root = optimum.root if optimum.regular else None
        smaller = Refit(
            small, interior(optimum, small.space)[None], small.space, root=root, kink=optimum.kink
        )
        loose = np.ones(len(top.x), bool) if self._searches else None
        if (found := self.embedding) is None:
            guess = interior(top, large.space)
            return smaller, unrestricted_refit(large, guess, 0 * top.boundary, top, loose)
        if loose is not None:
            moved = np.abs(found.tangent).max(1, initial=0) > 1e-3 * lengths(large, found.x)
            loose = ~moved | idle(large, found.x, moved)
        return smaller, unrestricted_refit(
            large, found.x, found.boundary, top, loose, found.tangent
        )

    def simulate(
        self, simulate: Simulate | None, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        small, optimum, _ = self.smaller
        data = simulated(small, optimum.x, optimum.boundary, simulate, rng, count)
        return ratios(*self._refits, data, {self.renaming.get(n, n): y for n, y in data.items()})


def _edges(problem: Problem, boundary: np.ndarray) -> list[Variable]:
    at = np.flatnonzero(boundary)
    distance = (problem.density.theta[at] - problem.space.neutral[at]) * -boundary[at]
    return [pt.exp(distance)] * bool(len(at))


def _linear_equations(problem: Problem, found: Embedding) -> list[Variable]:
    """The combinations of natural parameters that nothing in the smaller model moves."""
    naturals, edges = problem.naturals, np.eye(len(found.x))[:, found.boundary != 0]
    inside = off_edges(problem, found.x, found.boundary)
    every = naturals.slopes((inside,), np.diag(lengths(problem, inside)))
    unit = np.linalg.norm(every, axis=0) + ~every.any(0)
    space = np.linalg.qr((every / unit).T)[0]  # a simplex has fewer dimensions than elements
    ways = np.hstack([found.tangent, found.flat, edges]).T
    free = naturals.slopes((inside,), ways) / unit @ space if len(ways) else ways
    free /= np.maximum(np.linalg.norm(free, axis=1, keepdims=True), 1e-300)
    _, sizes, basis = np.linalg.svd(np.vstack([free, np.zeros(len(found.x))]))
    if not len(rows := basis[(sizes > 1e-6).sum() :] @ space.T):
        return []
    pivots = qr(rows, mode="r", pivoting=True)[1][: len(rows)]
    rows = np.linalg.solve(rows[:, pivots], rows)

    def rounded(numbers: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.where(np.abs(numbers - numbers.round()) < 1e-5 * scale, numbers.round(), numbers)

    ratio = unit[pivots, None] / unit
    rows = rounded(rows * ratio, ratio)
    values = rounded(rows @ naturals.flat(found.x), unit[pivots])
    return [pt.dot(rows, flatten(list(naturals.graphs.values()))) - values]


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
