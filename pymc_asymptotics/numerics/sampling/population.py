"""Hamiltonian chains that share a metric, run until their draws are enough."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_asymptotics.numerics.objective import Differentiable
from pymc_asymptotics.numerics.sampling.bridge import log_evidence
from pymc_asymptotics.numerics.sampling.hmc import Chains
from pymc_asymptotics.numerics.sampling.importance import balanced_subset
from pymc_asymptotics.numerics.sampling.metric import refitted
from pymc_asymptotics.numerics.sampling.proposal import Normal
from pymc_asymptotics.numerics.sampling.sample import Sample

METHOD = "Hamiltonian Monte Carlo"
SECONDS = 4.0  # estimated work for 500 effective draws, after which a run reports what it has
DIVERGENT = 0.02  # the share of moves that, diverging even with short steps, stands for 0.25 sd
CHEAP = 0.4  # estimated seconds for each thousand draws that are not worth saving
USUAL_STEPS = 30_000  # of all the chains together, for that many draws


def seconds_each(objective: Differentiable) -> float:
    """For one step of one chain."""
    return objective.cost.gradient + 2e-8 * objective.size * (1 + 0.005 * objective.size)


def chain_seconds(objective: Differentiable) -> float:
    """What a run usually takes."""
    return USUAL_STEPS * seconds_each(objective) + 500 * objective.cost.call


def chain_count(objective: Differentiable) -> int:
    """Every chain has to warm up, so there are only as many as make a call worth its overhead."""
    return int(np.clip(6e-4 / seconds_each(objective), 32, 1000))


@dataclass
class Population:
    """Chains at the rows of `x`, with `frame` as their first metric."""

    objective: Differentiable
    frame: Normal
    x: np.ndarray
    rng: np.random.Generator
    advance: Callable[[], None]
    step: float = 0.5
    length: float = 1.5
    aim: float = 0.8
    spent: float = 0.0
    slopes: Callable[[np.ndarray], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self._call = len(self.x) * seconds_each(self.objective) + self.objective.cost.call

    def _gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.spent += self._call
        values, slopes = self.objective.gradients(self.frame.place(z))
        return values, slopes @ self.frame.root

    def _slopes(self, z: np.ndarray) -> np.ndarray:
        assert self.slopes
        self.spent += self._call
        return self.slopes(self.frame.place(z)) @ self.frame.root

    def _run(self, chains: Chains, moves: int) -> list[np.ndarray]:
        """Points, gradients, values and divergences, each by move and chain."""
        visited, chains.slopes = [], self.slopes and self._slopes
        for _ in range(moves):
            diverged = chains.move(self.rng)
            visited.append((chains.z, chains.gradient, chains.values, diverged))
            self.advance()
        self.x = self.frame.place(chains.z)
        return [np.array(each) for each in zip(*visited, strict=True)]

    def _refit(self, z: np.ndarray, gradients: np.ndarray) -> None:
        z, gradients = np.vstack(list(z)), np.nan_to_num(np.vstack(list(gradients)))
        self.frame = refitted(self.frame, z, np.clip(gradients, -1e50, 1e50))
        self.spent += 1e-9 * z.shape[1] ** 2 * min(z.shape[1], 3 * len(z))

    def _replace(self, lost: np.ndarray) -> None:
        if not lost.all():
            self.x[lost] = self.x[self.rng.choice(np.flatnonzero(~lost), lost.sum())]

    def warm_up(self, seconds: float) -> None:
        """Until the density has stopped rising or falling, and the step has stopped growing."""
        level = np.inf
        for stage in range(12):
            chains = Chains(self._gradients, self.frame.whiten(self.x), self.step, 8, aim=self.aim)
            z, gradients, values, _ = self._run(chains, 4)
            # Where the target is much steeper than the metric, a chain can stay for ever.
            self._replace(lost := (z[0] == z[-1]).all(1) | _left_behind(values[-1]))
            if not lost.all():
                self._refit(z[:, ~lost], gradients[:, ~lost])
            low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
            steady = abs(middle - level) < 0.4 * (high - low) and chains.step < 1.5 * self.step
            self.step, level = chains.step, middle
            if stage and (steady or self.spent > seconds):
                break

    def sample(self, draws: int, tolerance: float, seconds: float = SECONDS) -> Sample:
        """Rounds of moves, between which the metric, the step and the length improve."""
        count, wanted = len(self.x), max(tolerance**-2, draws / 2)
        seconds = max(seconds * max(wanted / 500, 1) ** 0.6, 150 * self._call)
        self.warm_up(self.spent + seconds / 4)
        # Unless each chain is worth several draws, they may all still remember their start.
        wanted, fewest = max(wanted, 4 * count), max(-(-draws // count), 8)
        path, levels = np.zeros((0, *self.x.shape)), np.zeros((0, count))
        moves, rates = max(min(fewest // 2, 16), 8), []
        while True:
            before, start = self.spent, self.frame.whiten(self.x)
            chains = Chains(self._gradients, start, self.step, 32, aim=self.aim, length=self.length)
            chains.gain = min(count / 200, 1.5)  # a step that followed a few chains would bias them
            z, gradients, values, diverged = self._run(chains, moves)
            path, levels = np.vstack([path, self.frame.place(z)]), np.vstack([levels, values])
            rates.append((diverged.sum(), diverged.size))
            effective, drift = mixing(path, levels)
            each = (self.spent - before) / moves
            rate = np.divide(*np.sum(rates[-2:], 0))
            if self.spent < CHEAP * draws / 1000:
                wanted = max(
                    wanted, min(2.5 * draws, effective * CHEAP * draws / 1000 / self.spent)
                )
            settled = effective > 0.9 * wanted and drift < 0.1 and rate < DIVERGENT / 2
            if len(path) >= fewest and (settled or self.spent + 4 * each > seconds):
                break
            self.step = chains.step
            if diverged.mean() > DIVERGENT / 4 and self.aim < 0.96:
                self.aim, self.step = (1 + self.aim) / 2, 0.75 * self.step
            self._refit(z, gradients)
            recent = self.frame.whiten(np.vstack(list(path[-moves:])))
            self.length = 1.5 * float(np.clip(_widest(recent), 1, 4))
            needed = len(path) * (wanted / effective - 1)
            if drift >= 0.1:
                path, levels, needed = path[len(path) // 2 :], levels[len(path) // 2 :], len(path)
            moves = int(max(min(needed, len(path), (seconds - self.spent) / each), 4))
            moves = max(moves, min(fewest - len(path), 2 * len(path)))
        evidence = log_evidence(self.objective, self.frame, path, chains.step, self.rng)
        stuck = 0.25 if effective < 1.5 * count else 0.25 * min(rate / DIVERGENT, 1)
        by_chain = path.swapaxes(0, 1).reshape(-1, path.shape[-1])  # so each is thinned evenly
        every = min(len(by_chain) // draws, 4)
        spaced = by_chain[np.linspace(0, len(by_chain) - 1, every * draws).astype(int)]
        chosen = self.rng.permutation(balanced_subset(spaced, every))
        error = max(2 / np.sqrt(effective), drift, stuck, 0.25 * np.isnan(evidence))
        worth = min(1 / (1 / effective + 0.5 / draws), draws)
        return Sample(chosen, METHOD, evidence, error, worth)


def _left_behind(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(np.maximum(values, -1e300), [0.25, 0.75])
    return ~(values > low - 3 * (high - low) - 10)


def _widest(z: np.ndarray) -> float:
    """About the largest sd in any direction, found in one half and measured in the other."""
    first, second = np.array_split(z - z.mean(0), 2)
    way = first[np.square(first).sum(1).argmax()]
    for _ in range(8):
        way = first @ way @ first
        way /= np.linalg.norm(way) + 1e-300
    return float(max((second @ way).std(), z.std(0).max()))


def mixing(path: np.ndarray, levels: np.ndarray) -> tuple[float, float]:
    """The worst effective size across coordinates, and any drift beyond its noise.

    A spread that is slightly off in every coordinate shows only in the density's `levels`.
    """
    moves, count, _ = path.shape
    series = np.dstack([path, levels])
    series = (series - series.mean((0, 1))) / (series.std((0, 1)) + 1e-300)
    change = series[moves // 2 :].mean(0) - series[: moves // 2].mean(0)
    drift = np.abs(change.mean(0)) - 3.5 * change.std(0) / np.sqrt(count)
    # Around the common mean, so that chains which stay apart count once each.
    power = np.square(np.abs(np.fft.rfft(series, 2 * moves, axis=0))).mean(1)
    pairs = np.fft.irfft(power, axis=0)[: moves // 2 * 2].reshape(moves // 2, 2, -1).sum(1) / moves
    times = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum(0) - 1  # Geyer (1992)
    slowest = max(times[:-1].max(initial=0), times[-1] / 4, 1)
    return float(moves * count / slowest), float(max(drift.max(), 0))
