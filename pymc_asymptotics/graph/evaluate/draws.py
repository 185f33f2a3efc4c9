"""Random variables on a tape. The generator arrives as an object array shaped like the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from scipy import sparse

from pymc_asymptotics.graph.compat import has_custom_generator
from pymc_asymptotics.graph.evaluate.elementwise import kind_of
from pymc_asymptotics.graph.evaluate.tape import Step, Tape, Value, widen
from pymc_asymptotics.numerics.linalg.dense import solve_triangular


def stream(rng: np.random.Generator, *batch: int) -> np.ndarray:
    return np.full(batch, rng, object)


def _conditional_autoregression(rng: np.random.Generator, *arguments: Any) -> np.ndarray:
    """PyMC's own draws have the square of the precision matrix that its density has."""
    mean, links, alpha, tau, _, size = arguments
    links = links.toarray() if sparse.issparse(links) else links
    degrees = links.sum(-1)[..., None] * np.eye(links.shape[-1])
    factor = np.linalg.cholesky(tau[..., None, None] * (degrees - alpha[..., None, None] * links))
    noise = rng.standard_normal((*(size or ()), links.shape[-1], 1))
    return mean + solve_triangular(factor.mT, noise, lower=False)[..., 0]


def _categorical(rng: np.random.Generator, p: np.ndarray, size: Any) -> np.ndarray:
    return (rng.random((*(size or ()), 1)) >= p.cumsum(-1)[..., :-1]).sum(-1)


def _half_normal(rng: np.random.Generator, loc: Any, scale: Any, size: Any) -> np.ndarray:
    return loc + np.abs(rng.normal(0, scale, size))


# PyTensor draws the second and third in a Python loop. For the last it imports scipy.stats, which
# takes longer than a fit, and the start of an LKJ factor would need it.
OWN_GENERATORS: dict[str, Callable[..., np.ndarray]] = {
    "CARRV": _conditional_autoregression,
    "CategoricalRV": _categorical,
    "MultinomialRV": np.random.Generator.multinomial,
    "HalfNormalRV": _half_normal,
}


def lower_draw(
    tape: Tape, node: Apply, inputs: Sequence[Value], example: Callable[[Value], Any]
) -> Sequence[Value]:
    op = node.op
    rank = op.batch_ndim(node)
    ndims = [variable.type.ndim for variable in node.inputs[2:]]
    shipped = op.rng_fn.__module__.startswith(("pytensor.", "pymc."))
    batches = shipped and not has_custom_generator(op)  # a user's generator draws for one point
    draw = OWN_GENERATORS.get(type(op).__name__, op.rng_fn)

    def own_size(size: Any, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        if isinstance(size, np.ndarray):
            return tuple(map(int, size))
        loops = (s[: len(s) - core] for s, core in zip(shapes, op.ndims_params, strict=True))
        return np.broadcast_shapes((1,) * rank, *loops)

    def kernel(generators: Any, size: Any, *parameters: Any) -> Any:
        generators = np.asarray(generators)
        splits = [x.ndim - ndim for x, ndim in zip(parameters, ndims, strict=True)]
        pairs = list(zip(parameters, splits, strict=True))
        batch = np.broadcast_shapes(generators.shape, *(x.shape[:n] for x, n in pairs))
        own, rng = own_size(size, [x.shape[n:] for x, n in pairs]), generators.flat[0]
        if batches:
            return generators, widen(draw(rng, *parameters, (batch + own) or None))
        full = [np.broadcast_to(x, batch + x.shape[n:]) for x, n in pairs]
        draws = [draw(rng, *(x[at] for x in full), own or None) for at in np.ndindex(batch)]
        return generators, widen(np.reshape(draws, batch + np.shape(draws[0])))

    shape: tuple[int, ...] = ()
    if tape.static:
        shapes = [value.shape for value in inputs[2:]]
        lengths = {
            dim: length
            for core, own in zip(op.inputs_sig, shapes, strict=True)
            for dim, length in zip(core[::-1], own[::-1], strict=False)
        }
        # A trial draw is the last resort, since the start need not be a point that allows one.
        if lengths.keys() >= set(op.output_sig):
            event = [lengths[dim] for dim in op.output_sig]
            shape = (*own_size(example(inputs[1]), shapes), *event)
        else:
            shape = kernel(*map(example, inputs))[1].shape
    step = Step("draw", kernel, tuple(inputs), nanoseconds=30 * float(np.prod(shape)))
    return tape.record(step, object(), [((), "O"), (shape, kind_of(op.dtype))])
