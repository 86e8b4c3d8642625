"""Recognise a mixture whose components are multinomial or Dirichlet-multinomial."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pymc import Model
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy.sparse import csr_array

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomialRV
from pymc_dirmult.distributions.mixtures import ChineseRestaurantRV, ComponentAlphaRV
from pymc_dirmult.distributions.sparse import sparse_table
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import NOBODY, Refusal, Tracer
from pymc_dirmult.rewrite.network import (
    children_of,
    distribution_node,
    is_collapsed_label,
    is_label,
)
from pymc_dirmult.rewrite.plan import some_point, values_at
from pymc_dirmult.rewrite.values import Values
from pymc_dirmult.rewrite.weights import Weights, only_serves, read_weights

UNKNOWN = -1


@dataclass(frozen=True)
class ClusterModel:
    """Rows of counts, each with one label that says which component it came from.

    Attributes
    ----------
    labels : TensorVariable
        The labels of all rows.
    latent : TensorVariable or None
        The free variable that holds those that are not `known`.
    known : ndarray of int
        Each row's label, or `UNKNOWN`.
    restaurant : bool
        Whether the labels follow a Chinese restaurant process.
    gamma, beta : Weights
        The priors of the labels and of a component's shares.
    alpha : TensorVariable or None
        The `ComponentAlpha` of Dirichlet-multinomial components.
    observed : TensorVariable
        The variable that observes the `counts`.
    """

    labels: TensorVariable
    latent: TensorVariable | None
    known: np.ndarray
    n_components: int
    restaurant: bool
    gamma: Weights
    beta: Weights
    alpha: TensorVariable | None
    observed: TensorVariable
    counts: csr_array

    @property
    def variables(self) -> list[TensorVariable]:
        """The free variables whose conditional distributions follow from this description."""
        found = [self.latent, self.alpha, self.gamma.learned, self.beta.learned]
        return [each for each in found if each is not None]


def as_cluster_model(model: Model) -> ClusterModel:
    """Describe a model that has the shape of a mixture, or raise `Refusal` with the reason."""
    parts = _label_variables(model)
    node, labels = distribution_node(parts[0]), _whole(model, parts)
    children = children_of(model, parts)
    if len(children) != 1 or children[0] not in model.observed_RVs:
        raise Refusal(f"{labels.name!r} does not have exactly one child, which is observed")
    (observed,) = children
    restaurant = isinstance(node.op, ChineseRestaurantRV)
    if not restaurant:
        _check_unshared(model, node)
        if node.inputs[1].ndim > 1 or not _is_one_group(model, node.inputs[2]):
            raise Refusal(f"{labels.name!r} has several groups")
    values = _some_values(model)
    if labels.ndim != 1 or not values[labels].size:
        raise Refusal(f"{labels.name!r} is not a vector")
    n_components = values[node.inputs[1]].size
    alpha, beta, counts = _read_components(model, observed, labels, n_components, values)
    if not restaurant and _is_topic_model(node, observed, counts):
        raise Refusal(f"{labels.name!r} has one assignment for each token of a document")
    latent = next((rv for rv in parts if rv in model.free_RVs), None)
    return ClusterModel(
        labels=labels,
        latent=latent,
        known=_known(model, parts, counts.shape[0]),
        n_components=n_components,
        restaurant=restaurant,
        gamma=_read_weights(model, node.inputs[3 if restaurant else 1], parts, values),
        beta=_read_weights(model, beta, [observed if alpha is None else alpha], values),
        alpha=alpha,
        observed=observed,
        counts=counts,
    )


def _is_topic_model(node: Apply, observed: TensorVariable, counts: csr_array) -> bool:
    """Return whether the assignments of `node` are the tokens of a corpus with one document.

    That model has the density of a mixture, but its Dirichlet has an axis of documents.
    """
    has_document_axis = node.op.dirichlet.copies != ()
    observes_tokens = isinstance(observed.owner.op, DirichletCategoricalRV)
    return has_document_axis and observes_tokens and bool((counts.sum(axis=1) == 1).all())


def _label_variables(model: Model) -> list[TensorVariable]:
    """Return the one collapsed variable with children, or its observed and missing parts."""
    parents = [rv for rv in model.basic_RVs if is_collapsed_label(rv) and children_of(model, [rv])]
    if len({distribution_node(rv) for rv in parents}) != 1:
        raise Refusal("a mixture has one variable of labels whose weights are integrated out")
    if others := [rv.name for rv in model.free_RVs if is_label(rv) and rv not in parents]:
        raise Refusal(f"{others[0]!r} is a second variable of labels")
    return parents


def _whole(model: Model, parts: Sequence[TensorVariable]) -> TensorVariable:
    partial = parts[0].owner is not distribution_node(parts[0])
    return model.named_vars[parts[0].name.rpartition("_")[0]] if partial else parts[0]


def _known(model: Model, parts: Sequence[TensorVariable], size: int) -> np.ndarray:
    known, values = np.full(size, UNKNOWN), Values()
    for rv in parts:
        if rv in model.observed_RVs:
            partial = rv.owner is not distribution_node(rv)
            given = ~values[rv.owner.inputs[1]] if partial else slice(None)
            known[given] = values[model.rvs_to_values[rv]]
    return known


def _is_random(model: Model, graph: TensorVariable) -> bool:
    return not value_ancestors([graph], blockers=model.basic_RVs).isdisjoint(model.free_RVs)


def _is_one_group(model: Model, group: TensorVariable) -> bool:
    constant = set(ancestors([group])).isdisjoint(model.basic_RVs)
    values = Values() if constant else _some_values(model)
    return not (_is_random(model, group) or values[group].any())


def _some_values(model: Model) -> Values:
    """Return values of the right shape for the random variables, but for sparse tables."""
    values = values_at(model, some_point(model))
    graphs = zip(model.free_RVs, model.replace_rvs_by_values(model.free_RVs), strict=True)
    data = [(rv, model.rvs_to_values[rv]) for rv in model.observed_RVs]
    dense = [(rv, graph) for rv, graph in data if sparse_table(graph) is None]
    return Values({rv: values[graph] for rv, graph in [*graphs, *dense]})


def _check_unshared(model: Model, node: Apply) -> None:
    name = node.op.dirichlet.name
    nodes = {distribution_node(rv) for rv in model.basic_RVs} - {node}
    others = [each.op.dirichlet.name for each in nodes if isinstance(each.op, CollapsedRV)]
    if node.op.position or (name is not None and name in others):
        raise Refusal(f"{name!r} has several children")


def _read_components(
    model: Model, observed: TensorVariable, labels: TensorVariable, k: int, values: Values
) -> tuple[TensorVariable | None, TensorVariable, csr_array]:
    """Return the components' alpha if they have one, the prior of their shares, and the counts."""
    node, alpha = observed.owner, None
    if isinstance(node.op, CollapsedRV) and not node.op.dirichlet.binary:
        _check_unshared(model, node)
        beta, group, *totals = node.inputs[1:]
    elif isinstance(node.op, DirichletMultinomialRV) and node.op.block_starts(node) is None:
        *totals, a = node.op.dist_params(node)
        indexed = a.owner and isinstance(a.owner.op, AdvancedSubtensor)
        if not (indexed and a.owner.op.idx_list == (0,)):
            raise Refusal(f"the parameter of {observed.name!r} is not alpha[z]")
        alpha, group = a.owner.inputs
        if alpha not in model.free_RVs or not isinstance(alpha.owner.op, ComponentAlphaRV):
            raise Refusal(f"the components of {observed.name!r} do not have the prior of mixture")
        if not only_serves(model, alpha, [observed]) or len(values[alpha]) != k:
            raise Refusal(f"{alpha.name!r} has another use, or another transform")
        beta = alpha.owner.inputs[-1]
    else:
        raise Refusal(f"{observed.name!r} is not a collapsed Dirichlet's child")
    if beta.ndim != 1 or any(_is_random(model, each) for each in totals):
        raise Refusal(f"the components of {observed.name!r} differ in their priors, or in totals")

    n_rows, width = values[labels].size, values[beta].size
    tracer = Tracer(values, {labels: np.arange(n_rows)}, model.free_RVs)
    rows = tracer.owners(group).ravel()
    if not tracer.only_moved or (rows == NOBODY).any():
        raise Refusal(f"{labels.name!r} does not choose the components of {observed.name!r}")
    if isinstance(node.op, DirichletCategoricalRV):
        words = np.ravel(values[observed]).astype(np.int64)
        return None, beta, from_cells(np.ones_like(words), rows, words, (n_rows, width))
    table = sparse_table(model.rvs_to_values[observed])
    if table is None:
        table = csr_array(values[observed].reshape(-1, width))
    if table.shape[0] != rows.size or np.unique(rows).size != rows.size:
        raise Refusal(f"{observed.name!r} does not have one row for each label")
    cells = table.tocoo()
    counts = from_cells(cells.data.astype(np.int64), rows[cells.row], cells.col, (n_rows, width))
    return alpha, beta, counts


def _read_weights(
    model: Model, a: TensorVariable, users: Sequence[TensorVariable], values: Values
) -> Weights:
    weights = read_weights(model, a, users, most_dims=0)
    if not np.all(values[weights.graph] > 0):
        raise Refusal("a Dirichlet weight is zero")
    return weights
