"""Checking approximate posteriors against MCMC."""

from pymc_asymptotics.inference.compare.result import Comparison
from pymc_asymptotics.inference.compare.run import compare

__all__ = ["Comparison", "compare"]
