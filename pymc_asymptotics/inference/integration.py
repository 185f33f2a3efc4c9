"""The error of integrating the latents out by Laplace's method: measuring it and removing it."""

from dataclasses import replace

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.irregular import variables_of
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.model.labels import listing
from pymc_asymptotics.numerics.peak import Peak
from pymc_asymptotics.numerics.proposal import Normal
from pymc_asymptotics.objectives.quadrature import NODES, Quadrature
from pymc_asymptotics.objectives.residual import Tilted, sampled_remainder

REPORTED = 0.25  # standard errors


def is_exact(problem: Problem) -> bool:
    return not problem.density.latents or problem.objective.conditional.gaussian


def method_of(problem: Problem) -> str:
    if isinstance(problem.objective, Quadrature):
        return "adaptive quadrature"
    return "an exact Gaussian integral" if is_exact(problem) else "Laplace's method"


def by_quadrature(problem: Problem, near: Peak | None) -> Problem | None:
    if problem.blocks.largest not in NODES:
        return None
    return problem.variant(Quadrature(problem.objective, problem.blocks), near)


def integration_shift(problem: Problem, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How far an exact integral would move each natural element, in standard errors."""
    if not root.size:
        return np.zeros(len(problem.element_names))
    if quadrature := by_quadrature(problem, None):
        slope = (quadrature.objective.gradients(x)[1] - problem.objective.gradients(x)[1]) @ root
    else:
        samples = int(np.clip(0.05 / (8 * problem.objective.conditional.seconds), 18, 600))
        slope = sampled_remainder(
            problem.objective, x[None], root, np.random.default_rng(0), samples
        ).slope
    slopes = problem.naturals.slopes((x,), root.T)
    return np.nan_to_num(slope @ slopes / (np.linalg.norm(slopes, axis=0) + 1e-300))


def refined(problem: Problem, peak: Peak) -> tuple[Problem, Peak, list[Finding]]:
    """The fit by quadrature if Laplace's error matters and can be removed; else the finding."""
    if is_exact(problem):
        return problem, peak, []
    shift = integration_shift(problem, peak.x, peak.root)
    if peak.outcome == "maximum" and np.abs(shift).max(initial=0) < REPORTED:
        return problem, peak, []
    if better := by_quadrature(problem, peak):
        return better, better.peak(), []
    return problem, peak, [rough_integral(problem, shift)] if peak.outcome == "maximum" else []


def rough_integral(problem: Problem, shift: np.ndarray) -> Finding:
    moved = np.abs(shift) >= REPORTED
    pairs = dict(zip(problem.element_names[moved], shift[moved].tolist(), strict=True))
    return Finding(
        "integration_error",
        (*variables_of(problem, moved), *problem.density.latents),
        f"Laplace's method integrates {listing([*problem.density.latents])} out only roughly. An "
        "exact integral would move "
        f"{listing([f'{name} by about {x:+.1f} se' for name, x in pairs.items()])}.",
        "Use `pma.laplace`, which corrects for this, or `pm.sample`.",
        {"shift_in_se": pairs},
    )


def corrected_target(
    problem: Problem, peak: Peak, normal: Normal, rng: np.random.Generator
) -> tuple[Problem, Peak, float]:
    """A problem whose objective is the true marginal posterior, its mode, and the error left."""
    if is_exact(problem) or not len(peak.x):
        return problem, peak, 0.0
    if better := by_quadrature(problem, peak):
        return better, better.peak(), 0.0
    marginal, travelled = problem.objective, np.zeros(len(peak.x))
    each = marginal.conditional.seconds
    samples, count = (
        int(np.clip(0.25 / (8 * each), 48, 1500)),
        int(min(0.2 / (4 * each * len(peak.x)), 64)),
    )
    for _ in range(4):
        centre = replace(normal, mean=normal.place(travelled))
        spread = rng.standard_normal((count // 2, len(peak.x)))
        points = centre.place(np.vstack([spread, -spread])) if count >= 16 else centre.mean[None]
        remainder = sampled_remainder(marginal, points, normal.root, rng, samples)
        step = remainder.slope + marginal.gradients(centre.mean)[1] @ normal.root
        if np.abs(step).max() < 1:
            break
        travelled += step / max(np.abs(step).max() / 4, 1)
    tilted = problem.variant(Tilted(marginal, centre, remainder), peak)
    error = np.hypot(
        remainder.noise.max(), 0.05 * np.abs(travelled + step).max() + 0.1 * np.abs(step).max()
    )
    return tilted, tilted.peak(), float(error)
