"""Whether each `pm.Potential` is a constraint, part of the likelihood or part of the prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.graph.compat import NEVER_NARROWS, op_name, value_inputs
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.snapshot import Snapshot


@dataclass(frozen=True)
class PotentialRoles:
    """`ambiguous` potentials are also in `likelihood`, for callers that may assume so."""

    constraints: tuple[str, ...]
    likelihood: tuple[str, ...]
    prior: tuple[str, ...]
    ambiguous: tuple[str, ...]

    @property
    def declared(self) -> tuple[str, ...] | None:
        """The `prior_potentials` that would give these roles again."""
        return None if self.ambiguous else self.prior

    def require_settled(self) -> None:
        if self.ambiguous:
            raise ModelError(
                f"The potential {listing(map(repr, self.ambiguous))} could be part "
                "of the likelihood or of the prior. Say which with `pma.wrap(model, "
                f"prior_potentials={list(self.ambiguous)})`, or `prior_potentials=[]` for "
                "likelihood."
            )


def _only_takes(variable: Variable, allowed: tuple[float, ...]) -> bool:
    if isinstance(variable, Constant):
        return bool(np.isin(variable.data, allowed).all())
    if variable.type.dtype == "bool":
        return allowed == (0, 1)
    if variable.owner is None:
        return False
    name, inputs = op_name(variable.owner), value_inputs(variable.owner)
    if name == "Log" and allowed != (0, 1):
        return _only_takes(inputs[0], (0, 1))
    if name in NEVER_NARROWS or name == "Second":
        return _only_takes(inputs[0], allowed)
    combines = name in (("Mul", "Prod") if allowed == (0, 1) else ("Add", "Sum"))
    if combines or name == "Switch":
        return all(_only_takes(each, allowed) for each in inputs[name == "Switch" :])
    return False


def potential_roles(snapshot: Snapshot, prior: Sequence[str] | None) -> PotentialRoles:
    graphs = dict(
        zip(snapshot.potentials, without_labels(list(snapshot.potentials.values())), strict=True)
    )
    if unknown := [name for name in prior or () if name not in graphs]:
        raise OptionError(f"`prior_potentials` names {unknown}; the model has {list(graphs)}.")
    constraints = tuple(name for name, g in graphs.items() if _only_takes(g, (0, -np.inf)))
    rest = [name for name in graphs if name not in constraints]
    likelihood = tuple(name for name in rest if name not in (prior or ()))
    free = {snapshot.values[name] for name in snapshot.free}
    varying = tuple(name for name in likelihood if free.intersection(ancestors([graphs[name]])))
    settled = prior is not None or (len(varying) == 1 and not snapshot.observed)
    priors = tuple(name for name in rest if name not in likelihood)
    return PotentialRoles(constraints, likelihood, priors, () if settled else varying)
