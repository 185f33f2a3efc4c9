"""The Numba backend: the same graph, compiled by PyTensor."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_asymptotics.graph.limits import on_arrays


def compile_with_numba(
    inputs: Sequence[Variable], outputs: Sequence[Variable], fixed: Mapping[Variable, Any]
) -> Callable[..., list[np.ndarray]]:
    data = [variable for variable in explicit_graph_inputs(outputs) if variable not in inputs]
    data += [variable for variable in fixed if variable not in (*inputs, *data)]
    data = [variable for variable in data if hasattr(variable.type, "dtype")]
    # Shared variables must read the snapshot's values, not their current ones.
    fresh = {variable: variable.type() for variable in (*inputs, *data)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        function = pm.compile(
            list(fresh.values()),
            clone_replace(on_arrays(outputs), fresh),
            mode="NUMBA",
            on_unused_input="ignore",
        )
    values = [np.asarray(fixed[variable], variable.type.dtype) for variable in data]
    lock = threading.Lock()  # a PyTensor function keeps its arguments in shared storage

    def call(*arguments: Any) -> list[np.ndarray]:
        typed = [np.array(x, v.type.dtype) for x, v in zip(arguments, inputs, strict=True)]
        with lock:
            return function(*typed, *values)

    return call
