"""Which latents Laplace's method need not integrate out, and which it cannot."""

from collections.abc import Sequence

import pytensor.tensor as pt

from pymc_asymptotics.graph.rebuild import is_labelled
from pymc_asymptotics.model.families import INTERVAL, KINKED, LOCATION_SCALE, PARTIAL, POSITIVE
from pymc_asymptotics.model.latents import Effect
from pymc_asymptotics.model.snapshot import family_of
from pymc_asymptotics.model.structure import Structure

FEWEST_LOCAL_SCALES = 3  # one or two variances are variance components, however they are stored


def ignorable(structure: Structure, latent: Sequence[str]) -> list[str]:
    """Missing responses that Laplace's method would not integrate exactly; dropping them does."""
    return [
        name
        for name in latent
        if structure.is_imputed(name)
        and not structure.children(name)
        and _is_dropped(structure, name, latent)
    ]


def _is_dropped(structure: Structure, name: str, latent: Sequence[str]) -> bool:
    snapshot = structure.snapshot
    if snapshot.family(name) == PARTIAL:  # a part of a draw tells about the rest of it
        return snapshot.missing_rows(name) is not None
    if snapshot.family(name) == "Normal":  # a scale that reads latents would pull at their mode
        return not structure.sources(structure.arguments[name][-1:]).isdisjoint(latent)
    return True


def obstacle(structure: Structure, latent: Sequence[str]) -> str | None:
    """Why Laplace's method cannot integrate these variables out, if it cannot."""
    snapshot = structure.snapshot
    for name in latent:
        for owner in (name, *structure.children(name)):
            if owner in snapshot.rvs and family_of(snapshot.unmasked(owner)) in KINKED:
                return f"the density of {owner!r} has a kink, where curvature means nothing"
        for scale in _local_scales(Effect(structure, name)):
            # A latent on the whole line, such as a log-volatility, keeps its scales away from zero.
            if scale not in latent or _is_positive(structure, scale):
                return f"each element of {name!r} has its own scale in {scale!r}, as in a horseshoe"
    return None


def _local_scales(effect: Effect) -> list[str]:
    """Variables with a scale for each element, which the data see only through the effect."""
    structure, snapshot = effect.structure, effect.snapshot
    local = {n for n in structure.continuous if snapshot.size(n) == effect.size} - {effect.name}
    if effect.size < FEWEST_LOCAL_SCALES or not (local := local - effect.read_directly):
        return []
    first = -1 if snapshot.family(effect.name) in LOCATION_SCALE else 0
    spread = structure.sources(structure.arguments[effect.name][first:])
    # In slope * (ability - difficulty) the data see the slope through the ability as well.
    own = {effect.name, *effect.multipliers}
    alone = (node for node in effect.path if structure.sources(node.inputs) <= own)
    return sorted((local & spread).union(*(effect.scales(node, local) for node in alone)))


def _is_positive(structure: Structure, name: str) -> bool:
    """Whether the variable's support has no negative values, whatever its family."""
    transform = structure.snapshot.support_transform(name)
    if (kind := getattr(transform, "name", None)) != INTERVAL:
        return kind in POSITIVE
    if is_labelled(structure.snapshot.free[name]):
        return bool((transform.lower.data >= 0).all())
    lower, _ = transform.args_fn(*structure.snapshot.arguments(name))
    return lower is not None and bool(structure.uniform(pt.ge(lower, 0)))
