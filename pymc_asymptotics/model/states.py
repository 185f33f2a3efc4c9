"""The joint states of a model's discrete parameters."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.model.families import TRUNCATED, UPPER
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.structure import Structure

MAX_STATES = 4096
ADVICE = "Sum it out with `pm.Mixture` or `pymc_extras.marginalize`, or use `pm.sample`."

type Range = tuple[np.ndarray, np.ndarray]


def _range(structure: Structure, name: str, earlier: Mapping[str, Range]) -> Range | None:
    """The least and greatest value of each element, if these are finite."""
    snapshot, arguments = structure.snapshot, structure.arguments[name]
    family = snapshot.family(name)
    if family == "Bernoulli":
        return np.array(0), np.array(1)
    if family == "Categorical":
        return np.array(0), np.array(structure.context.trace(arguments).outputs[-1].shape[-1] - 1)
    if family == "DiscreteUniform" or family in TRUNCATED:
        limits = arguments[-2:]
    elif family in UPPER:
        limits = [pt.zeros(()), arguments[UPPER[family]]]
    else:
        return None
    # A limit may be another discrete parameter, as when one change point must follow another.
    if not (sources := structure.sources(limits)) <= earlier.keys():
        return None
    point = {snapshot.values[n]: x for n, x in snapshot.start.items()}
    if sources:
        states = _table(snapshot, {source: earlier[source] for source in sorted(sources)})
        point |= {snapshot.values[n]: x for n, x in zip(sorted(sources), states, strict=True)}
    lower, upper = structure.context.program(limits)(*point.values())
    if sources:
        lower, upper = lower.min(0), upper.max(0)
    return (np.where(np.isfinite(lower), lower, 0), upper) if np.isfinite(upper).all() else None


def _table(snapshot: Snapshot, ranges: Mapping[str, Range]) -> list[np.ndarray]:
    flat = [
        [np.broadcast_to(x, snapshot.shapes[name]).ravel().astype(int) for x in limits]
        for name, limits in ranges.items()
    ]
    lower, upper = np.concatenate(flat, axis=1)
    if np.log(upper - lower + 1).sum() > math.log(MAX_STATES + 0.5):
        raise ModelError(
            f"The discrete {listing(map(repr, ranges))} can take more than "
            f"{MAX_STATES:,} joint states, the most that are enumerated. {ADVICE}"
        )
    table = np.array([*itertools.product(*map(range, lower, upper + 1, strict=True))], int)
    pieces = np.split(table, np.cumsum([snapshot.size(name) for name in ranges])[:-1], axis=1)
    return [
        piece.reshape(len(table), *snapshot.shapes[name])
        for name, piece in zip(ranges, pieces, strict=True)
    ]


def enumerate_states(structure: Structure, names: list[str]) -> list[np.ndarray]:
    """For each variable, its value in every joint state, along a first axis."""
    ranges: dict[str, Range] = {}
    for name in names:
        if (limits := _range(structure, name, ranges)) is None:
            raise ModelError(
                f"The discrete variable {name!r} has no fixed, finite range, so its states cannot "
                f"be enumerated. {ADVICE}"
            )
        ranges[name] = limits
    return _table(structure.snapshot, ranges)
