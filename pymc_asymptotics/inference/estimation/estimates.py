"""`find_map` and `find_mle`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_asymptotics.errors import warn
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.covariance.choice import check_covariance, covariance_root
from pymc_asymptotics.fitting.delta import estimates_and_errors
from pymc_asymptotics.fitting.integration import method_of
from pymc_asymptotics.fitting.problem import Maximum
from pymc_asymptotics.fitting.regularity.incidental import incidental_parameters
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.inference.estimation.fit import Fit
from pymc_asymptotics.numerics.threads import numerical_work


@numerical_work()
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
    options.flag("jacobian", jacobian)
    wrapped = wrap(model)
    maximum = wrapped.maximum("unconstrained" if jacobian else "posterior", initvals)
    return _fit(wrapped, maximum, "observed", None)


@numerical_work()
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
    return _fit(wrapped, wrapped.maximum("likelihood", initvals), covariance, clusters)


def _fit(wrapped: Wrapped, maximum: Maximum, covariance: str, clusters: Any) -> Fit:
    problem, optimum, _ = maximum
    findings = require_maximum(problem, optimum) + maximum.findings
    findings += incidental_parameters(problem)
    root = covariance_root(problem, optimum, covariance, clusters)
    quantities, labels = problem.quantities, problem.snapshot.labels
    estimate, se = estimates_and_errors(problem, optimum, root)
    own = np.concatenate(
        [np.zeros(0, int), *(np.r_[quantities.spans[n]] for n in problem.density.parameters)]
    )
    natural_root = (
        problem.naturals.slopes((optimum.x,), root.T) if root.size else np.zeros((0, len(own)))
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
        logp=float(optimum.value),
        parameters=wrapped.parameters,
        latent=wrapped.latent,
        findings=tuple(findings),
        objective="likelihood" if problem.target == "likelihood" else "posterior",
        covariance_type=f"{'clustered ' * (clusters is not None)}{covariance}",
        integration=method_of(problem) if wrapped.latent else "",
    )
