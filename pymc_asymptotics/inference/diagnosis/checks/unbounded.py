"""Neither the likelihood nor the posterior density goes to infinity."""

from dataclasses import replace

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.inference.diagnosis.evidence import up_the_spike
from pymc_asymptotics.inference.diagnosis.examination import Examination

ORDER = 30


def check(exam: Examination) -> list[Finding]:
    if exam.wrapped.has_likelihood:
        # A prior's pole needs a likelihood that does not vanish on the boundary.
        found = _drawn(exam.mle)
        if found or (exam.mle.optimum.regular and exam.posterior.optimum.regular):
            return found
    return _drawn(exam.wrapped.solution("posterior"))


def _drawn(solution: Solution) -> list[Finding]:
    found = solution.checks.run("unbounded")
    return [up_the_spike(replace(f, severity="warning"), solution.problem) for f in found]
