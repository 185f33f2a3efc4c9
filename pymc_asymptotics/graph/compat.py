"""Every use of a private name of PyMC or PyTensor, so that an upgrade has one place to check."""

from typing import Any

from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable


def default_transform(rv: Variable) -> Any:
    return _default_transform(rv.owner.op, rv)


def has_custom_generator(op: Any) -> bool:
    """Whether the Op is a `CustomDist` that draws through the user's `random` function."""
    return hasattr(op, "_random_fn")


def log_density_of(op: Any, value: Variable, *inputs: Variable) -> Variable:
    """The density that a distribution's Op gives `value`, with any inputs in place of its own."""
    return _logprob(op, [value], *inputs)
