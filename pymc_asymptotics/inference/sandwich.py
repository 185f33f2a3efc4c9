"""Scores of the independent units of a likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import ModelError, OptionError, warn
from pymc_asymptotics.graph.cut import op_name
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.numerics.segments import Summer
from pymc_asymptotics.objectives.mapping import Outputs

FEW_UNITS = 30


def data_terms(problem: Problem) -> Outputs:
    """The likelihood's elementwise terms, looking inside a potential's final sum."""
    density, terms = problem.density, {}
    for name in density.data_names:
        term: Variable = density.term(name)
        while name not in density.snapshot.observed and term.owner and op_name(term.owner) == "Sum":
            term = term.owner.inputs[0]
        terms[name] = term
    return problem.outputs(terms)


def cluster_numbers(shapes: Mapping[str, tuple[int, ...]], clusters: Any) -> np.ndarray:
    """A cluster's number for each term, from labels for all observed variables or for each."""
    columns = []
    for name, shape in shapes.items():
        if isinstance(clusters, Mapping) and name not in clusters:
            raise OptionError(f"`clusters` has no labels for {name!r}.")
        labels = np.asarray(clusters[name] if isinstance(clusters, Mapping) else clusters, object)
        if not labels.ndim or labels.shape != shape[: labels.ndim]:
            raise OptionError(
                f"`clusters` needs a label for each observation of {name!r}, so shape {shape}, "
                f"not {labels.shape}. With several observed variables, pass a dict by name."
            )
        padded = labels.reshape(labels.shape + (1,) * (len(shape) - labels.ndim))
        columns.append(np.broadcast_to(padded, shape).ravel())
    numbers = pd.factorize(np.concatenate(columns))[0]
    if (numbers < 0).any():
        raise OptionError(f"`clusters` has a missing label, first at position {numbers.argmin()}.")
    return numbers


def unit_scores(
    problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any = None
) -> np.ndarray:
    """`(direction, unit)`: each unit's slope along each column of `basis`."""
    terms = data_terms(problem)
    scores = terms.slopes((x,), basis.T)
    if clusters is None:
        return scores
    numbers = cluster_numbers(terms.shapes, clusters)
    return Summer(numbers, numbers.max() + 1)(scores)


def score_root(problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any) -> np.ndarray:
    """R with R R' the sum of the units' squared scores, checked to rest on enough units."""
    scores = unit_scores(problem, x, basis, clusters)
    size, units = scores.shape
    if units <= size:
        raise ModelError(
            f"A sandwich covariance needs more independent units than parameters, and "
            f"{', '.join(map(repr, problem.density.data_names))} gives {units} for {size}. A time "
            "series or a Gaussian process is one unit. Use `covariance='observed'`."
        )
    if units < FEW_UNITS:
        warn(
            f"The sandwich covariance rests on only {units} independent units, so its standard "
            f"errors are noisy and tend to be too small. It needs about {FEW_UNITS} or more."
        )
    return np.linalg.qr(scores.T, mode="r").T
