"""The private names of PyMC and PyTensor in use, and the Ops that are recognised by name.

An upgrade then has one place to check, and a test checks that each Op exists.
"""

from typing import Any

from pymc.distributions.moments.means import _mean
from pymc.distributions.transforms import _default_transform
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.variable import shared_rng
from pytensor.tensor.type_other import NoneConst

# These change no value. A `pm.Deterministic` is one of them.
COPIES = {"Identity", "ViewOp", "DeepCopyOp", "Cast", "SpecifyShape", "DimShuffle"}
NEVER_NARROWS = {*COPIES, "Alloc"}
SAME_MATRIX = {*COPIES - {"Cast", "DimShuffle"}, "SpecifyAssumptions"}
LINEAR = {
    *NEVER_NARROWS,
    *("Add", "Sub", "Neg", "Second", "Switch", "Sum", "CumOp"),
    *("Reshape", "JoinDims", "SplitDims", "Join", "Split", "MakeVector", "Repeat"),
    *("Subtensor", "AdvancedSubtensor", "IncSubtensor", "AdvancedIncSubtensor", "ExtractDiag"),
}
LINEAR_IN = {"TrueDiv": 0, "SolveTriangular": 1, "CholeskySolve": 1, "Solve": 1}  # which input
PRODUCTS = {"Mul", "Dot", "StructuredDot"}
REDUCING = {"Sum", "Dot", "StructuredDot"}
MATRIX_PRODUCTS = {"Dot", "StructuredDot"}
# Ops that only move elements, and the inputs that those come from.
MOVES = dict.fromkeys([*NEVER_NARROWS, "Reshape", "JoinDims", "SplitDims", "Repeat"], slice(1))
MOVES |= dict.fromkeys(["Subtensor", "AdvancedSubtensor"], slice(1))
MOVES |= dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor"], slice(2))  # if they set
MOVES |= {"Second": slice(1, 2), "Join": slice(None)}
MULTIPLYING = {*PRODUCTS, "Einsum", "Scan", *LINEAR_IN}
POWERS = {"Reciprocal": -1, "Sqrt": 0.5, "Sqr": 2}
OSCILLATING = {"Sin", "Cos", "Tan", "Mod", "LT", "LE", "GT", "GE", "Floor", "Sign"}
ALTERS_GRADIENT = {"ZeroGrad", "DisconnectedGrad", "UndefinedGrad", "GradClip", "GradScale"}
MAY_LACK_DERIVATIVE = {"FromFunctionOp", "Eig", "Eigh", "Scan", "OpFromGraph"}
# What has a finite limit at an infinity, and what may pass an infinity on.
SATURATING = {"Log1mexp", "Erf", "Erfc", "Erfcx", "Exp", "Expm1", "Sigmoid", "Softplus", "ArcTan"}
SATURATING |= {"Tanh", "Reciprocal"}
INCOMPLETE_GAMMA = {"GammaInc", "GammaIncC"}
KEEPS_INFINITY = {*LINEAR - {"Switch"}, "Mul", "TrueDiv", "Pow", "Sqr", "Sqrt", "Abs"}
KEEPS_INFINITY |= {"Log", "Log1p", "Exp", "Softplus"}
EXPONENTIALS = {"Exp", "Expm1", "Sigmoid", "Erf", "Erfc", "Softmax"}
UNDOING = {"Log", "Log1p", "TrueDiv", "Reciprocal"}
# The inverse links, and what leaves a predictor's form as it is.
LINKS = {("affine", "Exp"): "exp", ("exp", "Log"): "affine", ("erfc", "Mul"): "cdf"}
LINKS |= {("affine", "Erfc"): "erfc", ("affine", "Sigmoid"): "cdf", ("affine", "Softmax"): "cdf"}
MONOTONE = {
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Exp",
    "Expm1",
    "Sigmoid",
    "Softplus",
    "Tanh",
    "Erf",
    "Erfc",
}
SELECTING = {*NEVER_NARROWS, "Subtensor", "AdvancedSubtensor", "Reshape"}
KEEPS = {"cdf": SELECTING}
KEEPS["exp"] = {*KEEPS["cdf"], "Mul", "TrueDiv", *POWERS}


def op_name(node: Apply) -> str:
    """The class of an Op, seen through Elemwise and Blockwise."""
    op = node.op
    if type(op).__name__ in ("Elemwise", "Blockwise"):
        op = getattr(op, "scalar_op", None) or op.core_op
    return type(op).__name__


def value_inputs(node: Apply) -> list[Variable]:
    """The inputs whose values matter, and not merely their shapes."""
    name = op_name(node)
    return [] if name in ("Shape", "Shape_i") else node.inputs[name == "Second" :]


def default_transform(rv: Variable) -> Any:
    return _default_transform(rv.owner.op, rv)


def has_custom_generator(op: Any) -> bool:
    """Whether the Op is a `CustomDist` that draws through the user's `random` function."""
    return hasattr(op, "_random_fn")


def log_density_of(op: Any, value: Variable, *inputs: Variable) -> Variable:
    """The density that a distribution's Op gives `value`, with any inputs in place of its own."""
    return _logprob(op, [value], *inputs)


def mean_of(rv: Variable) -> Variable:
    """PyMC's formula without the variable's size, or NotImplementedError."""
    op = rv.owner.op
    size = op.size_param(rv.owner) if hasattr(op, "size_param") else None
    try:
        return _mean(op, rv, *(NoneConst if x is size else x for x in rv.owner.inputs))
    except UndefinedMomentException as error:
        raise NotImplementedError from error


def redrawn(op: Any, arguments: list[Variable], size: Any = None) -> Variable:
    """A random variable from its Op's own arguments, which calling the Op may read otherwise."""
    return op.make_node(shared_rng(seed=None), size, *arguments).default_output()
