"""The sandwich covariance (White, 1982), plain or corrected for each unit's leverage."""

from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, warn
from pymc_asymptotics.fitting.covariance.scores import Units, unplaced_potential
from pymc_asymptotics.fitting.covariance.shares import information_shares
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.leverage import Leverage
from pymc_asymptotics.numerics.null_distributions import ScaledF

SANDWICHES = {"sandwich": 0.5, "HC0": 0.0, "HC3": 1.0}  # the power of 1 / (1 - leverage)
FEW_UNITS = 30
MODEL_BASED = 0.01  # of a variance; a smaller part moves the standard error by under 0.5%


def require_rows(problem: Problem) -> None:
    if problem.density.summed:
        raise ModelError(
            f"With {problem.density.summed} summed out, only `covariance='observed'` is available. "
            "Write its rows as a `pm.Mixture` for the others."
        )


class Sandwich:
    """`root @ root.T` is the covariance along `basis`, in which the information is the identity."""

    def __init__(
        self, problem: Problem, x: np.ndarray, basis: np.ndarray, kind: str, clusters: Any
    ) -> None:
        require_rows(problem)
        if clusters is None and (reason := unplaced_potential(problem, x, basis)):
            raise ModelError(
                f"A sandwich covariance needs each row's whole score, and {reason}. Give it one "
                "element for each observed row, or pass `clusters` as a dict of labels by name."
            )
        self.problem, self.basis, self.kind, self.clustered = (
            problem,
            basis,
            kind,
            clusters is not None,
        )
        units = Units(problem, clusters)
        scores, counts = units.scores(x, basis), units.counts[units.counts > 0]
        self.leverage: Leverage | None = None
        self.alone = scores[:, :0]
        if SANDWICHES[kind] and len(counts) > 1 and len(scores):
            self.leverage = Leverage(*information_shares(units, x, basis), counts, SANDWICHES[kind])
            scores, self.alone = self.leverage.corrected(scores), self.leverage.alone
        # A unit's own parameter, such as a cluster's fixed effect, uses none of the other units.
        if len(counts) <= max(len(scores) - self.alone.shape[1], min(len(scores), 1)):
            raise ModelError(
                f"A sandwich covariance needs more independent units than parameters, and "
                f"{', '.join(map(repr, problem.density.data_names))} gives {len(counts)} for "
                f"{len(scores)}. A time series, a Gaussian process or crossed effects make one "
                "unit. Use `covariance='observed'`."
            )
        if kind == "HC0" and counts.sum() < FEW_UNITS:
            warn(
                f"The HC0 sandwich rests on only {counts.sum():.0f} independent units, so its "
                f"standard errors are noisy and tend to be too small. It needs about {FEW_UNITS} "
                "or more. Away from a boundary, `covariance='sandwich'` corrects for that."
            )
        self.root = np.linalg.qr(np.hstack([scores, self.alone]).T, mode="r").T

    def __str__(self) -> str:
        return "clustered " * self.clustered + self.kind

    def degrees(self, slopes: np.ndarray) -> np.ndarray:
        """Satterthwaite's, for each column of slopes along the basis (Bell and McCaffrey, 2002)."""
        if self.leverage is None:
            return np.full(slopes.shape[1], np.inf)
        return self.leverage.degrees(slopes.T[:, None])

    def reference(self, slopes: np.ndarray) -> ScaledF | None:
        """Hotelling's T-squared for the columns together: Pustejovsky and Tipton's (2018) HTZ."""
        if self.leverage is None:
            return None
        norms = np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
        axes, sizes, _ = np.linalg.svd(slopes / norms, full_matrices=False)
        if not (count := int((sizes > 1e-9).sum())):
            return None
        degrees = float(self.leverage.degrees(axes.T[None, :count])[0])
        if (left := degrees - count + 1) <= 0:
            raise ModelError(
                f"Too few independent units inform these {count} equations for a sandwich to test "
                "them together. Test fewer at once, or use `covariance='model'`."
            )
        return ScaledF(count, left, left / degrees, "Satterthwaite" if count == 1 else "HTZ")

    def warn_if_model_based(self, slopes: np.ndarray | None = None) -> None:
        """For quantities with these slopes; by default, for the parameters."""

        def resting(slopes: np.ndarray) -> np.ndarray:
            part, whole = (np.square(slopes.T @ root).sum(1) for root in (self.alone, self.root))
            return part > MODEL_BASED * whole

        if not self.alone.size or (slopes is not None and not resting(slopes).any()):
            return
        if names := self.problem.density.owners(resting(self.basis.T)):
            unit = "cluster" if self.clustered else "unit"
            warn(
                f"Part of {listing(names)} is fitted by one {unit} alone (leverage 1), which "
                "leaves no residual to measure its noise. That part has the model's own variance, "
                "so it is not robust; the rest is."
            )
