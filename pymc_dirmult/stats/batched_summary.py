"""The table of `arviz.summary` for many elements, without ArviZ's loop over them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from pymc_dirmult.stats import chains
from pymc_dirmult.stats.intervals import resolve_ci_prob

_SUPPORTED_OPTIONS = {"kind", "ci_prob", "ci_kind", "round_to", "skipna"}
_DIAGNOSTIC_COLUMNS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"]


def is_batchable(draws: xr.Dataset, options: Mapping[str, Any]) -> bool:
    """Return whether `summarize_batched` implements `arviz.summary` for these `options`."""
    return (
        options.keys() <= _SUPPORTED_OPTIONS
        and options.get("kind", "all") in ("all", "stats", "diagnostics")
        and options.get("ci_kind") in ("eti", "hdi", None)
        and (options["round_to"] in ("none", "None") or isinstance(options["round_to"], int))
        and draws.sizes["draw"] >= chains.MIN_DRAWS
    )


def summarize_batched(
    draws: np.ndarray, row_names: Sequence[str], round_to: int | str, **options: Any
) -> pd.DataFrame:
    """Return ArviZ's wide table for `draws` of shape (elements, chains, draws).

    `round_to` and `options` are arguments of `arviz.summary` that `is_batchable` accepts.
    """
    kind = options.get("kind", "all")
    ci_prob = resolve_ci_prob(options.get("ci_prob"))
    ci_kind = options.get("ci_kind") or rcParams["stats.ci_kind"]
    column_groups = []
    if kind != "diagnostics" and ci_kind == "eti":
        values = chains.in_batches(partial(_compute_statistics, ci_prob=ci_prob), draws)
        prefix = f"eti{int(100 * ci_prob)}"
        columns = ["mean", "sd", f"{prefix}_lb", f"{prefix}_ub"]
        column_groups.append(pd.DataFrame(values, columns=columns))
    elif kind != "diagnostics":
        column_groups.append(_summarize_with_arviz(draws, **options | {"kind": "stats"}))
    if kind != "stats":
        values = chains.in_batches(partial(_compute_diagnostics, ci_prob=ci_prob), draws)
        column_groups.append(pd.DataFrame(values, columns=_DIAGNOSTIC_COLUMNS))
    table = pd.concat(column_groups, axis=1).set_axis(row_names)
    is_nonfinite = ~np.isfinite(draws).all(axis=(1, 2))
    if is_nonfinite.any():
        table.iloc[is_nonfinite] = _summarize_with_arviz(draws[is_nonfinite], **options).to_numpy()
    return table.round(round_to) if isinstance(round_to, int) else table


def _compute_statistics(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    tail_prob = (1 - ci_prob) / 2
    bounds = chains.sorted_quantiles(draws, [tail_prob, 1 - tail_prob])
    return np.column_stack([draws.mean(axis=(1, 2)), chains.compute_sd(draws), bounds])


def _compute_diagnostics(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    rhat, ess_bulk = chains.rhat_and_ess(draws).T
    if draws.shape[1] == 1:
        # ArviZ defines R-hat only for two or more chains.
        rhat = np.full_like(rhat, np.nan)
    ess_tail = chains.ess_tail(draws, (1 - ci_prob) / 2)
    standard_errors = chains.mcse_mean(draws), chains.mcse_sd(draws)
    return np.column_stack([ess_bulk, ess_tail, rhat, *standard_errors])


def _summarize_with_arviz(draws: np.ndarray, **options: Any) -> pd.DataFrame:
    dataset = xr.Dataset({"draws": (("element", "chain", "draw"), draws)})
    table = arviz_stats.summary(dataset, round_to="none", **options)
    return table.reset_index(drop=True)
