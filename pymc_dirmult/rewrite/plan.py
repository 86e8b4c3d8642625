"""The plan: a collapsed network as plain arrays, which samplers read instead of the model.

All the labels are numbered from 0, one variable after another. A table is a sum of weighted
entries, each with a row and a column that are fixed or follow one label. Every other factor is a
list of terms, each of which depends on at most one label of any variable.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from pymc import Model
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.distributions.categorical import label_dtype
from pymc_dirmult.distributions.pooled import SeparateMultinomialRV
from pymc_dirmult.distributions.sequence import MAX_ROWS
from pymc_dirmult.kernels.tally import cell_histogram
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import NOBODY, Refusal, Tracer
from pymc_dirmult.rewrite.network import Network, TableGraph, collapsed_latents
from pymc_dirmult.rewrite.values import Values

type Point = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Latent:
    """A free variable whose elements, in C order, are the labels from number `start` on."""

    var: Variable
    shape: tuple[int, ...]
    n_values: int
    start: int

    @property
    def name(self) -> str:
        """The variable's key in a point."""
        return self.var.name

    @property
    def size(self) -> int:
        """The number of labels."""
        return math.prod(self.shape)

    @property
    def numbers(self) -> np.ndarray:
        """The number of each label."""
        return np.arange(self.start, self.start + self.size, dtype=np.int32).reshape(self.shape)


@dataclass(frozen=True)
class Index:
    """The row, or the column, of each entry: ``base + step * labels[owner]``.

    Where it is fixed, `owner` is -1 and `step` is 0.
    """

    base: np.ndarray
    step: np.ndarray
    owner: np.ndarray

    @property
    def fixed(self) -> bool:
        """Whether no label moves it."""
        return not self.step.any()

    def at(self, labels: np.ndarray) -> np.ndarray:
        """Return its values for the vector of all labels."""
        return self.base if self.fixed else self.base + self.step * labels[self.owner]


@dataclass(frozen=True)
class Table:
    """The counts of one integrated-out Dirichlet, with a row for each of its copies.

    `prior_shape` is `shape`, with a 1 on any axis along which the prior provably does not vary.
    `graph` holds the names and the symbolic prior.
    """

    graph: TableGraph
    shape: tuple[int, int]
    prior_shape: tuple[int, int]
    rows: Index
    columns: Index
    weights: np.ndarray

    def histogram(self, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> Histogram:
        """Summarise the non-zero cells, given as int64 vectors in any order."""
        n_priors, symmetric = self.prior_shape[0], self.graph.prior.symmetric
        return Histogram(*cell_histogram(rows, columns, counts, n_priors, self.shape[1], symmetric))

    def logp(self, histogram: Histogram, prior: np.ndarray) -> float:
        """Return the log probability of the entries in sequence, for a prior of `prior_shape`."""
        if self.graph.prior.symmetric:
            prior = prior * [1, self.shape[1] - 1]
        return histogram.logp(prior)[0]


@dataclass(frozen=True)
class Plan:
    """A model's labels, the tables that they enter, and their other children.

    Attributes
    ----------
    latents : tuple of Latent
        The variables to sample, and any others that the tables read.
    tables : tuple of Table
        Those that depend on the variables to sample, parents before children.
    terms : tuple of TensorVariable
        The other log probabilities that depend on the variables to sample.
    term_owners : tuple of (ndarray or None)
        For each latent, which of its labels each element of the flattened terms depends on,
        counting within the latent, or -1. None if there is no such element.
    """

    latents: tuple[Latent, ...]
    tables: tuple[Table, ...]
    terms: tuple[TensorVariable, ...]
    term_owners: tuple[np.ndarray | None, ...]


def make_plan(model: Model, point: Point | None = None, network: Network | None = None) -> Plan:
    """Describe a model's collapsed network, or raise `Refusal`. Any `point` gives the shapes."""
    network = network or Network(model)
    variables = [model.rvs_to_values[rv] for rv in collapsed_latents(model)]
    point = point or some_point(model)
    return read_plan(network, variables, network.terms_of(variables), point)


def read_plan(
    network: Network,
    variables: Sequence[Variable],
    terms: Sequence[tuple[str, TensorVariable]],
    point: Point,
) -> Plan:
    """Describe the network around some label variables, with the data that it now holds.

    `terms` are the variables' `Network.terms_of`. `point` gives the shapes.
    """
    graphs = network.tables_of(variables)
    read = value_ancestors(each for graph in graphs for each in graph.entries)
    values = values_at(network.model, point)
    latents = read_latents(network, [*variables, *read], values)
    tables = [read_table(network.model, graph, latents, values) for graph in graphs]
    for graph in network.tables:
        by_row = isinstance(graph.rvs[0].owner.op, SeparateMultinomialRV)
        if not (by_row or value_ancestors([graph.prior.values]).isdisjoint(variables)):
            raise Refusal(f"the prior of {graph.name!r} depends on the labels")
    owners = [
        _term_owners(network.model, terms, latent, values) if latent.var in variables else None
        for latent in latents
    ]
    return Plan(latents, tuple(tables), tuple(term for _, term in terms), tuple(owners))


def some_point(model: Model) -> Point:
    """Return an initial point, the same each time, without compiling a function for it."""
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    values = Values({rng: np.random.default_rng(0) for rng in find_rng_nodes(graphs)})
    return {var.name: values[graph] for var, graph in zip(model.value_vars, graphs, strict=True)}


def values_at(model: Model, point: Point) -> Values:
    """Return the values of a model's graphs at a point."""
    return Values({var: np.asarray(point[var.name], var.dtype) for var in model.value_vars})


def read_latents(
    network: Network, variables: Sequence[Variable], values: Values
) -> tuple[Latent, ...]:
    """Give numbers to the labels of those `variables` that hold any, in the model's order."""
    latents, start, wanted = [], 0, set(variables)
    for var, n_values in network.labels.items():
        if var in wanted:
            latents.append(Latent(var, values[var].shape, int(values[n_values]), start))
            label_dtype(latents[-1].n_values, var.dtype)
            start += latents[-1].size
    return tuple(latents)


def read_table(model: Model, graph: TableGraph, latents: Sequence[Latent], values: Values) -> Table:
    """Describe one table, or raise `Refusal`."""
    with _blaming(graph.name):
        rows, columns, weights = (_read_index(model, x, latents, values) for x in graph.entries)
        if not weights.fixed:
            raise Refusal("its counts are random")
    n_columns = int(values[graph.prior.n_columns])
    limit = row_limit(model, graph, values)
    used = _check_range(rows, latents, limit, f"The groups of {graph.name!r}")
    _check_range(columns, latents, n_columns, f"The labels of {graph.name!r}")
    shape = (max(used, 1) if limit == MAX_ROWS else limit, n_columns)
    return Table(graph, shape, values[graph.prior.values].shape, rows, columns, weights.base)


def stated_copies(model: Model, graph: TableGraph, values: Values) -> tuple[int, ...] | None:
    """Return the shape of a Dirichlet's copies, if its dimensions or its variable state it."""
    dirichlet = graph.dirichlet
    dims = dirichlet.dims and (dirichlet.dims if dirichlet.binary else dirichlet.dims[:-1])
    if dims and all(dim in model.dim_lengths for dim in dims):
        return tuple(int(values[model.dim_lengths[dim]]) for dim in dims)
    return dirichlet.copies


def row_limit(model: Model, graph: TableGraph, values: Values) -> int:
    """Return the number of a table's rows, or `MAX_ROWS` if nothing states it."""
    n_priors, copies = int(values[graph.prior.n_rows]), stated_copies(model, graph, values)
    if copies is not None and n_priors not in (MAX_ROWS, math.prod(copies)):
        raise ValueError(
            f"The prior of {graph.name!r} has {n_priors} rows, but its Dirichlet has copies of "
            f"shape {copies}. Make them agree."
        )
    return n_priors if copies is None else math.prod(copies)


def _read_index(
    model: Model, index: TensorVariable, latents: Sequence[Latent], values: Values
) -> Index:
    """Prove that each element is fixed or follows one label in equal steps."""
    ancestors = value_ancestors([index])
    read = [latent for latent in latents if latent.var in ancestors]
    for var in ancestors.intersection(model.value_vars) - {latent.var for latent in read}:
        raise Refusal(f"it depends on {var.name!r}, which is not categorical")
    if not read:
        base = np.asarray(values[index])
        nothing = np.broadcast_to(np.int32(0), base.shape)
        return Index(base, nothing, np.broadcast_to(np.int32(NOBODY), base.shape))
    tracer = Tracer(values, {latent.var: latent.numbers for latent in read}, model.value_vars)
    owner = tracer.owners(index)

    def at(k: int) -> np.ndarray:
        # A rearranged variable indexes nothing, so it has a step of 1 even if it has one value.
        fill_values = {x: k if tracer.only_moved else min(k, x.n_values - 1) for x in read}
        filled = {x.var: np.full(x.shape, value, x.var.dtype) for x, value in fill_values.items()}
        return Values({var: values[var] for var in model.value_vars} | filled)[index]

    base = at(0)
    step = np.subtract(at(1), base, dtype=np.int32)
    if not tracer.only_moved:
        largest = _largest_labels(latents, owner)
        for k in range(2, max(latent.n_values for latent in read)):
            if not np.array_equal(at(k), base + step * np.minimum(k, largest)):
                raise Refusal("its group does not follow a label in equal steps")
    return Index(base, step, np.where(step, owner, NOBODY).astype(np.int32, copy=False))


def _largest_labels(latents: Sequence[Latent], owner: np.ndarray) -> np.ndarray:
    """Return what broadcasts to the largest value of each owner."""
    largest = np.array([latent.n_values - 1 for latent in latents], np.int32)
    if len(latents) == 1:
        return largest
    return np.repeat(largest, [latent.size for latent in latents])[owner]


def _check_range(index: Index, latents: Sequence[Latent], limit: int, what: str) -> int:
    """Return one more than the largest value that an index can take, which is at most `limit`."""
    ends = [index.base]
    if not index.fixed:
        ends.append(index.base + index.step * _largest_labels(latents, index.owner))
    low, high = min(x.min(initial=0) for x in ends), max(x.max(initial=-1) for x in ends)
    if low < 0 or high >= limit:
        raise IndexError(
            f"{what} must lie between 0 and {limit - 1}, but can be {low if low < 0 else high}. "
            "Check the indices against the shape of its prior and of its Dirichlet."
        )
    return int(high) + 1


def _term_owners(
    model: Model, terms: Sequence[tuple[str, TensorVariable]], latent: Latent, values: Values
) -> np.ndarray | None:
    if not terms:
        return None
    tracer = Tracer(values, {latent.var: latent.numbers - latent.start}, model.value_vars)
    owners = []
    for name, term in terms:
        with _blaming(name):
            owners.append(tracer.owners(term).ravel())
    flat = np.concatenate(owners)
    return flat if (flat != NOBODY).any() else None


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Put the user's name for a variable into the reason for a refusal."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"in {name!r}, {refusal}") from None
