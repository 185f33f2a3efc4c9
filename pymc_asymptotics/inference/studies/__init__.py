"""The large-sample theorems, shown on a user's own model."""

from pymc_asymptotics.inference.studies.path import NormalityPath, normality_path
from pymc_asymptotics.inference.studies.result import Study
from pymc_asymptotics.inference.studies.study import study

__all__ = ["NormalityPath", "Study", "normality_path", "study"]
