"""What is irregular about a model, in the form that fits, tests and `diagnose` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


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
    """

    kind: str
    variables: tuple[str, ...]
    message: str
    remedy: str
    evidence: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"
