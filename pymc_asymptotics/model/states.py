"""The joint states of a model's discrete parameters."""

import itertools
import math

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.model.labels import listing
from pymc_asymptotics.model.latents import Structure

MAX_STATES = 4096


def _range(structure: Structure, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and greatest value of each element, if these are fixed and finite."""
    family = structure.snapshot.family(name)
    arguments = structure.context.trace(structure.arguments[name]).outputs
    if family in ("Bernoulli", "Categorical"):
        return np.array(0), np.array(1 if family == "Bernoulli" else arguments[-1].shape[-1] - 1)
    upper = {"Binomial": -2, "BetaBinomial": -3, "HyperGeometric": -1, "DiscreteUniform": -1}.get(
        family
    )
    upper = -1 if family.startswith("Truncated") else upper
    if (
        upper is None
        or not arguments[upper].constant
        or not np.isfinite(arguments[upper].data).all()
    ):
        return None
    if family == "DiscreteUniform" or family.startswith("Truncated"):
        lower = (
            np.where(np.isfinite(arguments[-2].data), arguments[-2].data, 0)
            if arguments[-2].constant
            else None
        )
        return None if lower is None else (lower, arguments[upper].data)
    return np.array(0), arguments[upper].data


def enumerate_states(structure: Structure, names: list[str]) -> list[np.ndarray]:
    """For each variable, its value in every joint state, along a first axis."""
    snapshot, ranges = structure.snapshot, []
    advice = "Sum it out with `pm.Mixture` or `pymc_extras.marginalize`, or use `pm.sample`."
    for name in names:
        if (limits := _range(structure, name)) is None:
            raise ModelError(
                f"The discrete variable {name!r} has no fixed, finite range, so its states cannot "
                f"be enumerated. {advice}"
            )
        ranges.append(
            [np.broadcast_to(x, snapshot.shapes[name]).ravel().astype(int) for x in limits]
        )
    lower, upper = np.concatenate(ranges, axis=1)
    if np.log(upper - lower + 1).sum() > math.log(MAX_STATES + 0.5):
        raise ModelError(
            f"The discrete {listing([repr(name) for name in names])} can take more than "
            f"{MAX_STATES:,} joint states, the most that are enumerated. {advice}"
        )
    table = np.array([*itertools.product(*map(range, lower, upper + 1))], int)
    pieces = np.split(table, np.cumsum([snapshot.size(name) for name in names])[:-1], axis=1)
    return [
        piece.reshape(len(table), *snapshot.shapes[n])
        for n, piece in zip(names, pieces, strict=True)
    ]
