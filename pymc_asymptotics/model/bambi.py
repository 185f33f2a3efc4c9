"""Bambi models: their PyMC model, and the intercepts that it holds for centred predictors."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np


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
    """Building sets attributes, so an unbuilt model is built as a copy."""
    if model.backend is None:
        model = copy.copy(model)
        model.build()
    return model


def centred_intercepts(model: Any) -> dict[str, Centring]:
    found = {}
    for part in model.backend.distributional_components.values():
        terms = part.component
        if terms.intercept_term and terms.common_terms and model.center_predictors:
            slopes = tuple(term.alias or term.name for term in terms.common_terms.values())
            name = terms.intercept_term.alias or terms.intercept_term.name
            found[name] = Centring(slopes, part.design_matrix_without_intercept.mean(0))
    return found
