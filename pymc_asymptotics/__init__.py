"""Modes, Laplace approximations and classical tests for PyMC models."""

from importlib.metadata import version

from pymc_asymptotics.errors import (
    AsymptoticsError,
    AsymptoticsWarning,
    HypothesisError,
    ModelError,
    NoMaximumError,
    OptionError,
)
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.inference.anova import Anova, anova
from pymc_asymptotics.inference.approximation.laplace import laplace
from pymc_asymptotics.inference.compare.result import Comparison
from pymc_asymptotics.inference.compare.run import compare
from pymc_asymptotics.inference.diagnosis.report import Report, diagnose
from pymc_asymptotics.inference.estimation.contrasts import Contrasts
from pymc_asymptotics.inference.estimation.estimates import find_map, find_mle
from pymc_asymptotics.inference.estimation.fit import Fit
from pymc_asymptotics.inference.estimation.prediction import Prediction
from pymc_asymptotics.inference.hypotheses.api import hypothesis, lr_test, score_test, wald_test
from pymc_asymptotics.inference.hypotheses.results import Hypothesis, HypothesisTest
from pymc_asymptotics.inference.profile.profile import profile
from pymc_asymptotics.inference.profile.result import Profile
from pymc_asymptotics.inference.studies.path import normality_path
from pymc_asymptotics.inference.studies.path_result import NormalityPath
from pymc_asymptotics.inference.studies.result import Study
from pymc_asymptotics.inference.studies.study import study

__version__ = version("pymc-asymptotics")
__all__ = [
    "Anova",
    "AsymptoticsError",
    "AsymptoticsWarning",
    "Comparison",
    "Contrasts",
    "Finding",
    "Fit",
    "Hypothesis",
    "HypothesisError",
    "HypothesisTest",
    "ModelError",
    "NoMaximumError",
    "NormalityPath",
    "OptionError",
    "Prediction",
    "Profile",
    "Report",
    "Study",
    "Wrapped",
    "anova",
    "compare",
    "diagnose",
    "find_map",
    "find_mle",
    "hypothesis",
    "laplace",
    "lr_test",
    "normality_path",
    "profile",
    "score_test",
    "study",
    "wald_test",
    "wrap",
]
