"""Solve the constraints of a model for each of its assignment variables."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from pymc import Model
from pytensor.graph import Variable

import pymc_dirmult.rewrite.symmetry.operators  # noqa: F401 (registers the rules)
from pymc_dirmult.rewrite.labels import dims_of
from pymc_dirmult.rewrite.network import children_of, is_label
from pymc_dirmult.rewrite.symmetry.analyzer import Analyzer
from pymc_dirmult.rewrite.symmetry.constraints import (
    FIXED,
    AbstractTensor,
    Domain,
    list_classes,
)
from pymc_dirmult.rewrite.symmetry.factors import Factors
from pymc_dirmult.rewrite.symmetry.permutation import Action


@dataclass(frozen=True)
class Symmetry:
    """The permutations of one set of components that preserve a model's joint density.

    Attributes
    ----------
    assignment_rvs : list of TensorVariable
        The free variables whose values are these components.
    component_count : int
    classes : list of ndarray
        The sets of two or more components within which every permutation is proved valid.
    actions : dict
        The action on each free variable, and on each deterministic for which one is proved. Other
        deterministics must be recomputed. It is empty if there are no `classes`.
    dims : set of str
        The dimensions that index the components.
    """

    assignment_rvs: list[Variable]
    component_count: int
    classes: list[np.ndarray] = field(default_factory=list)
    actions: dict[Variable, Action] = field(default_factory=dict)
    dims: set[str] = field(default_factory=set)


def find_assignment_rvs(model: Model) -> list[Variable]:
    """Return the free categorical arrays that have children, and so select components."""
    return [rv for rv in model.free_RVs if is_label(rv) and rv.ndim and children_of(model, [rv])]


def find_symmetries(model: Model) -> list[Symmetry]:
    """Return a `Symmetry`, possibly without classes, for each set of components of `model`."""
    assignment_rvs = find_assignment_rvs(model)
    if not assignment_rvs:
        return []
    proof = _Proof(model)
    symmetries: list[Symmetry] = []
    for rv in assignment_rvs:
        if not any(rv in symmetry.assignment_rvs for symmetry in symmetries):
            symmetries.append(proof.solve(rv))
    return symmetries


class _Proof:
    """The constraints under which every factor of a model is invariant."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._factors = factors = Factors(model)
        self._analyzer = analyzer = Analyzer(factors.sources, factors.values)
        self._dirichlet_dims: list[tuple[str, Domain | None]] = []
        for table in factors.network.tables:
            *row_axes, columns = factors.constrain_table(table, analyzer)
            dims = table.dirichlet.dims or ()
            axes = row_axes if table.dirichlet.binary else [*row_axes, columns]
            self._dirichlet_dims += zip(reversed(dims), reversed(axes), strict=False)
        table_rvs = {rv for table in factors.network.tables for rv in table.rvs}
        for rv in model.basic_RVs:
            if rv not in table_rvs:
                factors.constrain_distribution(rv, analyzer)
        for rv in model.free_RVs:
            factors.constrain_transform(rv, analyzer)
        for potential in factors.replace_rvs(model.potentials):
            analyzer.analyze_numbers(potential)

    def solve(self, assignment_rv: Variable) -> Symmetry:
        """Return the permutations of the values of `assignment_rv` that meet the constraints."""
        factors, analyzer = self._factors, self._analyzer
        tensors = {rv: factors.sources[variable] for rv, variable in factors.inputs.items()}
        domain = tensors[assignment_rv].values
        assert isinstance(domain, Domain)
        assert domain.size is not None
        actions = {rv: analyzer.get_action(tensor, domain) for rv, tensor in tensors.items()}
        class_ids = analyzer.refine_classes(domain, np.zeros(domain.size, int), factors.values)
        classes = list_classes(class_ids)
        if not classes or set(self._iterate_sizes(actions)) != {domain.size}:
            return Symmetry([assignment_rv], domain.size)

        assignment_rvs = [rv for rv, action in actions.items() if action.renames_values]
        actions |= self._infer_deterministic_actions(actions, class_ids)
        dims = {dim for dim, axis in self._dirichlet_dims if analyzer.are_unified(axis, domain)}
        for variable, action in actions.items():
            variable_dims = dims_of(self._model, variable.name, variable.ndim)
            dims.update(variable_dims[axis] for axis in action.axes)
        return Symmetry(assignment_rvs, domain.size, classes, actions, dims)

    def _iterate_sizes(self, actions: dict[Variable, Action]) -> Iterator[int | None]:
        """Yield the size of each axis and each set of values of a free variable that is moved."""
        for rv, action in actions.items():
            variable = self._factors.inputs[rv]
            yield from (self._analyzer.get_shape(variable)[axis] for axis in action.axes)
            if action.renames_values:
                yield getattr(self._factors.sources[variable].values, "size", None)

    def _infer_deterministic_actions(
        self, actions: dict[Variable, Action], class_ids: np.ndarray
    ) -> dict[Variable, Action]:
        """Return the action on each deterministic that commutes with all valid permutations."""
        factors, domain, sources = self._factors, Domain(class_ids.size), {}
        for rv, action in actions.items():
            variable = factors.inputs[rv]
            axes = tuple(
                domain if axis in action.axes else other and FIXED
                for axis, other in enumerate(factors.sources[variable].axes)
            )
            sources[variable] = AbstractTensor(axes, domain if action.renames_values else FIXED)
        deterministics, inferred = self._model.deterministics, {}
        for variable, graph in zip(
            deterministics, factors.replace_rvs(deterministics), strict=True
        ):
            analyzer = Analyzer(sources, factors.values)
            tensor = analyzer.analyze(graph)
            if not (isinstance(tensor.values, Domain) and variable.dtype.startswith("int")):
                analyzer.bind(tensor.values, FIXED)
            refined_ids = analyzer.refine_classes(domain, class_ids, factors.values)
            action = analyzer.get_action(tensor, domain)
            has_size = all(analyzer.get_shape(graph)[axis] == domain.size for axis in action.axes)
            if has_size and np.unique(refined_ids).size == np.unique(class_ids).size:
                inferred[variable] = action
        return inferred
