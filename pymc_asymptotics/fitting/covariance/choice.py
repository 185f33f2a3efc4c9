"""The covariance of an estimate: observed, expected or sandwich."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.covariance.information import expected_information
from pymc_asymptotics.fitting.covariance.sandwich import SANDWICHES, Sandwich, require_rows
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.linalg.dense import inverse_root
from pymc_asymptotics.numerics.optimize.classify import Optimum


@dataclass(frozen=True)
class Covariance:
    """`root @ root.T` is the covariance of the unconstrained estimate."""

    root: np.ndarray
    sandwich: Sandwich | None = None

    @property
    def robust(self) -> bool:
        return self.sandwich is not None

    def degrees(self, slopes: np.ndarray) -> np.ndarray:
        """Satterthwaite's, for slopes `(direction, quantity)` along the optimum's own root."""
        if self.sandwich is None:
            return np.full(slopes.shape[1], np.inf)
        return self.sandwich.degrees(slopes)


def check_covariance(covariance: str, clusters: Any, choices: list[str]) -> None:
    """Where `choices` has "sandwich", the other sandwiches are allowed too."""
    others = [kind for kind in SANDWICHES if "sandwich" in choices and kind not in choices]
    options.one_of("covariance", covariance, [*choices, *others])
    if clusters is not None and covariance not in SANDWICHES:
        raise OptionError("`clusters` only applies with `covariance='sandwich'`, 'HC0' or 'HC3'.")


def covariance_of(problem: Problem, optimum: Optimum, kind: str, clusters: Any) -> Covariance:
    if kind in SANDWICHES:
        sandwich = Sandwich(problem, optimum.x, optimum.root, kind, clusters)
        sandwich.warn_if_model_based()
        return Covariance(optimum.root @ sandwich.root, sandwich)
    if kind == "expected":
        require_rows(problem)
        information = expected_information(
            problem, optimum.x, optimum.root, np.random.default_rng(0)
        )
        if np.linalg.eigvalsh(information).min(initial=1) < 1e-10:
            raise ModelError("The expected information is singular. Use `covariance='observed'`.")
        return Covariance(optimum.root @ inverse_root(information))
    return Covariance(optimum.root)
