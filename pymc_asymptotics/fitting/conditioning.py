"""Coordinates in which a nearly collinear design, such as a cubic in years, is well posed.

A Hessian has the square of its design's condition number, and so loses what least squares by QR
keeps. The basis here comes from the singular values of the scores, which have the design's own.
"""

import numpy as np

from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.linalg.dense import has_cholesky

ILL_CONDITIONED = 3e-5  # a relative singular value whose square Newton's method cannot resolve
COLLINEAR = 1e-13  # one that is rounding error, so that the columns are exactly dependent


def conditioned(problem: Problem) -> Problem:
    """The problem itself, or the same one with the collinear coordinates whitened."""
    density, x = problem.density, problem.density.start
    signed = np.flatnonzero(~density.logarithmic & ~density.circular)
    if len(signed) < 2 or not density.data_names:
        return problem
    curvature = problem.first_hessian[np.ix_(signed, signed)]
    scale = np.sqrt(np.abs(np.diag(curvature)))
    signed, scale, curvature = (
        signed[scale > 0],
        scale[scale > 0],
        curvature[scale > 0][:, scale > 0],
    )
    least = 10 * ILL_CONDITIONED**2 if problem.objective.exact else 1e-5
    scaled = -curvature / np.outer(scale, scale)
    if (
        len(signed) < 2
        or not np.isfinite(scaled).all()
        or has_cholesky(scaled - least * np.eye(len(signed)))
    ):
        return problem
    if np.abs(np.linalg.eigvalsh(scaled)).min() > least:
        return problem
    scores = _scores(problem, np.eye(len(x))[signed] / scale[:, None])
    norms = np.linalg.norm(scores, axis=0)
    if not (np.isfinite(norms) & (norms > 0)).all():
        return problem
    _, values, vectors = np.linalg.svd(scores / norms)
    weak = (values < (ILL_CONDITIONED if problem.objective.exact else 3e-3)) & (values > COLLINEAR)
    if not weak.any():
        return problem
    own = np.abs(vectors[weak]).max(0) > 1e-3
    _, values, vectors = np.linalg.svd((scores / norms)[:, own], full_matrices=False)
    basis = vectors.T / np.where(values > COLLINEAR, values, 1) / scale[own, None]
    choices = {"initvals": problem.initvals, "integration": problem.integration}
    return Problem.of(density.in_basis(signed[own], basis), problem.target, **choices)


def _scores(problem: Problem, directions: np.ndarray) -> np.ndarray:
    """The triangular factor of the scores at two points: only a design is collinear at both."""
    density, rng, rows = problem.density, np.random.default_rng(0), []
    latents = [density.latent_start] * bool(density.latents)
    for _ in range(2):
        x = (
            density.start
            + rng.normal(0, 0.3 / np.sqrt(len(directions)), len(directions)) @ directions
        )
        rows.append(
            data_terms(problem).slopes((x, *latents), directions, *(0 * u for u in latents)).T
        )
    if problem.target != "likelihood":
        rows.append(directions.T / problem.prior_width[:, None])
    return np.linalg.qr(np.vstack([*rows, np.zeros((len(directions),) * 2)]), mode="r")
