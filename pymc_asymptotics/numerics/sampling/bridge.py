"""Densities between a proposal and its target, and the target's mass by bridging them."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Differentiable
from pymc_asymptotics.numerics.sampling.hmc import Chains
from pymc_asymptotics.numerics.sampling.proposal import Normal, Proposal, matched, rescaled

SECONDS = 0.02  # estimated, for the points on each side of a bridge
OVERLAP = 10  # points that two samples must share for one bridge to span them
MOST_SPANS = 60


def tempered_chains(
    objective: Differentiable,
    proposal: Proposal,
    beta: float,
    frame: Normal,
    x: np.ndarray,
    step: float,
) -> Chains:
    """On the proposal at heat 0 and the target at heat 1, in the coordinates of `frame`."""

    def gradients(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = objective.gradients(frame.place(z))
        if beta < 1:
            base, base_slopes = proposal.gradients(frame.place(z))
            values = base + beta * (values - base)
            slopes = base_slopes + beta * (slopes - base_slopes)
        return values, slopes @ frame.root

    return Chains(gradients, frame.whiten(x), step)


def log_evidence(
    objective: Differentiable,
    frame: Normal,
    path: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> float:
    """From chains `(sweep, chain, x)` on the target, and a proposal fitted to half of them.

    Where one bridge does not reach, the other half are cooled towards the proposal in stages.
    It is NaN if they do not get there.
    """
    fitted, held = np.array_split(path, 2, axis=1)
    fitted, x = np.vstack(list(fitted)), held[-1]
    many = len(fitted) > 5 * objective.size
    frame = matched(frame, fitted, np.ones(len(fitted))) if many else rescaled(frame, fitted)
    proposal = Proposal([frame], 5 + objective.size / 2)

    def log_ratios(x: np.ndarray) -> np.ndarray:
        return objective.values(x) - proposal.values(x)

    points = afford(SECONDS, objective.cost.value, 400, 4000)
    upper = log_ratios(rng.permutation(np.vstack(list(held)))[:points])
    drawn, beta, total = log_ratios(proposal.draw(rng, len(upper))), 1.0, 0.0
    for _ in range(MOST_SPANS):
        level, overlap = _span(beta * drawn, beta * upper)
        if overlap > OVERLAP:
            return total + level
        fall = min(1.2 / upper.std(), beta / 2)
        beta -= fall
        sampler, visited = tempered_chains(objective, proposal, beta, frame, x, step), []
        for _ in range(2 + max(100 // len(x), 3)):
            sampler.move(rng)
            visited.append(x := frame.place(sampler.z))
        lower, step = log_ratios(np.vstack(visited[2:])), sampler.step
        total, upper = total + _span(fall * lower, fall * upper)[0], lower
    return np.nan


def _span(lower: np.ndarray, upper: np.ndarray) -> tuple[float, float]:
    """Meng and Wong's bridge, from the log-ratio of two densities at draws of each.

    It gives the log-ratio of their masses, and about how many points the samples share.
    """

    from scipy.optimize import brentq

    def imbalance(level: float) -> float:
        up, down = (
            logsumexp(log_expit(r)) - np.log(len(r)) for r in (lower - level, level - upper)
        )
        return up - down

    if not (np.isfinite(lower).any() and np.isfinite(upper).all()):
        return np.nan, 0.0
    level = brentq(
        imbalance, min(lower.max(), upper.min()) - 50, max(lower.max(), upper.max()) + 50
    )
    return level, float(expit(level - upper).sum())
