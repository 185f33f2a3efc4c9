"""What is irregular about a model, in the form that fits, tests and `diagnose` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

type Kind = Literal[
    "aliasing", "boundary", "growing_dimension", "improper", "integration_error", "misspecified",
    "multimodal", "non_normal", "nonidentified", "nonsmooth", "prior_excludes", "separation",
    "unbounded", "weakly_identified", "no_convergence", "undefined", "failed_refits", "few_groups",
    "interrupted", "not_applicable",
]  # fmt: skip
type Severity = Literal["note", "calibration", "warning"]
type Status = Literal["passed", "failed", "not applicable", "not run"]


@dataclass(frozen=True)
class Finding:
    """One way in which large-sample theory fails for a model.

    Attributes
    ----------
    kind : str
        The class of problem, such as ``"boundary"`` or ``"nonidentified"``.
    variables : tuple of str
        Names of the model variables involved.
    message : str
        What is wrong, naming the elements.
    remedy : str
        What to do about it, in PyMC's terms.
    evidence : mapping
        The numbers behind the verdict.
    severity : {"warning", "calibration", "note"}
        A note needs no action, and is never raised as a warning. ``"calibration"`` marks a doubt
        about a reference distribution, which simulating that distribution removes.
    """

    kind: Kind
    variables: tuple[str, ...]
    message: str
    remedy: str
    evidence: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    severity: Severity = "warning"

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


@dataclass(frozen=True)
class Check:
    """How one check ended, and why if it did not apply or did not run."""

    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""
