"""Groups of columns of a sparse matrix that one matrix-vector product can reveal together."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_asymptotics.numerics.linalg.segments import entries, pattern_of


def independent_set(rows: np.ndarray, columns: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """A maximal set of nodes with no edge among them, by Luby's rounds.

    Edges are listed in both directions. Low `rank` is preferred, and infinite rank is excluded.
    """
    undecided = np.isfinite(rank)
    rank = rank + np.random.default_rng(0).permutation(len(rank)) / len(rank)
    chosen = np.zeros(len(rank), bool)
    while undecided.any():
        live = undecided[rows] & undecided[columns] & (rows != columns)
        rows, columns = rows[live], columns[live]
        wins = undecided.copy()
        wins[rows[rank[rows] > rank[columns]]] = False
        chosen |= wins
        undecided &= ~wins
        undecided[columns[wins[rows]]] = False
    return chosen


def colour_columns(pattern: sparse.csr_array) -> np.ndarray:
    """A colour for each column, different wherever two columns share a row."""
    size, longest = pattern.shape[1], np.diff(pattern.indptr).max(initial=0)
    if longest <= 1:
        return np.zeros(size, int)
    if 2 * longest > size:
        return np.arange(size)
    rows, columns = entries((pattern.T @ pattern).tocsr())
    reach = np.abs(rows - columns).max()
    if reach < 2 * longest - 1:  # banded
        return np.arange(size) % (reach + 1)
    colours, rank = np.full(size, -1), -np.bincount(rows, minlength=size).astype(float)
    while (left := colours < 0).any():
        colours[independent_set(rows, columns, np.where(left, rank, np.inf))] = colours.max() + 1
    return colours


@dataclass(frozen=True)
class Probes:
    """Products with `vectors` hold the entry at (`rows`, `columns`) at flat position `source`."""

    rows: np.ndarray
    columns: np.ndarray
    source: np.ndarray
    colours: np.ndarray

    @property
    def count(self) -> int:
        return int(self.colours.max(initial=-1)) + 1

    @property
    def vectors(self) -> np.ndarray:
        return (np.arange(self.count)[:, None] == self.colours).astype(float)


def symmetric_probes(pattern: sparse.csr_array) -> Probes:
    """Probes for a symmetric matrix; a few long rows are read from their columns instead."""
    size, degree = pattern.shape[0], np.diff(pattern.indptr)
    rows, columns = entries(pattern)
    hub = degree > 4 * np.median(degree[degree > 0]) + 8 if len(rows) else np.zeros(size, bool)
    ordinary = ~hub[rows] & ~hub[columns]
    colours = colour_columns(pattern_of(rows[ordinary], columns[ordinary], (size, size)))
    colours[~hub] = np.unique(colours[~hub], return_inverse=True)[1]
    colours[hub] = colours[~hub].max(initial=-1) + 1 + np.arange(hub.sum())
    source = np.where(hub[rows], colours[rows] * size + columns, colours[columns] * size + rows)
    return Probes(rows, columns, source, colours)


def jacobian_probes(pattern: sparse.csr_array, full: np.ndarray) -> Probes:
    """Probes for the sparse part of a matrix; the `full` columns take the first colours."""
    rows, columns = entries(pattern)
    is_full = np.isin(np.arange(pattern.shape[1]), full)
    rows, columns = rows[~is_full[columns]], columns[~is_full[columns]]
    colours = np.full(pattern.shape[1], -1)
    colours[full] = np.arange(len(full))
    if len(rows):
        used = np.flatnonzero(np.bincount(columns))
        own = colour_columns(pattern_of(rows, columns, pattern.shape))[used]
        colours[used] = len(full) + np.unique(own, return_inverse=True)[1]
    return Probes(rows, columns, colours[columns] * pattern.shape[0] + rows, colours)
