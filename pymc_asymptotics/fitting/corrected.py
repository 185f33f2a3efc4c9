"""A marginal posterior without the error of integrating its latents out by Laplace's method."""

from typing import NamedTuple

import numpy as np

from pymc_asymptotics.fitting.integration import (
    fitted_by_quadrature,
    integration_shifts,
    is_exact,
    with_all_modes,
)
from pymc_asymptotics.fitting.regularity.propriety import normal_at
from pymc_asymptotics.fitting.search import Solution, polished
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.sampling.proposal import Normal, balanced_normal
from pymc_asymptotics.objectives.marginal.laplace_error import (
    LaplaceError,
    Tilted,
    error_level,
    sampled_error,
)
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.non_gaussianity import moves_needed
from pymc_asymptotics.objectives.marginal.quadrature import Precision, Quadrature, covered_sizes

FOR_DRAWS = Precision(4e-3, 5e-5)
PILOT, FULL = 0.06, 0.6  # estimated seconds for a first estimate of the error, and for its shape
MAPPED = 16  # the fewest points from which that shape is worth fitting
SLIGHT = 0.15  # standard deviations


class Corrected(NamedTuple):
    """`error` is what is left, and `strain` how far a doubtful correction went, both in sds."""

    solution: Solution
    error: float = 0.0
    strain: float = 0.0
    level: float = 0.0  # what the objective still lacks, as a constant

    @property
    def doubt(self) -> float:
        """A few per cent of a large correction is its own error."""
        return float(np.hypot(self.error, 0.04 * self.strain))


def corrected(solution: Solution, rng: np.random.Generator, optional: bool = False) -> Corrected:
    """By quadrature for the small blocks of latents, and by sampling for the others.

    If it is `optional`, an error that would be slow to map is left, and called infinite.
    """
    if is_exact(solution.problem):
        return Corrected(solution)
    problem, optimum, _ = solution = with_all_modes(solution)
    covered = covered_sizes(problem.marginal.conditional) > 0
    if covered.all() or (
        covered.any()
        and np.abs(integration_shifts(problem, optimum.x, optimum.root)[0]).max(initial=0) > SLIGHT
    ):
        solution = fitted_by_quadrature(solution, FOR_DRAWS) or solution
    rule = solution.problem.marginal.integrator
    if isinstance(rule, Quadrature) and not rule.approximate.any():
        return Corrected(solution, strain=float(rule.exhausted))
    return _tilted(solution, rng, optional)


def _tilted(solution: Solution, rng: np.random.Generator, optional: bool) -> Corrected:
    problem, optimum, _ = solution
    marginal, normal = problem.marginal, (start := normal_at(problem, optimum))
    seconds, moves, extra = PILOT, 3, moves_needed(marginal, optimum.x, rng)
    for _ in range(5):
        error = _estimated_error(marginal, normal, rng, seconds, moves + extra)
        size = np.sqrt(np.square(error.slopes).mean(0)).max(initial=0)
        slow = (
            size > SLIGHT + 2 * error.noise.max(initial=0)
            and _affordable_points(marginal, FULL) < 2 * MAPPED
        )
        if not len(error.points) or (optional and slow):
            return Corrected(solution, np.inf, np.inf)
        solution, estimated_at = (
            polished(solution, tilted := Tilted(marginal, normal, error)),
            normal,
        )
        if not (optimum := solution.optimum).regular:
            return Corrected(solution, *[float(np.abs(error.slope).max())] * 2)
        normal = Normal.at_mode(optimum.x, optimum.root, optimum.value)
        step = np.linalg.norm(estimated_at.whiten(optimum.x))
        noise = 2 * error.noise.max(initial=0)
        # Where a full estimate would again afford only the centre, a precise pilot is as good.
        fully = seconds == FULL or _affordable_points(marginal, FULL) < MAPPED
        if step < 1 and (seconds > FULL or (fully and noise < 0.06) or size < SLIGHT):
            break
        if step < 2:
            seconds, moves = FULL * (4 if seconds >= FULL else 1), 6
    # From a single point the error's curvature is unknown; it grows with the slope.
    unseen = 0.05 * np.linalg.norm(start.whiten(optimum.x)) * (len(error.points) == 1)
    level = 0.0
    if abs(first_order := float(tilted.tilt(optimum.x)[0])) >= 0.5:  # then higher orders matter
        chains = afford(PILOT, 30 * marginal.conditional.gradient.seconds, 2, 100)
        level = error_level(marginal, optimum.x, rng, chains, 3 + extra, 2 if extra < 7 else 4)
        level = level - first_order if np.isfinite(level) else 0.0
    return Corrected(
        solution, float(np.hypot(noise, unseen + 0.1 * step)), size * (extra > 0), level
    )


def _affordable_points(marginal: Marginal, seconds: float) -> int:
    return afford(seconds, 2 * (marginal.size + 1) * marginal.cost.value, 1, 600)


def _estimated_error(
    marginal: Marginal, normal: Normal, rng: np.random.Generator, seconds: float, moves: int
) -> LaplaceError:
    """At as many points of the normal's bulk as `seconds` buys, or at its centre."""
    size, conditional = marginal.size, marginal.conditional
    sample = 8 * conditional.gradient.seconds + (size + 1) * conditional.value.seconds
    samples = afford(seconds, 2 * sample, 8 * moves, 10_000 * seconds + 600)
    count, z = min(_affordable_points(marginal, seconds), samples // moves), np.zeros((1, size))
    if count >= MAPPED and size:
        z = balanced_normal(rng, count // 2, size)
        z = 1.2 * np.stack([z, -z], 1).reshape(-1, size)
    return sampled_error(marginal, normal.place(z), normal.root, rng, samples, moves)
