"""How far from normal the latents are, given the parameters."""

import numpy as np

from pymc_asymptotics.objectives.marginal.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal.laplace_error import log_ratio
from pymc_asymptotics.objectives.marginal.marginal import Marginal

BEND_STEP = 0.3


def skewing(conditional: Conditional, mode: Mode, z: np.ndarray) -> np.ndarray:
    """T(z, z) / 6 for third derivatives T, which gives z every third cumulant of the target.

    Its mean is a third of the skew.
    """
    near = mode.u + mode.factor.unwhiten(BEND_STEP * z)
    change = conditional.gradient(*mode.data, mode.theta, near)[1] - mode.gradient
    shift = (mode.factor.whiten(change) + BEND_STEP * z) / (3 * BEND_STEP**2)
    return np.where(np.isfinite(shift), shift, 0)


def distance_from_gaussian(
    marginal: Marginal, theta: np.ndarray, rng: np.random.Generator
) -> float:
    """How far from normal the latents are: the worst skew, or a typical kurtosis on that scale."""
    conditional = marginal.conditional
    if conditional.gaussian:
        return 0.0
    mode = marginal.mode(theta.mean(0))
    sd, z = (
        np.sqrt(mode.factor.selected_inverse()[0]),
        rng.standard_normal((16, 1, conditional.size)),
    )
    # A latent that many skewed ones pull on is shifted far but hardly bent, and the shift is known.
    # For a lone latent the bend's sd is 0.47 of the shift; twice that allows for few draws.
    bent = 2 * mode.factor.unwhiten(skewing(conditional, mode, z)).std(0) / 0.47
    skew, z = (np.minimum(np.abs(conditional.skew(mode)), bent) / sd).max(), z[:6]
    even = (log_ratio(conditional, mode, z) + log_ratio(conditional, mode, -z)) / 2
    non_gaussianity = np.max([skew, 6 * abs(np.median(even)) / conditional.size])
    return float(np.nan_to_num(non_gaussianity, nan=1))


def extra_moves(non_gaussianity: float) -> int:
    """Chains start inside the normal, and take this much longer to fill a long tail."""
    return int(np.clip(30 * (non_gaussianity - 0.4), 0, 60))


def moves_needed(marginal: Marginal, x: np.ndarray, rng: np.random.Generator) -> int:
    """Those extra moves, at one value of the parameters."""
    return extra_moves(distance_from_gaussian(marginal, x[None], rng))
