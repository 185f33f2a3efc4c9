"""The range of a variable."""

from typing import Any

import numpy as np

from pymc_asymptotics.graph.compat import default_transform
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.families import INTERVAL, POSITIVE
from pymc_asymptotics.model.snapshot import Snapshot, typed_like
from pymc_asymptotics.model.structure import Structure


def support_transform(snapshot: Snapshot, name: str) -> Any:
    """The variable's transform; its distribution's default if the user switched that off."""
    return snapshot.transforms[name] or default_transform(snapshot.free[name])


def is_positive(structure: Structure, name: str) -> bool:
    """Whether the variable's support has no negative values, whatever its family."""
    snapshot = structure.snapshot
    transform = support_transform(snapshot, name)
    if (kind := getattr(transform, "name", None)) != INTERVAL:
        return kind in POSITIVE
    far_below = typed_like(snapshot.values[name].zeros_like() - np.inf, snapshot.free[name])
    lower = without_labels([transform.backward(far_below, *snapshot.arguments(name))])
    return bool((structure.context.program(lower)(*snapshot.start.values())[0] >= 0).all())
