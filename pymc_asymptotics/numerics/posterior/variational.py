"""The normal nearest to a target whose mass lies far from its mode, as in many dimensions."""

import numpy as np

from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.sampling.proposal import Normal

WIDE = 100  # dimensions beyond which gradients fit a normal more cheaply than weights do
PAIRS = 32
ROUNDS = 4


def nearest_normal(objective: Objective, normal: Normal, rng: np.random.Generator) -> Normal:
    """The Gaussian variational fit, by Newton's method on the mean gradient and mean Hessian.

    In many dimensions the Hessians at one pair of opposite draws are already near their mean.
    """
    z = rng.standard_normal((PAIRS, objective.size))
    z *= np.sqrt(objective.size) / np.linalg.norm(z, axis=1, keepdims=True)
    z = np.vstack([z, -z])
    mode, best, bound, settled = normal.mean, normal, -np.inf, False
    for _ in range(ROUNDS + 1):
        values, gradients = objective.gradients(normal.place(z))
        if not (np.isfinite(gradients).all() and values.mean() + normal.log_determinant > bound):
            break
        best, bound = normal, values.mean() + normal.log_determinant
        step = normal.root @ (gradients.mean(0) @ normal.root)
        if settled:
            return Normal(normal.mean + step, normal.root, normal.log_mass)
        mean, offset = normal.mean + step, normal.root @ z[0]
        curvature = -(objective.hessian(mean + offset) + objective.hessian(mean - offset)) / 2
        if not has_cholesky(curvature):
            break
        previous, normal = normal, Normal(mean, inverse_root(curvature), normal.log_mass)
        # The next change would be about this one's square, and act over the whole shift.
        change = np.abs(np.log(normal.sd / previous.sd)).max()
        settled = change**2 * max(np.abs((mean - mode) / normal.sd).max(), 2) < 0.025
    return best
