"""Equally weighted draws from an approximation, with what is known of their error."""

from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.sampling.proposal import Normal, balanced_normal

TOLERANCE = 0.05  # the error to aim for in a mean, in posterior sds


@dataclass(frozen=True)
class Sample:
    """Equally weighted draws. `error` estimates the worst mean's error in posterior sds."""

    draws: np.ndarray
    method: str
    log_evidence: float
    error: float
    effective_draws: float
    pareto_k: float = np.nan
    latents: np.ndarray | None = None  # where they were drawn together with the parameters


def plain(normal: Normal, rng: np.random.Generator, draws: int, error: float = np.nan) -> Sample:
    points = normal.place(balanced_normal(rng, draws, len(normal.mean)))
    return Sample(points, "none", normal.log_mass, error, draws)
