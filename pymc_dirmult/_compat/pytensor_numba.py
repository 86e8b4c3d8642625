"""PyTensor's numba linker, used below the level of `pytensor.function`."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numba
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import In, get_mode
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.graph import FunctionGraph
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_default_op_cache_key,
)
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify

__all__ = [
    "compile_callback",
    "numba_core_rv_funcify",
    "numba_njit",
    "optimize_graph",
    "register_funcify_default_op_cache_key",
    "rewrite_pregrad",
]


def optimize_graph(fgraph: FunctionGraph, check_bounds: bool) -> None:
    """Rewrite `fgraph` in place for numba, as `pymc.compile` would. Its inputs stay read-only.

    An invalid parameter gives a log density of ``-inf`` if `check_bounds`, and is otherwise not
    checked.
    """
    input_specs = [In(variable) for variable in fgraph.inputs]
    add_supervisor_to_fgraph(fgraph, input_specs, accept_inplace=True)
    rewrite_name = "check_parameter_to_ninf_switch" if check_bounds else "remove_check_parameter"
    mode = get_mode("NUMBA").including(f"local_{rewrite_name}")
    with pytensor.config.change_flags(mode=mode):
        mode.optimizer.rewrite(fgraph)


def compile_callback(
    fgraph: FunctionGraph, source: str, signature: Any, namespace: Mapping[str, Any]
) -> Any:
    """Compile the function ``callback`` of `source` to a `numba.cfunc` in PyTensor's disk cache.

    Its globals are `namespace`, and ``evaluate_graph``, which maps the inputs of `fgraph` to a
    tuple of its outputs. The cache key covers `fgraph` and `source`, but not `namespace`.
    """
    evaluate_graph, graph_key = numba_funcify_and_cache_key(fgraph)
    key = f"{graph_key} {pytensor.config.numba__fastmath} {source}"
    function = compile_numba_function_src(
        source,
        "callback",
        {**namespace, "evaluate_graph": evaluate_graph, "__name__": __name__},
        cache_key=sha256(key.encode()).hexdigest(),
    )
    return numba.cfunc(signature, cache=bool(graph_key and pytensor.config.numba__cache))(function)
