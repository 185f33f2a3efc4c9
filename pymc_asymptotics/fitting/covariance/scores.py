"""Scores of the independent units of a likelihood."""

from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.fitting.covariance.units import (
    blocks_of,
    by_row,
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
    units = Units(problem, clusters)
    return units.scores(x, basis), units.counts[units.counts > 0]


class Units:
    """`of_term` numbers each term's unit, and `rows` what its unit would be without clusters."""

    def __init__(self, problem: Problem, clusters: Any) -> None:
        self.problem, latents = problem, bool(problem.density.latents)
        # One trace serves all replicates.
        self.terms = terms = data_terms(problem, () if latents else tuple(problem.data))
        rows = rows_of(problem, terms)
        self.blocks = blocks_of(problem, terms) if latents else None
        self.rows = rows if self.blocks is None else joined(rows, self.blocks)
        self.of_term = (
            self.rows
            if clusters is None
            else cluster_numbers(terms, rows, by_row(problem.snapshot.frame, clusters))
        )
        counts = _counts(problem, terms) if clusters is None else np.ones(len(rows))
        if self.blocks is not None:  # copies of a row share its latents
            counts[np.isin(self.of_term, self.of_term[self.blocks >= 0])] = 1
        self.counts = np.zeros(self.of_term.max(initial=-1) + 1)
        np.maximum.at(self.counts, self.of_term, counts)

    def term_scores(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        if self.blocks is None:
            return self.terms.slopes((*self.problem.data.values(), x), basis.T)
        return _with_latents(self.problem, self.terms, x, basis, self.blocks, self.of_term)

    def scores(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """One copy's score times the root of the count, for the units that have any copies."""
        scores, counts = (
            Summer(self.of_term, len(self.counts))(self.term_scores(x, basis)),
            self.counts,
        )
        return (
            scores if (counts == 1).all() else scores[:, counts > 0] / np.sqrt(counts[counts > 0])
        )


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
    # Beside an edge, a standard error is thousands of units of a scale's logarithm.
    lengths = np.abs(basis[problem.space.logarithmic]).max(0, initial=10)[:, None] / 10
    ways = basis.T / lengths
    slopes = lengths * along(lambda points: marginal.of_modes(points, block_values), x, ways, 1e-3)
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
