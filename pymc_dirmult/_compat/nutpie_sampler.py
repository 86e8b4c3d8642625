"""nutpie's compiled model and raw trace, and PyMC's progress bars for nutpie."""

import functools
import threading
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import pandas as pd
import pyarrow as pa
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel, address_as_void_pointer
from pymc.progress_bar import NutpieProgressBarManager

__all__ = [
    "LOGP_SIGNATURE",
    "ChainProgressBars",
    "address_as_void_pointer",
    "build_compiled_model",
    "read_raw_trace",
]

_DOUBLES = types.CPointer(types.float64)
# (size, position, gradient_out, logp_out, user_data) to a status; a positive one is a divergence.
LOGP_SIGNATURE = types.int64(
    types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64)
)
_EXPAND_SIGNATURE = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)

_STATISTICS = (
    "depth",
    "diverging",
    "energy",
    "energy_error",
    "index_in_trajectory",
    "logp",
    "max_energy_error",
    "maxdepth_reached",
    "mean_tree_accept",
    "n_steps",
    "step_size",
    "step_size_bar",
)


def build_compiled_model(
    callback: Any,
    size: int,
    user_data: np.ndarray,
    referenced_arrays: Sequence[np.ndarray],
    draw_initial_position: Callable[[int], np.ndarray],
) -> CompiledPyMCModel:
    """Return a model for `nutpie.sample` with one variable, ``position``, of length `size`.

    `callback` is a `numba.cfunc` with `LOGP_SIGNATURE`, and receives the address of `user_data`.
    The model keeps `referenced_arrays` alive. `draw_initial_position` takes a seed.
    """
    return CompiledPyMCModel(
        compiled_logp_func=callback,
        compiled_expand_func=_compile_expand_callback(),
        initial_point_func=draw_initial_position,
        user_data=user_data,
        shared_data=dict(enumerate(referenced_arrays)),
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
        n_expanded=size,
        shape_info=(["position"], [slice(0, size)], [(size,)]),
        dims={"position": ("unconstrained_parameter",)},
        _n_dim=size,
        _shapes={"position": (size,)},
        _coords={"unconstrained_parameter": pd.RangeIndex(size)},
    )


@functools.cache
def _compile_expand_callback() -> Any:
    return numba.cfunc(_EXPAND_SIGNATURE, cache=True)(_copy_position)


def _copy_position(size: int, _output_size: int, position: Any, output: Any, _data: Any) -> int:
    for i in range(size):
        output[i] = position[i]
    return 0


def read_raw_trace(trace: Any) -> dict[str, np.ndarray] | None:
    """Return ``position`` and the sampler statistics of one chain after tuning, if it has draws.

    nutpie's public conversion takes a third as long as sampling does.
    """
    for draws, statistics in zip(*trace.get_arrow_trace(), strict=True):
        draws, statistics = pa.record_batch(draws), pa.record_batch(statistics)
        tuning_count = statistics["tuning"].true_count
        if draw_count := len(draws) - tuning_count:
            position = draws["position"][tuning_count:].flatten().to_numpy()
            columns = {name: np.asarray(statistics[name][tuning_count:]) for name in _STATISTICS}
            return {"position": position.reshape(draw_count, -1), **columns}
    return None


class ChainProgressBars(NutpieProgressBarManager):
    """PyMC's progress bars, updated by one sampler per chain instead of one for all chains."""

    def __init__(self, chain_count: int, draw_count: int, progressbar: Any) -> None:
        super().__init__(chain_count, draw_count, progressbar)
        self._latest_progress: list[Any] = [None] * chain_count
        self._lock = threading.Lock()

    def update_chain(self, chain_index: int, progress: list) -> None:
        """Display the `progress` that the sampler of one chain passed to its callback."""
        counters = dict.fromkeys(["finished_draws", "latest_num_steps", "runtime_ms"], 0)
        not_started = SimpleNamespace(
            started=False, total_draws=progress[0].total_draws, divergent_draws=[], **counters
        )
        with self._lock:
            self._latest_progress[chain_index] = progress[0]
            self.update([latest or not_started for latest in self._latest_progress])
