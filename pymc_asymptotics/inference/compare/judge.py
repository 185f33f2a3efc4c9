"""From trees of draws to a `Comparison`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError, warn
from pymc_asymptotics.inference.compare.agreement import critical_z, measure_errors
from pymc_asymptotics.inference.compare.alignment import (
    align,
    element_draws,
    element_labels,
    read_posterior,
    shared_variables,
    warn_if_data_differ,
)
from pymc_asymptotics.inference.compare.convergence import reference_problems
from pymc_asymptotics.inference.compare.marginals import summarise
from pymc_asymptotics.inference.compare.result import Comparison


def judge(
    approximations: Mapping[str, xr.DataTree],
    reference: xr.DataTree,
    reference_name: str,
    var_names: Sequence[str] | None,
    seconds: Mapping[str, float],
) -> Comparison:
    """Measure each approximation against the reference, element by element."""
    posterior = read_posterior(reference, reference_name)
    draws = {}
    for method, tree in approximations.items():
        variables = read_posterior(tree, method)
        draws[method] = {
            name: element_draws(align(method, variables[name], posterior[name]))
            for name in shared_variables(method, variables, posterior, var_names)
        }
        warn_if_data_differ(method, tree, reference)
    z = critical_z(max(sum(map(len, variables.values())) for variables in draws.values()))

    # All of the reference is summarised: a chain stuck in one variable taints the others.
    reference_draws = {name: element_draws(array) for name, array in posterior.items()}
    elements = pd.DataFrame(
        [
            (name, element, label)
            for name, array in posterior.items()
            for element, label in enumerate(element_labels(array))
        ],
        columns=["name", "element", "label"],
    )
    summary = elements.join(summarise(reference_draws.values(), z))
    positions = summary.groupby("name").indices

    rows = {}
    for method, tree in approximations.items():
        wanted = np.concatenate([positions[name] for name in draws[method]])
        expected = summary.iloc[wanted].reset_index(drop=True)
        found = summarise(draws[method].values(), z, _effective_draws(tree))
        errors = expected[elements.columns].join(measure_errors(found, expected, z))
        rows[method] = _finite_rows(errors, expected["finite"]).set_index("label")
    return Comparison(
        reference=reference,
        reference_problems=reference_problems(reference, reference_draws, summary),
        _reference_name=reference_name,
        _rows=pd.concat(rows, names=["method", "variable"]),
        _draws=draws | {reference_name: reference_draws},
        _seconds=dict(seconds),
    )


def _effective_draws(tree: xr.DataTree) -> float:
    """Resampled draws look independent, but hold no more than the weighted sample behind them."""
    attributes = tree["fit"].attrs if "fit" in tree.children else {}
    return float(np.fmin(attributes.get("effective_draws", np.inf), np.inf).clip(min=1))


def _finite_rows(errors: pd.DataFrame, finite: pd.Series) -> pd.DataFrame:
    if not finite.all():
        problem = f"The reference has NaN or infinite draws of {listing(errors.label[~finite])}"
        if not finite.any():
            raise OptionError(f"{problem}, which leaves nothing to compare.")
        warn(f"{problem}, which the comparison leaves out.")
    return errors[finite]
