"""Scores of the independent units of a likelihood."""

from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, OptionError, warn
from pymc_asymptotics.fitting.covariance.units import (
    blocks_of,
    cluster_numbers,
    data_terms,
    joined,
    rows_of,
    weights_of,
)
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.model.weights import are_counts
from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.linalg.segments import Summer
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.outputs import Outputs

FEW_UNITS = 30
LARGEST_PULL = 2.0  # standard errors; at the estimate, one unit's score has an sd of at most 1/2


def unit_scores(
    problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any = None
) -> np.ndarray:
    """`(direction, unit)`: S with S S' the sum of the squared slopes along `basis`."""
    return counted_scores(problem, x, basis, clusters)[0]


def counted_scores(
    problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """`unit_scores`, and how many equal units each column stands for."""
    latents = bool(problem.density.latents)
    terms = data_terms(problem, () if latents else tuple(problem.data))  # one trace for replicates
    rows = rows_of(problem, terms)
    units = rows if clusters is None else cluster_numbers(terms, rows, clusters)
    counts = _counts(problem, terms) if clusters is None else np.ones(len(rows))
    if latents:
        blocks = blocks_of(problem, terms)
        units = joined(rows, blocks) if clusters is None else units
        scores = _with_latents(problem, terms, x, basis, blocks, units)
        counts[np.isin(units, units[blocks >= 0])] = 1  # copies of a row share its latents
    else:
        scores = terms.slopes((*problem.data.values(), x), basis.T)
    if (size := units.max(initial=-1) + 1) < len(units):
        scores, of_term, counts = Summer(units, size)(scores), counts, np.zeros(size)
        np.maximum.at(counts, units, of_term)
    if (counts == 1).all():
        return scores, counts
    return scores[:, counts > 0] / np.sqrt(counts[counts > 0]), counts[counts > 0]


def _counts(problem: Problem, terms: Outputs) -> np.ndarray:
    """The observations that each term stands for. A sampling weight leaves a row as one."""
    counts = {name: np.ones(shape) for name, shape in terms.shapes.items()}
    for name, weights in weights_of(problem).items():
        counts[name] *= weights if are_counts(weights) else weights != 0
    return np.concatenate([each.ravel() for each in counts.values()])


def _with_latents(
    problem: Problem,
    terms: Outputs,
    x: np.ndarray,
    basis: np.ndarray,
    of_term: np.ndarray,
    units: np.ndarray,
) -> np.ndarray:
    """Each term's score, where the first that reads a block of latents has the whole block's."""
    marginal, shared = problem.marginal, of_term >= 0
    blocks = marginal.conditional.blocks
    used, first, inverse = np.unique(of_term[shared], return_index=True, return_inverse=True)
    if (units[shared][first][inverse] != units[shared]).any():
        raise OptionError(
            "`clusters` must keep observations that share an element of "
            f"{listing(map(repr, problem.density.latents))} in one cluster."
        )

    def block_values(mode: Mode) -> np.ndarray:
        totals = blocks.totals(blocks.program(*mode.data, mode.theta, mode.u))
        totals = totals - blocks.by_latent(np.log(mode.factor.diagonal))
        return totals + marginal.integrator.log_ratios(mode)

    scores = np.zeros((basis.shape[1], len(of_term)))
    if not shared.all():
        u = marginal.mode(x).u[0]
        scores[:, ~shared] = terms.slopes((x, u), basis.T, np.zeros_like(u))[:, ~shared]
    slopes = along(lambda points: marginal.of_modes(points, block_values), x, basis.T, 1e-3)
    scores[:, np.flatnonzero(shared)[first]] = slopes[:, used]
    return scores


def unplaced_potential(problem: Problem, x: np.ndarray, basis: np.ndarray) -> str | None:
    """Why a potential is no unit of its own, though it matches no rows; `basis` is in errors."""
    if not (problem.density.potentials.likelihood and problem.snapshot.observed):
        return None
    terms = data_terms(problem)
    rows = rows_of(problem, terms)
    u = [problem.marginal.mode(x).u[0]] if problem.density.latents else []
    alone, values = terms.split(np.bincount(rows)[rows] == 1), terms(x, *u)
    counted = weights_of(problem)
    for name in problem.density.potentials.likelihood:
        if name in counted or not alone[name].all():
            continue
        slopes = terms.slopes((x, *u), basis.T, *map(np.zeros_like, u))[:, terms.spans[name]]
        pull = np.linalg.norm(slopes.sum(1))
        if pull > LARGEST_PULL and (values[name].size == 1 or (values[name] >= 0).all()):
            return f"the potential {name!r} adds up or corrects rows that cannot be told from it"
    return None


def score_root(problem: Problem, x: np.ndarray, basis: np.ndarray, clusters: Any) -> np.ndarray:
    """R with R R' the sum of the units' squared scores, checked to rest on enough units."""
    if clusters is None and (reason := unplaced_potential(problem, x, basis)):
        raise ModelError(
            f"A sandwich covariance needs each row's whole score, and {reason}. Give it one "
            "element for each observed row, or pass `clusters` as a dict of labels by name."
        )
    scores, counts = counted_scores(problem, x, basis, clusters)
    size, units = len(scores), int(counts.sum())
    if min(units, len(counts)) <= size:
        raise ModelError(
            f"A sandwich covariance needs more independent units than parameters, and "
            f"{', '.join(map(repr, problem.density.data_names))} gives {len(counts)} for {size}. A "
            "time series, a Gaussian process or crossed effects make one unit. Use "
            "`covariance='observed'`."
        )
    if units < FEW_UNITS:
        warn(
            f"The sandwich covariance rests on only {units} independent units, so its standard "
            f"errors are noisy and tend to be too small. It needs about {FEW_UNITS} or more."
        )
    return np.linalg.qr(scores.T, mode="r").T
