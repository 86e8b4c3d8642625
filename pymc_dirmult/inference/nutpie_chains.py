"""Run nutpie's chains, each in a sampler of its own, so that its seed alone fixes its draws."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Any

import numpy as np
import nutpie

from pymc_dirmult._compat.nutpie_sampler import (
    ChainProgressBars,
    build_compiled_model,
    read_raw_trace,
)
from pymc_dirmult.inference.compile import Density
from pymc_dirmult.rewrite.plan import Point

# The sampler's statistics and the flat ``position``, at each draw after tuning.
type Chain = dict[str, np.ndarray]
# A chain's seed, and its starting point as a function of another seed.
type Start = tuple[int, Callable[[int], Point]]


def run_chains(
    density: Density, starts: Sequence[Start], cores: int | None, progressbar: Any, **options: Any
) -> list[Chain]:
    """Sample `cores` chains at a time. After an interrupt, return the draws made so far.

    `options` are for `nutpie.sample`, and include ``draws``.
    """
    stop, one_at_a_time = threading.Event(), threading.Lock()
    bars = ChainProgressBars(len(starts), options["draws"], progressbar) if progressbar else None

    def position(point: Callable[[int], Point], seed: int) -> np.ndarray:
        with one_at_a_time:  # Chains may share the function, which reseeds its generators.
            return np.concatenate([value.ravel() for value in point(seed).values()])

    def run(chain: int) -> Chain | None:
        if stop.is_set():
            return None
        seed, point = starts[chain]
        draw_initial_position = functools.partial(position, point)
        compiled_model = build_compiled_model(
            density.callback, density.size, density.layout, density.data, draw_initial_position
        )
        sampler = nutpie.sample(
            compiled_model,
            chains=1,
            seed=seed,
            blocking=False,
            return_raw_trace=True,
            progress_bar=False,
            progress_callback=bars and functools.partial(bars.update_chain, chain),
            **options,
        )
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                return read_raw_trace(sampler.wait(timeout=0.1))
        return read_raw_trace(sampler.abort())

    with bars or contextlib.nullcontext(), ThreadPoolExecutor(cores or os.cpu_count()) as pool:
        futures: list[Future] = []
        try:
            with contextlib.suppress(KeyboardInterrupt):
                with one_at_a_time:  # No chain starts before an interrupt could collect its draws.
                    futures.extend(pool.submit(run, chain) for chain in range(len(starts)))
                for future in as_completed(futures):
                    future.result()
        finally:
            stop.set()
    return [chain for future in futures if (chain := future.result())]


def stack_chains(chains: Sequence[Chain]) -> dict[str, np.ndarray]:
    """Add an axis of chains. If they differ in length, keep as many draws as can be kept."""
    if not chains:
        raise KeyboardInterrupt("Sampling stopped during tuning, before the first draw.")
    lengths = [len(chain["position"]) for chain in chains]
    length = max(lengths, key=lambda n: n * sum(other >= n for other in lengths))
    kept = [chain for chain in chains if len(chain["position"]) >= length]
    return {name: np.stack([chain[name][:length] for chain in kept]) for name in kept[0]}
