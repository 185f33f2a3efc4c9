"""Parameters and latents sampled together, where integrating the latents out serves badly."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_asymptotics.inference.approximation.latent_draws import draw_latents
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, balanced_normal, matched
from pymc_asymptotics.numerics.sampling.sample import Sample
from pymc_asymptotics.numerics.sampling.smc import temper
from pymc_asymptotics.objectives.marginal.joint import JointDensity
from pymc_asymptotics.objectives.marginal.marginal import Marginal
from pymc_asymptotics.objectives.marginal.radial import RadialQuadrature

MAX_SIZE = 400  # of both together, since the sampler's metric is dense
MAX_SECONDS = 1e-4  # estimated, for one evaluation


def can_sample_jointly(marginal: Marginal) -> bool:
    conditional, rule = marginal.conditional, marginal.integrator
    if isinstance(rule, RadialQuadrature) and not rule.approximate.any():
        return False  # a chain would keep to the modes that it starts in
    return marginal.size + conditional.size <= MAX_SIZE and conditional.value.seconds < MAX_SECONDS


def sample_jointly(
    marginal: Marginal,
    normal: Normal,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
) -> Sample:
    """From `normal` for the parameters, and Laplace's normal for the latents given them."""
    whole = JointDensity(marginal)
    theta = normal.place(balanced_normal(rng, 300 + 2 * whole.size, marginal.size))
    x = np.vstack([np.hstack(pair) for pair in draw_latents(marginal, theta, rng, False, advance)])
    start = matched(Normal(x.mean(0), np.diag(x.std(0))), x, np.ones(len(x)))
    proposal = Proposal([start], 5 + whole.size / 2)
    sample = temper(whole, proposal, rng, max(draws, 1000), advance, MAX_SIZE)
    worth = min(sample.effective_draws, draws)
    theta, u = whole.split(sample.draws[:draws])
    return replace(sample, draws=theta, latents=u, effective_draws=worth)
