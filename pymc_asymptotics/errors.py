"""The package's exceptions and warnings."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pymc_asymptotics.findings import Finding


class AsymptoticsError(Exception):
    """Base of every error that this package raises."""


class ModelError(AsymptoticsError):
    """The model cannot be handled; the message says why."""


class OptionError(AsymptoticsError, ValueError):
    """An argument has a value that cannot be used."""


class HypothesisError(AsymptoticsError, ValueError):
    """A hypothesis cannot be read, or cannot hold in this model."""


class NoMaximumError(AsymptoticsError):
    """The objective has no maximum, or none was reached; `findings` holds the reasons.

    Where only some parameters run to infinity, `fit` is the limit: those at `inf`, and the rest
    with their estimates and errors. Otherwise it is None.
    """

    fit: Any = None

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)


class NotApplicableError(Exception):
    """A check's question does not arise for this model, or another finding has answered it."""


class NotRunError(AsymptoticsError):
    """A check's question arises, but what would answer it could not be computed."""


class AsymptoticsWarning(UserWarning):
    """Base of every warning that this package gives."""


_SILENT = contextvars.ContextVar("silent", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For replications, whose caveats are counted and not repeated. Safe in threads."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


def warn(message: object) -> None:
    """Warn, pointing at the user's own line."""
    if _SILENT.get():
        return
    package = str(Path(__file__).parent)
    warnings.warn(
        str(message), AsymptoticsWarning, skip_file_prefixes=(package, contextlib.__file__)
    )


def warn_of(findings: Iterable[Finding]) -> None:
    """Warn of all but the notes."""
    for finding in findings:
        if finding.severity != "note":
            warn(finding)
