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

type Piece = tuple[np.ndarray, Mode, np.ndarray]  # parameters, a solution near them, and centres


def draw_latents(
    marginal: Marginal,
    theta: np.ndarray,
    rng: np.random.Generator,
    corrected: bool,
    advance: Callable[[], None],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of `theta`, each with its latents.

    These are normal around the conditional mean; where that is too skewed, or where it costs
    little, they go on to a few Hamiltonian moves on the exact conditional.
    """
    conditional, marginal = marginal.conditional, marginal.rough()
    with np.errstate(all="ignore"):
        pieces = None
        if len(theta) * marginal.cost.value > CHEAP * max(len(theta) / 1000, 1):
            pieces = _from_one_solution(marginal, theta, corrected)
        if pieces is None:
            pieces = (
                (m.theta, m, m.u + corrected * conditional.skew(m)) for m in marginal.modes(theta)
            )
        refine = corrected and _needs_moves(marginal, theta, rng)
    step = 0.8
    small = len(theta) * conditional.size < 2e6
    noise, done = balanced_normal(rng, len(theta), conditional.size) if small else None, 0
    while True:
        with np.errstate(all="ignore"):
            if (piece := next(pieces, None)) is None:
                return
            own, mode, centre = piece
            z = (
                rng.standard_normal(centre.shape)
                if noise is None
                else noise[done : done + len(own)]
            )
            if refine:
                fixed = (*mode.data, own)
                walkers = settled_walkers(conditional, fixed, centre, mode.factor, z, rng, 4, step)
                z, step = walkers.z, walkers.step
            u = centre + mode.factor.spread(z)
        done += len(own)
        advance()
        yield own, u


def _spreads(conditional: Conditional, factor: Factor) -> np.ndarray:
    return np.sqrt(factor.inverse()[:, : conditional.size])


def _needs_moves(marginal: Marginal, theta: np.ndarray, rng: np.random.Generator) -> bool:
    conditional = marginal.conditional
    if conditional.gaussian:
        return False
    mode = marginal.mode(theta.mean(0))
    skew = np.abs(conditional.skew(mode) / _spreads(conditional, mode.factor)).max()
    z = rng.standard_normal((6, 1, conditional.size))
    even = (residual(conditional, mode, z) + residual(conditional, mode, -z)) / 2
    departure = max(skew, 6 * abs(np.median(even)) / conditional.size)
    cheap = 15 * conditional.slope.seconds * min(len(theta), 1000) < CHEAP
    return bool(departure > (0.03 if cheap else 0.25))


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
    centre = mode.u + miss.mean(0) + corrected * conditional.skew(mode)
    size = max(conditional.slope.chunk, 2**17 // conditional.size, 1)
    pieces = (theta[start : start + size] for start in range(0, len(theta), size))
    return ((own, mode, centre + (own - middle) @ drift) for own in pieces)
