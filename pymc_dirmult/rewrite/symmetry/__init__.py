"""Prove from a model's graph which components are exchangeable.

A permutation of the components acts on a tensor by reordering some of its axes, and by renaming
its values if they are assignments. Each axis, and the values, of each tensor ranges over a
`Domain`. The rule of an operator states which domains must be permuted together for the operator
to commute with the permutation, and fixes the domains for which it cannot. An operator without a
rule fixes every domain that it reads. The constants on the domain of an assignment variable then
divide its values into classes, within which every permutation preserves the joint density.
"""

from pymc_dirmult.rewrite.symmetry.permutation import Action, apply_permutations
from pymc_dirmult.rewrite.symmetry.proof import Symmetry, find_assignment_rvs, find_symmetries

__all__ = ["Action", "Symmetry", "apply_permutations", "find_assignment_rvs", "find_symmetries"]
