"""A metric for Hamiltonian chains, from their points and the gradients there.

It minimises the Fisher divergence from a standard normal, as nutpie's does. For a normal target
that is exact wherever the points lie, so chains that have not yet arrived can already give it.
"""

import numpy as np
from scipy.linalg import solve_triangular

from pymc_asymptotics.numerics.sampling.proposal import Normal


def refitted(frame: Normal, z: np.ndarray, gradients: np.ndarray) -> Normal:
    """`z` and `gradients` are in the coordinates of `frame`, which stands where they say little."""
    (count, size), mean = z.shape, frame.place(z.mean(0))
    norms = np.linalg.norm(gradients, axis=1)
    weights = np.minimum(3 * (np.quantile(norms, 0.75) + 1e-9) / (norms + 1e-9), 1) ** 2
    weights /= weights.sum()  # one point on a cliff should not set the scale for all
    z, gradients = ((a - weights @ a) * np.sqrt(weights)[:, None] for a in (z, gradients))
    spread, pull = (np.linalg.norm(a, axis=0) + 1e-9 for a in (z, gradients))
    scale = np.minimum(np.sqrt(spread / pull), 2 * spread)  # between walls there is no gradient
    root, z, gradients = frame.root * scale, z / scale, gradients * scale
    trust = size / count
    if 3 * count > size:
        return Normal(mean, root @ _geometric_root(z, gradients, trust))
    span = np.linalg.qr(np.vstack([z, gradients]).T)[0]
    change = _geometric_root(z @ span, gradients @ span, trust) - np.eye(2 * count)
    return Normal(mean, root + root @ span @ change @ span.T)


def _geometric_root(z: np.ndarray, gradients: np.ndarray, trust: float) -> np.ndarray:
    """Of the geometric mean of the points' covariance and the inverse of the gradients'."""
    identity = np.eye(z.shape[1])
    spread, pull = ((a.T @ a + trust * identity) / (1 + trust) for a in (z, gradients))
    factor = np.linalg.cholesky(pull + 1e-12 * np.trace(pull) * identity)
    values, vectors = np.linalg.eigh(factor.T @ spread @ factor)
    values = np.maximum(values, 1e-12)
    half = solve_triangular(factor.T, vectors * np.minimum(values**0.25, 2 * values**0.5))
    # A triangular root keeps the coordinates near the model's own, for the next diagonal scaling.
    return np.linalg.cholesky(half @ half.T + 1e-12 * np.square(half).sum() * identity)
