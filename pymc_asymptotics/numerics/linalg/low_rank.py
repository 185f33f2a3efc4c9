"""The sum of many scores' squares, from the few values of each observation that span the rest.

An observation depends on the parameters through a few arguments, such as a mean and a scale, so
its scores at all its values lie in a space of that dimension. Random directions reveal the space.
"""

from collections.abc import Callable, Iterable

import numpy as np

from pymc_asymptotics.numerics.linalg.dense import matmul

type Weighted = tuple[np.ndarray, np.ndarray]  # values `(node, observation)`, and their masses
type Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]  # to `(node, direction, observation)`

PROBES = 8
AT_ONCE = 2**20


def summed_squares(scores: Scores, nodes: Iterable[Weighted], directions: np.ndarray) -> np.ndarray:
    """The sum of mass * s s', with s the `scores` at a node along the rows of `directions`."""
    total = np.zeros((len(directions),) * 2)
    for values, masses in nodes:
        step = max(AT_ONCE // max(len(directions) * values.shape[1], 1), 1)
        for start in range(0, len(values), step):
            part = slice(start, start + step)
            weighted = _weighted(scores, values[part], masses[part], directions)
            total += (weighted @ weighted.mT).sum(0)
    return total


def spanned_squares(
    scores: Scores, nodes: Iterable[Weighted], directions: np.ndarray
) -> np.ndarray | None:
    """The same sum; None if an observation has too many arguments."""
    if (roots := spanned_roots(scores, nodes, directions)) is None:
        return None
    full = roots.reshape(len(directions), -1)
    return matmul(full, full.T)


def spanned_roots(
    scores: Scores, nodes: Iterable[Weighted], directions: np.ndarray
) -> np.ndarray | None:
    """`(direction, argument, observation)`: a square root of each observation's part of it."""
    mixtures = np.random.default_rng(0).standard_normal((PROBES, len(directions)))
    probes, squares, kept = mixtures @ directions / np.sqrt(len(directions)), 0.0, None
    for values, masses in nodes:
        new = values, masses, _weighted(scores, values, masses, probes)
        squares = squares + np.einsum("kai,kbi->iab", new[2], new[2], optimize=True)
        kept = _spanning(
            *(new if kept is None else map(np.concatenate, zip(kept, new, strict=True)))
        )
        if len(kept[0]) == PROBES or not np.isfinite(squares).all():
            return None
    if kept is None:
        return None
    values, masses, probed = kept
    inverse = np.linalg.pinv(probed.T, rcond=1e-6)
    spread, axes = np.linalg.eigh(inverse @ squares @ inverse.mT)
    roots = (axes * np.sqrt(np.maximum(spread, 0))[:, None]).T
    full = np.empty((len(directions), *values.shape))
    step = max(4 * AT_ONCE // values.size, 32)
    for start in range(0, len(directions), step):
        weighted = _weighted(scores, values, masses, directions[start : start + step])
        full[start : start + step] = np.einsum("jki,kdi->dji", roots, weighted)
    return full


def _weighted(
    scores: Scores, values: np.ndarray, masses: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    masses = masses[:, None]
    return np.where(masses > 1e-300, scores(values, directions) * np.sqrt(masses), 0)


def _spanning(
    values: np.ndarray, masses: np.ndarray, probed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each observation, the nodes that pivoted Gram-Schmidt picks."""
    left, each = probed.copy(), np.arange(values.shape[1])
    picks: list[np.ndarray] = []
    lengths = np.einsum("kai,kai->ki", left, left)
    floor = 1e-11 * lengths.max(0) + 1e-300
    while len(picks) < PROBES and (not picks or (lengths.max(0) > floor).any()):
        picks.append(best := lengths.argmax(0))
        unit = left[best, :, each].T / np.sqrt(np.maximum(lengths[best, each], floor))
        left -= np.einsum("kai,ai->ki", left, unit)[:, None] * unit
        lengths = np.einsum("kai,kai->ki", left, left)
    at = np.array(picks)
    return values[at, each], masses[at, each], np.take_along_axis(probed, at[:, None], 0)
