"""`find_map` and `find_mle`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.progress import patiently
from pymc_asymptotics.errors import NoMaximumError, warn_of
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.counts import identified, observations
from pymc_asymptotics.fitting.covariance.choice import check_covariance
from pymc_asymptotics.fitting.covariance.units import sampling_weights
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.integration import method_of
from pymc_asymptotics.fitting.missing import predicted_moments
from pymc_asymptotics.fitting.regularity.checks import SHARED
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.estimation.fit import Fit
from pymc_asymptotics.inference.estimation.intervals import Intervals
from pymc_asymptotics.inference.estimation.source import Source
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.numerics.threads import numerical_work


@numerical_work()
@patiently("Fitting")
def find_map(
    model: Any = None,
    *,
    jacobian: bool = False,
    initvals: Mapping[str, Any] | None = None,
    starts: int | None = None,
    progressbar: bool = True,
) -> Fit:
    """Find the posterior mode, with any latents integrated out.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    jacobian : bool
        Whether to maximise the density on PyMC's unconstrained scale, not the natural one.
    initvals : dict, optional
        Starting values on the natural scale. The fit is the maximum that they lead to, with a
        warning if the search finds a higher one.
    starts : int, optional
        How many starts to try; 1 turns the search off. By default the model's structure decides.
    progressbar : bool
        Whether to show one if this, or a method of the fit, takes long.

    Returns
    -------
    Fit

    Raises
    ------
    NoMaximumError
        If there is no maximum, or none is reached.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", 2, 1)
    ...     y = pm.Poisson("y", rate, observed=[3, 1, 4, 12])
    >>> print(f"{pma.find_map(model).estimate['rate']:.2f}")  # the mode of Gamma(22, 5)
    4.20
    """
    options.flag("jacobian", jacobian)
    target: Target = "unconstrained" if jacobian else "posterior"
    return _fit(Source(wrap(model), target, initvals, starts, progressbar=progressbar))


@numerical_work()
@patiently("Fitting")
def find_mle(
    model: Any = None,
    *,
    reml: bool | Sequence[str] = False,
    covariance: str = "observed",
    clusters: Any = None,
    initvals: Mapping[str, Any] | None = None,
    starts: int | None = None,
    progressbar: bool = True,
) -> Fit:
    """Find the maximum-likelihood estimate, with any latents integrated out.

    Priors play no part, except that their supports define the parameter space.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    reml : bool or list of str
        Whether to integrate the coefficients out too, under a flat measure, which corrects the
        variances for their estimation. They are found from the graph, unless they are listed.
    covariance : {"observed", "expected", "sandwich", "HC0", "HC3"}
        The last three stay valid when the model is wrong. ``"sandwich"`` is corrected for
        leverage (HC2, or CR2 with clusters), and has Satterthwaite's degrees of freedom.
    clusters : array-like or dict, optional
        For the sandwich: a label for each observation, or such labels by observed variable.
    initvals : dict, optional
        Starting values on the natural scale. The fit is the maximum that they lead to, with a
        warning if the search finds a higher one.
    starts : int, optional
        How many starts to try; 1 turns the search off. By default the model's structure decides.
    progressbar : bool
        Whether to show one if this, or a method of the fit, takes long.

    Returns
    -------
    Fit

    Raises
    ------
    NoMaximumError
        If there is no maximum, as under separation, or none is reached. Its `fit` holds the limit.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", 2, 1)
    ...     y = pm.Poisson("y", rate, observed=[3, 1, 4, 12])
    >>> fit = pma.find_mle(model)
    >>> print(f"{fit.estimate['rate']:.2f} with se {fit.se['rate']:.2f}")
    5.00 with se 1.12
    """
    check_covariance(covariance, clusters, ["observed", "expected", "sandwich"])
    wrapped = wrap(model)
    target = wrapped.likelihood().target
    names = (
        bool(reml)
        if isinstance(reml, bool | np.bool_)
        else tuple(options.names("reml", reml, wrapped.parameters))
    )
    return _fit(Source(wrapped, target, initvals, starts, covariance, clusters, names, progressbar))


def _fit(source: Source) -> Fit:
    solution = source.solution
    try:
        require_maximum(solution.problem, solution.optimum)
    except NoMaximumError as error:
        if not solution.optimum.failed:
            error.fit = described(source)
        raise
    warn_of((fit := described(source)).findings)
    return fit


def described(source: Source) -> Fit:
    wrapped, root = source.wrapped, source.covariance.root
    problem, optimum, checks = source.solution
    objective = "likelihood" if problem.target == "likelihood" else "posterior"
    quantities, labels = problem.quantities, problem.snapshot.labels
    estimate, se = source.estimated(quantities)
    for name, (mean, variance) in predicted_moments(problem, optimum.x).items():
        span = quantities.spans[name]
        estimate[span], se[span] = mean, np.sqrt(se[span] ** 2 + variance)
    slopes, findings = delta(problem, optimum, root=root).jacobian, checks.findings()
    findings += sampling_weights(problem) if not source.covariance.robust else []
    if pool := source.pool:
        findings += pool.findings(np.linalg.norm(slopes, axis=0))
        slopes = np.vstack([slopes, pool.root(problem.naturals)])
    for name in problem.state:
        se[quantities.spans[name]] = np.nan
    own = np.concatenate(
        [np.zeros(0, int), *(np.r_[quantities.spans[n]] for n in problem.density.parameters)]
    )
    matrix = slopes.T @ slopes + 0 * np.outer(se[own], se[own])
    names = problem.element_names.astype(str)
    for array in (estimate, se, matrix):
        array.setflags(write=False)
    optima = sorted(checks.modes.optima, key=lambda each: -each.value)
    maxima = [[each.value, *delta(problem, each).value] for each in optima]
    # A discrete parameter counts like any other, as a change point does.
    count = identified(source.maximum) + sum(
        x.size for n, x in problem.state.items() if n in wrapped.parameters
    )
    return Fit(
        estimate=labels.dataset(quantities.split(estimate)),
        se=labels.dataset(quantities.split(se)),
        covariance=xr.DataArray(matrix, {"rows": names, "columns": names}, ("rows", "columns")),
        logp=float(optimum.value),
        n_parameters=count,
        n_observations=observations(problem),
        parameters=wrapped.parameters,
        latent=wrapped.latent,
        findings=tuple(findings),
        checks={kind: checks[kind].status for kind in SHARED},
        maxima=pd.DataFrame(maxima, columns=["logp", *names]),
        objective="restricted " * bool(source.reml) + objective,
        covariance_type=f"{'clustered ' * (source.clusters is not None)}{source.covariance_type}",
        integration=method_of(problem) if wrapped.latent else "",
        _intervals=Intervals(source),
    )
