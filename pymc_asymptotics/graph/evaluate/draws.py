"""Random variables on a tape. The generator arrives as an object array shaped like the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from pymc_asymptotics.graph.compat import has_custom_generator
from pymc_asymptotics.graph.evaluate.elementwise import kind_of
from pymc_asymptotics.graph.evaluate.tape import DynamicShapeError, Step, Tape, Value, widen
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


def is_drawn_by_rejection(op: Any) -> bool:
    """A truncated variable with no quantile function, whose loop PyMC gives 10,000 rows."""
    base = getattr(op, "base_rv_op", None)
    if not isinstance(base, RandomVariable) or any(base.ndims_params):
        return False
    return any(v.owner and isinstance(v.owner.op, Scan) for v in ancestors(op.inner_outputs))


def lower_rejection(tape: Tape, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    """Only what was rejected is drawn again, for the whole batch at once."""
    op: Any = node.op
    draw, kind = op.base_rv_op.rng_fn, kind_of(op.base_rv_op.dtype)
    ndims = [variable.type.ndim for variable in node.inputs[2:]]

    def kernel(generators: Any, size: np.ndarray, *arguments: np.ndarray) -> Any:
        generators, own = np.asarray(generators), tuple(map(int, size))
        aligned = [
            np.expand_dims(x, tuple(range(-len(own), -ndim)))
            for x, ndim in zip(arguments, ndims, strict=True)
        ]
        shape = np.broadcast_shapes(generators.shape + own, *(x.shape for x in aligned))
        *parameters, lower, upper = (np.broadcast_to(x, shape).ravel() for x in aligned)
        y, todo = np.zeros(len(lower), op.base_rv_op.dtype), np.arange(len(lower))
        barren = 0  # rounds since a draw was accepted; in a large batch, a few prove as much
        while len(todo) and barren < max(100, op.max_n_steps / len(todo)):
            y[todo] = draw(generators.flat[0], *(x[todo] for x in parameters), (len(todo),))
            rejected = (y[todo] < lower[todo]) | (y[todo] > upper[todo])
            todo, barren = todo[rejected], barren + 1 if rejected.all() else 0
        # So far out in a tail, nearly all of a count's mass is on the limit.
        y[todo] = np.nan if kind == "f" else np.clip(y[todo], lower[todo], upper[todo])
        return widen(y.reshape(shape)), generators

    if tape.static and not inputs[1].constant:
        raise DynamicShapeError
    shape = tuple(map(int, inputs[1].data)) if tape.static else ()
    step = Step("draw", kernel, tuple(inputs), nanoseconds=100 * float(np.prod(shape)))
    return tape.record(step, object(), [(shape, kind), ((), "O")])
