"""Checks on the arguments that the public functions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_asymptotics.errors import OptionError

type RandomSeed = int | np.random.Generator | None


def one_of(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise OptionError(f"`{name}` must be one of {list(choices)}, not {value!r}.")


def flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"`{name}` must be True or False, not {value!r}.")


def count(name: str, value: Any, least: int = 1) -> int:
    whole = isinstance(value, int | float | np.number) and float(value).is_integer()
    if isinstance(value, bool) or not whole or value < least:
        raise OptionError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def probability(name: str, value: Any) -> float:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise OptionError(f"`{name}` must lie between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    if not (isinstance(value, float | np.floating) and low <= value <= high):
        raise OptionError(f"`{name}` must be a number from {low} to {high}, not {value!r}.")
    return float(value)


def generator(random_seed: RandomSeed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"`random_seed` must be a non-negative integer or a Generator, not {random_seed!r}."
        ) from error


def names(name: str, value: Any, known: Sequence[str]) -> list[str]:
    """Variable names, from one name, one model variable, or a list of either."""
    items = [value] if isinstance(value, str) or hasattr(value, "owner") else value
    try:
        found = [getattr(item, "name", item) for item in items]
    except TypeError:
        raise OptionError(f"`{name}` must be a list of names, not {value!r}.") from None
    if unknown := [item for item in found if not isinstance(item, str) or item not in known]:
        raise OptionError(f"`{name}` names {unknown}; the choices are {list(known)}.")
    return list(dict.fromkeys(found))


def jobs(n_jobs: Any) -> None:
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, int | np.integer | None) or n_jobs == 0:
        raise OptionError(f"`n_jobs` must be a number of processes, or -1 for all, not {n_jobs!r}.")


def sizes(values: Any) -> list[int]:
    """Sample sizes, increasing and without repeats."""
    found = sorted({count("sizes", value) for value in np.atleast_1d(np.asarray(values, object))})
    if not found:
        raise OptionError("`sizes` must list at least one sample size.")
    return found
