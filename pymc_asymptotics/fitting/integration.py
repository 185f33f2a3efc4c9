"""The error of integrating the latents out by Laplace's method: measuring it and removing it."""

from typing import NamedTuple

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.estimability import variables_of
from pymc_asymptotics.fitting.problem import Maximum, Problem
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.sampling.proposal import Normal, balanced_normal
from pymc_asymptotics.objectives.marginal.laplace_error import (
    LaplaceError,
    Tilted,
    error_level,
    sampled_error,
)
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.non_gaussianity import distance_from_gaussian, extra_moves
from pymc_asymptotics.objectives.marginal.quadrature import NODES, Precision, Quadrature

REPORTED = 0.25  # standard errors
FOR_FITS, FOR_DRAWS, FOR_CHECKS = Precision(2e-4), Precision(4e-3, 5e-5), Precision(0.1)
# Estimated seconds for a first look at the remainder, and for mapping one that is not slight.
PILOT, FULL = 0.06, 0.6
MAPPED = 16  # the fewest points from which the remainder's shape is worth fitting
SLIGHT = 0.15  # standard deviations


def is_exact(problem: Problem) -> bool:
    return not problem.density.latents or problem.objective.conditional.gaussian


def method_of(problem: Problem) -> str:
    if problem.density.summed and problem.density.latents:
        return "enumeration and an integral at each state"
    if isinstance(problem.objective, Quadrature):
        return "adaptive quadrature"
    if not problem.density.latents:
        return "leaving missing responses out" if problem.density.omitted else "enumeration"
    return "an exact Gaussian integral" if is_exact(problem) else "Laplace's method"


def by_quadrature(
    problem: Problem, near: Optimum | None, precision: Precision = FOR_FITS
) -> Problem | None:
    if problem.blocks.largest not in NODES:
        return None
    if near is None or not near.regular:
        return problem.variant(Quadrature(problem.objective, problem.blocks), near)
    rule, _ = Quadrature.settled(problem.objective, problem.blocks, near.x, near.root, precision)
    return problem.variant(rule, near)


def _fitted_by_quadrature(problem: Problem, near: Optimum, precision: Precision) -> Problem | None:
    """The fit moves towards larger scales, where the integral may need more nodes."""
    first = by_quadrature(problem, near, precision)
    if first is None or not first.optimum().regular:
        return first
    if np.linalg.norm(Normal(first.optimum().x, first.optimum().root).whiten(near.x)) < 1:
        return first
    again = by_quadrature(problem, first.optimum(), precision)
    return again if again and again.objective.order > first.objective.order else first


def integration_shift(problem: Problem, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How far an exact integral would move each natural element, in standard errors."""
    if not root.size:
        return np.zeros(len(problem.element_names))
    if problem.blocks.largest in NODES:
        exact = Quadrature.settled(problem.objective, problem.blocks, x, root, FOR_CHECKS)[1]
        slope = exact - problem.objective.gradients(x)[1] @ root
    else:
        samples = int(np.clip(0.05 / (8 * problem.objective.conditional.seconds), 18, 600))
        marginal, rng = problem.objective, np.random.default_rng(0)
        slope = sampled_error(marginal, x[None], root, rng, samples).slope
        if np.abs(slope).max() > REPORTED / 3 and (extra := _extra_moves(marginal, x, rng)):
            samples = max(samples, 4 * extra)
            slope = sampled_error(marginal, x[None], root, rng, samples, 3 + extra).slope
    slopes = problem.naturals.slopes((x,), root.T)
    return np.nan_to_num(slope @ slopes / (np.linalg.norm(slopes, axis=0) + 1e-300))


def refined(problem: Problem, optimum: Optimum) -> Maximum:
    """The fit by quadrature if Laplace's error matters and can be removed; else the finding."""
    if is_exact(problem):
        return Maximum(problem, optimum, [])
    # With nothing to estimate, the integral itself is the answer.
    if not len(optimum.x) and (better := by_quadrature(problem, optimum)):
        return Maximum(better, better.optimum(), [])
    shift = integration_shift(problem, optimum.x, optimum.root)
    if optimum.outcome == "maximum" and np.abs(shift).max(initial=0) < REPORTED:
        return Maximum(problem, optimum, [])
    if better := _fitted_by_quadrature(problem, optimum, FOR_FITS):
        return Maximum(better, better.optimum(), [])
    findings = [rough_integral(problem, shift)] if optimum.outcome == "maximum" else []
    return Maximum(problem, optimum, findings)


def rough_integral(problem: Problem, shift: np.ndarray) -> Finding:
    moved = np.abs(shift) >= REPORTED
    pairs = dict(zip(problem.element_names[moved], shift[moved].tolist(), strict=True))
    return Finding(
        "integration_error",
        (*variables_of(problem, moved), *problem.density.latents),
        f"Laplace's method integrates {listing(problem.density.latents)} out only roughly. An "
        "exact integral would move "
        f"{listing([f'{name} by about {x:+.1f} se' for name, x in pairs.items()])}.",
        "Use `pma.laplace`, which corrects for this, or `pm.sample`.",
        {"shift_in_se": pairs},
    )


class Corrected(NamedTuple):
    """`error` is what is left. `strain` is how far a correction that may not be trusted went.

    Both are in standard deviations.
    """

    problem: Problem
    optimum: Optimum
    error: float = 0.0
    strain: float = 0.0
    level: float = 0.0  # what the objective still lacks, as a constant

    @property
    def doubt(self) -> float:
        """A few per cent of a large correction is its own error."""
        return float(np.hypot(self.error, 0.04 * self.strain))


def corrected_target(
    problem: Problem, optimum: Optimum, normal: Normal, rng: np.random.Generator
) -> Corrected:
    """A problem whose objective is the true marginal posterior, and its mode."""
    if is_exact(problem):
        return Corrected(problem, optimum)
    if better := _fitted_by_quadrature(problem, optimum, FOR_DRAWS):
        return Corrected(better, better.optimum(), strain=float(better.objective.exhausted))
    marginal, start = problem.objective, normal
    seconds, moves, extra = PILOT, 3, _extra_moves(marginal, optimum.x, rng)
    for _ in range(5):
        laplace_error = _estimated_error(marginal, normal, rng, seconds, moves + extra)
        if not len(laplace_error.points):
            return Corrected(problem, optimum, np.inf, np.inf)
        tilted = problem.variant(Tilted(marginal, normal, laplace_error), optimum)
        optimum, estimated_at = tilted.optimum(), normal
        if not optimum.regular:
            return Corrected(tilted, optimum, *[float(np.abs(laplace_error.slope).max())] * 2)
        normal = Normal.at_mode(optimum.x, optimum.root, optimum.value)
        step = np.linalg.norm(estimated_at.whiten(optimum.x))
        size = np.sqrt(np.square(laplace_error.slopes).mean(0)).max(initial=0)
        noise = 2 * laplace_error.noise.max(initial=0)
        # Where a survey would again afford only the centre, a precise glance is as good.
        estimated_fully = seconds == FULL or _affordable_points(marginal, FULL) < MAPPED
        enough = seconds > FULL or (estimated_fully and noise < 0.06) or size < SLIGHT
        if step < 1 and enough:
            break
        if step < 2:
            seconds, moves = FULL * (4 if seconds >= FULL else 1), 6
    # From a single point the remainder's curvature is unknown; it grows with the slope.
    unseen = 0.05 * np.linalg.norm(start.whiten(optimum.x)) * (len(laplace_error.points) == 1)
    error = np.hypot(noise, unseen + 0.1 * step)
    level = _missing_level(marginal, tilted.objective, optimum.x, rng, 3 + extra)
    return Corrected(tilted, optimum, float(error), float(size) if extra else 0.0, level)


def _missing_level(
    marginal: Marginal, tilted: Tilted, x: np.ndarray, rng: np.random.Generator, moves: int
) -> float:
    """The tilt's height is right only to first order, which matters once it is large."""
    if abs(first_order := float(tilted.tilt(x)[0])) < 0.5:
        return 0.0
    chains = int(np.clip(PILOT / (30 * marginal.conditional.slope.seconds), 2, 100))
    level = error_level(marginal, x, rng, chains, moves, 2 if moves < 10 else 4)
    return level - first_order if np.isfinite(level) else 0.0


def _extra_moves(marginal: Marginal, x: np.ndarray, rng: np.random.Generator) -> int:
    return extra_moves(distance_from_gaussian(marginal, x[None], rng))


def _affordable_points(marginal: Marginal, seconds: float) -> float:
    return seconds / (2 * (marginal.size + 1) * marginal.cost.value)


def _estimated_error(
    marginal: Marginal, normal: Normal, rng: np.random.Generator, seconds: float, moves: int
) -> LaplaceError:
    """The remainder at as many points of the normal's bulk as `seconds` buys, or at its centre."""
    size, conditional = marginal.size, marginal.conditional
    sample = 8 * conditional.slope.seconds + (size + 1) * conditional.value.seconds
    samples = int(np.clip(seconds / (2 * sample), 8 * moves, 10_000 * seconds + 600))
    count = int(min(_affordable_points(marginal, seconds), samples / moves, 600))
    z = np.zeros((1, size))
    if count >= MAPPED and size:
        z = balanced_normal(rng, count // 2, size)
        z = 1.2 * np.stack([z, -z], 1).reshape(-1, size)
    return sampled_error(marginal, normal.place(z), normal.root, rng, samples, moves)
