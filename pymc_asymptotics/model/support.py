"""The range of a variable."""

from typing import Any

from pymc_asymptotics.graph.compat import default_transform
from pymc_asymptotics.model.snapshot import Snapshot


def support_transform(snapshot: Snapshot, name: str) -> Any:
    """The variable's transform; its distribution's default if the user switched that off."""
    rv = snapshot.free[name]
    return snapshot.transforms[name] or default_transform(rv)
