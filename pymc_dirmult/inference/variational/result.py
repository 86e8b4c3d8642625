"""Lay a variational fit out as a sampled one is."""

import logging
from itertools import zip_longest

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dirmult.inference.postprocessing import add_spec
from pymc_dirmult.inference.variational.approximation import Approximation, runs
from pymc_dirmult.inference.variational.search import Search
from pymc_dirmult.kernels.cvb import draw_labels
from pymc_dirmult.results.format import APPROXIMATION
from pymc_dirmult.results.storage import data_groups, labelled
from pymc_dirmult.rewrite.labels import coords_of
from pymc_dirmult.rewrite.matching import find_permutations, select_pivot_draws
from pymc_dirmult.rewrite.network import Network
from pymc_dirmult.rewrite.orientation import (
    choose_orientation,
    get_initial_values,
    stack_assignments,
)
from pymc_dirmult.rewrite.plan import Latent, Plan, Point, values_at
from pymc_dirmult.rewrite.relabel import Groups, relabel_groups
from pymc_dirmult.rewrite.symmetry import find_symmetries
from pymc_dirmult.rewrite.table_posterior import counts_name, read_tables
from pymc_dirmult.rewrite.values import Values, at_each_draw

_log = logging.getLogger(__name__)

# Labels are drawn for this many documents at a time.
_RUN = 256


def table_coords(network: Network, plan: Plan, point: Point) -> list[dict[str, pd.Index]]:
    """Return the dimensions and labels that `recover` gives each of a plan's Dirichlets."""
    tables = read_tables(network, values_at(network.model, point), xr.Dataset(), 0)
    sizes = {table.graph: own for _, own, table in tables}
    return [coords_of(network.model, sizes[table.graph]) for table in plan.tables]


def as_result(
    model: pm.Model, plan: Plan, coords: list[dict], search: Search, draws: int, method: str
) -> xr.DataTree:
    """Return one chain of independent draws, the expected counts and the objective's history."""
    (z,), fit = plan.latents, search.best.fit
    counts, labels = fit.counts(), _draw_labels(fit, z, draws)
    values = values_at(model, {**search.best.point, z.name: labels[0]})
    variables = {
        counts_name(table.graph.name): (
            tuple(own),
            np.ascontiguousarray(expected).reshape(*map(len, own.values())),
            {"point_estimate": int(fit.has_point_topics and table is plan.tables[1])},
        )
        for table, expected, own in zip(plan.tables, counts, coords, strict=True)
    }
    objective, axes, attrs = _history(search, method)
    approximation = xr.Dataset(variables | objective, coords[0] | coords[1] | axes, attrs)
    posterior = _posterior(model, values, z, labels)
    groups = {"posterior": posterior, APPROXIMATION: approximation, **data_groups(model)}
    result = xr.DataTree.from_dict(_orient_topics(groups, model, plan))
    result.attrs["approximate"] = method
    return add_spec(result, model)


def _orient_topics(groups: Groups, model: pm.Model, plan: Plan) -> Groups:
    """Permute exchangeable topics to match the model's initial assignments, if it has any."""
    (z,), initial_values = plan.latents, get_initial_values(model)
    if z.name not in initial_values:
        return groups
    (symmetry,) = find_symmetries(model)
    if not symmetry.classes:
        return groups
    draws = {z.name: groups["posterior"][z.name].to_numpy()}
    reference = choose_orientation(model, symmetry, groups["posterior"], initial_values).reference
    assert reference is not None
    # The draws share one set of topics, so they are matched as one long draw.
    pooled = select_pivot_draws(stack_assignments([draws[z.name]]))
    pooled_reference = np.tile(reference, len(pooled))
    permutation = find_permutations(
        pooled.reshape(1, 1, -1), z.n_values, symmetry.classes, pooled_reference
    ).ravel()
    _log.info("Relabelled the topics by %s to match the initial values of %r.", permutation, z.name)
    permutations = np.tile(permutation, (*draws[z.name].shape[:2], 1))
    groups, counts = relabel_groups(groups, model, symmetry, permutations), {}
    for table, topic_axis in zip(plan.tables, (-1, 0), strict=True):
        variable = groups[APPROXIMATION][counts_name(table.graph.name)]
        permuted = variable.to_numpy().take(permutation.argsort(), axis=topic_axis)
        counts[variable.name] = variable.copy(data=permuted)
    return groups | {APPROXIMATION: groups[APPROXIMATION].assign(counts)}


def _posterior(model: pm.Model, values: Values, z: Latent, labels: np.ndarray) -> xr.Dataset:
    """Repeat the point estimates beside the draws of the labels, and add the deterministics."""
    estimated = [rv for rv in model.free_RVs if rv.name != z.name]
    graphs = model.replace_rvs_by_values(estimated) if estimated else []
    arrays = {
        rv.name: np.repeat(np.asarray(values[graph])[None, None], len(labels), axis=1)
        for rv, graph in zip(estimated, graphs, strict=True)
    }
    posterior = labelled(arrays | {z.name: labels[None]}, model)
    if not model.deterministics:
        return posterior
    columns = zip(*at_each_draw(model.deterministics, model, posterior), strict=True)
    pairs = zip(model.deterministics, columns, strict=True)
    return posterior.assign(labelled({var.name: np.array([x]) for var, x in pairs}, model))


def _history(search: Search, method: str) -> tuple[dict, dict, dict]:
    """Return the objective as a variable, its coordinates, and the attributes of the fit."""
    best, histories = search.best, search.histories
    objective = np.transpose(list(zip_longest(*histories, fillvalue=np.nan)))
    coords = {"start": np.arange(len(histories)), "iteration": 1 + np.arange(objective.shape[1])}
    attrs = {
        "method": method,
        "objective": best.fit.objective_name,
        "tokens": int(best.fit.n_tokens),
        "best_start": histories.index(best.history),
        "iterations": len(best.history),
        "converged": int(best.converged),
    }
    return {"objective": (tuple(coords), objective)}, coords, attrs


def _draw_labels(fit: Approximation, z: Latent, draws: int) -> np.ndarray:
    corpus, dtype = fit.corpus, np.dtype(z.var.dtype)
    labels = np.empty((draws, z.size), dtype)
    key = fit.rng.integers(2**64, dtype=np.uint64)
    for docs in runs(corpus.n_docs, _RUN):
        starts = corpus.token_starts[corpus.cells.starts[docs.start] :]
        draw_labels(fit.weights(docs), starts, corpus.places, corpus.n_topics, key, labels)
    return labels.reshape(draws, *z.shape)
