"""Sick and healthy models from applied fields, with the diagnosis that each should get.

The labels are model-labelled: a language model derived them from the mathematics of each case.
All data are simulated from fixed seeds or made up. The labels follow these conventions:

- Random effects with a learned scale are integrated out first.
- A likelihood that rises towards a finite edge is ``boundary``; towards an infinite one,
  ``separation``.
- ``non_normal`` is judged on PyMC's unconstrained scale, with the Jacobian.
- A healthy case expects nothing and allows nothing.
"""

from . import (
    ecology,
    extremes,
    hierarchical,
    markov,
    pharmacology,
    psychometrics,
    signals,
    survival,
)
from .case import Case

_FIELDS = (survival, pharmacology, psychometrics, markov, ecology, signals, extremes, hierarchical)

CASES = tuple(item for field in _FIELDS for item in vars(field).values() if isinstance(item, Case))

__all__ = ["CASES", "Case"]
