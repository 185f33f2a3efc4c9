"""The directions that a null removes, at the restricted fit and free of the nuisance parameters."""

from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.fitting.small_sample.smallness import Smallness, sampled
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.objective import Objective, Slice

STEP = 1e-4  # of a coordinate's own width


@dataclass(frozen=True)
class Frame:
    """The rows of `directions` have unit information, but for the `signs` of its eigenvalues.

    The columns of `nuisance` whiten the other parameters. The rows of `estimable` are the
    combinations of the equations that no flat direction moves.
    """

    null: Null
    nuisance: np.ndarray
    directions: np.ndarray
    signs: np.ndarray
    estimable: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, null: Null, simulated: Objective | None = None) -> Frame:
        """With the observed information, or with its mean over a batch of `simulated` data."""
        fit = null.fit
        assert fit is not None
        problem, restriction, tested = null.problem, fit.restriction, ~fit.restriction.free
        alone = Slice.holding(problem.objective, fit.x, restriction.free).values
        width = widths(alone, fit.x[tested], 0.5, problem.prior_width[tested] / 10)
        width = np.where(problem.space.logarithmic[tested], np.minimum(width, 1), width)
        ways, nuisance = np.eye(len(fit.x))[tested] * width[:, None], restriction.tangent(fit.x)
        nuisance = nuisance @ fit.optimum.root

        def times_information(rows: np.ndarray) -> np.ndarray:
            steps = STEP * np.array([rows, -rows])
            if simulated is None:
                slopes = problem.objective.gradients(fit.x + steps)[1]
            else:
                slopes = (
                    np.ma.masked_invalid(simulated.gradients(fit.x + steps[:, :, None])[1])
                    .mean(2)
                    .filled(np.nan)
                )
            return np.nan_to_num(slopes[1] - slopes[0]) / (2 * STEP)

        pulled = times_information(ways)
        shares = cross = pulled @ nuisance
        if simulated is not None and nuisance.size:
            shorter = nuisance / np.abs(nuisance[problem.space.logarithmic]).max(0, initial=1)
            block = times_information(shorter.T) @ nuisance
            shares = np.linalg.lstsq(block, shorter.T @ pulled.T, 1e-8)[0].T
        left = pulled @ ways.T - shares @ cross.T
        values, vectors = np.linalg.eigh((left + left.T) / 2)
        order, ways = np.argsort(-np.abs(values)), vectors.T @ (ways - shares @ nuisance.T)
        kept, flat = np.split(order, [null.df])
        moved = restriction.equations.jacobian(fit.x) @ ways[flat].T
        estimable = np.linalg.svd(moved)[0][:, len(flat) :].T if len(flat) else np.eye(len(moved))
        lengths = np.sqrt(np.maximum(np.abs(values[kept]), 1e-14))
        return cls(null, nuisance, ways[kept] / lengths[:, None], np.sign(values[kept]), estimable)

    @property
    def smallness(self) -> Smallness:
        assert self.null.fit is not None
        root, skipped = np.hstack([self.nuisance, self.directions.T]), self.nuisance.shape[1]
        ways = sampled(np.eye(root.shape[1])[skipped:])
        bends = -np.square(ways[:, skipped:]) @ self.signs
        return Smallness(self.null.problem, self.null.fit.x, root, ways, bends)
