"""Restricted maximum likelihood: the coefficients are integrated out under a flat measure.

That is Patterson and Thompson's (1971) criterion for normal data, as Harville (1974) showed. For
other families the integral is by Laplace's method, as in glmmTMB.
"""

from copy import replace

import numpy as np
from scipy.linalg import qr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.integration import is_exact
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution, search
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.optimize.classify import Optimum, embedded, interior, lasting_flat
from pymc_asymptotics.objectives.marginal.conditional import Mode


def reml_solution(coefficients: Coefficients, optimum: Optimum) -> Solution:
    """The maximum that the likelihood's own, `optimum`, leads to."""
    problem = coefficients.problem
    if not coefficients.names or problem.density.discrete:
        raise ModelError(
            "REML needs continuous parameters, some of which enter a linear predictor, and none "
            "was found. Name them, as in `reml=['beta']`."
        )
    precisions = _aliased(coefficients, optimum)
    key = "reml", coefficients.names, *(np.flatnonzero(x).tobytes() for x in precisions.values())
    restricted = problem.kept(key, (), lambda: _restricted(coefficients, precisions))
    restricted = restricted.observing(problem.data) if problem.data else restricted
    naturals = problem.naturals(interior(optimum, problem.space))
    initvals = {name: naturals[name] for name in restricted.density.parameters}
    return search(replace(restricted, initvals=initvals), starts=1)


def covariances(mode: Mode, positions: np.ndarray) -> np.ndarray:
    """`(point, position, latent)`: some latents' covariances with all of them."""
    units = np.arange(mode.u.shape[1]) == positions[:, None, None]
    return mode.factor.solve(units.astype(float)).swapaxes(0, 1)


def reml_optimum(
    coefficients: Coefficients,
    optimum: Optimum,
    restricted: Solution,
    covariance: np.ndarray | None = None,
) -> Optimum:
    """The restricted estimate as a point of the likelihood, whose own maximum is `optimum`.

    Its root begins with the Cholesky factor of the coefficients' `covariance`. In a normal model
    that is all of their error, as in lme4; otherwise the variances add theirs, as in glmmTMB.
    """
    density, own, (problem, inner, _) = (
        coefficients.problem.density,
        coefficients.coordinates,
        restricted,
    )
    mode, positions = problem.marginal.mode(inner.x), coefficients.among_latents(problem)
    found = problem.quantities(inner.x, mode.u[0])
    x = density.unconstrain({name: found[name] for name in density.parameters})[0]
    if outside := density.owners(~np.isfinite(x) & own):
        raise ModelError(
            f"The REML estimate of {listing(outside)} is outside the range that its prior allows. "
            "Lift the limit with `pma.wrap(model, bounds=...)`, or leave it out of `reml=[...]`."
        )
    x[~own & density.logarithmic] = inner.x[problem.space.logarithmic]  # exactly, beside an edge
    lifted = embedded(inner, x, ~own, np.zeros(len(x), bool))
    if covariance is None:
        covariance = covariances(mode, positions)[0][:, positions]
    root = np.hstack([np.eye(len(x))[:, own] @ np.linalg.cholesky(covariance), lifted.root])
    if not is_exact(problem):
        moves = problem.marginal.conditional.sensitivity(mode)[:, positions]
        root[own, len(positions) :] = moves.T @ inner.root
    steps = np.diag(1e-4 * np.where(own, 1 / optimum.scale, 1))
    root = steps @ np.linalg.solve(along(coefficients.chart, x, steps).T, root)
    hessian = lifted.hessian - np.diag(own * optimum.scale**2)
    flat = np.hstack([_flat(coefficients, optimum), lifted.flat])
    return replace(lifted, x=x, hessian=hessian, root=root, flat=flat)


def _flat(coefficients: Coefficients, optimum: Optimum) -> np.ndarray:
    """The flat directions in which only coefficients move."""
    flat = lasting_flat(coefficients.problem.objective, optimum, coefficients.problem.space)
    moves = np.abs(flat) * optimum.scale[:, None]
    return flat[:, moves[~coefficients.coordinates].sum(0) < 1e-3 * moves.sum(0)]


def _aliased(coefficients: Coefficients, optimum: Optimum) -> dict[str, np.ndarray]:
    """The curvature in each element that others can stand in for, the last first; else 0."""
    problem, naturals = coefficients.problem, coefficients.problem.naturals
    own = np.concatenate([np.r_[naturals.spans[name]] for name in coefficients.names])
    precision = np.zeros(len(problem.element_names))
    if (flat := _flat(coefficients, optimum)).size:
        widths = np.linalg.norm(naturals.slopes((optimum.x,), np.diag(1 / optimum.scale)), axis=0)
        moves = np.linalg.qr((naturals.slopes((optimum.x,), flat.T) / widths)[:, own].T)[0]
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-3)
        order = qr(moves.T * np.linspace(1, 1.001, len(own)), mode="r", pivoting=True)[1]
        dropped = own[order[: flat.shape[1]]]
        precision[dropped] = widths[dropped] ** -2.0
    split = naturals.split(precision)
    return {name: split[name] for name in coefficients.names}


def _restricted(coefficients: Coefficients, precisions: dict[str, np.ndarray]) -> Problem:
    problem, old = coefficients.problem, coefficients.problem.density
    snapshot = old.snapshot.flattened(precisions)
    density = Density(
        snapshot,
        Structure(snapshot),
        old.transforms | dict.fromkeys(coefficients.bounded),
        [*old.latents, *coefficients.names],
        old.omitted,
        old.potentials,
        old.backend,
    )
    return Problem.of(density, problem.target, integration="laplace")
