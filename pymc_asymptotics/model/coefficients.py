"""Which parameters enter a linear predictor, as opposed to setting a scale or a shape."""

from collections.abc import Collection

from pymc_asymptotics.graph.compat import EXPONENTIALS, op_name
from pymc_asymptotics.model import families
from pymc_asymptotics.model.concavity import multipliers, search_kinds
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.numerics.optimize.starts import CONCAVE


def coefficients_of(structure: Structure, latent: Collection[str]) -> tuple[str, ...]:
    """Those in which a known family's location is linear, and else those on the whole line."""
    snapshot, sources = structure.snapshot, structure.sources
    kinds, scales = search_kinds(structure, latent, False), multipliers(structure, latent)
    for name in (*snapshot.observed, *latent):
        arguments = structure.arguments[name]
        if snapshot.whole_family(name) in families.LOCATION_SCALE | families.NORMAL:
            scales |= sources([*arguments[:-2], arguments[-1]])
        elif name in latent:
            scales |= sources(arguments)
    read = sources(structure.likelihood).union(*(structure.parents[name] for name in latent))
    found = [
        name
        for name in snapshot.free
        if name in structure.continuous & read - scales - set(latent)
        and _is_linear(structure, name, kinds[name])
    ]
    # A number that is exponentiated on its own, beside a predictor, is the log of a scale.
    linked = [sources(n.inputs) for n in structure.nodes if op_name(n) in EXPONENTIALS]
    kept = [n for n in found if kinds[n] == CONCAVE or {n} not in linked or snapshot.size(n) > 1]
    return tuple(kept or found)


def _is_linear(structure: Structure, name: str, kind: int) -> bool:
    transform = structure.snapshot.support_transform(name)
    if transform is None or (chart := getattr(transform, "name", "")) == families.ZERO_SUM:
        return True
    return kind == CONCAVE and chart in {*families.POSITIVE, families.INTERVAL, families.ORDERED}
