"""Adaptive importance sampling with Pareto-smoothed weights (Vehtari et al., 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics.objective import Batched, defined
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched
from pymc_asymptotics.numerics.sampling.warp import Warp

FITTED = 5000  # the most points that a proposal is fitted to
WARPED = 100  # dimensions, beyond which weights have too little to say for a warp


def effective_size(log_weights: np.ndarray) -> float:
    if not np.isfinite(log_weights.max()):
        return 0.0
    return float(1 / np.square(softmax(log_weights)).sum())


def smooth_tail(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Replace the largest weights by quantiles of a fitted Pareto tail, and give its shape."""
    count = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    order, top = np.argsort(log_weights)[-count - 1 :], log_weights.max()
    weights = np.exp(log_weights[order] - top)
    excess = weights[1:] - weights[0]
    quartile = excess[int(count / 4 + 0.5) - 1]
    if not quartile > 1e-12:
        return log_weights, 0.0 if weights[0] > 0.5 else np.inf
    grid = 30 + int(np.sqrt(count))  # Zhang and Stephens' (2009) estimator
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(rates, excess)).mean(1)
    rate = rates @ softmax(count * (np.log(-rates / shapes) - shapes - 1))
    shape = np.log1p(-rate * excess).mean()
    scale, shape = -shape / rate, (count * shape + 5) / (count + 10)
    quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(count) + 0.5) / count)) / shape
    smoothed = log_weights.copy()
    smoothed[order[1:]] = top + np.minimum(np.log(weights[0] + quantiles), 0)
    return smoothed, float(shape)


def resample(rng: np.random.Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic resampling, which repeats a point only if its weight exceeds 1 / count."""
    positions = (rng.random() + np.arange(count)) / count
    found = np.searchsorted(np.cumsum(softmax(log_weights)), positions)
    return rng.permutation(np.minimum(found, len(log_weights) - 1))


@dataclass(frozen=True)
class WeightedDraws:
    """Draws from some `rounds` of proposals, weighted as if from their mixture.

    So no evaluation of the target is wasted (Cornuet et al., 2012). `heights` are the target's
    values, and `efficiency` is that of `proposal` alone.
    """

    rounds: tuple[tuple[Proposal, int], ...]
    points: np.ndarray
    heights: np.ndarray
    log_weights: np.ndarray
    proposal: Proposal
    efficiency: float

    @classmethod
    def draw(
        cls, target: Batched, proposal: Proposal, rng: np.random.Generator, count: int
    ) -> WeightedDraws:
        heights = target(points := proposal.draw(rng, count))
        log_weights = defined(heights - proposal.values(points))
        efficiency = effective_size(log_weights) / count
        return cls(((proposal, count),), points, heights, log_weights, proposal, efficiency)

    @classmethod
    def first(
        cls, target: Batched, modes: Sequence[Normal], rng: np.random.Generator, count: int
    ) -> WeightedDraws:
        return cls.draw(target, Proposal(modes, 5 + len(modes[0].mean) / 2), rng, count)

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_weights) - np.log(len(self.points)))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Of the mixture that the points came from."""
        terms = [each.values(x) + np.log(count / len(self.points)) for each, count in self.rounds]
        return np.logaddexp.reduce(terms)

    def joined(self, new: WeightedDraws) -> WeightedDraws:
        """With the proposal of `new`, unless that has done clearly worse."""
        # A narrow proposal can look efficient by luck, so a tie goes to the later one.
        best = new if new.efficiency > 0.8 * self.efficiency else self
        points = np.vstack([self.points, new.points])
        heights = np.concatenate([self.heights, new.heights])
        both = replace(best, rounds=self.rounds + new.rounds, points=points, heights=heights)
        return replace(both, log_weights=defined(heights - both.log_density(points)))

    def refitted(self, scales: np.ndarray | None = None) -> Proposal:
        """The proposal with this pool's moments, tempered if a few points have all the weight.

        Around a single mode, the coordinates that `scales` marks are warped.
        """
        log_weights, size, old = self.log_weights, self.points.shape[1], self.proposal
        for _ in range(12):
            if effective_size(log_weights) > min(30 + 3 * size, len(log_weights) / 4):
                break
            log_weights = 0.7 * log_weights
        if len(log_weights) > FITTED:
            kept = resample(np.random.default_rng(0), log_weights, FITTED)
            kept, counts = np.unique(kept, return_counts=True)
            x, weights = self.points[kept], counts / FITTED
        else:
            x, weights = self.points, softmax(log_weights)
        shares, parts, warp = weights * softmax(old.log_parts(x), 0), [], None
        if scales is not None and scales.any() and len(old.parts) == 1 and size <= WARPED:
            warp = Warp.skewing(scales, x, weights)
            skewed = matched(old.parts[0], warp.forward(x)[0], weights)
            warp = warp.spreading(skewed.mean, skewed.root, x, weights)
            x = warp.forward(x)[0]
        for part, own in zip(old.parts, shares, strict=True):
            log_mass = float(np.log(own.sum() + 1e-6))
            if own.sum() ** 2 > 10 * (own @ own):
                new = matched(part, x, own, log_mass)
                parts.append(replace(new, root=new.root * np.sqrt((old.df - 1) / old.df)))
            else:
                parts.append(replace(part, log_mass=log_mass))
        return Proposal(parts, old.df, warp)


def moments(points: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's weighted mean and standard deviation."""
    weights = softmax(log_weights)
    mean = weights @ points
    return mean, np.sqrt(weights @ np.square(points - mean)) + 1e-300


def mean_error(points: np.ndarray, log_weights: np.ndarray) -> float:
    """The worst standard error of a weighted mean, in standard deviations."""
    mean, sd = moments(points, log_weights)
    return float((np.sqrt(np.square(softmax(log_weights)) @ np.square(points - mean)) / sd).max())


def unseen_variance(weighted: WeightedDraws, scouts: WeightedDraws) -> float:
    """The most that a variance would grow by, as a share, from places the pool does not reach.

    Weights cannot show a tail in which no point fell. `scouts` come from a far wider proposal.
    """
    masses = scouts.log_weights - weighted.log_evidence - np.log(len(scouts.points))
    # The weight that each scout would have had, had the pool's proposal drawn it.
    unseen = scouts.heights - weighted.log_density(scouts.points) > weighted.log_weights.max()
    mean, sd = moments(weighted.points, weighted.log_weights)
    return float((np.exp(masses[unseen]) @ np.square((scouts.points[unseen] - mean) / sd)).max())


def adapt(
    target: Batched,
    modes: Sequence[Normal],
    rng: np.random.Generator,
    count: int,
    scales: np.ndarray | None = None,
    enough: float = np.inf,
) -> WeightedDraws:
    """A few rounds of moment matching, or as many as give `enough` effective draws."""
    pool = WeightedDraws.first(target, modes, rng, count)
    for attempt in range(8):
        before = pool.efficiency
        if not 0 < before < 0.7 or (attempt and effective_size(pool.log_weights) > enough):
            break
        pool = pool.joined(WeightedDraws.draw(target, pool.refitted(scales), rng, count))
        if pool.efficiency < 1.15 * before and (pool.efficiency > 0.2 or attempt > 2):
            break
    return pool


def balanced_subset(x: np.ndarray, every: int) -> np.ndarray:
    """One row in `every`, each chosen from its group so as to keep the means and variances."""
    if every == 1:
        return x
    z = (x - x.mean(0)) / (x.std(0) + 1e-300)
    features, owed, chosen = np.hstack([z, (z**2 - 1) / 2]), 0.0, []
    for start in range(0, len(x), every):
        group = features[start : start + every]
        debts = owed + group - group.mean(0)
        best = np.square(debts).sum(1).argmin()
        owed = debts[best]
        chosen.append(start + best)
    return x[chosen]
