"""Numbers and names as they appear in sentences."""

from collections.abc import Iterable, Sequence

import numpy as np

DIGITS = 4


def format_number(value: float, digits: int = DIGITS) -> str:
    """Write a number to `digits` significant digits, with no exponent at everyday sizes."""
    if np.isnan(value):
        return "NaN"
    if value == 0:
        return "0"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def listing(names: Iterable[object], most: int = 6) -> str:
    """Names for a sentence: "a, b and c", or "a, b and 40 more"."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


MAX_DIGITS = 10


def digits_to_tell_apart(numbers: Sequence[float]) -> int:
    """Keep close numbers far from zero from printing as one number twice."""

    def distinct(digits: int) -> int:
        return len({format_number(number, digits) for number in numbers})

    return max(range(DIGITS, MAX_DIGITS + 1), key=distinct)
