"""Tail probabilities from simulated statistics, with less noise than a count and no floor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE, ChiBarSquare

ENOUGH = 400  # exceedances, from which a count needs no curve
ANCHOR = 25  # the fewest that are counted where the statistic is discrete
MOST_PEAKS = 2500
SHAPE = 0.25  # the relative error of chi-square's variance, over log(factor)
BIAS = 0.009  # a Bartlett curve's error in log p, over log(factor) * log(p)**2
CONTRADICTS = 2.5  # standard errors between the count and the curve
TIED = 1e-4  # relative: the accuracy of a refit
FEWEST_FITTED = 200  # simulations
CURVATURES = np.sinh(np.linspace(-4, 4, 401)) / 25  # one over a sample size, of either sign


def exceedances(values: np.ndarray, statistic: float) -> np.ndarray:
    return values >= statistic * (1 - TIED) - 1e-7


def counted(values: np.ndarray, statistic: float) -> float:
    return float((1 + exceedances(values, statistic).sum()) / (1 + len(values)))


def control_weights(control: np.ndarray) -> np.ndarray:
    """Along the last axis: weights that sum to 1, and under which `control` has its mean, 0.

    A control that is plainly off centre, as under a rough integral, is not used.
    """
    count, mean = control.shape[-1], control.mean(-1, keepdims=True)
    variance = control.var(-1, keepdims=True) + 1e-300
    usable = mean**2 * count < 16 * variance
    return (1 - usable * mean * (control - mean) / variance) / count


@dataclass(frozen=True)
class PeaksOverThreshold:
    """The largest values as the tail of a rescaled `law` (after Davison and Smith 1990)."""

    values: np.ndarray
    law: ChiBarSquare

    def __call__(self, statistic: float) -> tuple[float, float]:
        """The p-value, and the standard error of its log."""
        from scipy.optimize import brentq

        values, count = self.values, exceedances(self.values, statistic).sum()
        threshold = max(np.quantile(values, 1 - min(0.25, MOST_PEAKS / len(values))), NEGLIGIBLE)
        peaks = values[values > threshold]
        if count >= ENOUGH or statistic <= threshold or len(peaks) < FEWEST_FITTED / 8:
            p = counted(values, statistic)
            return p, np.sqrt((1 - p) / (1 + count))

        def depth(x: np.ndarray | float, scale: float) -> np.ndarray:
            return self.law.log_sf(threshold / scale) - self.law.log_sf(x / scale)

        typical = np.mean(peaks - threshold)
        scale = brentq(lambda s: depth(peaks, s).mean() - 1, typical / 50, typical * 50)
        beyond = float(depth(statistic, scale))
        return len(peaks) / len(values) * np.exp(-beyond), np.sqrt((0.75 + beyond**2) / len(peaks))


@dataclass(frozen=True)
class Bartlett:
    """A statistic's tail as that of the likelihood ratio, which is a scaled chi-square.

    `values` and `ratios` are from the same data sets, and `control` has mean zero.
    """

    values: np.ndarray
    ratios: np.ndarray
    control: np.ndarray
    df: int

    @cached_property
    def weights(self) -> np.ndarray:
        return control_weights(self.control)

    @cached_property
    def factor(self) -> float:
        return max(float(self.weights @ self.ratios) / self.df, 1e-3)

    @cached_property
    def _bend(self) -> tuple[float, float]:
        """s and c such that quantiles obey T = s (exp(c W) - 1) / c, as normal theory has it."""
        upper = slice(-max(len(self.values) // 5, 1), None)
        t, w = (np.maximum(np.sort(x)[upper], NEGLIGIBLE) for x in (self.values, self.ratios))
        c = CURVATURES[:, None] + 1e-9
        gaps = np.log(t) - np.log(np.expm1(np.minimum(c * w, 500)) / c)
        best = gaps.var(1).argmin()
        return float(np.exp(gaps[best].mean())), float(c[best, 0])

    def as_ratio(self, statistic: np.ndarray | float) -> np.ndarray:
        if np.array_equal(self.values, self.ratios):
            return np.asarray(statistic)
        scale, c = self._bend
        return np.log1p(np.maximum(c * statistic / scale, -0.999)) / c

    @cached_property
    def law(self) -> ChiBarSquare:
        """With degrees of freedom that match the ratios' variance too, so far as it is known."""
        unit = self.ratios / max(self.ratios.mean(), NEGLIGIBLE)
        excess = self.df / 2 * unit.var() - 1
        noise = self.df**2 / 4 * np.var(unit**2 - 2 * np.mean(unit**2) * unit) / len(unit)
        prior = (SHAPE * np.log(self.factor)) ** 2
        return ChiBarSquare(self.df / (1 + excess * prior / (prior + noise + 1e-300)))

    def _log_sf(self, statistic: float, stretch: float = 1.0) -> float:
        scale = self.factor * self.df / self.law.df
        return float(self.law.log_sf(self.as_ratio(statistic) * stretch / scale))

    def __call__(self, statistic: float) -> tuple[float, float]:
        """The p-value, and the standard error of its log.

        Bartlett's curve has little noise and some bias, and the tail's own fit the reverse. They
        are averaged by their precisions.
        """
        values, size = self.values, len(self.values)
        count = exceedances(values, statistic).sum()
        if size < FEWEST_FITTED / 4 or (count >= ANCHOR and self.is_lumpy):
            p = counted(values, statistic)
            return p, np.sqrt((1 - p) / (1 + count))
        mapped, law = self.as_ratio(values), self.law
        direct, noise = PeaksOverThreshold(mapped, law)(float(self.as_ratio(statistic)))
        left = self.ratios - np.polyval(self._regression, self.control)
        spread = np.sqrt((left.var() + np.var(mapped - self.ratios)) / size)
        curve = self._log_sf(statistic)
        steepness = (curve - self._log_sf(statistic, 1.01)) / 0.01
        variance = (steepness * spread / (self.factor * self.df)) ** 2
        variance += (BIAS * np.log(self.factor) * curve**2) ** 2
        if count < ANCHOR and size < FEWEST_FITTED:  # too few for a tail of their own
            return float(np.exp(curve)), np.sqrt(variance)
        gap = np.log(max(direct, 1e-300)) - curve
        variance = max(variance, gap**2 - CONTRADICTS**2 * noise**2, 1e-12)
        share = variance / (variance + noise**2)
        return min(float(np.exp(curve + share * gap)), 1.0), noise * np.sqrt(share)

    @property
    def _regression(self) -> list[float]:
        covariance = np.cov(self.control, self.ratios)
        return [covariance[0, 1] / (covariance[0, 0] + 1e-300), 0.0]

    @property
    def is_lumpy(self) -> bool:
        """Whether single values of the statistic have real mass, which no curve follows."""
        tail = np.sort(self.values)[-len(self.values) // 4 :]
        return bool(np.mean(np.diff(tail) < 1e-5 * tail[1:]) > 0.75)
