"""Missing responses, which are left out of the density and drawn afterwards."""

from collections.abc import Callable

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.model.snapshot import typed_like


def omitted_sampler(problem: Problem) -> Callable[..., list[np.ndarray]]:
    """Draws the missing responses that were left out of the density, given everything else."""
    density, snapshot = problem.density, problem.snapshot
    known = density.quantities | {name: snapshot.values[name] for name in snapshot.observed}
    held = {
        rv: typed_like(known[n], rv) for n, rv in snapshot.rvs.items() if n not in density.omitted
    }
    graphs = rebuild([snapshot.free[name] for name in density.omitted], held)
    context = density.context(density.discrete)
    program = snapshot.sampler(context.examples, graphs)
    return lambda theta, latents, rng: program(
        *problem.state.values(), theta, *latents, stream(rng, len(theta))
    )
