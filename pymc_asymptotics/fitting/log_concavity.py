"""Whether the latents' density is log-concave, as a rule built on one mode needs it to be."""

import numpy as np

from pymc_asymptotics.model.density import Density
from pymc_asymptotics.model.latent_shape import anchors, has_rugged_prior, surely_log_concave
from pymc_asymptotics.objectives.marginal.marginal import LOOSE, Marginal
from pymc_asymptotics.objectives.marginal.quadrature import covered_sizes
from pymc_asymptotics.objectives.marginal.radial import RadialQuadrature, Survey

AFFORDABLE = 0.1  # estimated seconds an integral; dearer ones wait until a fit shows the need
GLANCE = {2: 8, 3: 4}  # by the size of a block, the orders that look along eight rays


def radial_rule(density: Density, marginal: Marginal) -> RadialQuadrature:
    if isinstance(marginal.integrator, RadialQuadrature):
        return marginal.integrator
    return RadialQuadrature(marginal.conditional, None, anchors(density))


def covering(density: Density, marginal: Marginal) -> Marginal:
    """With the quadrature that covers all modes."""
    return marginal.with_integrator(radial_rule(density, marginal))


def needs_covering(density: Density, marginal: Marginal, x: np.ndarray) -> bool:
    """Whether a small block is not log-concave at any of some points."""
    conditional = marginal.conditional
    if conditional.gaussian or surely_log_concave(density) or not covered_sizes(conditional).any():
        return False
    rule = radial_rule(density, marginal)
    rule = rule.with_order(GLANCE.get(rule.largest, rule.order))
    modes = marginal.with_integrator(rule).with_tolerance(LOOSE).modes(x)
    with np.errstate(all="ignore"):
        return not all(isinstance(mode, Survey) and mode.log_concave for mode in modes)


def covering_from_the_start(density: Density, marginal: Marginal) -> Marginal:
    """Where the modes come and go, Laplace's value jumps, and a search on it stalls or strays.

    Normal effects in a curve are nearly always log-concave once it fits, so they are judged then.
    """
    rugged, conditional = has_rugged_prior(density), marginal.conditional
    imputed = any(map(density.structure.is_imputed, density.latents))
    if conditional.gaussian or not (rugged or imputed) or not covered_sizes(conditional).any():
        return marginal
    if (covered := covering(density, marginal)).integrator.seconds > AFFORDABLE:
        return marginal
    around = density.start + np.random.default_rng(0).standard_normal((6, density.size))
    return covered if rugged or needs_covering(density, covered, around) else marginal


def coupled_and_rugged(density: Density, marginal: Marginal, x: np.ndarray) -> bool:
    """Whether the density bends up along a latent that is left to Laplace's method."""
    conditional = marginal.conditional
    if not has_rugged_prior(density) or not (left := marginal.integrator.approximate).any():
        return False
    mode = marginal.mode(x)
    distances = np.sinh(np.linspace(-5, 5, 41))[:, None]  # in sds: another mode may be far off
    with np.errstate(all="ignore"):
        points = mode.u + distances * left / mode.factor.diagonal
        bends = conditional.own_curvature(mode, points)
    return bool((bends[:, left] < 0).any())
