"""Evaluate parts of a model at many draws, where possible in NumPy and without compiling."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import compile
from pytensor.compile import Mode
from pytensor.graph import Apply, FunctionGraph, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType

from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.python_mode import split_operands

_log = logging.getLogger(__name__)

# Draws are evaluated a few at a time, so that each array holds about this many numbers.
CHUNK_SIZE = 2**21
# A graph makes many such arrays, which should stay in the cache.
_GRAPH_CHUNK_SIZE = 2**18


@node_rewriter([Sum])
def _sum_as_product(_: FunctionGraph, node: Apply) -> list[TensorVariable] | None:
    """NumPy sums over a short last axis several times more slowly than it multiplies by ones."""
    (x,) = node.inputs
    if x.ndim < 3 or x.dtype != "float64" or node.op.axis != (x.ndim - 1,):
        return None
    return [(x @ pt.ones((x.shape[-1], 1)))[..., 0]]


_IN_NUMPY = Mode(linker="py", optimizer=in2out(_sum_as_product, split_operands))

# Takes a chunk of draws of each input. Returns the outputs, and the size of the largest array.
type _ChunkFunction = Callable[[int, list[np.ndarray]], tuple[list[np.ndarray], int]]


def over_draws(
    inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable], random_seed: Any = None
) -> Callable[..., Iterator[tuple[slice, list[np.ndarray]]]]:
    """Evaluate `outputs` over a leading axis of draws of `inputs`.

    The returned function takes the number of draws and one array per input. It yields slices of
    the draws, each with the outputs there. The graph is vectorised if possible. Otherwise it is
    compiled as `pymc.sample` compiles it, with `random_seed`, and called once per draw.
    """
    get_vectorized = cache(partial(_compile_vectorized, inputs, outputs))
    get_loop = cache(partial(_compile_loop, inputs, outputs, random_seed))
    is_vectorized = not any(isinstance(var.type, RandomType) for var in ancestors(outputs, inputs))

    def evaluate_chunk(draw_count: int, draws: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
        nonlocal is_vectorized
        if is_vectorized:
            try:
                return get_vectorized()(draw_count, draws)
            except Exception as error:
                # Some graphs fail only at run time, such as a mask whose length varies by draw.
                _log.debug("The graph is evaluated once per draw, after %r.", error)
                is_vectorized = False
        return get_loop()(draw_count, draws)

    def iterate_chunks(
        n_draws: int, *draws: np.ndarray
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        start, step = 0, 1
        while start < n_draws:
            span = slice(start, min(start + step, n_draws))
            draw_count = span.stop - start
            with np.errstate(all="ignore"):
                values, max_size = evaluate_chunk(draw_count, [array[span] for array in draws])
            yield span, values
            start, step = span.stop, max(1, _GRAPH_CHUNK_SIZE * draw_count // max(1, max_size))

    return iterate_chunks


def _detach_graph(
    inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable]
) -> tuple[list[TensorVariable], list[TensorVariable]]:
    """Return new root variables for `inputs`, and `outputs` as graphs of those roots."""
    roots = [variable.type() for variable in inputs]
    return roots, graph_replace(list(outputs), dict(zip(inputs, roots, strict=True)), strict=False)


def _compile_vectorized(
    inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable]
) -> _ChunkFunction:
    roots, graphs = _detach_graph(inputs, outputs)
    stable = rewrite_graph(graphs, include=("canonicalize", "stabilize"), clone=False)
    batched = [pt.tensor(dtype=root.dtype, shape=(None, *root.type.shape)) for root in roots]
    vectorized = vectorize_graph(stable, dict(zip(roots, batched, strict=True)))
    # An intermediate array can be far larger than the outputs, as in ``(x @ beta).mean()``.
    shapes = [variable.shape for variable in _find_descendants(batched, vectorized)]
    function = pytensor.function(
        batched, [*vectorized, *shapes], mode=_IN_NUMPY, on_unused_input="ignore"
    )

    def evaluate_chunk(draw_count: int, draws: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
        results = function(*draws)
        values = [
            np.broadcast_to(value, (draw_count, *value.shape[value.ndim - output.ndim :]))
            for value, output in zip(results[: len(outputs)], outputs, strict=True)
        ]
        sizes = [math.prod(shape.tolist()) for shape in results[len(outputs) :]]
        return values, max([*sizes, *(value.size for value in values)], default=0)

    return evaluate_chunk


def _find_descendants(
    inputs: list[TensorVariable], outputs: list[TensorVariable]
) -> list[TensorVariable]:
    """Return the tensors of two or more dimensions between `inputs` and `outputs`."""
    descendants = dict.fromkeys(inputs)
    for node in toposort(outputs):
        if any(variable in descendants for variable in node.inputs):
            descendants.update(dict.fromkeys(node.outputs))
    tensors = [var for var in descendants if isinstance(var, TensorVariable) and var.owner]
    return [tensor for tensor in tensors if tensor.ndim > 1]


def _compile_loop(
    inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable], random_seed: Any
) -> _ChunkFunction:
    roots, graphs = _detach_graph(inputs, outputs)
    function = compile(roots, graphs, random_seed=random_seed, on_unused_input="ignore")

    def evaluate_chunk(draw_count: int, draws: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
        rows = [function(*(np.array(array[i]) for array in draws)) for i in range(draw_count)]
        values = [np.stack(column) for column in zip(*rows, strict=True)]
        return values, max((value.size for value in values), default=0)

    return evaluate_chunk


def at_posterior(
    variables: Sequence[TensorVariable],
    model: pm.Model,
    posterior: xr.Dataset,
    random_seed: Any = None,
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield slices of the draws, chain after chain, and the model's `variables` at those draws."""
    stored = [each for each in model.unobserved_RVs if each.name in posterior]
    used = set(ancestors(variables, blockers=[*stored, *model.basic_RVs]))
    for rv in model.free_RVs:
        if rv in used and rv.name not in posterior:
            raise ValueError(
                f"The result has no draws of {rv.name!r}. Pass the model that it was sampled "
                f"from, and include {rv.name!r} if you sample with var_names."
            )
    stored = [each for each in stored if each in used]
    observed = [rv for rv in model.observed_RVs if rv in used]
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    draws = [flat_draws(posterior[each.name]).astype(each.dtype, copy=False) for each in stored]
    for value in evaluate_constants([model.rvs_to_values[rv] for rv in observed]):
        draws.append(np.broadcast_to(value, (n_draws, *value.shape)))
    return over_draws([*stored, *observed], variables, random_seed)(n_draws, *draws)


def collect_chunks(
    chunks: Iterator[tuple[slice, list[np.ndarray]]], sample_shape: tuple[int, ...]
) -> list[np.ndarray]:
    """Join the chunks of `over_draws` into arrays whose leading axes have `sample_shape`."""
    arrays: list[np.ndarray] = []
    for span, values in chunks:
        if span.start == 0:
            draw_count = math.prod(sample_shape)
            arrays = [np.empty((draw_count, *value.shape[1:]), value.dtype) for value in values]
        for array, value in zip(arrays, values, strict=True):
            # Assignment alone would broadcast a value whose shape varies by draw.
            array[span] = value.reshape(array[span].shape)
    return [array.reshape(*sample_shape, *array.shape[1:]) for array in arrays]


def flat_draws(variable: xr.DataArray) -> np.ndarray:
    """Return a posterior variable with its chains end to end along the first axis."""
    values = variable.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
