"""`find_map` and `find_mle`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_asymptotics.errors import ModelError, OptionError, warn
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.fit import Fit
from pymc_asymptotics.inference.incidental import incidental_parameters
from pymc_asymptotics.inference.information import expected_information
from pymc_asymptotics.inference.irregular import doubts, limit_of, require_maximum
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.sandwich import score_root
from pymc_asymptotics.inference.wrap import Wrapped, wrap
from pymc_asymptotics.numerics.peak import Peak, inverse_root

SLOPES_AT_ONCE = 2**22


def find_map(
    model: Any = None, *, jacobian: bool = False, initvals: Mapping[str, Any] | None = None
) -> Fit:
    """Find the posterior mode, with any latents integrated out.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    jacobian : bool
        Whether to maximise the density on PyMC's unconstrained scale, not the natural one.
    initvals : dict, optional
        Starting values on the natural scale.

    Returns
    -------
    Fit

    Raises
    ------
    NoMaximumError
        If there is no maximum, or none is reached.
    """
    wrapped = wrap(model)
    problem = wrapped.problem("unconstrained" if jacobian else "posterior")
    return _fit(wrapped, problem, problem.peak(initvals), "observed", None)


def find_mle(
    model: Any = None,
    *,
    covariance: str = "observed",
    clusters: Any = None,
    initvals: Mapping[str, Any] | None = None,
) -> Fit:
    """Find the maximum-likelihood estimate, with any latents integrated out.

    Priors play no part, except that their supports define the parameter space.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    covariance : {"observed", "expected", "sandwich"}
        The sandwich (HC0) stays valid when the model is wrong.
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation, or such labels by observed variable.
    initvals : dict, optional
        Starting values on the natural scale.

    Returns
    -------
    Fit

    Raises
    ------
    NoMaximumError
        If there is no maximum, as under separation, or none is reached.
    """
    check_covariance(covariance, clusters, ["observed", "expected", "sandwich"])
    wrapped = wrap(model)
    problem = wrapped.likelihood()
    return _fit(wrapped, problem, problem.peak(initvals), covariance, clusters)


def check_covariance(covariance: str, clusters: Any, choices: list[str]) -> None:
    options.one_of("covariance", covariance, choices)
    if clusters is not None and covariance != "sandwich":
        raise OptionError("`clusters` only applies with `covariance='sandwich'`.")


def covariance_root(problem: Problem, peak: Peak, covariance: str, clusters: Any) -> np.ndarray:
    """R with R R' the covariance of the unconstrained estimate."""
    if covariance == "sandwich":
        return peak.root @ score_root(problem, peak.x, peak.root, clusters)
    if covariance == "expected":
        information = expected_information(problem, peak.x, peak.root, np.random.default_rng(0))
        if np.linalg.eigvalsh(information).min(initial=1) < 1e-10:
            raise ModelError("The expected information is singular. Use `covariance='observed'`.")
        return peak.root @ inverse_root(information)
    return peak.root


def _fit(wrapped: Wrapped, problem: Problem, peak: Peak, covariance: str, clusters: Any) -> Fit:
    findings = require_maximum(problem, peak)
    if problem.target == "likelihood":
        findings += incidental_parameters(problem)
    root = covariance_root(problem, peak, covariance, clusters)
    quantities, labels = problem.quantities, problem.snapshot.labels

    def slopes(directions: np.ndarray) -> np.ndarray:
        return quantities.slopes((peak.x,), directions)

    estimate = limit_of(quantities.flat, peak)
    variance = np.zeros(len(estimate))
    for columns in np.array_split(
        root.T, (root.size and len(root) * len(estimate) // SLOPES_AT_ONCE + 1) or 1
    ):
        variance += np.square(slopes(columns)).sum(0) if len(columns) else 0
    se = np.where(doubts(problem, peak, quantities.flat, slopes).any, np.nan, np.sqrt(variance))
    own = np.concatenate(
        [np.zeros(0, int), *(np.r_[quantities.spans[n]] for n in problem.density.parameters)]
    )
    natural_root = (
        problem.naturals.slopes((peak.x,), root.T) if root.size else np.zeros((0, len(own)))
    )
    matrix = natural_root.T @ natural_root + 0 * np.outer(se[own], se[own])
    names = problem.element_names.astype(str)
    for array in (estimate, se, matrix):
        array.setflags(write=False)
    for finding in findings:
        warn(finding)
    return Fit(
        estimate=labels.dataset(quantities.split(estimate)),
        se=labels.dataset(quantities.split(se)),
        covariance=xr.DataArray(matrix, {"rows": names, "columns": names}, ("rows", "columns")),
        logp=float(peak.value),
        parameters=wrapped.parameters,
        latent=wrapped.latent,
        findings=tuple(findings),
        objective="likelihood" if problem.target == "likelihood" else "posterior",
        covariance_type=f"{'clustered ' * (clusters is not None)}{covariance}",
        integration="",
    )
