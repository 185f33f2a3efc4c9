"""Draws of the latents, one for each draw of the parameters."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pymc_asymptotics.numerics.sampling.importance import balanced_subset
from pymc_asymptotics.numerics.sampling.proposal import balanced_normal
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.marginal.laplace_error import settled_chains
from pymc_asymptotics.objectives.marginal.marginal import LOOSE, Marginal
from pymc_asymptotics.objectives.marginal.non_gaussianity import (
    distance_from_gaussian,
    extra_moves,
    skewing,
)
from pymc_asymptotics.objectives.marginal.radial import RadialQuadrature

CHEAP = 0.15  # estimated seconds that are not worth saving
NEAR = 0.05  # the mean square, in conditional sds, by which a curvature may be taken off the mode
TEST_POINTS = 8

# The skew, as the mean's distance from the mode in sds, that is not worth even cheap moves, up to
# which a normal is good enough, and up to which bending it is. A normal's 2.5% quantiles are off by
# about the skew.
SLIGHT, NORMAL, BENT = 0.08, 0.2, 0.35

# Parameters, a solution near them, the latents' modes there, and their means less those modes.
type Piece = tuple[np.ndarray, Mode, np.ndarray, np.ndarray]


def draw_latents(
    marginal: Marginal,
    theta: np.ndarray,
    rng: np.random.Generator,
    corrected: bool,
    advance: Callable[[], None],
    tolerance: float = 0.0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of `theta`, each with its latents. With a `tolerance` there may be a few too many."""
    rule = marginal.integrator
    if not (corrected and isinstance(rule, RadialQuadrature)):
        yield from _around_one_mode(marginal, theta, rng, corrected, advance, tolerance * corrected)
        return
    pieces: Iterable[tuple[np.ndarray, np.ndarray | float]] = [(theta, 0.0)]
    if rule.approximate.any():
        pieces = _around_one_mode(marginal, theta, rng, corrected, advance)
    for own, coupled in pieces:
        u = marginal.with_tolerance(LOOSE).of_modes(own, lambda mode: rule.draw(mode, rng))
        advance()
        yield _replacing_lost(own, np.where(rule.approximate, coupled, u), rng)


def _around_one_mode(
    marginal: Marginal,
    theta: np.ndarray,
    rng: np.random.Generator,
    corrected: bool,
    advance: Callable[[], None],
    tolerance: float = 0.0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces whose latents have a single mode.

    These are normal around the conditional mean, or bent to match its skew. Where that is not
    enough, or where it costs little, they make a few Hamiltonian moves on the exact conditional.
    """
    conditional, marginal = marginal.conditional, marginal.with_tolerance(LOOSE)
    with np.errstate(all="ignore"):
        pieces = None
        if len(theta) * marginal.cost.value > CHEAP * max(len(theta) / 1000, 1):
            pieces = _from_one_solution(marginal, theta, corrected)
        if pieces is None:
            repeats = _repeats(marginal, len(theta), tolerance)
            solved = _solved(marginal, balanced_subset(theta, repeats), corrected)
            pieces = (piece for piece in solved for _ in range(repeats))
        non_gaussianity = distance_from_gaussian(marginal, theta, rng) if corrected else 0
    cheap = 10 * conditional.seconds * min(len(theta), 1000) < CHEAP
    step, extra = 0.8, extra_moves(non_gaussianity)
    settled = np.zeros((0, conditional.size))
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
                else noise.take(done + np.arange(len(own)), 0, mode="wrap")
            )
            centre = centre + skew
            if non_gaussianity > (SLIGHT if cheap else BENT):
                fixed = (*mode.data, own)
                warm = extra > 0 and len(settled) >= len(z)
                z, moves = (settled[: len(z)], 4) if warm else (z, 4 + extra)
                sampler = settled_chains(
                    conditional, fixed, centre, mode.factor, z, rng, moves, step, warm
                )
                z, step, settled = sampler.z, sampler.step, sampler.z
            elif non_gaussianity > NORMAL:
                z, centre = z + skewing(conditional, mode, z), centre - skew / 3
            u = centre + mode.factor.unwhiten(z)
        done += len(own)
        advance()
        yield _replacing_lost(own, u, rng)


def _repeats(marginal: Marginal, draws: int, tolerance: float) -> int:
    """As in INLA, costly conditionals are mixed over fewer values of the parameters than draws."""
    if not tolerance:
        return 1
    thousands = max(draws / 1000, 1)
    fewest = 0.8 / tolerance**2 * np.sqrt(thousands)
    return max(int(min(draws * marginal.cost.value / (CHEAP / 2 * thousands), draws / fewest)), 1)


def _solved(marginal: Marginal, theta: np.ndarray, corrected: bool) -> Iterator[Piece]:
    many = len(theta) > 3 * _pilot_size(marginal)
    pieces = _from_pilot(marginal, theta, corrected) if many else None
    return pieces or (
        (m.theta, m, m.u, _skew(marginal, m, corrected)) for m in marginal.modes(theta)
    )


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


def _features(marginal: Marginal, theta: np.ndarray) -> np.ndarray:
    """Linear in all the parameters, and bent in those on a log scale."""
    z = (theta - theta.mean(0)) / (theta.std(0) + 1e-300)
    bent = np.tanh(z[:, marginal.logarithmic] / 2)
    return np.column_stack([np.ones(len(z)), z, bent, bent**2])


def _pilot_size(marginal: Marginal) -> int:
    return 20 + 2 * (marginal.size + 2 * int(marginal.logarithmic.sum()))


def _from_pilot(marginal: Marginal, theta: np.ndarray, corrected: bool) -> Iterator[Piece] | None:
    """A few exact solutions predict the rest, so that most then take one step of Newton's method.

    The skew, which costs an inverse, is only predicted.
    """
    conditional, count, features = (
        marginal.conditional,
        _pilot_size(marginal),
        _features(marginal, theta),
    )
    known = []
    for mode in marginal.modes(theta[:count]):
        known.append(
            np.hstack([mode.u, _skew(marginal, mode, corrected)]) + 0 * mode.marginal[:, None]
        )
    solved = np.isfinite((values := np.vstack(known)).sum(1))
    if solved.mean() < 0.9:
        return None
    modes, skews = np.split(
        np.linalg.lstsq(features[:count][solved], values[solved], 1e-6)[0], 2, 1
    )
    low, high = np.split(np.array([values[solved].min(0), values[solved].max(0)]), 2, 1)[1]
    close, data = np.inf if conditional.gaussian else NEAR * conditional.size**0.75, mode.data

    def piece(rows: slice) -> Piece:
        starts = [features[rows] @ modes, marginal.warm_start.u]
        mode = conditional.solve(data, theta[rows], starts[: 2 - conditional.gaussian], close)
        centre = mode.u + mode.factor.solve(mode.gradient)
        return theta[rows], mode, centre, np.clip(features[rows] @ skews, low, high)

    return (
        piece(slice(at, at + conditional.chunk)) for at in range(0, len(theta), conditional.chunk)
    )


def _from_one_solution(
    marginal: Marginal, theta: np.ndarray, corrected: bool
) -> Iterator[Piece] | None:
    """Move the central solution linearly, if solving at a few of the draws shows that is enough."""
    conditional, middle = marginal.conditional, theta.mean(0)
    mode = marginal.mode(middle)
    sensitivity, sd = conditional.sensitivity(mode), np.sqrt(mode.factor.selected_inverse()[0])
    misses, stretches = [], []
    for test in marginal.modes(theta[:TEST_POINTS]):
        misses.append(test.u - mode.u - (test.theta - middle) @ sensitivity)
        stretches.append(np.log(test.factor.diagonal / mode.factor.diagonal))
    miss = np.concatenate(misses)
    # Against the spread given all the other latents, which is what sums of them feel.
    errors = (miss - miss.mean(0)) * mode.factor.diagonal, np.concatenate(stretches)
    if not max(np.sqrt(np.square(each).mean(0)).max() for each in errors) < 0.15:
        return None
    if not np.abs(miss.mean(0) / sd).max() < 0.15:
        return None
    centre, skew = mode.u + miss.mean(0), _skew(marginal, mode, corrected)
    size = max(conditional.gradient.chunk, 2**17 // conditional.size, 1)
    pieces = (theta[start : start + size] for start in range(0, len(theta), size))
    return ((own, mode, centre + (own - middle) @ sensitivity, skew) for own in pieces)
