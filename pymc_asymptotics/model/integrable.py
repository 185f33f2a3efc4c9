"""Which latents Laplace's method need not integrate out, and which it cannot."""

from collections.abc import Sequence

from pymc_asymptotics.graph.sparsity.cut import op_name
from pymc_asymptotics.model.structure import Structure

KINKED = {"Laplace", "AsymmetricLaplace", "Triangular"}


def ignorable(structure: Structure, latent: Sequence[str]) -> list[str]:
    """Missing responses that Laplace's method would not integrate exactly; dropping them does."""
    snapshot = structure.snapshot
    return [
        name
        for name in latent
        if structure.is_imputed(name)
        and not structure.has_children(name)
        and snapshot.family(name) not in ("Normal", "PartialObserved")
    ]


def obstacle(structure: Structure, latent: Sequence[str]) -> str | None:
    """Why Laplace's method cannot integrate these variables out, if it cannot."""
    snapshot = structure.snapshot
    for name in latent:
        children = [child for child in snapshot.rvs if name in structure.parents[child]]
        for owner in (name, *children):
            if snapshot.family(owner) in KINKED:
                return f"the density of {owner!r} has a kink, where curvature means nothing"
        for scale in snapshot.free:
            local = scale != name and snapshot.size(scale) == snapshot.size(name) >= 3
            if (
                local
                and snapshot.family(scale).startswith("Half")
                and _scales(structure, scale, name)
            ):
                return f"each element of {name!r} has its own scale in {scale!r}, as in a horseshoe"
    return None


def _scales(structure: Structure, scale: str, name: str) -> bool:
    products = (node.outputs for node in structure.nodes if op_name(node) == "Mul")
    return scale in structure.parents[name] or any(
        {scale, name} <= structure.sources(product) for product in products
    )
