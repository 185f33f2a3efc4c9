"""The user's choice of calibration, and as many simulations as a p-value needs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.findings import Finding, Severity
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.small_sample.smallness import FAR, FARTHEST
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import (
    Simulate,
    batch_size,
    bootstrap,
)
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.fitted_tails import ENOUGH

type Batches = Callable[[np.random.Generator, int], np.ndarray]

KINDS = ("auto", "asymptotic", "bootstrap", "bartlett")
NAMED = ("kenward_roger", "satterthwaite")
FEWEST = 100  # simulations that improve on a formula
N_BOOT, PILOT, MOST = 999, 250, 50_000  # data sets: when asked for, at first, and at the most
SECONDS, CHEAP = 3.0, 0.5  # estimated: the most for a default test, and what is not worth saving
PRECISION = 0.05, 0.12  # the standard error of log p that is enough: above and below FAR


@dataclass(frozen=True)
class Calibration:
    """Every test that it serves draws the same random numbers.

    Only a simulation that is asked for by name is left unseeded, so a default answer repeats.
    """

    kind: str
    n_boot: int | None
    n_jobs: int
    simulate: Simulate | None
    random_seed: options.RandomSeed
    progressbar: bool
    kinds: tuple[str, ...] = KINDS
    effort: float = 1.0  # the share of the usual work to spend, beyond the fewest simulations
    seed: int = field(init=False)

    def __post_init__(self) -> None:
        options.one_of("calibration", self.kind, self.kinds)
        if self.n_boot is not None:
            object.__setattr__(self, "n_boot", options.count("n_boot", self.n_boot))
        options.jobs(self.n_jobs)
        if self.simulate is not None and not callable(self.simulate):
            raise OptionError("`simulate` must be a function of `(rng, estimate)`.")
        given = 0 if self.random_seed is None and not self.is_bootstrap else self.random_seed
        object.__setattr__(self, "seed", int(options.generator(given).integers(2**63)))

    @property
    def is_bootstrap(self) -> bool:
        return self.kind in ("bootstrap", "bartlett")

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def replicates(self, batch: Batches, problem: Problem) -> np.ndarray:
        count, size = self.n_boot or N_BOOT, batch_size(problem, PILOT)
        return _checked(bootstrap(batch, count, size, self.rng, self.n_jobs, self.progressbar))

    def affords(self, each: float, count: int) -> bool:
        return self.n_boot is not None or count * each <= SECONDS

    def until_precise(
        self,
        batch: Batches,
        problem: Problem,
        each: float,
        judge: Callable[[np.ndarray], tuple[float, float]],
        least: int = 0,
    ) -> np.ndarray:
        """`judge` gives a p-value and its error, from replicates that cost `each` seconds."""
        if self.n_boot is not None:
            return self.replicates(batch, problem)
        rng, parts = self.rng, list[np.ndarray]()
        most = afford(self.effort * SECONDS, each, max(least, FEWEST), MOST)
        done, wanted = 0, max(least, min(PILOT, most))
        while wanted > 1.2 * done:
            size = batch_size(problem, 4 * PILOT if done else PILOT)
            more = min(-((done - wanted) // size) * size, most - done)
            parts.append(bootstrap(batch, more, size, rng, self.n_jobs, self.progressbar))
            p, error = judge(table := _checked(np.concatenate(parts)))
            done, p = len(table), max(p, 1e-300)
            error *= np.sqrt(min(np.log(FARTHEST) / np.log(min(p, 0.5)), 1)) ** 3
            needed = max(
                done * (error / PRECISION[int(p < FAR)]) ** 2,
                afford(self.effort * CHEAP, each, 0, ENOUGH / p),
            )
            wanted = int(min(needed, most))
        return table


def _checked(values: np.ndarray) -> np.ndarray:
    if not usable(values).size:
        raise ModelError("Every bootstrap refit failed. See what `pma.diagnose` says.")
    values.setflags(write=False)
    return values


def usable(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values).reshape(len(values), -1).any(1)]


def failures(values: np.ndarray) -> list[Finding]:
    if not (failed := len(values) - len(usable(values))):
        return []
    message = f"{failed} of {len(values)} bootstrap refits failed, and are left out of the p-value."
    remedy = f"Counting them either way could move it by up to {failed / (len(values) + 1):.2g}."
    severity: Severity = "note" if failed < 0.005 * len(values) else "warning"
    return [Finding("failed_refits", (), message, remedy, {"failed": failed}, severity)]
