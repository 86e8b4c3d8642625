"""Sweepers hold one chain's labels and counts between draws, and run a kernel on them."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.inference.topic_imputer import ImputingSweeper
from pymc_dirmult.inference.topic_sweepers import serial_sweeper, tuned_corpus
from pymc_dirmult.kernels import gibbs
from pymc_dirmult.kernels.tally import bucket_starts
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.plan import Latent, Plan


class Sweeper(Protocol):
    """One chain's state. Lists follow the order of the plan's latents, or of its tables.

    `set_priors` and then `set_labels` are called before anything else, and again only when another
    step has changed what they set. No argument may be kept and written to.
    """

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Take each table's prior, as float64 of its `prior_shape`."""

    def set_labels(self, labels: Sequence[np.ndarray]) -> None:
        """Take each latent's labels, flat and in range, and count them."""

    def sweep(
        self, rng: np.random.Generator, latent: int, log_likelihood: np.ndarray | None
    ) -> int:
        """Redraw every label of one latent, and return how many changed.

        `log_likelihood`, of shape (labels, values), sums the plan's terms, if the latent has any.
        """

    def labels(self) -> list[np.ndarray]:
        """Return each latent's labels as a new flat array of its dtype."""

    def histogram(self, table: int) -> Histogram:
        """Summarise one table's present counts, as `Table.histogram` does."""


def choose_sweeper(plan: Plan) -> Sweeper:
    """Return the fastest sweeper that is exact for the plan, if it sweeps every latent."""
    try:
        if len(plan.latents) > 1:
            return ImputingSweeper(plan)
        return serial_sweeper(plan, tuned_corpus(plan))
    except Refusal:
        return GeneralSweeper(plan)


class GeneralSweeper:
    """Sweeps any plan, on dense tables, in time proportional to labels times values."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tables = _allocate(plan)
        self._entries = np.zeros(sum(table.weights.size for table in plan.tables), gibbs.ENTRY)
        if plan.tables:
            sizes = [table.weights.size for table in plan.tables]
            self._entries["table"] = np.repeat(np.arange(len(sizes)), sizes)
            self._entries["weight"] = np.concatenate([table.weights for table in plan.tables])
        self._links = [_link(plan, latent, self._entries) for latent in plan.latents]
        self._labels: list[np.ndarray] = []

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Copy the priors into the flat arrays."""
        for table, at, prior in zip(self._plan.tables, self._tables.layout, priors, strict=True):
            n_rows, n_columns = table.shape
            self._tables.alpha[at["first_alpha"] :][: prior.size] = prior.ravel()
            concentrations = prior.sum(axis=1) * (n_columns // prior.shape[1])
            self._tables.concentrations[at["first_row"] :][:n_rows] = concentrations

    def set_labels(self, labels: Sequence[np.ndarray]) -> None:
        """Move the entries to where the labels put them, and count."""
        self._labels = [each.astype(np.int32) for each in labels]
        if tables := self._plan.tables:
            flat = np.concatenate(self._labels)
            self._entries["row"] = np.concatenate([table.rows.at(flat) for table in tables])
            self._entries["column"] = np.concatenate([table.columns.at(flat) for table in tables])
        self._tables.counts[:] = self._tables.totals[:] = 0.0
        gibbs.count(self._tables, self._entries)

    def sweep(
        self, rng: np.random.Generator, latent: int, log_likelihood: np.ndarray | None
    ) -> int:
        """Redraw every label of one latent."""
        labels, links = self._labels[latent], self._links[latent]
        others = np.empty((0, 0)) if log_likelihood is None else log_likelihood
        uniforms, room = rng.random(labels.size), np.empty(self._plan.latents[latent].n_values)
        return gibbs.sweep(labels, links, self._entries, self._tables, others, uniforms, room)

    def labels(self) -> list[np.ndarray]:
        """Return copies of the labels."""
        pairs = zip(self._labels, self._plan.latents, strict=True)
        return [labels.astype(latent.var.dtype) for labels, latent in pairs]

    def histogram(self, table: int) -> Histogram:
        """Summarise one table."""
        described, at = self._plan.tables[table], self._tables.layout[table]
        counts = self._tables.counts[at["first_cell"] :][: math.prod(described.shape)]
        if at["cells_per_column"] == 1:
            return described.histogram(*gibbs.nonzero_cells(counts.reshape(described.shape)))
        columns, rows, values = gibbs.nonzero_cells(counts.reshape(described.shape[::-1]))
        return described.histogram(rows, columns, values)


def _allocate(plan: Plan) -> gibbs.Tables:
    """Lay the tables end to end, each contiguous along the axis on which labels move it."""
    layout = np.zeros(len(plan.tables), gibbs.LAYOUT)
    n_cells = n_alphas = n_rows = 0
    for i, table in enumerate(plan.tables):
        (height, width), (n_priors, prior_width) = table.shape, table.prior_shape
        cell_steps = (width, 1) if table.rows.fixed else (1, height)
        alpha_steps = (prior_width * (n_priors > 1), prior_width > 1)
        layout[i] = (n_cells, *cell_steps, n_alphas, *alpha_steps, n_rows)
        n_cells += height * width
        n_alphas += n_priors * prior_width
        n_rows += height
    check_memory(
        8 * n_cells,
        f"Count tables of shapes {[table.shape for table in plan.tables]}",
        "Number the groups and categories without gaps, or use fewer",
    )
    return gibbs.Tables(layout, *map(np.zeros, (n_cells, n_alphas, n_rows, n_rows)))


def _link(plan: Plan, latent: Latent, entries: np.ndarray) -> gibbs.Links:
    """List the entries that each of a latent's labels moves, by table and then by row."""
    owners, bases, parts = [np.empty(0, np.int32)], [np.empty(0, int)], [np.empty(0, gibbs.LINK)]
    first_entry = 0
    for table in plan.tables:
        for index, field in [(table.rows, "row_step"), (table.columns, "column_step")]:
            owner = index.owner - latent.start
            (moved,) = np.nonzero((owner >= 0) & (owner < latent.size))
            part = np.zeros(moved.size, gibbs.LINK)
            part["entry"], part[field] = first_entry + moved, index.step[moved]
            owners.append(owner[moved])
            bases.append(index.base[moved])
            parts.append(part)
        first_entry += table.weights.size
    owner, base, links = map(np.concatenate, (owners, bases, parts))
    tables = entries["table"][links["entry"]]
    order = np.lexsort((base, tables, owner))
    owner, base, links, tables = (each[order] for each in (owner, base, links, tables))

    # Two entries that start in different rows and move in step never meet.
    steps = links["row_step"]
    apart = (steps[1:] != 0) & (np.diff(steps) == 0) & (np.diff(base) != 0)
    separate = np.ones(latent.size, bool)
    separate[owner[entries["weight"][links["entry"]] != 1]] = False
    separate[owner[1:][(np.diff(owner) == 0) & (np.diff(tables) == 0) & ~apart]] = False
    return gibbs.Links(bucket_starts(owner.astype(np.int64), latent.size), links, separate)
