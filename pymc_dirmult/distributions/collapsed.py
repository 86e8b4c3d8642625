"""What all random variables with an integrated-out Dirichlet have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable

from pymc_dirmult.distributions.sequence import Entries, sequence_logp


@dataclass(frozen=True)
class Integrated:
    """The Dirichlet that was integrated out, as it should look when recovered.

    Attributes
    ----------
    name : str or None
        None leaves the choice to `recover`.
    dims : tuple of str or None
        One for each axis of `copies`, and then one for the categories.
    copies : tuple of int or None
        The shape of its copies, which are numbered in C order. None for as many as are used.
    binary : bool
        Whether it was a Beta: the share of the second of two categories, without their axis.
    """

    name: str | None = None
    dims: tuple[str, ...] | None = None
    copies: tuple[int, ...] | None = None
    binary: bool = False


class CollapsedRV(SymbolicRandomVariable):
    """A child of a Dirichlet that was integrated out, which adds entries to its table.

    The inputs are the generator, the prior `a`, the row of each element, and any parameters of the
    subclass. Several children of one Dirichlet follow the chain rule: each but the first also
    takes the `Entries` of those before it, and is distributed given them.

    Attributes
    ----------
    dirichlet : Integrated
    position : int
        How many children of the Dirichlet come before this one.
    """

    def __init__(
        self, inputs: list, outputs: list, *, dirichlet: Integrated, position: int, **kwargs: Any
    ) -> None:
        self.dirichlet, self.position = dirichlet, position
        cores = [
            ",".join(f"d{i}_{axis}" for axis in range(x.ndim)) for i, x in enumerate(inputs[1:])
        ]
        support = ",".join(f"s{axis}" for axis in range(outputs[1].ndim))
        signature = f"[rng],{','.join(f'({core})' for core in cores)}->[rng],({support})"
        super().__init__(inputs=inputs, outputs=outputs, extended_signature=signature, **kwargs)

    def __eq__(self, other: Any) -> bool:
        same_graph = super().__eq__(other)
        return same_graph and (self.dirichlet, self.position) == (other.dirichlet, other.position)

    def __hash__(self) -> int:
        return hash((super().__hash__(), self.dirichlet, self.position))

    def own_entries(self, value: TensorVariable, *inputs: TensorVariable) -> Entries:
        """Return what `value` adds to the table."""
        raise NotImplementedError

    def log_coefficient(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log of the number of sequences that give `value`."""
        return pt.zeros(())

    def entries(self, value: TensorVariable, *inputs: TensorVariable) -> Entries:
        """Return the entries of the earlier children, and then those of `value`."""
        own = self.own_entries(value, *inputs)
        return Entries(*inputs[-3:]).followed_by(own) if self.position else own


def check_shared_dirichlets(nodes: Iterable[Apply]) -> None:
    """Raise if a child of a Dirichlet is among `nodes` without the child that precedes it.

    `pymc.do` removes a child. The later children would treat the intervention as an observation.
    """
    ops = [node.op for node in nodes if isinstance(node.op, CollapsedRV)]
    positions = {(op.dirichlet, op.position) for op in ops}
    for op in ops:
        if op.position and (op.dirichlet, op.position - 1) not in positions:
            raise ValueError(
                f"A child of the collapsed Dirichlet {op.dirichlet.name!r} was replaced, but its "
                "other children depend on it. Call pdm.collapse(pm.do(model, ...)) on the "
                "original model."
            )


@_logprob.register(CollapsedRV)
def _collapsed_logp(op: CollapsedRV, values: list, *inputs: Any, **_: Any) -> TensorVariable:
    (value,), a = values, inputs[1]
    logp = sequence_logp(a, op.entries(value, *inputs)) + op.log_coefficient(value, *inputs)
    if op.position:
        before = sequence_logp(a, Entries(*inputs[-3:]))
        logp = pt.switch(pt.isinf(before), before, logp - before)
    return logp
