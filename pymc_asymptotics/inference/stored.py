"""The DataTree layout in which results are stored."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pymc_asymptotics.model.snapshot import Snapshot

FORMAT_VERSION = 1


def datatree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    stamp = {"inference_library": "pymc_asymptotics", "format_version": FORMAT_VERSION}
    stamp["inference_library_version"] = version("pymc-asymptotics")
    stamped = {name: group.assign_attrs(stamp) for name, group in groups.items() if group.data_vars}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=stamp), **stamped})


def fit_group(
    labels: Sequence[str],
    mean: np.ndarray,
    covariance: np.ndarray,
    attrs: Mapping[str, Any],
    **scalars: float,
) -> xr.Dataset:
    """In the layout of pymc-extras and `pm.find_MAP`."""
    variables = {
        "mean_vector": ("rows", mean.copy()),  # it may be the mode that a wrapped model keeps
        "covariance_matrix": (("rows", "columns"), covariance),
    }
    names = np.array(labels, str)
    return xr.Dataset({**variables, **scalars}, {"rows": names, "columns": names}, attrs)


def data_groups(snapshot: Snapshot) -> dict[str, xr.Dataset]:
    """Read-only views, so that a result neither copies large data nor can change the model's."""

    def dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        return snapshot.labels.dataset({n: np.broadcast_to(x, x.shape) for n, x in arrays.items()})

    observed = {name: np.atleast_1d(y) for name, y in snapshot.observations.items()}
    return {"observed_data": dataset(observed), "constant_data": dataset(snapshot.constant_data())}
