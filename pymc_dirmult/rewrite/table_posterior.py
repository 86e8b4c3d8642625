"""The Dirichlet behind a table of labels, given draws of the labels and of its prior."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc import Model
from pytensor.scalar import Cast
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.distributions.sequence import MAX_ROWS, Prior
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.kernels.labels import add_chosen, add_shares
from pymc_dirmult.kernels.tally import add_entries
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import Network, TableGraph
from pymc_dirmult.rewrite.plan import (
    read_latents,
    read_table,
    row_limit,
    some_point,
    stated_copies,
    values_at,
)
from pymc_dirmult.rewrite.values import Values, at_each_draw

# A Dirichlet whose parameters are this many times larger is a point, to rounding.
_CERTAIN = 1e40
# Past this many entries a cell, a pass over the table costs less than a second one over them.
_DENSE = 2


@dataclass(frozen=True)
class TablePosterior:
    """Some `rows` of the posterior ``Dirichlet(a + counts)``, which changes with each draw.

    In a variational fit the `expected` counts stand for those of every draw.
    """

    graph: TableGraph
    shape: tuple[int, int]
    rows: np.ndarray
    model: Model
    posterior: xr.Dataset
    expected: xr.DataArray | None = None

    @property
    def by_group(self) -> bool:
        """Whether the Dirichlet has copies, among which the data choose."""
        return self.graph.dirichlet.copies != () and not _has_latent_rows(self.model, self.graph)

    def take(self, rows: np.ndarray) -> Self:
        """Keep only some rows."""
        return replace(self, rows=self.rows[rows])

    def draw(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the proportions once for each draw of the posterior."""
        theta = np.empty((n_draws, self.rows.size, self.shape[1]))
        for i, alpha in enumerate(self.parameters()):
            theta[i] = dirichlet(alpha, rng)
        return self._as_written(theta)

    def mean(self) -> np.ndarray:
        """Average the conditional means, which is less noisy than averaging draws."""
        if self.expected is not None:
            alpha = self._approximate_parameters(self.expected)
            return self._as_written(alpha / alpha.sum(axis=1, keepdims=True))
        total, of_priors, places = np.zeros((self.rows.size, self.shape[1])), 0.0, self._places()
        for prior, entries in self._each():
            if entries[0].size > _DENSE * total.size:
                alpha = _added(np.broadcast_to(prior, total.shape), places, entries)
                total += alpha / alpha.sum(axis=1, keepdims=True)
            else:
                scales = np.zeros(self.rows.size) + prior.mean(axis=1) * self.shape[1]
                add_shares(total, scales, places, *entries)
                of_priors = of_priors + prior * scales[:, None]
        return self._as_written((total + of_priors) / self._n_draws)

    def _as_written(self, theta: np.ndarray) -> np.ndarray:
        return theta[..., 1] if self.graph.dirichlet.binary else theta

    def parameters(self, columns: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield ``a + counts`` at each draw, or else `with_the_rest` of some `columns` of it."""
        if self.expected is not None:
            alpha = self._approximate_parameters(self.expected)
            yield from repeat(with_the_rest(alpha, columns), self._n_draws)
            return
        width, places, counts = self.shape[1], self._places(), None
        latent = not value_ancestors(self.graph.entries).isdisjoint(self.model.value_vars)
        for prior, entries in self._each(columns):
            prior = with_the_rest(np.broadcast_to(prior, (len(prior), width)), columns)
            prior = np.broadcast_to(prior, (self.rows.size, prior.shape[1]))
            if counts is None and not latent:
                counts = _added(np.zeros(prior.shape), places, entries)
            yield _added(prior, places, entries) if counts is None else counts + prior

    def chosen(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """Yield at each draw `with_the_total` of ``a + counts``, for a table with all its rows."""
        if self.expected is not None:
            alpha = self._approximate_parameters(self.expected)
            yield from repeat(with_the_total(alpha, columns), self._n_draws)
            return
        n, width = columns.shape[1], self.shape[1]
        slots = np.full(self.shape, n, np.uint32)
        np.put_along_axis(slots, columns, np.arange(n), axis=1)
        for prior, entries in self._each():
            counts = np.zeros((len(slots), n + 1), np.int64)
            add_chosen(counts, slots, *entries)
            counts[:, n] = counts.sum(axis=1)
            yield counts + with_the_total(np.broadcast_to(prior, (len(prior), width)), columns)

    @property
    def _n_draws(self) -> int:
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    def _places(self) -> np.ndarray:
        """Return the position of each of the table's rows among `rows`, or -1."""
        places = np.full(self.shape[0], -1)
        places[self.rows] = np.arange(self.rows.size)
        return places

    def _each(
        self, columns: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield at each draw the prior of `rows`, without repetition, and the entries."""
        a, rows, own, weights = self.graph.written
        if columns is not None:
            merged = np.full(self.shape[1], columns.size)
            merged[columns] = np.arange(columns.size)
            own = pt.as_tensor(merged)[own]
        graphs = [Prior.of(a).values, _unwidened(rows), _unwidened(own), weights]
        for prior, *cells in at_each_draw(graphs, self.model, self.posterior):
            yield prior if len(prior) == 1 else prior[self.rows], [*map(_read_only, cells)]

    def _approximate_parameters(self, expected: xr.DataArray) -> np.ndarray:
        first = self.posterior.isel(chain=[0], draw=[0])
        (prior,) = next(at_each_draw([Prior.of(self.graph.written[0]).values], self.model, first))
        if expected.size != math.prod(self.shape):
            raise ValueError(
                f"The result's {expected.name} has shape {expected.shape}, and the model's table "
                f"{self.shape}. Pass the model that the result was fitted to."
            )
        alpha = (expected.to_numpy().reshape(self.shape) + prior)[self.rows]
        return alpha * _CERTAIN if expected.attrs["point_estimate"] else alpha


def counts_name(child: str) -> str:
    """Return the name under which an approximation keeps the expected counts of a table."""
    return f"{child}_counts"


def with_the_rest(alpha: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
    """Keep some distinct columns and add the sum of the others, which leaves their shares exact."""
    if columns is None:
        return alpha
    others = np.ones(alpha.shape[1])
    others[columns] = 0
    return np.column_stack([alpha[:, columns], alpha @ others])


def with_the_total(alpha: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Keep a row of distinct `columns` for each row, and add the sum of the whole row."""
    totals = np.broadcast_to(alpha.sum(axis=1), len(columns))
    return np.column_stack([np.take_along_axis(alpha, columns, axis=1), totals])


def _added(start: np.ndarray, places: np.ndarray, entries: list[np.ndarray]) -> np.ndarray:
    table = np.array(start, np.float64, order="C")
    add_entries(table, places, *entries)
    return table


def _unwidened(index: TensorVariable) -> TensorVariable:
    """Return labels in their own small type, which spares a copy of every draw."""
    widened = index.owner and isinstance(getattr(index.owner.op, "scalar_op", None), Cast)
    narrow = widened and index.owner.inputs[0].dtype in ("int8", "int16")
    return index.owner.inputs[0] if narrow else index


def _read_only(vector: np.ndarray) -> np.ndarray:
    """Give every vector one layout, so that the kernel is compiled once."""
    view = np.ascontiguousarray(vector).view()
    view.flags.writeable = False
    return view


def table_posteriors(
    model: Model, posterior: xr.Dataset, n_other_thetas: int, approximation: xr.Dataset | None
) -> list[tuple[str, dict[str, int], TablePosterior]]:
    """Return the name, the dimensions and the posterior of each table's Dirichlet."""
    network = Network(model)
    if not network.tables:
        return []
    values = values_at(model, some_point(model))
    return read_tables(network, values, posterior, n_other_thetas, approximation)


def read_tables(
    network: Network,
    values: Values,
    posterior: xr.Dataset,
    n_other_thetas: int,
    approximation: xr.Dataset | None = None,
) -> list[tuple[str, dict[str, int], TablePosterior]]:
    """Return the `table_posteriors` of a network's draws, given the values at any point."""
    model, graphs = network.model, network.tables
    shapes = [_shape(network, graph, values, posterior) for graph in graphs]
    stated = [stated_copies(model, graph, values) for graph in graphs]
    sizes = [s if c is None else (*c, s[1]) for c, s in zip(stated, shapes, strict=True)]
    for graph, size in zip(graphs, sizes, strict=True):
        what = f"Numbering the {math.prod(size[:-1]):,} groups of {graph.name!r}"
        check_memory(16 * math.prod(size[:-1]), what, "Number the groups without gaps")
    names, dims = _names(model, graphs, n_other_thetas), _dims(model, graphs, sizes)
    tables, counts = [], xr.Dataset() if approximation is None else approximation
    for name, dim, size, graph, shape in zip(names, dims, sizes, graphs, shapes, strict=True):
        rows, expected = np.arange(math.prod(size[:-1])), counts.get(counts_name(graph.name))
        axes = dict(zip(dim, size[:-1] if graph.dirichlet.binary else size, strict=True))
        tables.append((name, axes, TablePosterior(graph, shape, rows, model, posterior, expected)))
    return tables


def _has_latent_rows(model: Model, graph: TableGraph) -> bool:
    """Tell whether a free variable chooses the rows of a table."""
    return not value_ancestors([graph.entries.rows]).isdisjoint(model.value_vars)


def _shape(
    network: Network, graph: TableGraph, values: Values, posterior: xr.Dataset
) -> tuple[int, int]:
    """Return a table's shape. If the graph does not bound its rows, the draws do."""
    model, n_columns = network.model, int(values[graph.prior.n_columns])
    if (n_rows := row_limit(model, graph, values)) < MAX_ROWS:
        return n_rows, n_columns
    try:
        latents = read_latents(network, [*value_ancestors(graph.entries)], values)
        return read_table(model, graph, latents, values).shape
    except Refusal:
        draws = at_each_draw([graph.written[1]], model, posterior)
        return max(int(rows.max()) for (rows,) in draws) + 1, n_columns


def _names(model: Model, graphs: Sequence[TableGraph], n_other_thetas: int) -> list[str]:
    """Call a Dirichlet theta, or phi if labels choose its copies, and add its child if need be."""
    wanted = [
        g.dirichlet.name or ("phi" if _has_latent_rows(model, g) else "theta") for g in graphs
    ]
    uses = Counter([*wanted, *model.named_vars, *["theta"] * n_other_thetas])
    return [
        name if graph.dirichlet.name or uses[name] == 1 else f"{name}_{graph.name}"
        for name, graph in zip(wanted, graphs, strict=True)
    ]


def _dims(
    model: Model, graphs: Sequence[TableGraph], sizes: Sequence[tuple[int, ...]]
) -> list[tuple[str, ...]]:
    """Take the user's dimensions, or else call them group, component and category.

    The rows that a table's labels choose share the dimension of that table's columns.
    """
    parents = [_parent(model, graph, graphs) for graph in graphs]
    wanted: dict[tuple[int, int], str] = {}
    for i, (graph, size) in enumerate(zip(graphs, sizes, strict=True)):
        hidden = i in parents or not any(rv in model.observed_RVs for rv in graph.rvs)
        wanted[i, len(size) - 1] = "component" if hidden else "category"
        for axis in range(len(size) - 1):
            kind = "component" if _has_latent_rows(model, graph) else "group"
            wanted[i, axis] = kind if len(size) == 2 else f"group_{axis}"
    shared = {
        (i, 0): parent
        for i, parent in enumerate(parents)
        if parent is not None and sizes[i][:-1] == sizes[parent][-1:]
    }
    uses = Counter(name for place, name in wanted.items() if place not in shared)
    dims: list[tuple[str, ...]] = []
    for i, (graph, size) in enumerate(zip(graphs, sizes, strict=True)):
        of_prior = model.named_vars_to_dims.get(graph.written[0].name) or ()
        given = graph.dirichlet.dims
        if given is None:
            given = ("",) * (len(size) - len(of_prior)) + tuple(of_prior)
        names = []
        for axis, name in enumerate(given):
            if not name and (i, axis) in shared:
                name = dims[shared[i, axis]][-1]
            elif not name:
                name = wanted[i, axis]
                length = Values()[model.dim_lengths[name]] if name in model.dim_lengths else None
                if uses[name] > 1 or name in names or length not in (None, size[axis]):
                    name = f"{graph.name}_{name}"
            names.append(name)
        dims.append(tuple(names))
    return dims


def _parent(model: Model, graph: TableGraph, graphs: Sequence[TableGraph]) -> int | None:
    """Return the one earlier table whose labels choose this one's rows, if there is one."""
    read = value_ancestors([graph.entries.rows])
    found = [
        i
        for i, other in enumerate(graphs[: graphs.index(graph)])
        if not other.dirichlet.binary
        and any(model.rvs_to_values[rv] in read for rv in other.rvs if rv in model.free_RVs)
    ]
    return found[0] if len(found) == 1 else None
