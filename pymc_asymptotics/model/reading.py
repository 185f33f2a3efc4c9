"""From whatever a user passes as a model to a PyMC model and its snapshot."""

from typing import Any

import pymc as pm

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.model.bambi import built, centred_intercepts, is_bambi, rows_of
from pymc_asymptotics.model.formula import detached
from pymc_asymptotics.model.snapshot import Snapshot


def snapshot_of(model: Any) -> Snapshot:
    if is_bambi(model):
        model = built(model)
        snapshot = Snapshot(model.backend.model, centred_intercepts(model))
        snapshot.frame = rows_of(model)
        snapshot.formula = detached(model, snapshot.frame)
        return snapshot
    return Snapshot(pymc_model(model))


def pymc_model(model: Any) -> Any:
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise ModelError("No model was given. Pass one, or call this inside `with model:`.")
    if is_bambi(model):
        return built(model).backend.model
    if not hasattr(model, "free_RVs"):
        hint = " A hypothesis or target comes first, and the model second." * isinstance(model, str)
        raise ModelError(f"Expected a PyMC or Bambi model, not {type(model).__name__}.{hint}")
    return model
