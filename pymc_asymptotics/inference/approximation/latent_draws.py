"""Draws of the latents, one for each draw of the parameters."""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_asymptotics.numerics.elimination import Factor
from pymc_asymptotics.numerics.proposal import balanced_normal
from pymc_asymptotics.objectives.conditional import Conditional, Mode
from pymc_asymptotics.objectives.marginal import Marginal
from pymc_asymptotics.objectives.residual import residual, settled_walkers

CHEAP = 0.4  # estimated seconds that are not worth saving
TEST_POINTS = 8

# The skew, as the mean's distance from the mode in sds, up to which a normal is good enough, and
# up to which bending it is. A normal's 2.5% quantiles are off by about the skew.
NORMAL, BENT = 0.2, 0.35
BEND_STEP = 0.3

# Parameters, a solution near them, the latents' modes there, and their means less those modes.
type Piece = tuple[np.ndarray, Mode, np.ndarray, np.ndarray]


def draw_latents(
    marginal: Marginal,
    theta: np.ndarray,
    rng: np.random.Generator,
    corrected: bool,
    advance: Callable[[], None],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of `theta`, each with its latents.

    These are normal around the conditional mean, or bent to match its skew. Where that is not
    enough, or where it costs little, they make a few Hamiltonian moves on the exact conditional.
    """
    conditional, marginal = marginal.conditional, marginal.rough()
    with np.errstate(all="ignore"):
        pieces = None
        if len(theta) * marginal.cost.value > CHEAP * max(len(theta) / 1000, 1):
            pieces = _from_one_solution(marginal, theta, corrected)
        if pieces is None:
            pieces = (
                (m.theta, m, m.u, _skew(marginal, m, corrected)) for m in marginal.modes(theta)
            )
        departure = _departure(marginal, theta, rng) if corrected else 0
    cheap = 15 * conditional.slope.seconds * min(len(theta), 1000) < CHEAP if departure else False
    step = 0.8
    small = len(theta) * conditional.size < 2e6
    noise, done = balanced_normal(rng, len(theta), conditional.size) if small else None, 0
    while True:
        with np.errstate(all="ignore"):
            if (piece := next(pieces, None)) is None:
                return
            own, mode, centre, skew = piece
            z = (
                rng.standard_normal(centre.shape)
                if noise is None
                else noise[done : done + len(own)]
            )
            centre = centre + skew
            if departure > (0.03 if cheap else BENT):
                fixed = (*mode.data, own)
                walkers = settled_walkers(conditional, fixed, centre, mode.factor, z, rng, 4, step)
                z, step = walkers.z, walkers.step
            elif departure > NORMAL:
                z, centre = z + _bend(conditional, mode, z), centre - skew / 3
            u = centre + mode.factor.spread(z)
        done += len(own)
        advance()
        yield _replacing_lost(own, u, rng)


def _replacing_lost(
    theta: np.ndarray, u: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Far in a tail the latents may have no mode; another draw then takes that one's place."""
    found = np.isfinite(u.sum(1))
    if found.all() or not found.any():
        return theta, u
    rows = np.where(found, np.arange(len(u)), rng.choice(np.flatnonzero(found), len(u)))
    return theta[rows], u[rows]


def _skew(marginal: Marginal, mode: Mode, corrected: bool) -> np.ndarray:
    """Zero where third derivatives overflow, which they do long before the density."""
    skew = marginal.conditional.skew(mode) if corrected else np.zeros(mode.u.shape)
    return np.where(np.isfinite(skew), skew, 0)


def _bend(conditional: Conditional, mode: Mode, z: np.ndarray) -> np.ndarray:
    """T(z, z) / 6 for third derivatives T, which gives z every third cumulant of the target.

    Its mean is a third of the skew.
    """
    near = mode.u + mode.factor.spread(BEND_STEP * z)
    change = conditional.slope(*mode.data, mode.theta, near)[1] - mode.slope
    bend = (mode.factor.whiten(change) + BEND_STEP * z) / (3 * BEND_STEP**2)
    return np.where(np.isfinite(bend), bend, 0)


def _spreads(conditional: Conditional, factor: Factor) -> np.ndarray:
    return np.sqrt(factor.inverse()[:, : conditional.size])


def _departure(marginal: Marginal, theta: np.ndarray, rng: np.random.Generator) -> float:
    """How far from normal the latents are: the worst skew, or a typical kurtosis on that scale."""
    conditional = marginal.conditional
    if conditional.gaussian:
        return 0.0
    mode = marginal.mode(theta.mean(0))
    sd, z = _spreads(conditional, mode.factor), rng.standard_normal((16, 1, conditional.size))
    # A latent that many skewed ones pull on is shifted far but hardly bent, and the shift is known.
    # For a lone latent the bend's sd is 0.47 of the shift; twice that allows for few draws.
    bent = 2 * mode.factor.spread(_bend(conditional, mode, z)).std(0) / 0.47
    skew, z = (np.minimum(np.abs(conditional.skew(mode)), bent) / sd).max(), z[:6]
    even = (residual(conditional, mode, z) + residual(conditional, mode, -z)) / 2
    departure = np.max([skew, 6 * abs(np.median(even)) / conditional.size])
    return float(np.nan_to_num(departure, nan=1))


def _from_one_solution(
    marginal: Marginal, theta: np.ndarray, corrected: bool
) -> Iterator[Piece] | None:
    """Move the central solution linearly, if solving at a few of the draws shows that is enough."""
    conditional, middle = marginal.conditional, theta.mean(0)
    mode = marginal.mode(middle)
    drift, sd = conditional.drift(mode), _spreads(conditional, mode.factor)
    misses, stretches = [], []
    for test in marginal.modes(theta[:TEST_POINTS]):
        misses.append(test.u - mode.u - (test.theta - middle) @ drift)
        stretches.append(np.log(test.factor.roots / mode.factor.roots))
    miss = np.concatenate(misses)
    # Against the spread given all the other latents, which is what sums of them feel.
    errors = (miss - miss.mean(0)) * mode.factor.roots, np.concatenate(stretches)
    if not max(np.sqrt(np.square(each).mean(0)).max() for each in errors) < 0.15:
        return None
    if not np.abs(miss.mean(0) / sd).max() < 0.15:
        return None
    centre, skew = mode.u + miss.mean(0), _skew(marginal, mode, corrected)
    size = max(conditional.slope.chunk, 2**17 // conditional.size, 1)
    pieces = (theta[start : start + size] for start in range(0, len(theta), size))
    return ((own, mode, centre + (own - middle) @ drift, skew) for own in pieces)
