"""The layer of a hierarchy, in coordinates that suit both weak data and strong."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_dirmult.distributions.transforms import inverse_softplus


class StandardisedRV(SymbolicRandomVariable):
    """Draws of `Standardised`."""

    name = "standardised"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("StandardNormal", "\\operatorname{StandardNormal}")

    @classmethod
    def rv_op(cls, mean: Any, sd: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw standard normals."""
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        outputs = pt.random.normal(size=size, rng=rng, return_next_rng=True)
        inputs = [rng, size, pt.as_tensor(mean), pt.as_tensor(sd)]
        return cls(inputs=inputs, outputs=list(outputs))(*inputs)


class Standardised(Continuous):
    """The standard normal ``z`` of a layer ``mean + sd * z``.

    Its parameters leave its distribution alone. They are there for `PartlyCentred`, because a
    transform sees only the parameters of its own variable.
    """

    rv_type = StandardisedRV
    rv_op = StandardisedRV.rv_op

    @classmethod
    def dist(cls, mean: Any, sd: Any, **kwargs: Any) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([mean, sd], **kwargs)

    def support_point(rv: TensorVariable, size: Any, mean: Any, sd: Any) -> TensorVariable:
        """Return the mean."""
        return pt.zeros(size)

    def logp(value: TensorVariable, mean: Any, sd: Any) -> TensorVariable:
        """Return the standard normal log density."""
        return pm.logp(pm.Normal.dist(), value)


class PartlyCentred(Transform):
    """Standardise a `Standardised` again, by about its posterior given the layer's mean and sd.

    These two then move without dragging every coordinate along. Any arguments give the same
    posterior.

    Parameters
    ----------
    estimate, precision : ndarray
        A normal approximation to the likelihood of each element of the layer.
    """

    name = "partlycentred"
    ndim_supp = 0

    def __init__(self, estimate: np.ndarray, precision: np.ndarray) -> None:
        self.estimate, self.precision = estimate, precision

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the coordinates."""
        centre, width = self._posterior(*inputs[-2:])
        return (value - centre) / width

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the standard normals."""
        centre, width = self._posterior(*inputs[-2:])
        return centre + width * value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian."""
        return pt.log(self._posterior(*inputs[-2:])[1])

    def _posterior(self, mean: Any, sd: Any) -> tuple[TensorVariable, TensorVariable]:
        variance = 1 / (1 + sd**2 * self.precision)
        return variance * sd * self.precision * (self.estimate - mean), pt.sqrt(variance)


class LinearWhereResolved(Transform):
    """A layer's sd as it is, and its log only where the data cannot tell it from zero.

    An sd that may be zero has a long tail and a cliff in its log, and no step size suits both.

    Parameters
    ----------
    precision : ndarray
        As for `PartlyCentred`.
    """

    name = "softplus"
    ndim_supp = 0

    def __init__(self, precision: np.ndarray) -> None:
        self.precision = precision

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the coordinate."""
        return inverse_softplus(value / self._unit())

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the sd."""
        return self._unit() * pt.softplus(value)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian."""
        return pt.log(self._unit()) - pt.softplus(-value)

    def _unit(self) -> TensorVariable:
        # Summed in the graph, it counts as data, and is not built into the compiled code.
        return 1 / pt.sqrt(1 + pt.sum(self.precision))
