"""How fast a density falls far from its mode."""

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.sampling.proposal import Normal

FAR, SHALLOW = 6.0, 9.0  # sds out, where a normal falls by 18; and a fall that suggests a long tail
NOTICEABLE = 0.3  # the variance that lies beyond 3.5 sds, over the normal's whole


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


def tail_parts(
    objective: Objective, normal: Normal, coordinates: np.ndarray
) -> list[Normal] | None:
    """For each coordinate with a long tail, a normal stretched along it; None if one meets a wall.

    Random directions in more than a few dimensions seldom reach one coordinate's tail.
    """
    ways = normal.root[coordinates] @ normal.root.T / normal.sd[coordinates, None]
    top = objective.values(normal.mean)
    drops = top - objective.values(normal.mean + np.multiply.outer([-FAR, FAR], ways))
    if not len(ways := ways[drops.min(0) < SHALLOW]):
        return None if np.isinf(drops).any() else []
    steps = np.linspace(-5, 5, 33)
    distances = np.sinh(steps)
    values = objective.values(normal.mean + np.multiply.outer(distances, ways))
    masses = softmax(values + np.log(np.cosh(steps))[:, None], 0)
    masses *= (np.abs(distances) > 3.5)[:, None]
    parts = []
    for way, mass, squares in zip(ways, masses.sum(0), distances**2 @ masses, strict=True):
        if squares > NOTICEABLE:
            stretch = np.outer(way, normal.inverse @ way) * (np.sqrt(squares / mass) - 1)
            parts.append(Normal(normal.mean, normal.root + stretch, normal.log_mass + np.log(mass)))
    return parts
