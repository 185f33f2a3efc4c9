"""How fast a density falls far from its mode."""

import numpy as np

from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.sampling.proposal import Normal


def tail_powers(
    objective: Objective, normal: Normal, coordinates: np.ndarray, logarithmic: np.ndarray
) -> np.ndarray:
    """The power of distance by which the density falls, on each side of each coordinate.

    At most 1 means infinite mass, and at most 3 infinite variance. The way out is the slowest of
    three lines: the coordinate alone, the others following it as they do at the mode, and the
    others settling where that line has taken them after a few standard deviations.
    """
    sd = normal.sd[coordinates]
    alone = np.eye(objective.size)[coordinates] * sd[:, None]
    followed = normal.root[coordinates] @ normal.root.T / sd[:, None]
    # Beyond this the natural scale overflows, or cancellation swamps the density.
    limit = 30 / np.maximum(np.abs(followed[:, logarithmic]).max(1, initial=0), 1e-9)
    reach = np.minimum(1e4, np.where(logarithmic[coordinates], limit, np.inf))
    reach = np.where(sd > 0.3, np.minimum(reach, np.maximum(40 / sd, 16)), reach)
    distance = np.multiply.outer([[1, 0.5], [-1, -0.5]], reach)[..., None]
    settling = distance * alone + 2 * np.sign(distance) * (followed - alone)
    with np.errstate(all="ignore"):
        values = objective.values(
            normal.mean + np.array([distance * alone, distance * followed, settling])
        )
        powers = (values[:, :, 1] - values[:, :, 0]) / np.log(2)
    # A plateau far below the mode is rounding error in an underflowed density.
    believable = values[:, :, 0] > objective.values(normal.mean) - 60
    return np.where(believable & np.isfinite(powers), powers, np.inf).min(0)
