"""Reading draws from a DataTree, and matching their elements with a reference's."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError, warn
from pymc_asymptotics.model.labels import element_names

SAMPLE_DIMS = ("chain", "draw")
MIN_DRAWS = 8


def read_posterior(tree: object, name: str) -> dict[str, xr.DataArray]:
    """Return a tree's numeric posterior variables, with chain and draw as the last dimensions."""
    if not isinstance(tree, xr.DataTree):
        raise OptionError(
            f"'{name}' must be a DataTree, as from pm.sample or laplace, not a "
            f"{type(tree).__name__}. A model is passed as `model=`."
        )
    if "posterior" not in tree.children:
        raise OptionError(f"'{name}' has no posterior group.")
    variables = {
        str(key): array.transpose(..., *SAMPLE_DIMS)
        for key, array in tree["posterior"].data_vars.items()
        if set(SAMPLE_DIMS) <= set(array.dims) and array.dtype.kind in "biuf" and array.size
    }
    if not variables:
        raise OptionError(f"'{name}' has no numeric variable with chain and draw dimensions.")
    if (draws := tree["posterior"].sizes["draw"]) < MIN_DRAWS:
        raise OptionError(
            f"A comparison needs at least {MIN_DRAWS} draws a chain, and '{name}' has {draws}."
        )
    return variables


def read_var_names(var_names: str | Iterable[str]) -> list[str]:
    """Return one name or several as a list without repeats."""
    names = list(var_names) if isinstance(var_names, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"var_names must be one name or a list of names, not {var_names!r}.")
    return [var_names] if isinstance(var_names, str) else list(dict.fromkeys(names))


def require_variables(var_names: Sequence[str], available: Collection[str], owner: str) -> None:
    """Refuse names that `owner` does not have."""
    if missing := [name for name in var_names if name not in available]:
        raise OptionError(
            f"var_names has {listing(missing)}, which {owner} lacks. "
            f"It has {listing(available, 20)}."
        )


def shared_variables(
    method: str,
    approximate: Collection[str],
    reference: Collection[str],
    var_names: Sequence[str] | None,
) -> list[str]:
    """Choose the variables on which to compare one method with the reference."""
    if var_names is not None:
        require_variables(var_names, approximate, f"'{method}'")
        require_variables(var_names, reference, "the reference")
        return list(var_names)
    # Some samplers also store transformed values, under names such as `sigma_log__`.
    ours, theirs = ([n for n in side if not n.endswith("__")] for side in (approximate, reference))
    shared = [name for name in ours if name in theirs]
    only_ours, only_theirs = ([n for n in side if n not in shared] for side in (ours, theirs))
    # Either side may omit variables, but when both do, they hardly describe one model.
    if not shared or (only_ours and only_theirs):
        raise OptionError(
            f"'{method}' and the reference seem to come from different models: only the first has "
            f"[{listing(only_ours)}], and only the second [{listing(only_theirs)}]. "
            "To compare variables that both have, name them in `var_names`."
        )
    return shared


def align(method: str, array: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """Put a variable's elements in the reference's order."""
    if set(array.dims) == set(reference.dims):
        array = array.transpose(*reference.dims)
    if array.shape[:-2] != reference.shape[:-2]:
        raise OptionError(
            f"{array.name} has shape {array.shape[:-2]} in '{method}' but {reference.shape[:-2]} "
            "in the reference. Do they come from the same model?"
        )
    for dim, reference_dim in zip(array.dims[:-2], reference.dims[:-2], strict=True):
        labels, wanted = array.get_index(dim), reference.get_index(reference_dim)
        if labels.equals(wanted):
            continue
        if labels.is_unique and wanted.is_unique and labels.isin(wanted).all():
            array = array.isel({dim: labels.get_indexer(wanted)})
        elif dim == reference_dim or not (_is_positional(labels) or _is_positional(wanted)):
            raise OptionError(
                f"The coords of {array.name} differ: '{method}' has {dim} = "
                f"{listing(labels)}, and the reference has {reference_dim} = "
                f"{listing(wanted)}. Do they come from the same model?"
            )
    return array


def _is_positional(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def warn_if_data_differ(method: str, tree: xr.DataTree, reference: xr.DataTree) -> None:
    """Warn when both trees record their observations, and those are not the same."""
    if "observed_data" not in tree.children or "observed_data" not in reference.children:
        return
    ours, theirs = tree["observed_data"].data_vars, reference["observed_data"].data_vars
    if differing := [
        name for name in ours if name in theirs and not _same_values(ours[name], theirs[name])
    ]:
        warn(
            f"'{method}' and the reference were fitted to different observations of "
            f"{listing(differing)}, so their differences are not approximation error alone."
        )


def _same_values(first: xr.DataArray, second: xr.DataArray) -> bool:
    # Sorted, since the order of the observations does not matter.
    ours, theirs = (np.sort(array.values.astype(float), axis=None) for array in (first, second))
    return ours.size == theirs.size and np.allclose(ours, theirs, atol=0, equal_nan=True)


def element_labels(array: xr.DataArray) -> list[str]:
    """Name each element as ArviZ does, such as ``beta[age]``."""
    indexes = [array.get_index(dim).to_flat_index() for dim in array.dims[:-2]]
    return element_names(str(array.name), indexes)


def element_draws(array: xr.DataArray) -> np.ndarray:
    """Return the draws with shape (element, chain, draw)."""
    return array.values.reshape(-1, *array.shape[-2:])
