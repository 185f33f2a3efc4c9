"""Where a model's structure rules out a second maximum, and where it invites one.

A likelihood is log-concave in the coefficients of a linear predictor for the families and links
below (Wedderburn, 1976; Pratt, 1981), and stays so when normal latents are integrated out
(Prekopa, 1973). What is left to search is the scales.
"""

import math
from collections.abc import Collection

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph import compat
from pymc_asymptotics.graph.compat import op_name, value_inputs
from pymc_asymptotics.graph.sparsity.cut import is_linear
from pymc_asymptotics.graph.sums import number
from pymc_asymptotics.model import families
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.numerics.optimize.starts import CONCAVE, NONLINEAR, OSCILLATING, SCALE


def search_kinds(structure: Structure, latent: Collection[str], priors: bool) -> dict[str, int]:
    """What each variable may hide, in the likelihood or, with `priors`, in the posterior."""
    snapshot, sources = structure.snapshot, structure.sources
    modelled = [*snapshot.observed, *latent]
    locations: dict[str, Variable] = {}
    scales, nonlinear = set[str](), set[str]()
    for name, graph in snapshot.potentials.items():
        (scales if _is_normal_prior(structure, graph, latent) else nonlinear).update(
            structure.parents[name]
        )
    scales -= set(latent)
    for name in modelled:
        family, arguments = snapshot.whole_family(name), list(structure.arguments[name])
        if family in families.LOG_CONCAVE:
            locations[name] = arguments.pop(families.LOG_CONCAVE[family][0])
        elif name in latent and family not in families.CORRELATED | families.IMPROPER:
            if not _is_normal_prior(structure, snapshot.log_densities[name], latent):
                nonlinear |= structure.continuous
        elif name not in latent and not (
            family in families.UNIMODAL and _has_one_link(structure, name, latent)
        ):
            nonlinear |= structure.parents[name]
        scales |= sources(arguments)
    scales |= multipliers(structure, latent)
    forms = _forms(structure, structure.continuous - scales | set(latent))
    for name, location in locations.items():
        own, links = sources([location]), families.LOG_CONCAVE[snapshot.whole_family(name)][1:]
        # A mean that also sets the noise has no coefficients left, and so has no form.
        if forms.get(location) not in links and not (name in latent and own <= scales):
            nonlinear |= own
    nonlinear -= _only_scaling(structure, latent) & multipliers(structure, latent)
    waves = sources(
        [v for n in structure.nodes if op_name(n) in compat.OSCILLATING for v in n.inputs]
    )
    kinds = {name: SCALE if name in scales else CONCAVE for name in structure.continuous}
    for name in kinds.keys() - latent if priors else ():
        if snapshot.family(name) not in families.CONCAVE_PRIORS or snapshot.transforms[name]:
            kinds[name] = SCALE
        kinds |= dict.fromkeys(structure.parents[name], SCALE)
    return (
        kinds | dict.fromkeys(nonlinear, NONLINEAR) | dict.fromkeys(nonlinear & waves, OSCILLATING)
    )


def _only_scaling(structure: Structure, latent: Collection[str]) -> set[str]:
    """Those that appear only as `tau * z`, and so would be a prior's scale if written centred."""
    names, others = dict(structure.names), set[str]()
    for node in structure.nodes:
        own = {names[v] for v in value_inputs(node) if v in names}
        if op_name(node) in compat.SELECTING and node.inputs[0] in names:
            names[node.outputs[0]] = names[node.inputs[0]]
        elif not (op_name(node) == "Mul" and len(own) == 2 and len(own - set(latent)) == 1):
            others |= own
    others |= {names[v] for graphs in structure.arguments.values() for v in graphs if v in names}
    positive = {n for n in structure.continuous if structure.snapshot.transforms[n] is not None}
    return positive - others - set(latent)


def _is_normal_prior(structure: Structure, term: Variable, latent: Collection[str]) -> bool:
    """Whether a density written by hand is quadratic in latents, with parameters of its own."""
    snapshot = structure.snapshot
    seen = set().union(*(structure.parents[name] for name in snapshot.observed))
    if not seen or not (structure.sources([term]) - set(latent)).isdisjoint(seen):
        return False
    degrees = {snapshot.values[name]: 1.0 for name in latent}
    for node in toposort([term]):
        if varying := [v for v in value_inputs(node) if v in degrees]:
            name, own = op_name(node), [degrees[v] for v in varying]
            if is_linear(node, varying) or (name == "CheckParameterValue" and len(own) == 1):
                degree = max(own)
            elif name == "Sqr" or (name == "Pow" and number(node.inputs[1]) == 2):
                degree = 2 * own[0]
            else:
                degree = sum(own) if name in compat.PRODUCTS else math.inf
            degrees |= dict.fromkeys(node.outputs, degree)
    return degrees.get(term) == 2


def _has_one_link(structure: Structure, name: str, latent: Collection[str]) -> bool:
    """Whether a variable reads just one linear predictor, through a usual link."""
    snapshot, scales = structure.snapshot, multipliers(structure, latent)
    signed = {n for n in structure.continuous - scales if snapshot.support_transform(n) is None}
    forms = _forms(structure, signed)
    bends = {
        (op_name(node), v)
        for node in toposort(structure.arguments[name])
        for v in value_inputs(node)
        if forms.get(v) == "affine" and forms.get(node.outputs[0]) != "affine"
    }
    return len(bends) == 1 and ("affine", bends.pop()[0]) in compat.LINKS


def multipliers(structure: Structure, latent: Collection[str]) -> set[str]:
    """The variables by which a latent is multiplied."""
    found, sources = set(), structure.sources
    for node in structure.nodes:
        if op_name(node) in compat.MULTIPLYING and not sources(node.inputs).isdisjoint(latent):
            found |= sources([v for v in node.inputs if sources([v]).isdisjoint(latent)])
    return found


def _forms(structure: Structure, coefficients: set[str]) -> dict[Variable, str]:
    """Each variable as a function of them: "affine", the "exp" or a "cdf" of that, or "other"."""
    forms = {structure.snapshot.values[name]: "affine" for name in coefficients}
    for node in structure.nodes:
        if not (varying := [v for v in value_inputs(node) if v in forms]):
            continue
        name, own = op_name(node), {forms[v] for v in varying}
        form = own.pop() if len(own) == 1 else "other"
        if not (
            is_linear(node, varying) if form == "affine" else name in compat.KEEPS.get(form, ())
        ):
            form = compat.LINKS.get((form, name), "other")
        forms |= dict.fromkeys(node.outputs, form)
    return forms
