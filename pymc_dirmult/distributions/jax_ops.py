"""The table likelihood and its draws in the JAX back end.

JAX calls back into the numba kernels, so that it has their accuracy and follows the non-zero
counts too. The likelihood therefore runs on the CPU.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.link.jax.dispatch.random import jax_sample_fn

from pymc_dirmult.distributions.opaque import Opaque
from pymc_dirmult.distributions.ops import KernelOp, RowLogpmf, RowLogpmfPullback, TableLogp
from pymc_dirmult.distributions.species import SpeciesExpansion
from pymc_dirmult.distributions.variates import KernelRV


def _call(op: KernelOp, *inputs: Any) -> list:
    # JAX runs callbacks on its own threads, where 64-bit types are on only if set globally;
    # PyTensor's JAX back end sets them.
    shapes = [() if i is None else inputs[i].shape for i in op.shaped_like]
    results = [jax.ShapeDtypeStruct(shape, "float64") for shape in shapes]
    return jax.pure_callback(op.evaluate, results, *inputs, vmap_method="sequential")


@jax_funcify.register(TableLogp)
def _table_logp(op: TableLogp, **_: Any) -> Callable:
    def table_logp(alpha: Any, *histogram: Any) -> tuple[Any, Any]:
        fixed = jax.lax.stop_gradient(alpha)
        value, gradient = _call(op, fixed, *histogram)
        # The added term is zero, and shows the gradient to samplers that differentiate in JAX.
        zero = jax.numpy.nan_to_num(gradient) @ jax.numpy.nan_to_num(alpha - fixed)
        return value + zero, gradient

    return table_logp


@jax_funcify.register(RowLogpmf)
def _row_logpmf(op: RowLogpmf, **_: Any) -> Callable:
    @jax.custom_vjp
    def row_logpmf(alpha: Any, rows: tuple) -> Any:
        return _call(op, alpha, *rows)[0]

    row_logpmf.defvjp(
        lambda alpha, rows: (row_logpmf(alpha, rows), (alpha, *rows)),
        lambda inputs, weights: (_call(RowLogpmfPullback(), *inputs, weights)[0], None),
    )
    return lambda alpha, *rows: row_logpmf(alpha, rows)


@jax_funcify.register(RowLogpmfPullback)
def _row_logpmf_pullback(op: RowLogpmfPullback, **_: Any) -> Callable:
    return lambda *inputs: _call(op, *inputs)[0]


@jax_funcify.register(SpeciesExpansion)
def _species_expansion(op: SpeciesExpansion, **_: Any) -> Callable:
    def expand_species_prior(hyperparameters: Any, *counts: Any) -> Any:
        fixed = jax.lax.stop_gradient(hyperparameters)
        results = [jax.ShapeDtypeStruct((counts[0].size, *op.core_shape), "float64")]
        (out,) = jax.pure_callback(op.evaluate, results, fixed, *counts, vmap_method="sequential")
        return out.at[..., 0].add(out[..., 1:] @ (hyperparameters - fixed))

    return expand_species_prior


@jax_funcify.register(Opaque)
def _opaque(op: Opaque, **_: Any) -> Callable:
    return lambda values: values


@jax_sample_fn.register(KernelRV)
def _sample(op: KernelRV, node: Any) -> Callable:
    def sample(key: Any, size: Any, dtype: str, *vectors: Any) -> Any:
        batch = np.broadcast_shapes(*(x.shape[:-1] for x in vectors)) if size is None else size
        result = jax.ShapeDtypeStruct((*map(int, batch), vectors[-2].shape[-1]), dtype)

        def draw(seed: Any, *values: Any) -> np.ndarray:
            rng = np.random.default_rng(np.asarray(seed))
            return op.rng_fn(rng, *map(np.asarray, values), result.shape[:-1])

        seed = jax.random.bits(key, (4,), "uint32")
        return jax.pure_callback(draw, result, seed, *vectors, vmap_method="sequential")

    return sample
