"""Null distributions: chi-squares, and the mixtures of them that hold on a boundary."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc

NEGLIGIBLE = 1e-6  # a statistic below this is the point mass at zero
PROJECTIONS = 20_000


class NullDistribution(Protocol):
    """What a statistic is compared with. As a string, it is its name in words."""

    @property
    def mean(self) -> float: ...

    def sf(self, statistic: float) -> float:
        """The probability of a statistic at least as large."""


@dataclass(frozen=True)
class ChiBarSquare:
    """`weights[i]` is the probability of `df - len(weights) + 1 + i` degrees of freedom."""

    df: float
    weights: tuple[float, ...] = (1.0,)

    @property
    def degrees(self) -> np.ndarray:
        return self.df - np.arange(len(self.weights))[::-1]

    @property
    def mean(self) -> float:
        return float(np.array(self.weights) @ self.degrees)

    def sf(self, statistic: float) -> float:
        if statistic < NEGLIGIBLE:
            return 1.0
        positive = self.degrees > 0
        return float(np.array(self.weights)[positive] @ chdtrc(self.degrees[positive], statistic))

    def log_sf(self, statistics: np.ndarray | float) -> np.ndarray:
        """For positive statistics. Far out, where `sf` underflows, it falls as exp(-x / 2)."""
        x, positive = np.asarray(statistics, float)[..., None], self.degrees > 0
        far = np.maximum(x - 1000 - 2 * self.df, 0)
        tails = chdtrc(self.degrees[positive], x - far) @ np.array(self.weights)[positive]
        return np.log(np.maximum(tails, 1e-300)) - far[..., 0] / 2

    def isf(self, p: float) -> float:
        """Of the chi-square with the most degrees of freedom."""
        return float(chdtri(self.df, p))

    def __str__(self) -> str:
        if len(self.weights) == 1:
            return f"chi-square with {self.df} degree{'s' * (self.df != 1)} of freedom"
        shares = ":".join(f"{100 * weight:.0f}" for weight in self.weights)
        *others, last = map(str, self.degrees)
        return (
            f"chi-bar-square: a {shares} mixture of chi-squares with {', '.join(others)} and "
            f"{last} degrees of freedom"
        )


@dataclass(frozen=True)
class ScaledF:
    """The statistic times `scale` over `df` has an F distribution; `source` says by whose rule."""

    df: int
    df_denominator: float
    scale: float = 1.0
    source: str = ""

    @property
    def mean(self) -> float:
        below = self.df_denominator
        return self.df / self.scale / (1 - 2 / below) if below > 2 else np.inf

    def sf(self, statistic: float) -> float:
        below = min(self.df_denominator, 1e12)
        return float(fdtrc(self.df, below, statistic * self.scale / self.df))

    def __str__(self) -> str:
        below = f"{round(self.df_denominator, 1):,.10g}"
        law = f"t with {below}" if self.df == 1 else f"F with {self.df} and {below}"
        return f"{law} degrees of freedom" + f", {self.source}" * bool(self.source)


def project(estimate: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The nearest non-negative point, and its squared distance, in the metric of `covariance`."""
    from scipy.optimize import nnls

    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    nearest, distance = nnls(whiten, whiten @ estimate)
    return nearest, float(distance**2)


def cone_weights(covariance: np.ndarray) -> tuple[float, ...]:
    """The chances that 0, 1, ... elements of a projected normal are positive."""
    sd = np.sqrt(np.diag(covariance))
    correlation, size = covariance / np.outer(sd, sd), len(sd)
    if size == 1:
        return 0.5, 0.5
    if size <= 3:

        def orthant(matrix: np.ndarray) -> float:
            scaled = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
            return 0.5**size + np.arcsin(scaled[np.triu_indices(size, 1)]).sum() / (
                2 ** (size - 1) * np.pi
            )

        none, every = orthant(np.linalg.inv(correlation)), orthant(correlation)
        return (none, 0.5, every) if size == 2 else (none, 0.5 - every, 0.5 - none, every)
    from scipy.optimize import nnls

    whiten = np.linalg.inv(np.linalg.cholesky(correlation))
    draws = np.random.default_rng(0).standard_normal((PROJECTIONS, size))
    counts = [np.count_nonzero(nnls(whiten, z)[0]) for z in draws]
    return tuple(np.bincount(counts, minlength=size + 1) / PROJECTIONS)
