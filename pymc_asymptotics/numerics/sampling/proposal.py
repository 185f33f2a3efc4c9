"""Normal and Student-t distributions to draw from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from pymc_asymptotics.numerics.sampling.warp import Warp
from pymc_asymptotics.numerics.threads import threads_for


def balanced_normal(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Standard normal draws with the right mean and covariance, where there are enough of them."""
    z = rng.standard_normal((count, size))
    if count >= 100:
        z -= z.mean(0)
        z /= z.std(0)
        if count >= 10 * size > 10:
            z = z @ np.linalg.inv(np.linalg.cholesky(z.T @ z / count)).T
    return z


@dataclass(frozen=True)
class Normal:
    """The distribution of `mean + root @ z`. `log_mass` is the target's mass that it stands for."""

    mean: np.ndarray
    root: np.ndarray
    log_mass: float = 0.0

    @classmethod
    def at_mode(cls, x: np.ndarray, root: np.ndarray, value: float) -> Normal:
        return cls(x, root, value + np.linalg.slogdet(root)[1] + len(x) / 2 * np.log(2 * np.pi))

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    @cached_property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    def place(self, z: np.ndarray) -> np.ndarray:
        with threads_for(z.size * len(self.root)):
            return self.mean + z @ self.root.T

    def whiten(self, x: np.ndarray) -> np.ndarray:
        with threads_for(x.size * len(self.root)):
            return (x - self.mean) @ self.inverse.T


@dataclass(frozen=True)
class Proposal:
    """A mixture of Student-t distributions, one around each normal, in a `warp`'s coordinates."""

    parts: Sequence[Normal]
    df: float
    warp: Warp | None = None

    @property
    def shares(self) -> np.ndarray:
        return 0.9 * softmax([part.log_mass for part in self.parts]) + 0.1 / len(self.parts)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        z = balanced_normal(rng, count, len(self.parts[0].mean))
        z *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        pieces = np.split(z, np.round(np.cumsum(self.shares)[:-1] * count).astype(int))
        y = np.vstack([part.place(own) for part, own in zip(self.parts, pieces, strict=True)])
        return self.warp.backward(y) if self.warp else y

    def warped(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """In the coordinates of the parts, with the log of the Jacobian."""
        return self.warp.forward(x) if self.warp else (x, 0.0)

    def log_parts(self, x: np.ndarray) -> np.ndarray:
        df, size, (x, jacobian) = self.df, x.shape[-1], self.warped(x)
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        squares = np.array([np.square(part.whiten(x)).sum(-1) for part in self.parts])
        weights = np.log(self.shares) - [part.log_determinant for part in self.parts]
        return constant + jacobian + weights[:, None] - (df + size) / 2 * np.log1p(squares / df)

    def values(self, x: np.ndarray) -> np.ndarray:
        parts = self.log_parts(x)
        return parts[0] if len(parts) == 1 else logsumexp(parts, 0)

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Only where there is no warp."""
        gradients = np.zeros(x.shape)
        for part, share in zip(self.parts, softmax(self.log_parts(x), 0), strict=True):
            z = part.whiten(x)
            pull = share * (self.df + x.shape[-1]) / (self.df + np.square(z).sum(-1))
            gradients -= pull[:, None] * (z @ part.inverse)
        return self.values(x), gradients


def matched(normal: Normal, x: np.ndarray, weights: np.ndarray, log_mass: float = 0.0) -> Normal:
    """The normal with the points' moments, shrunk towards `normal`'s as far as noise requires."""
    z, weights = normal.whiten(x), weights / weights.sum()
    mean, count = weights @ z, 1 / (weights @ weights)
    covariance = (z - mean).T * weights @ (z - mean)
    # Shrinking towards the old correlations with the new marginal scales keeps skewed margins.
    sd = np.sqrt(np.einsum("ij,ij->i", normal.root @ covariance, normal.root))
    stretch = normal.inverse * (sd / normal.sd + 1e-3) @ normal.root
    simple = stretch @ stretch.T
    if np.linalg.norm(simple - covariance) > np.linalg.norm(np.eye(len(mean)) - covariance):
        simple = np.eye(len(mean))
    noise = (np.trace(covariance) ** 2 + np.square(covariance).sum()) / count
    share = np.clip(noise / (np.square(covariance - simple).sum() + 1e-12), 1e-3, 1)
    factor = np.linalg.cholesky(
        (1 - share) * covariance + share * simple + 1e-9 * np.eye(len(mean))
    )
    return Normal(normal.place(mean), normal.root @ factor, log_mass)


def rescaled(normal: Normal, x: np.ndarray) -> Normal:
    """Like `matched`, for points that are too few or too dependent to show correlations."""
    return Normal(x.mean(0), normal.root * normal.whiten(x).std(0))
