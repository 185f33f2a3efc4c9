"""Dims and coords, and the names of single elements."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


class Labels:
    def __init__(self, dims: Mapping[str, Sequence[str | None]], coords: Mapping[str, Any]) -> None:
        self._dims = {name: tuple(own) for name, own in dims.items()}
        self._coords = {dim: values for dim, values in coords.items() if values is not None}
        self._indexes: dict[str, pd.Index] = {}

    def axes(self, name: str, shape: Sequence[int]) -> dict[str, pd.Index]:
        """A variable's dims with their coordinates, named as ArviZ names them."""
        given = self._dims.get(name, ())
        axes: dict[str, pd.Index] = {}
        for axis, size in enumerate(shape):
            dim = given[axis] if len(given) >= len(shape) else None
            if dim in self._coords and dim not in self._indexes:
                self._indexes[dim] = pd.Index(self._coords[dim], tupleize_cols=False)
            index = self._indexes.get(dim or "", pd.RangeIndex(size))
            if dim is None or dim in axes or len(index) != size:
                dim, index = (
                    f"{name}_dim_{axis}",
                    index if len(index) == size else pd.RangeIndex(size),
                )
            axes[dim] = index
        return axes

    def dataset(
        self, arrays: Mapping[str, np.ndarray], sample_dims: Sequence[str] = ()
    ) -> xr.Dataset:
        variables = {}
        coords: dict[str, Any] = {}
        for name, array in arrays.items():
            own = self.axes(name, array.shape[len(sample_dims) :])
            axes = {_unused(dim, arrays): index for dim, index in own.items()}
            coords |= dict(zip(sample_dims, map(np.arange, array.shape), strict=False)) | axes
            variables[name] = ((*sample_dims, *axes), array)
        return xr.Dataset(variables, {k: v for k, v in coords.items() if k not in variables})

    def elements(self, name: str, shape: Sequence[int], shown_as: str | None = None) -> list[str]:
        return element_names(shown_as or name, self.axes(name, shape).values())


def _unused(dim: str, variables: Mapping[str, Any]) -> str:
    """xarray would take a variable that shares a dim's name for that dim's coordinates."""
    return _unused(f"{dim}_", variables) if dim in variables else dim


def _texts(index: pd.Index) -> list[str]:
    """Positions stand in for labels that do not tell the elements apart."""
    texts = [str(label) for label in (index if index.dtype.kind in "iu" else index.astype(str))]
    return texts if len(set(texts)) == len(texts) else [str(i) for i in range(len(texts))]


def element_names(name: str, indexes: Iterable[pd.Index]) -> list[str]:
    """`beta[age]`, `beta[dose]`, ... in C order."""
    labels = [_texts(index) for index in indexes]
    if not labels:
        return [name]
    return [f"{name}[{', '.join(each)}]" for each in itertools.product(*labels)]


def long_table(columns: Mapping[str, xr.Dataset], names: Sequence[str]) -> pd.DataFrame:
    """A row for each element of the named variables, from Datasets of one layout."""
    # Through `variables`, since each look-up in a Dataset walks all of them.
    first, groups = next(iter(columns.values())), {c: d.variables for c, d in columns.items()}
    index = {dim: first.get_index(dim) for dim in first.dims}
    labels = [
        label
        for name in names
        for label in element_names(name, [index[dim] for dim in first.variables[name].dims])
    ]
    values = {
        column: np.concatenate([[], *(group[name].values.ravel() for name in names)])
        for column, group in groups.items()
    }
    return pd.DataFrame(values, labels)
