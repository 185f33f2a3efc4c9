"""The covariance of an estimate: observed, expected or sandwich."""

from typing import Any

import numpy as np

from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.covariance.information import expected_information
from pymc_asymptotics.fitting.covariance.sandwich import score_root
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.linalg.dense import inverse_root
from pymc_asymptotics.numerics.optimize.classify import Optimum


def check_covariance(covariance: str, clusters: Any, choices: list[str]) -> None:
    options.one_of("covariance", covariance, choices)
    if clusters is not None and covariance != "sandwich":
        raise OptionError("`clusters` only applies with `covariance='sandwich'`.")


def covariance_root(
    problem: Problem, optimum: Optimum, covariance: str, clusters: Any
) -> np.ndarray:
    """R with R R' the covariance of the unconstrained estimate."""
    if covariance != "observed" and problem.density.summed:
        raise ModelError(
            f"With {problem.density.summed} summed out, only `covariance='observed'` is available. "
            "Write its rows as a `pm.Mixture` for the others."
        )
    if covariance == "sandwich":
        return optimum.root @ score_root(problem, optimum.x, optimum.root, clusters)
    if covariance == "expected":
        information = expected_information(
            problem, optimum.x, optimum.root, np.random.default_rng(0)
        )
        if np.linalg.eigvalsh(information).min(initial=1) < 1e-10:
            raise ModelError("The expected information is singular. Use `covariance='observed'`.")
        return optimum.root @ inverse_root(information)
    return optimum.root
