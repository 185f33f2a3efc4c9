"""Seeded batches of replications, run through joblib."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pymc_asymptotics.display.progress import progress


def run_batches[T](
    task: Callable[..., T],
    counts: Sequence[int],
    rng: np.random.Generator,
    n_jobs: int,
    progressbar: bool,
    description: str,
    extras: Sequence[Sequence[Any]] | None = None,
) -> Iterator[T]:
    """`task(rng, count, *extra)` for each count, in order.

    Every batch has its own stream, so the results do not depend on who runs which.
    """
    from joblib import Parallel, delayed

    seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(len(counts))
    jobs = zip(map(np.random.default_rng, seeds), counts, extras or [()] * len(counts), strict=True)
    results = Parallel(n_jobs, return_as="generator", batch_size=1)(
        delayed(task)(own, count, *extra) for own, count, extra in jobs
    )
    with progress(progressbar, description, sum(counts)) as advance:
        for count, result in zip(counts, results, strict=True):
            advance(count)
            yield result
