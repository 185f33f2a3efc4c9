"""Estimated costs, which choose how much of a job is done and never whether it is done."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Estimated from the graph, never timed, so seeded results do not depend on the machine."""

    value: float  # seconds for each point of a batch
    call: float  # seconds for each call
    hessian: float

    @property
    def gradient(self) -> float:
        return 3 * self.value


def afford(seconds: float, each: float, at_least: float, at_most: float) -> int:
    """How many steps that cost `each` fit in `seconds`, within the limits that the job sets."""
    return int(min(max(seconds / (each + 1e-12), at_least), at_most))
