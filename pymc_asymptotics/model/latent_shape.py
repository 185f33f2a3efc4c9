"""What a model's structure says about the shape of the latents' conditional density."""

import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.rebuild import generators
from pymc_asymptotics.model import families
from pymc_asymptotics.model.concavity import search_kinds
from pymc_asymptotics.model.density import Density
from pymc_asymptotics.numerics.optimize.starts import CONCAVE


def surely_log_concave(density: Density) -> bool:
    kinds = search_kinds(density.structure, [*density.latents], False)
    return all(kinds[name] == CONCAVE for name in density.latents)


def has_rugged_prior(density: Density) -> bool:
    """Whether a latent's own density has heavy tails or may have several modes."""
    rugged = families.HEAVY_TAILED | families.MIXTURES
    return any(density.snapshot.family(name) in rugged for name in density.latents)


def has_bounded_latents(density: Density) -> bool:
    """On the unconstrained scale, these have tails that fall as slowly as a shape is small."""
    return any(density.snapshot.support_transform(name) is not None for name in density.latents)


def anchors(density: Density) -> list[Variable]:
    """The latents with each mixture at the centre of one component after another."""
    centres = {name: _component_centres(density, name) for name in density.latents}
    found = []
    for k in range(max(map(len, centres.values()))):
        pieces = [own[k % len(own)] if own else density.raw(name) for name, own in centres.items()]
        found.append(pt.concatenate([piece.ravel() for piece in pieces]))
    return found


def _component_centres(density: Density, name: str) -> list[Variable]:
    snapshot = density.snapshot
    if snapshot.family(name) not in families.MIXTURES:
        return []
    _, weights, *components = snapshot.arguments(name)
    shape, stacked = snapshot.shapes[name], len(components) == 1
    size = shape[: len(shape) - components[0].owner.op.ndim_supp]
    count = density.structure.context.trace([weights]).outputs[0].shape[-1]
    try:
        centres = [
            support_point(change_dist_size(x, size + (count,) * stacked)) for x in components
        ]
    except NotImplementedError, ValueError:
        return []
    if generators(centres):  # no centre is known but a random draw
        return []
    if stacked:
        centres = [centres[0][(*[slice(None)] * len(size), k)] for k in range(count)]
    return density.express([density.unconstrained(name, centre) for centre in centres])
