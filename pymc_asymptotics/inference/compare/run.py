"""`compare`: make whichever draws were not given, and judge them."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.approximation.laplace import laplace
from pymc_asymptotics.inference.compare.alignment import (
    read_posterior,
    read_var_names,
    require_variables,
    shared_variables,
)
from pymc_asymptotics.inference.compare.judge import judge
from pymc_asymptotics.inference.compare.result import Comparison

CORRECTIONS: dict[str, Any] = {"normal": None, "corrected": "auto"}
MIN_APPROXIMATE_DRAWS = 4000
# Stated in full, because PyMC's defaults depend on the machine and on the sampler installed.
NUTS_DEFAULTS = {"draws": 1000, "tune": 1000, "chains": 4}


def compare(
    approx: xr.DataTree | Mapping[str, xr.DataTree] | None = None,
    reference: xr.DataTree | None = None,
    *,
    model: Any = None,
    var_names: str | Sequence[str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **sample_kwargs: Any,
) -> Comparison:
    """Check approximate posteriors against MCMC, marginal by marginal.

    Parameters
    ----------
    approx : xarray.DataTree or dict of them, optional
        Draws from any approximation; a lone tree is called ``"approximation"``. By default
        `laplace` runs twice, as ``"normal"`` (``correction=None``) and as ``"corrected"``, each
        with as many draws as NUTS and at least 4,000.
    reference : xarray.DataTree, optional
        MCMC output. By default NUTS runs four chains of 1,000 draws.
    model : optional
        A PyMC, Bambi or wrapped model; by default, that of the enclosing ``with`` block.
        Not needed when both `approx` and `reference` are given.
    var_names : str or sequence of str, optional
        The variables to compare. By default, those that both sides have.
    random_seed : int or numpy.random.Generator, optional
        Seeds the approximations and NUTS.
    progressbar : bool
        Whether they show their progress.
    **sample_kwargs
        Passed to `pymc.sample`, such as ``draws`` or ``target_accept``.

    Returns
    -------
    Comparison

    Raises
    ------
    OptionError
        If the two sides' variables, shapes or coords do not match, or a name is unknown.

    Notes
    -----
    An element disagrees when it is off by more than 0.1 sd in its mean, 10% in its sd or 0.25 sd
    in its 2.5% or 97.5% quantile, plus the Monte Carlo error of both sides. That allowance grows
    with the number of elements, so that a large model does not disagree by chance. A method is
    inconclusive when the reference fails its own diagnostics, or when a mean's Monte Carlo error
    exceeds 0.1 sd. Only marginals are compared, not the dependence between elements.

    Examples
    --------
    Without `reference`, NUTS is run. Here exact draws stand in for it.

    >>> import arviz as az
    >>> with pm.Model() as model:
    ...     y = pm.Binomial("y", 8, pm.Beta("p", 1, 1), observed=0)
    >>> exact = az.from_dict({"posterior": {"p": np.random.default_rng(1).beta(1, 9, (4, 2000))}})
    >>> pma.compare(reference=exact, model=model, random_seed=1, progressbar=False).verdict
    {'normal': 'disagrees', 'corrected': 'agrees'}
    """
    names = None if var_names is None else read_var_names(var_names)
    reference_name = "NUTS" if reference is None else "reference"
    approximations = {} if approx is None else _name_approximations(approx, reference_name)
    given = approximations | ({} if reference is None else {reference_name: reference})
    # Whatever can be refused is refused before the slow work starts.
    for name, tree in given.items():
        require_variables(names or [], read_posterior(tree, name), f"'{name}'")
    if reference is not None and sample_kwargs:
        raise OptionError(
            f"With a reference given, pm.sample does not run, so {listing(sample_kwargs)} "
            "would have no effect."
        )
    seconds = {
        name: float(tree["posterior"].attrs["sampling_time"])
        for name, tree in given.items()
        if "sampling_time" in tree["posterior"].attrs
    }
    if approx is None or reference is None:
        wrapped = wrap(model)
    options = NUTS_DEFAULTS | {k: v for k, v in sample_kwargs.items() if v is not None}
    # Two streams, so that a seed gives the same NUTS run whether or not `approx` is given.
    laplace_seed, nuts_seed = np.random.default_rng(random_seed).integers(2**30, size=2).tolist()

    if approx is None:
        draws = max(MIN_APPROXIMATE_DRAWS, options["draws"] * options["chains"])
        for method, correction in CORRECTIONS.items():
            start = perf_counter()
            approximations[method] = laplace(
                wrapped,
                draws=draws,
                correction=correction,
                random_seed=laplace_seed,
                progressbar=progressbar,
            )
            seconds[method] = perf_counter() - start
    if reference is None:
        start = perf_counter()
        with wrapped.sampling_model() as snapshot:
            reference = pm.sample(
                model=snapshot,
                var_names=_variables_to_record(snapshot, approximations, names),
                random_seed=nuts_seed,
                progressbar=progressbar,
                # The comparison reports on convergence itself.
                **{"quiet": not progressbar, "compute_convergence_checks": False} | options,
            )
        reference = wrapped.reported(reference)
        seconds[reference_name] = perf_counter() - start
    return judge(approximations, reference, reference_name, names, seconds)


def _name_approximations(approx: Any, reference_name: str) -> dict[str, xr.DataTree]:
    # A DataTree is a Mapping too.
    if isinstance(approx, xr.DataTree | xr.Dataset) or not isinstance(approx, Mapping):
        approx = {"approximation": approx}
    if not approx or not all(isinstance(name, str) for name in approx):
        raise OptionError("A dict of approximations needs at least one entry, and string keys.")
    if reference_name in approx:
        raise OptionError(f"'{reference_name}' names the reference; rename that approximation.")
    return dict(approx)


def _variables_to_record(
    model: pm.Model, approximations: Mapping[str, xr.DataTree], var_names: Sequence[str] | None
) -> list[str]:
    """Keep the free variables, for the diagnostics, and only the Deterministics compared."""
    available = [variable.name for variable in model.free_RVs + model.deterministics]
    needed = {variable.name for variable in model.free_RVs}
    for method, tree in approximations.items():
        needed.update(shared_variables(method, read_posterior(tree, method), available, var_names))
    return [name for name in available if name in needed]
