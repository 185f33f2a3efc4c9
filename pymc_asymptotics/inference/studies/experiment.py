"""The user's two functions, in the form that is sent to workers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.exceptions import ImputationWarning

from pymc_asymptotics.errors import AsymptoticsError, ModelError, silenced
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.studies.quantities import estimates
from pymc_asymptotics.inference.studies.replication import Plan, Record, replicate
from pymc_asymptotics.inference.studies.reuse import Recogniser
from pymc_asymptotics.numerics.threads import numerical_work, users_settings

LARGER = 400  # times the largest size, so that the pseudo-true point is good to 0.05 se there

_RECOGNISERS: dict[tuple[str, int], Recogniser] = {}  # of the latest study, in this process


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs."""

    build: Callable[[Any], Any]
    simulate: Callable[[np.random.Generator, int], Any]
    pilot_seed: int
    token: str

    def model(self, rng: np.random.Generator, n: int) -> Any:
        # PyMC would repeat this warning for every replication.
        with users_settings(), warnings.catch_warnings(action="ignore", category=ImputationWarning):
            built = self.build(self.simulate(rng, n))
        if built is None:
            raise ModelError("`build` must return the model; it returned None.")
        return built

    def recogniser(self, n: int) -> Recogniser:
        if (found := _RECOGNISERS.get((self.token, n))) is None:
            self.forget(others=True)
            rng = np.random.default_rng([self.pilot_seed, n])
            found = _RECOGNISERS[self.token, n] = Recogniser(lambda: self.model(rng, n))
        return found

    def forget(self, others: bool = False) -> None:
        for key in list(_RECOGNISERS):
            if (key[0] != self.token) == others:
                _RECOGNISERS.pop(key, None)

    def run(self, rng: np.random.Generator, count: int, n: int, plan: Plan) -> list[Record]:
        with numerical_work(), silenced():
            recogniser = self.recogniser(n)
            return [
                replicate(recogniser.read(self.model(own, n)), plan, own)
                for own in rng.spawn(count)
            ]


def pseudo_true(
    experiment: Experiment, names: list[str], largest: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The MLE of a far larger sample, as the mean over pieces that each fit in memory."""
    piece, found = min(LARGER * largest, max(20 * largest, 200_000)), []
    for _ in range(-(-LARGER * largest // piece)):
        try:
            solution = wrap(experiment.model(rng, piece)).mle()
            found.append(estimates(solution, names).value)
        except AsymptoticsError as error:
            raise ModelError(
                f"The pseudo-true point could not be estimated at n = {piece:,}, "
                f"so pass `truth=`. {error}"
            ) from error
    outputs = solution.problem.chosen(tuple(names))
    return outputs.split(np.median(found, 0) if solution.problem.state else np.mean(found, 0))
