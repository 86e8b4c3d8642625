"""The species-sampling prior for mean proportions: its expansion, distribution and transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.ops import KernelOp
from pymc_dirmult.distributions.transforms import block_sums, spread
from pymc_dirmult.distributions.variates import draw_dirichlet
from pymc_dirmult.kernels.species import expand_species_prior


class SpeciesExpansion(KernelOp):
    """The arguments of `expand_species_prior` to its array of values and derivatives.

    Only the values, ``output[..., 0]``, are differentiable.
    """

    kernel = expand_species_prior
    dtypes = ("float64",) * 4
    shaped_like = (1,)
    core_shape = (4, 4)
    gufunc_signature = "(h),(p),(p),(p)->(p,o,d)"

    def make_node(self, *inputs: Any) -> Apply:
        """Cast the inputs and type the output."""
        vectors = super().make_node(*inputs).inputs
        shape = (*vectors[1].type.shape, *self.core_shape)
        return Apply(self, vectors, [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        """Return the shape of the output."""
        return [(*shapes[1], *self.core_shape)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Reuse the derivatives that came with the values."""
        gradient = (cotangents[0][..., :1] * outputs[0][..., 1:]).sum(axis=(0, 1))
        return [gradient, *(disconnected_type() for _ in inputs[1:])]


class ObservedProportionsRV(SymbolicRandomVariable):
    """Draws of `ObservedProportions`."""

    name = "observed_proportions"
    extended_signature = "[rng],[size],(p),(p),(),(s)->[rng],(p)"
    _print_name = ("ObservedProportions", "\\operatorname{ObservedProportions}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw each block's Dirichlet."""
        tensors = [pt.as_tensor(parameter) for parameter in parameters]
        _, draw_weights, _, starts = tensors
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*tensors, ndims_params=cls.ndims_params)
        outputs = draw_dirichlet(draw_weights, rng, starts, size)
        inputs = [rng, size, *tensors]
        return cls(inputs=inputs, outputs=list(outputs))(*inputs)


class ObservedProportions(Continuous):
    """The relative proportions of each block's observed categories.

    The log density is ``sum((weights - 1) * log(value)) + log_factor``. Where a weight is not
    positive it has a finite integral only together with the category's counts, so forward draws
    are from ``Dirichlet(draw_weights)`` on each block ``starts[b]:starts[b + 1]``.
    """

    rv_type = ObservedProportionsRV
    rv_op = ObservedProportionsRV.rv_op

    @classmethod
    def dist(
        cls, weights: Any, draw_weights: Any, log_factor: Any, starts: np.ndarray, **kwargs: Any
    ) -> TensorVariable:
        """Create the variable outside a model. `starts` must be constant."""
        return super().dist([weights, draw_weights, log_factor, starts], **kwargs)

    def support_point(rv: TensorVariable, size: Any, *parameters: Any) -> TensorVariable:
        """Return the mean of the forward draws."""
        _, draw_weights, _, starts = parameters
        block = block_of_column(*evaluate_constants([starts]))
        return draw_weights / spread(block_sums(draw_weights, block), block)

    def logp(value: TensorVariable, *parameters: Any) -> TensorVariable:
        """Return the joint log density of the blocks."""
        weights, _, log_factor, _ = parameters
        return ((weights - 1) * pt.log(value)).sum(axis=-1) + log_factor


class StandardizedLogWeights(Transform):
    """`LogWeights`, standardised by an approximate posterior given the prior's weights.

    That posterior is ``Dirichlet(weights + table_counts)``. The learned weight then moves without
    the funnel that it would form with weakly informed proportions. Any `table_counts` give the
    same posterior.

    Parameters
    ----------
    table_counts : ndarray, shape (categories,)
        The effective count of each category.
    block : ndarray of int, optional
        The simplex to which each category belongs, if there are several.
    """

    name = "standardizedlogweights"
    ndim_supp = 1

    def __init__(self, table_counts: np.ndarray, block: np.ndarray | None = None) -> None:
        self.table_counts, self.block = table_counts, block

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the coordinates of proportions."""
        shape = self._compute_shape(inputs)
        total = spread(block_sums(shape, self.block), self.block)
        return pt.log(value * total / shape) * pt.sqrt(shape)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the proportions, as an exponential that their log density can cancel."""
        log_proportions, _ = self._normalize(value, self._compute_shape(inputs))
        return pt.exp(log_proportions)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian of (proportions, log sum), plus the log sum's log density."""
        shape = self._compute_shape(inputs)
        log_proportions, log_sums = self._normalize(value, shape)
        precision = block_sums(shape, self.block)
        residuals = log_sums - pt.log(precision)
        log_density = (pt.log(precision / (2 * np.pi)) - precision * residuals**2) / 2
        return (log_proportions - pt.log(shape) / 2).sum(axis=-1) + log_density.sum(axis=-1)

    def _compute_shape(self, inputs: Sequence[Any]) -> TensorVariable:
        _, _, weights, *_ = inputs
        return weights + self.table_counts

    def _normalize(
        self, value: TensorVariable, shape: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        log_weights = pt.log(shape) + value / pt.sqrt(shape)
        log_sums = pt.log(block_sums(pt.exp(log_weights), self.block))
        return log_weights - spread(log_sums, self.block), log_sums
