"""The abstract values of the proof, and the constraints that it collects on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable
from scipy.cluster.hierarchy import DisjointSet

from pymc_dirmult.rewrite.symmetry.permutation import Action, apply_permutations
from pymc_dirmult.rewrite.values import Values


@dataclass(frozen=True, eq=False)
class Domain:
    """A set of indices on which a permutation may act. `size` is set for assignment variables."""

    size: int | None = None


# The domain that no permutation may move.
FIXED = Domain()

# None stands for an axis of length one, which broadcasts.
type Axes = tuple[Domain | None, ...]


@dataclass(frozen=True)
class Lookup:
    """Values that are elements of a constant `table`, whose indices range over `axes`.

    Each constant is a lookup in itself, and indexing keeps that form. It constrains nothing until
    its values are used, so the row indices of a collapsed Dirichlet may follow a permutation.
    `is_computed` marks a table that lists the outcomes of arithmetic on assignments.
    """

    table: Variable
    axes: Axes
    is_computed: bool = False


class AbstractTensor(NamedTuple):
    """The domain of each axis of a tensor, and that of its values."""

    axes: Axes
    values: Domain | Lookup


class _Constant(NamedTuple):
    """A table that must be invariant. If `is_index`, negative values count from the end."""

    lookup: Lookup
    values: Domain
    is_index: bool


class Constraints:
    """The domains that must be permuted together, and the constants that must be invariant."""

    def __init__(self) -> None:
        self._domains = DisjointSet([FIXED])
        self._constants: list[_Constant] = []

    def unify(self, *domains: Domain | None) -> Domain | None:
        """Require `domains` to be permuted together, and return one of them."""
        present = [domain for domain in domains if domain is not None]
        for domain in present:
            self._domains.add(domain)
            self._domains.merge(present[0], domain)
        return present[0] if present else None

    def fix(self, *domains: Domain | None) -> None:
        """Require that no permutation moves `domains`."""
        self.unify(FIXED, *domains)

    def broadcast(self, operands: Iterable[Axes]) -> Axes:
        """Unify the axes that broadcasting aligns, and return those of the result."""
        operands = list(operands)
        ndim = max(map(len, operands), default=0)
        padded = [(None,) * (ndim - len(axes)) + axes for axes in operands]
        return tuple(self.unify(*domains) for domains in zip(*padded, strict=True))

    def bind(self, values: Domain | Lookup, domain: Domain | None, is_index: bool = False) -> None:
        """Require `values` to be renamed exactly as `domain` is permuted."""
        domain = domain or FIXED
        if isinstance(values, Domain):
            self.unify(values, domain)
        elif values.is_computed:
            self.fix(domain, *values.axes)
        else:
            self._constants.append(_Constant(values, domain, is_index))

    def are_unified(self, first: Domain | Lookup | None, second: Domain) -> bool:
        """Return whether `first` is a domain that is permuted together with `second`."""
        if not isinstance(first, Domain):
            return False
        self.unify(first)
        self.unify(second)
        return self._domains.connected(first, second)

    def get_action(self, tensor: AbstractTensor, domain: Domain) -> Action:
        """Return how a permutation of `domain` acts on `tensor`."""
        axes = [axis for axis, other in enumerate(tensor.axes) if self.are_unified(other, domain)]
        return Action(tuple(axes), self.are_unified(tensor.values, domain))

    def refine_classes(self, domain: Domain, class_ids: np.ndarray, values: Values) -> np.ndarray:
        """Split classes until each permutation within them satisfies every constraint.

        `class_ids` holds the class of each index of `domain`, and so does the result.
        """
        if self.are_unified(FIXED, domain):
            return np.arange(class_ids.size)
        constants = []
        for lookup, value_domain, is_index in self._constants:
            action = self.get_action(AbstractTensor(lookup.axes, value_domain), domain)
            if not action.is_identity:
                constants.append((lookup.table, action, is_index))
        # A table on which the permutation acts twice is tested last, on the smallest classes.
        constants.sort(key=lambda constant: len(constant[1].axes) + constant[1].renames_values)
        for table, action, is_index in constants:
            array = np.asarray(values[table])
            if is_index and action.renames_values:
                array = np.where(array < 0, array.astype(np.int64) + class_ids.size, array)
            class_ids = _refine_by_constant(class_ids, array, action)
        return class_ids


def list_classes(class_ids: np.ndarray) -> list[np.ndarray]:
    """Return the sorted indices of each class with two or more, ordered by first index."""
    shared = np.flatnonzero(np.bincount(class_ids)[class_ids] > 1)
    shared = shared[np.argsort(class_ids[shared], kind="stable")]
    classes = np.split(shared, np.flatnonzero(np.diff(class_ids[shared])) + 1)
    return sorted(classes, key=lambda members: members[0]) if shared.size else []


def _refine_by_constant(class_ids: np.ndarray, array: np.ndarray, action: Action) -> np.ndarray:
    """Split classes until each permutation within them leaves `array` unchanged."""
    indices = np.arange(class_ids.size)
    has_other_length = any(array.shape[axis] != indices.size for axis in action.axes)
    if has_other_length or (action.renames_values and not np.isin(array, indices).all()):
        return indices
    if action.renames_values:
        array = array.astype(np.int64)
    elif len(action.axes) == 2:
        diagonal = array.diagonal(0, *action.axes)
        class_ids = _refine_by_constant(class_ids, diagonal, Action((diagonal.ndim - 1,)))
    acts_twice = len(action.axes) + action.renames_values > 1
    if acts_twice and _is_invariant(array, action, list_classes(class_ids), indices.size):
        return class_ids
    keys = [_identify_slices(array, axis) for axis in action.axes]
    if action.renames_values:
        keys.append(np.where(np.isin(indices, array), indices + 1, 0))
    for key in keys:
        class_ids = np.unique(class_ids * (indices.size + 1) + key, return_inverse=True)[1]
    return class_ids


def _identify_slices(array: np.ndarray, axis: int) -> np.ndarray:
    """Return an integer for each slice along `axis`, which is equal only for equal slices."""
    slices = np.moveaxis(array, axis, 0)
    if (slices == slices[0]).all():
        return np.zeros(len(slices), np.int64)
    return np.unique(slices.reshape(len(slices), -1), axis=0, return_inverse=True)[1]


def _is_invariant(
    array: np.ndarray, action: Action, classes: Sequence[np.ndarray], size: int
) -> bool:
    """Return whether every permutation within `classes` leaves `array` unchanged."""
    for members in classes:
        # One transposition and one cycle generate all the permutations of a class.
        for cycle in (members[:2], members):
            permutation = np.arange(size)
            permutation[cycle] = np.roll(cycle, 1)
            (permuted,) = apply_permutations(array[None], action, permutation[None])
            if not np.array_equal(permuted, array):
                return False
    return True
