"""Scores of the independent units of a likelihood."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, OptionError, warn
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.model.potentials import summands
from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.linalg.segments import Summer
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.outputs import Outputs

FEW_UNITS = 30


def data_terms(problem: Problem, varying: tuple[str, ...] = ()) -> Outputs:
    """The likelihood's elementwise terms, looking inside a potential's final sum."""
    density, terms = problem.density, {}
    for name in density.data_names:
        term = density.term(name)
        terms[name] = term if name in density.snapshot.observed else summands(term)
    make = partial(problem.joint_outputs, terms, varying)
    return problem.kept(("data terms", varying), terms.values(), make, varying)


def units_of(problem: Problem) -> np.ndarray:
    """A number for each of those terms: its own, or one for all that share a block of latents."""
    own = np.arange(sum(map(math.prod, data_terms(problem).shapes.values())))
    if problem.density.latents and (blocks := problem.marginal.conditional.blocks).count >= 5:
        of_term = np.concatenate([blocks.of_term["density", n] for n in problem.density.data_names])
        if len(of_term) == len(own):
            own = np.where(of_term < blocks.count, of_term, blocks.count + own)
    return np.unique(own, return_inverse=True)[1]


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
    try:
        numbers = pd.factorize(np.concatenate(columns))[0]
    except TypeError as error:
        raise OptionError(f"`clusters` must hold numbers or strings ({error}).") from None
    if (numbers < 0).any():
        raise OptionError(f"`clusters` has a missing label, first at position {numbers.argmin()}.")
    return numbers


def unit_scores(
    problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any = None
) -> np.ndarray:
    """`(direction, unit)`: each unit's slope along each column of `basis`."""
    if problem.density.latents:
        return _block_scores(problem, x, basis, clusters)
    terms = data_terms(problem, tuple(problem.data))  # traced once for all replications
    scores = terms.slopes((*problem.data.values(), x), basis.T)
    if clusters is None:
        return scores
    numbers = cluster_numbers(terms.shapes, clusters)
    return Summer(numbers, numbers.max() + 1)(scores)


def _block_scores(problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any) -> np.ndarray:
    """A unit is a block of latents with all the terms that share them, or a term that has none."""
    marginal, names = problem.marginal, problem.density.data_names
    blocks = marginal.conditional.blocks
    positions = [list(blocks.terms).index(("density", name)) for name in names]
    of_term = np.concatenate([blocks.of_term["density", name] for name in names])
    alone = of_term == blocks.count

    def unit_values(mode: Mode) -> np.ndarray:
        terms = blocks.program(*mode.data, mode.theta, mode.u)
        shared = blocks.totals(terms) - blocks.by_latent(np.log(mode.factor.diagonal))
        shared += marginal.integrator.log_ratios(mode)
        return np.hstack([shared, np.hstack([terms[i] for i in positions])[:, alone]])

    scores = along(lambda points: marginal.of_modes(points, unit_values), x, basis.T, 1e-3)
    if clusters is None:
        return scores[:, np.append(np.isin(np.arange(blocks.count), of_term), alone[alone])]
    shapes = problem.joint_outputs({name: problem.density.term(name) for name in names}).shapes
    numbers, of_block = cluster_numbers(shapes, clusters), np.zeros(blocks.count + 1, int)
    of_block[of_term] = numbers
    if (of_block[of_term] != numbers)[~alone].any():
        raise OptionError(
            "`clusters` must keep observations that share an element of "
            f"{listing(map(repr, problem.density.latents))} in one cluster."
        )
    return Summer(np.append(of_block[:-1], numbers[alone]), numbers.max() + 1)(scores)


def score_root(problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any) -> np.ndarray:
    """R with R R' the sum of the units' squared scores, checked to rest on enough units."""
    scores = unit_scores(problem, x, basis, clusters)
    size, units = scores.shape
    if units <= size:
        raise ModelError(
            f"A sandwich covariance needs more independent units than parameters, and "
            f"{', '.join(map(repr, problem.density.data_names))} gives {units} for {size}. A time "
            "series, a Gaussian process or crossed effects make one unit. Use "
            "`covariance='observed'`."
        )
    if units < FEW_UNITS:
        warn(
            f"The sandwich covariance rests on only {units} independent units, so its standard "
            f"errors are noisy and tend to be too small. It needs about {FEW_UNITS} or more."
        )
    return np.linalg.qr(scores.T, mode="r").T
