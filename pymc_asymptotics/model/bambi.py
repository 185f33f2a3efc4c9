"""Bambi models: their PyMC model, and the intercepts that it holds for centred predictors."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError


@dataclass(frozen=True)
class Centring:
    """The model's intercept is the reported one plus `means` times the stacked `slopes`."""

    slopes: tuple[str, ...]
    means: np.ndarray

    def weights(self, lengths: list[int]) -> dict[str, np.ndarray]:
        """Each slope's share of the means, given how many columns each has."""
        return dict(zip(self.slopes, np.split(self.means, np.cumsum(lengths)[:-1]), strict=True))


def is_bambi(model: Any) -> bool:
    return any(kind.__module__.startswith("bambi.") for kind in type(model).__mro__)


def built(model: Any) -> Any:
    """Building sets attributes, so an unbuilt or changed model is built as a copy."""
    _require_used_levels(model)
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def rows_of(model: Any) -> Any:
    """The data frame, without any rows that `dropna` has left out."""
    kept = model.parameters[model.family.likelihood.parent].design.response.data
    return model.data.copy() if len(kept) == len(model.data) else model.data.loc[kept.index]


def _require_used_levels(model: Any) -> None:
    """Bambi's default prior has thresholds for the levels that occur, and its graph for all."""
    prior = getattr(model.parameters.get("threshold"), "prior", None)
    if (centres := np.asarray(getattr(prior, "args", {}).get("mu"))).ndim != 1:
        return
    response = model.response_term
    unused = np.delete(response.levels or [], np.unique(response.data).astype(int)).tolist()
    if unused and len(centres) == len(response.levels) - len(unused) - 1:
        raise ModelError(
            f"No row of {response.name!r} has the level {listing(map(repr, unused))}, so Bambi's "
            "thresholds do not match its levels. Build the model after "
            f"`data[{response.name!r}] = data[{response.name!r}].cat.remove_unused_categories()`."
        )


def groups_last(draws: xr.Dataset) -> xr.Dataset:
    """Group effects in the order of Bambi's own `fit`, which its `predict` reads by position."""
    groups = [dim for dim in draws.dims if str(dim).endswith("__factor_dim")]
    return draws.transpose(..., *groups) if groups else draws


def centred_intercepts(model: Any) -> dict[str, Centring]:
    found = {}
    for part in model.backend.distributional_components.values():
        terms = part.component
        if terms.intercept_term and terms.common_terms and model.center_predictors:
            slopes = tuple(term.alias or term.name for term in terms.common_terms.values())
            name = terms.intercept_term.alias or terms.intercept_term.name
            found[name] = Centring(slopes, part.design_matrix_without_intercept.mean(0))
    return found
