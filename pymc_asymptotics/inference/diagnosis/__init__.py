"""Whether large-sample theory holds for a model, and if not, why."""

from pymc_asymptotics.inference.diagnosis.report import Report, diagnose

__all__ = ["Report", "diagnose"]
