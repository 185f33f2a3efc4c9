"""Likelihood-ratio, Wald and score tests, and profile intervals."""

from pymc_asymptotics.inference.hypotheses.api import hypothesis, lr_test, score_test, wald_test
from pymc_asymptotics.inference.hypotheses.profile import profile
from pymc_asymptotics.inference.hypotheses.results import Hypothesis, HypothesisTest, Profile

__all__ = [
    "Hypothesis",
    "HypothesisTest",
    "Profile",
    "hypothesis",
    "lr_test",
    "profile",
    "score_test",
    "wald_test",
]
