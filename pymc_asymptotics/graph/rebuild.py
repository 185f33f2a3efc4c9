"""Copies of graphs with some variables replaced, ready to be differentiated."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.blockwise import local_useless_unbatched_blockwise
from pytensor.tensor.rewriting.linalg.solvers import batched_vector_b_solve_to_matrix_b_solve
from pytensor.tensor.rewriting.math import is_neg
from pytensor.xtensor.type import XTensorType

from pymc_asymptotics.graph.compat import EXPONENTIALS, UNDOING, op_name
from pymc_asymptotics.graph.differentiable import exact_complement, rewritten

UNBATCH = in2out(batched_vector_b_solve_to_matrix_b_solve, local_useless_unbatched_blockwise)
_FLAGS = threading.RLock()  # PyTensor's flags are global, so changes to them must not interleave


@contextmanager
def no_compiler() -> Iterator[None]:
    """Folding constants in a rewrite compiles any Op that has an inner graph, such as softmax.

    Recording where each new variable was made is also off, which saves a tenth of the time.
    """
    with _FLAGS, pytensor.config.change_flags(cxx="", mode="FAST_COMPILE", traceback__limit=0):
        yield


def rebuild(outputs: Sequence[Variable], copies: dict[Variable, Variable]) -> list[Variable]:
    """Copy the graphs, reading and extending `copies`. The originals are never touched."""
    for node in toposort(outputs, blockers=copies):
        clone = node.clone_with_new_inputs([copies.get(v, v) for v in node.inputs])
        for old, new in zip(node.outputs, clone.outputs, strict=True):
            copies.setdefault(old, new)
    return [copies.get(output, output) for output in outputs]


def is_labelled(variable: Variable) -> bool:
    return isinstance(variable.type, XTensorType)


def without_labels(outputs: Sequence[Variable]) -> list[Variable]:
    """Graphs of plain tensors, in place of any from `pymc.dims`."""
    outputs = [output.values if is_labelled(output) else output for output in outputs]
    if not any(map(is_labelled, ancestors(outputs))):
        return outputs
    with no_compiler():
        return list(rewrite_graph(rebuild(outputs, {}), include=("lower_xtensor", "canonicalize")))


@node_rewriter([pt.log1p])
def _log_of_complement(_: object, node: Apply) -> list[Variable] | None:
    """PyTensor misses log1p(-sigmoid(x)) once it has written the negation as a product."""
    positive = is_neg(node.inputs[0])
    if positive is None or not positive.owner or positive.owner.op != pt.sigmoid:
        return None
    stable = -pt.softplus(positive.owner.inputs[0])
    return [stable] if node.outputs[0].type.is_super(stable.type) else None


@no_compiler()
def stabilise(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply, in place, the rewrites on which PyMC's densities rely in their tails."""
    outputs = list(rewrite_pregrad(without_labels(outputs))) if outputs else []
    if any(v.owner and v.owner.op == pt.sigmoid for v in ancestors(outputs)):
        outputs = list(
            rewrite_graph(outputs, include=(), custom_rewrite=in2out(_log_of_complement))
        )
    outputs = rewritten(outputs, exact_complement)
    if any(v.owner and isinstance(v.owner.op, Blockwise) for v in ancestors(outputs)):
        # Otherwise a multivariate normal's gradient holds a matrix for each row.
        outputs = list(rewrite_graph(outputs, include=(), custom_rewrite=UNBATCH))
    return outputs


def may_overflow(output: Variable) -> bool:
    """Whether the graph takes a log or ratio after an exponential, as `stabilise` looks for."""
    names = {op_name(node) for node in toposort([output])}
    return bool(names & EXPONENTIALS and names & UNDOING)


def generators(outputs: Sequence[Variable]) -> list[Variable]:
    """The random-number generators that the graphs read."""
    return [v for v in ancestors(outputs) if v.owner is None and isinstance(v.type, RandomType)]
