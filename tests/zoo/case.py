"""A model together with what a diagnosis of it should say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pymc as pm

Build = Callable[[], pm.Model]


@dataclass(frozen=True)
class Case:
    """A labelled model.

    Attributes
    ----------
    name
        Unique among the cases.
    build
        Returns a fresh model of the same data at every call.
    why
        The mathematical reason for the labels.
    expect
        Kinds that must be reported, each naming at least one of its variables. Empty if healthy.
    allow
        Other kinds that are true or defensible. Any further kind is a false alarm.
    innocent
        Variables that the expected findings must not name.
    """

    name: str
    build: Build
    why: str
    expect: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allow: Sequence[str] = ()
    innocent: Sequence[str] = ()


def case(**labels) -> Callable[[Build], Case]:
    """Turn a function that builds a model into a `Case` of the same name."""
    return lambda build: Case(name=build.__name__, build=build, **labels)
