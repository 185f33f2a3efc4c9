"""Parameters and latents sampled together, where integrating the latents out serves badly."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.display.progress import doing
from pymc_asymptotics.fitting.integration import is_covered, is_exact
from pymc_asymptotics.fitting.regularity.propriety import normal_at
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.model.latent_shape import has_rugged_prior
from pymc_asymptotics.numerics.sampling.population import Population, chain_count
from pymc_asymptotics.numerics.sampling.proposal import Normal, balanced_normal
from pymc_asymptotics.numerics.sampling.sample import Sample
from pymc_asymptotics.objectives.marginal.joint import JointDensity
from pymc_asymptotics.objectives.marginal.marginal import LOOSE, Marginal
from pymc_asymptotics.objectives.marginal.non_gaussianity import moves_needed
from pymc_asymptotics.objectives.marginal.quadrature import covered_sizes

MAX_SIZE = 800  # of both together, since the sampler's metric is dense
MAX_SECONDS = 2e-4  # estimated, for one evaluation


@dataclass
class Joint:
    """The route itself, which is run at most once."""

    solution: Solution
    rng: np.random.Generator
    draws: int
    advance: Callable[[], None]
    tolerance: float
    tried: Sample | None = None

    @property
    def is_possible(self) -> bool:
        problem, optimum, checks = self.solution
        if is_exact(problem) or problem.density.circular.any():
            return False
        # A chain would keep to the modes that it starts in.
        if any(each.regular and each is not optimum for each in checks.modes.by_mass(1e-3)):
            return False
        marginal = problem.marginal
        if is_covered(problem) and not marginal.integrator.approximate.any():
            return False
        size, seconds = (
            marginal.size + marginal.conditional.size,
            marginal.conditional.value.seconds,
        )
        return size <= MAX_SIZE and seconds < MAX_SECONDS

    def is_preferred(self) -> bool:
        """Where Laplace's error is large and beyond quadrature."""
        problem, optimum, _ = self.solution
        if not (self.is_possible and optimum.regular):
            return False
        marginal = problem.marginal
        if covered_sizes(marginal.conditional).all() or has_rugged_prior(problem.density):
            return False
        return moves_needed(marginal, optimum.x, self.rng) > 0

    def within(self, allowed: float) -> Sample | None:
        """The sample, if there can be one and its error is below `allowed`."""
        if self.tried is None and self.is_possible:
            doing("Sampling parameters and latents together")
            problem, optimum, _ = self.solution
            self.tried = sample_jointly(
                problem.marginal,
                normal_at(problem, optimum),
                self.rng,
                self.draws,
                self.advance,
                self.tolerance,
            )
        return self.tried if self.tried and self.tried.error < allowed else None


def sample_jointly(
    marginal: Marginal,
    normal: Normal,
    rng: np.random.Generator,
    draws: int,
    advance: Callable[[], None],
    tolerance: float,
) -> Sample:
    """From `normal` for the parameters, and Laplace's normal for the latents given them."""
    whole, size = JointDensity(marginal), marginal.conditional.size
    mode = marginal.mode(normal.mean)
    root = np.zeros((whole.size, whole.size))
    root[:, : marginal.size] = (
        np.vstack([np.eye(marginal.size), marginal.conditional.sensitivity(mode).T]) @ normal.root
    )
    root[marginal.size :, marginal.size :] = mode.factor.unwhiten(np.eye(size)[:, None])[:, 0].T
    frame = Normal(np.r_[normal.mean, mode.u[0]], root)
    theta = normal.place(balanced_normal(rng, chain_count(whole), marginal.size))
    u = marginal.with_tolerance(LOOSE).of_modes(
        theta, lambda m: m.u + m.factor.unwhiten(rng.standard_normal(m.u.shape))
    )
    x = np.hstack([theta, u])
    x[~np.isfinite(x.sum(1))] = frame.mean
    sample = Population(whole, frame, x, rng, advance, slopes=whole.slopes).sample(draws, tolerance)
    theta, u = whole.split(sample.draws)
    return replace(sample, draws=theta, latents=u)
