"""Keep a result within a memory budget, and keep it whole when sampling is interrupted."""

import logging
import math
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import xarray as xr
from pymc import Model
from pymc.backends.ndarray import NDArray
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.limits import check_memory, memory_limit
from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.inference.moves import PointFunction
from pymc_dirmult.rewrite.plan import Point
from pymc_dirmult.stats.chains import UNTHINNED

_log = logging.getLogger(__name__)

DEFAULT_MAX_GB = 1.0


def choose_thinning(nbytes: dict[str, float], chains: int, draws: int, max_gb: float) -> int:
    """Return how many draws to take for each one kept of some variables, and say so.

    `nbytes` gives the size of one draw of each variable.
    """
    if not max_gb > 0:
        raise ValueError(f"`max_gb` must be positive, not {max_gb}.")
    one_draw = chains * sum(nbytes.values())
    remedy = "Leave the largest out with var_names"
    check_memory(one_draw, f"One draw of {list(nbytes)} from each of {chains} chains", remedy)
    budget = min(1e9 * max_gb, memory_limit())
    if one_draw * draws <= budget:
        return 1
    if one_draw > budget:
        raise MemoryError(
            f"One draw of {list(nbytes)} from each of {chains} chains takes {one_draw / 1e9:.3g} "
            f"GB, and `max_gb` is {max_gb:g}. {remedy}, or raise `max_gb`."
        )
    every = math.ceil(draws / (budget // one_draw))
    _log.warning(
        "All draws of %s would take %.3g GB, and the budget is %.3g GB (`max_gb`). The posterior "
        "keeps one draw in %d; the group unthinned_posterior has every draw of the rest.",
        list(nbytes),
        one_draw * draws / 1e9,
        budget / 1e9,
        every,
    )
    return every


def thin(result: xr.DataTree, every: int) -> xr.DataTree:
    """Keep one draw in `every`, and move the full groups aside.

    Each draw of the posterior thus has every variable. If only the labels were missing from it,
    PyMC's predictive functions would draw them from their prior.
    """
    if every == 1:
        return result
    groups = {name: node.to_dataset() for name, node in result.children.items()}
    for name in {"posterior", "sample_stats", "log_prior"} & groups.keys():
        groups[UNTHINNED + name] = groups[name]
        groups[name] = groups[name].isel(draw=slice(None, None, every))
    groups["posterior"] = groups["posterior"].assign_attrs(thinning=every)
    return xr.DataTree.from_dict({"/": result.to_dataset(), **groups})


class LargeDraws:
    """One draw in `every`, after warm-up, of some variables of all chains."""

    def __init__(
        self, function: PointFunction, point: Point, chains: int, draws: int, every: int
    ) -> None:
        self.every, self._function = every, function
        kept = math.ceil(draws / every)
        self.values = [np.empty((chains, kept, *x.shape), x.dtype) for x in function(point)]
        self.n_draws = np.zeros(chains, int)

    def record(self, chain: int, point: Point) -> None:
        """Note one draw."""
        place, skipped = divmod(self.n_draws[chain], self.every)
        if not skipped:
            for store, value in zip(self.values, self._function(point), strict=True):
                store[chain, place] = value
        self.n_draws[chain] += 1


class SplitTrace(NDArray):
    """PyMC's trace for the small variables, which hands each draw on to a `LargeDraws`.

    PyMC makes a copy for each chain; they all share `large` and `chains`.
    """

    large: LargeDraws
    chains: list["SplitTrace"]
    stopped_early = False

    @classmethod
    def create(
        cls, model: Model, small: Sequence[TensorVariable], large: LargeDraws, point: Point
    ) -> Self:
        """Make the trace to pass to `pm.sample`."""
        function = PointFunction(model, small, mode=PYTHON_MODE)
        first = {var.name: value for var, value in zip(small, function(point), strict=True)}
        trace = cls(
            model=model,
            vars=small,
            fn=lambda *values: function(dict(zip(point, values, strict=True))),
            var_shapes={name: value.shape for name, value in first.items()},
            var_dtypes={name: value.dtype for name, value in first.items()},
        )
        trace.large, trace.chains = large, []
        return trace

    def __copy__(self) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, samples=copy(self.samples))
        self.chains.append(new)
        return new

    def __len__(self) -> int:
        return self.draw_idx

    def record(self, point: Point, sampler_stats: Any = None, *, in_warmup: bool) -> None:
        """Store a draw. PyMC would go on to the next chain after an interrupt; this stops it."""
        if any(each.stopped_early for each in self.chains):
            raise KeyboardInterrupt
        if not in_warmup:
            self.large.record(self.chain, point)
        super().record(point, sampler_stats, in_warmup=in_warmup)

    def close(self) -> None:
        """Note whether the chain was cut short."""
        self.stopped_early = self.draw_idx < self.draws
        super().close()
