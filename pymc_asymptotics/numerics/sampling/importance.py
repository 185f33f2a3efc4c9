"""Adaptive importance sampling with Pareto-smoothed weights (Vehtari et al., 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics.objective import Batched
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched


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
    """Weighted draws from a proposal."""

    proposal: Proposal
    points: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def draw(
        cls, target: Batched, proposal: Proposal, rng: np.random.Generator, count: int
    ) -> WeightedDraws:
        points = proposal.draw(rng, count)
        return cls(proposal, points, target(points) - proposal.values(points))

    @classmethod
    def first(
        cls, target: Batched, modes: Sequence[Normal], rng: np.random.Generator, count: int
    ) -> WeightedDraws:
        return cls.draw(target, Proposal(modes, 5 + len(modes[0].mean) / 2), rng, count)

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self.points)

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_weights) - np.log(len(self.points)))

    def extended(self, target: Batched, rng: np.random.Generator, total: int) -> WeightedDraws:
        if total < len(self.points) + 100:
            return self
        more = WeightedDraws.draw(target, self.proposal, rng, total - len(self.points))
        points = np.vstack([self.points, more.points])
        return WeightedDraws(
            self.proposal, points, np.concatenate([self.log_weights, more.log_weights])
        )

    def refitted(self) -> Proposal:
        """The proposal with this pool's moments, tempered if a few points have all the weight."""
        log_weights, size = self.log_weights, self.points.shape[1]
        for _ in range(12):
            if effective_size(log_weights) > min(30 + 3 * size, len(log_weights) / 4):
                break
            log_weights = 0.7 * log_weights
        weights = softmax(log_weights) * softmax(self.proposal.log_parts(self.points), 0)
        df, parts = self.proposal.df, []
        for part, own in zip(self.proposal.parts, weights, strict=True):
            log_mass = float(np.log(own.sum() + 1e-6))
            if own.sum() ** 2 > 10 * (own @ own):
                new = matched(part, self.points, own, log_mass)
                parts.append(replace(new, root=new.root * np.sqrt((df - 1) / df)))
            else:
                parts.append(replace(part, log_mass=log_mass))
        return Proposal(parts, df)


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
    rivals = scouts.log_weights + scouts.proposal.values(scouts.points)
    unseen = rivals - weighted.proposal.values(scouts.points) > weighted.log_weights.max()
    mean, sd = moments(weighted.points, weighted.log_weights)
    return float((np.exp(masses[unseen]) @ np.square((scouts.points[unseen] - mean) / sd)).max())


def adapt(
    target: Batched, modes: Sequence[Normal], rng: np.random.Generator, count: int
) -> WeightedDraws:
    """The most efficient of a few rounds of moment matching."""
    best = weighted = WeightedDraws.first(target, modes, rng, count)
    for attempt in range(8):
        if not 0 < weighted.efficiency < 0.7:
            break
        weighted = WeightedDraws.draw(target, weighted.refitted(), rng, count)
        improved = weighted.efficiency > 1.15 * best.efficiency
        # A narrow proposal can look efficient by luck, so a tie goes to the fitted one.
        best = weighted if weighted.efficiency > 0.8 * best.efficiency else best
        if not improved and (best.efficiency > 0.2 or attempt > 2):
            break
    return best
