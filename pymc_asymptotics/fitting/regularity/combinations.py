"""Words for the combinations of parameters that a ridge leaves alone."""

import numpy as np

from pymc_asymptotics.display.words import listing

MOST_TERMS = 4  # of a combination that only holds nearby, beyond which it is no help to read


def identified(names: list[str], ways: np.ndarray, at: np.ndarray) -> str:
    """`ways` has the flat directions as rows. Sums are tried, then products, then squares."""
    count = len(names) - int(np.linalg.matrix_rank(ways / np.abs(ways).max(0), 1e-6))
    if not count:
        return f"the data say nothing about {'it' if len(names) == 1 else 'them'}"
    forms = [(_null_rows(ways), _sum)]
    if at.all():
        forms += [(_null_rows(ways / at), _product), (_null_rows(ways * at), _squares)]
    tidy = [(rows, words) for rows, words in forms if _is_tidy(rows)]
    rows, words = (tidy or forms)[0]
    if not tidy and (count > 1 or len(names) > MOST_TERMS):
        return "the data fix only combinations of them"
    phrases = [words([(n, c) for n, c in zip(names, row, strict=True) if c]) for row in rows]
    hedge = "" if tidy else "near the estimate, "
    return f"{hedge}only {listing(phrases, 4)} {'is' if len(phrases) == 1 else 'are'} identified"


def _is_tidy(rows: np.ndarray) -> bool:
    """Small whole or half numbers are no accident of the point at which they were found."""
    halves = np.round(2 * rows) / 2
    return bool(np.allclose(rows, halves, rtol=1e-3, atol=0) and np.abs(rows).max(initial=0) < 5)


def _size(coefficient: float, pattern: str) -> str:
    return "" if np.isclose(abs(coefficient), 1, atol=1e-3) else pattern.format(abs(coefficient))


def _sum(terms: list[tuple[str, float]]) -> str:
    return "".join(f" {'+' if c > 0 else '-'} {_size(c, '{:.3g} * ')}{n}" for n, c in terms)[3:]


def _product(terms: list[tuple[str, float]]) -> str:
    return "".join(f" {'*' if c > 0 else '/'} {n}{_size(c, '**{:.3g}')}" for n, c in terms)[3:]


def _squares(terms: list[tuple[str, float]]) -> str:
    return _sum([(f"{name}**2", c) for name, c in terms])


def _null_rows(ways: np.ndarray) -> np.ndarray:
    """A sparse basis of the vectors orthogonal to `ways`, each with 1 as its first entry."""
    units = np.abs(ways).max(0) + 1e-300
    reduced = ways / units
    pivots: list[int] = []
    for column in range(reduced.shape[1]):
        rest = np.abs(reduced[len(pivots) :, column])
        if rest.size and rest.max() > 1e-5:
            row = len(pivots)
            reduced[[row, row + rest.argmax()]] = reduced[[row + rest.argmax(), row]]
            pivot = reduced[row] / reduced[row, column]
            reduced -= np.outer(reduced[:, column], pivot)
            reduced[row] = pivot
            pivots.append(column)
    others = np.setdiff1d(np.arange(reduced.shape[1]), pivots)
    rows = np.eye(reduced.shape[1])[others]
    rows[:, pivots] = -reduced[: len(pivots), others].T
    rows = np.where(np.abs(rows) > 1e-5, rows, 0) / units
    return rows / rows[np.arange(len(rows)), (rows != 0).argmax(1), None]
