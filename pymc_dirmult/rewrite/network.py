"""A model's labels, collapsed tables and other factors, as graphs of its value variables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import toposort_replace
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.collapsed import CollapsedRV, Integrated
from pymc_dirmult.distributions.mixtures import ChineseRestaurantRV
from pymc_dirmult.distributions.sequence import Entries, Prior
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import Refusal


def distribution_node(rv: TensorVariable) -> Apply:
    """Return the node of a variable's distribution, seeing through missing observations."""
    node = rv.owner
    return node.inputs[0].owner if isinstance(node.op, PartialObservedRV) else node


def is_collapsed_label(rv: TensorVariable) -> bool:
    """Tell whether a variable is labels with their weights integrated out, or a part of them."""
    return isinstance(distribution_node(rv).op, DirichletCategoricalRV | ChineseRestaurantRV)


def is_label(rv: TensorVariable) -> bool:
    """Tell whether a variable's elements count from 0 up to a known number."""
    plain = isinstance(distribution_node(rv).op, CategoricalRV | BernoulliRV)
    return plain or is_collapsed_label(rv)


def children_of(model: Model, parents: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Return the random variables and potentials that read any of `parents`."""

    def reads(inputs: Sequence[TensorVariable]) -> bool:
        return not value_ancestors(inputs, blockers=model.basic_RVs).isdisjoint(parents)

    rvs = [rv for rv in model.basic_RVs if reads(rv.owner.inputs)]
    return rvs + [potential for potential in model.potentials if reads([potential])]


def collapsed_latents(model: Model) -> list[TensorVariable]:
    """Return the free labels that belong to a collapsed table or choose its rows."""
    nodes = [distribution_node(rv) for rv in model.basic_RVs]
    groups = [node.inputs[2] for node in nodes if isinstance(node.op, CollapsedRV)]
    read = value_ancestors(groups, blockers=model.basic_RVs)
    return [rv for rv in model.free_RVs if is_collapsed_label(rv) or (rv in read and is_label(rv))]


@dataclass(frozen=True, eq=False)
class TableGraph:
    """The counts of one integrated-out Dirichlet.

    Attributes
    ----------
    name : str
        The name of its first child.
    rvs : tuple of TensorVariable
        The random variables whose log probabilities add up to the table's.
    log_coefficient : TensorVariable
        What they add to the log probability of a sequence.
    written : tuple of TensorVariable
        The prior and the entries as graphs of random variables, where the rest has their values.
    """

    name: str
    dirichlet: Integrated
    rvs: tuple[TensorVariable, ...]
    prior: Prior
    entries: Entries
    log_coefficient: TensorVariable
    written: tuple[TensorVariable, ...]


class Network:
    """The parts of a model that collapsed samplers read. Each is built when first asked for."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def labels(self) -> dict[Variable, TensorVariable]:
        """The value variable of each free categorical variable, with its number of values."""
        rvs = list(filter(is_label, self.model.free_RVs))
        lengths = self.model.replace_rvs_by_values([_n_values(rv) for rv in rvs]) if rvs else []
        return {self.model.rvs_to_values[rv]: n for rv, n in zip(rvs, lengths, strict=True)}

    @cached_property
    def tables(self) -> list[TableGraph]:
        """A table for each integrated-out Dirichlet, parents before children."""
        children: dict[Any, dict[Apply, list]] = defaultdict(lambda: defaultdict(list))
        for rv in self.model.named_vars.values():
            if rv not in self.model.rvs_to_values:
                continue
            node = distribution_node(rv)
            if isinstance(node.op, CollapsedRV):
                children[node.op.dirichlet.name or node][node].append(rv)
        return [self._table(each) for each in children.values()]

    @cached_property
    def factors(self) -> dict[TensorVariable, TensorVariable]:
        """The log probability of each random variable and potential."""
        variables = self.model.basic_RVs + self.model.potentials
        logps = self.model.logp(variables, sum=False)
        tensors = [pt.as_tensor(logp, allow_xtensor_conversion=True) for logp in logps]
        return dict(zip(variables, tensors, strict=True))

    def tables_of(self, variables: Sequence[Variable]) -> list[TableGraph]:
        """Return the tables whose counts depend on any of some value variables."""
        return [t for t in self.tables if not value_ancestors(t.entries).isdisjoint(variables)]

    def factors_of(self, variables: list[Variable]) -> dict[TensorVariable, TensorVariable]:
        """Return the factors that depend on any of some value variables."""
        factors = self.factors.items()
        return {rv: f for rv, f in factors if not value_ancestors([f]).isdisjoint(variables)}

    def terms_of(self, variables: list[Variable]) -> list[tuple[str, TensorVariable]]:
        """Return the factors of some value variables that are not tables, each with its name.

        PyMC makes a whole factor impossible if one of its parameters is invalid. That would tie
        all the labels together, so each such check becomes a term of its own, element by element.
        """
        in_tables = {rv for table in self.tables_of(variables) for rv in table.rvs}
        rvs = [self.model.values_to_rvs[var] for var in variables]
        if in_tables.issuperset([*rvs, *children_of(self.model, rvs)]):
            return []
        terms = []
        for rv, factor in self.factors_of(variables).items():
            if rv not in in_tables:
                parts = _split_off_checks(factor)
                parts = [x for x in parts if not value_ancestors([x]).isdisjoint(variables)]
                terms += [(rv.name, part) for part in parts]
        return terms

    def _table(self, children: dict[Apply, list[TensorVariable]]) -> TableGraph:
        nodes = sorted(children, key=lambda node: node.op.position)
        name = get_declared_name(children[nodes[0]][0])
        if [node.op.position for node in nodes] != list(range(len(nodes))):
            raise Refusal(f"{name!r} shares its Dirichlet with a variable that is not in the model")
        values = [get_whole_value(self.model, children[node][0]) for node in nodes]
        pairs = zip(nodes, values, strict=True)
        coefficient = sum(node.op.log_coefficient(value, *node.inputs) for node, value in pairs)
        last = nodes[-1]
        written = (last.inputs[1], *last.op.entries(values[-1], *last.inputs))
        coefficient, a, *entries = self.model.replace_rvs_by_values([coefficient, *written])
        rvs = tuple(rv for node in nodes for rv in children[node])
        prior, dirichlet = Prior.of(a), last.op.dirichlet
        return TableGraph(name, dirichlet, rvs, prior, Entries(*entries), coefficient, written)


def get_declared_name(rv: TensorVariable) -> str:
    """Return the name of `rv`, or of the whole of which it is the observed or missing part."""
    partial = isinstance(rv.owner.op, PartialObservedRV)
    return rv.name.rpartition("_")[0] if partial else rv.name


def _n_values(rv: TensorVariable) -> TensorVariable:
    node = distribution_node(rv)
    if isinstance(node.op, BernoulliRV):
        return pt.as_tensor(2, dtype="int64")
    return node.op.dist_params(node)[0].shape[-1]


def get_whole_value(model: Model, rv: TensorVariable) -> TensorVariable:
    """Return the variable, its data, or the whole of which it is the observed or missing part."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return model.rvs_to_values[rv] if rv in model.observed_RVs else rv
    observed, missing = rv.owner.outputs
    whole, mask = rv.owner.inputs
    blank = pt.zeros(mask.shape, dtype=whole.dtype)
    return blank[mask].set(missing)[~mask].set(observed)


def _split_off_checks(factor: TensorVariable) -> list[TensorVariable]:
    """Return a factor without its parameter checks, and a log indicator of each condition."""
    graph = FunctionGraph(outputs=[factor], clone=True, copy_inputs=False, copy_orphans=False)
    checks = [node for node in graph.toposort() if isinstance(node.op, CheckParameterValue)]
    for node in checks:
        for condition in node.inputs[1:]:
            for each in _conditions(condition):
                graph.add_output(pt.switch(each, 0.0, -np.inf), import_missing=True)
    toposort_replace(graph, [(node.outputs[0], node.inputs[0]) for node in checks], reverse=True)
    return graph.outputs


def _conditions(all_true: Variable) -> list[Variable]:
    """Return tensors whose elements must all be true for a scalar to be."""
    node = all_true.owner
    if node and isinstance(node.op, All | MakeVector | ScalarFromTensor):
        return [condition for each in node.inputs for condition in _conditions(each)]
    return [all_true]
