"""Where ascents begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.model.density import Density, Target
from pymc_asymptotics.model.faults import blame_terms
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Objective


def natural_start(snapshot: Snapshot, initvals: Mapping[Any, Any] | None) -> dict[str, np.ndarray]:
    """A checked copy of `initvals`, keyed by name."""
    if not isinstance(initvals, Mapping | None):
        raise OptionError(f"`initvals` must be a dict of values by name, not {initvals!r}.")
    natural = {}
    for key, given in (initvals or {}).items():
        if (name := getattr(key, "name", key)) not in snapshot.free:
            raise OptionError(
                f"`initvals` names {name!r}, which is not a free variable. Give values on the "
                f"natural scale for any of {list(snapshot.free)}."
            )
        try:
            value = np.broadcast_to(np.asarray(given, float), snapshot.shapes[name])
        except TypeError, ValueError:
            raise OptionError(
                f"`initvals[{name!r}]` must be numbers of shape {snapshot.shapes[name]}."
            ) from None
        if snapshot.is_discrete(name) and not (np.isfinite(value) & (value == value.round())).all():
            raise OptionError(f"`initvals[{name!r}]` must be whole numbers, as it is discrete.")
        natural[name] = value.astype(snapshot.start[name].dtype)
    return natural


def given_start(density: Density, initvals: Mapping[Any, Any] | None) -> np.ndarray:
    """The model's start, overridden by any natural values."""
    natural = natural_start(density.snapshot, initvals)
    x = density.unconstrain(natural)[0]
    if outside := [name for name in density.owners(~np.isfinite(x)) if name in natural]:
        raise OptionError(
            f"`initvals` for {listing(outside)} must lie strictly inside the support."
        )
    return np.where(np.isfinite(x), x, density.start)


def feasible_start(
    objective: Objective, density: Density, target: Target, x: np.ndarray
) -> np.ndarray | None:
    """`x`, or a point found around it, at which the value and the gradient are finite.

    None if there is none, though every term is finite: then the latents are to blame.
    """

    def usable(point: np.ndarray) -> bool:
        found = objective.gradients(point) if len(point) else [objective.values(point)]
        return all(np.isfinite(each).all() for each in found)

    if usable(x):
        return x
    rng = np.random.default_rng(0)
    count = afford(0.2, objective.cost.value, 8, 200)
    unit = np.where(density.logarithmic, 1.0, np.maximum(np.abs(x), 1.0))
    for spread in (0.1, 1, 3, 10, 100, 1e4):
        reach = np.where(density.logarithmic, min(spread, 3 + np.log(spread)), spread) * unit
        noise = rng.standard_normal((count, len(x))) * rng.random((count, 1))
        noise[::4], noise[1::4] = np.abs(noise[::4]), -np.abs(noise[1::4])
        points = x + reach * noise * (rng.random(noise.shape) < rng.uniform(0.2, 2, (count, 1)))
        values = objective.values(points)
        for index in np.argsort(-values)[:3]:
            if np.isfinite(values[index]) and usable(points[index]):
                return points[index]
    blame_terms(density, target, x)
    return None


def mode_seeds(
    density: Density, width: np.ndarray, mode: np.ndarray, root: np.ndarray, count: int
) -> np.ndarray:
    """Likely places for other modes: mirror images and relabellings, then the prior's bulk."""
    rng, signed = np.random.default_rng(0), ~density.logarithmic
    seeds = [np.where(signed, -mode, mode), 2 * density.start - mode]
    for flip in (1, -1):
        swapped = mode.copy()
        for block in density.parameters.values():
            own = mode[block.span]
            scalar = own * np.where(signed[block.span], 1, flip)
            swapped[block.span] = (
                np.flip(own.reshape(block.shape), -1).ravel() if len(own) > 1 else scalar
            )
        seeds.append(swapped)
    for block in list(density.parameters.values())[:12]:
        if signed[block.span].any():
            seeds.append(mode.copy())
            seeds[-1][block.span] *= np.where(signed[block.span], -1, 1)
    noise = rng.standard_normal((count, len(mode))) * rng.choice([0.3, 1, 1.5], (count, 1))
    random = density.start + noise * width  # by turns as far out as the mode, which may be wrong
    random[1::2] = density.start + noise[1::2] * np.maximum(
        width, signed * np.abs(mode - density.start)
    )
    far = (
        rng.standard_normal((count // 3, root.shape[1]))
        * rng.choice([5, 15, 40], (count // 3, 1))
        @ root.T
    )
    random[2::3] = mode + np.where(signed, far, np.clip(far, -3, 3))
    seeds = list(np.array(seeds)[np.sort(np.unique(seeds, axis=0, return_index=True)[1])])
    mixed = [x for pair in zip(seeds, random, strict=False) for x in pair]
    return np.array([*mixed, *random[len(seeds) :]])[:count]
