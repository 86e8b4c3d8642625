"""The two priors of `mixture` that PyMC lacks."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import Continuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.distributions.shape_utils import convert_shape
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import LogTransform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_dirmult.distributions.categorical import label_dtype
from pymc_dirmult.distributions.ops import KernelOp
from pymc_dirmult.distributions.variates import draw_dirichlet
from pymc_dirmult.kernels.components import sample_crp_assignments


class CrpAssignments(KernelOp):
    """The Op of `sample_crp_assignments`."""

    kernel = sample_crp_assignments
    dtypes = ("float64",) * 4
    shaped_like = (1,)


def continue_crp(
    rng: Any, clusters: Any, observations: Any, gamma: Any, previous: Any
) -> list[TensorVariable]:
    """Return the next generator, and assignments that follow the `previous` assignments.

    Only the lengths of the vectors `clusters` and `observations` are read.
    """
    rng, uniforms = pt.random.uniform(size=observations.shape, rng=rng, return_next_rng=True)
    rng, keys = pt.random.uniform(size=clusters.shape, rng=rng, return_next_rng=True)
    assignments = CrpAssignments()(gamma[None], uniforms, keys, previous)
    assignments = assignments.astype(label_dtype(clusters.type.shape[0]))
    return [rng, pt.specify_shape(assignments, observations.type.shape)]


class ChineseRestaurantRV(SymbolicRandomVariable):
    """Draws of `ChineseRestaurant`, whose parameters are blank vectors where only lengths count."""

    name = "chinese_restaurant"
    extended_signature = "[rng],(k),(n),()->[rng],(n)"
    _print_name = ("ChineseRestaurant", "\\operatorname{ChineseRestaurant}")

    @classmethod
    def rv_op(cls, tables: Any, guests: Any, gamma: Any, *, rng: Any = None) -> TensorVariable:
        """Seat the guests one after another."""
        outer = [normalize_rng_param(rng), *map(pt.as_tensor, (tables, guests, gamma))]
        inputs = [variable.type() for variable in outer]
        rng, clusters, observations, gamma = inputs
        outputs = continue_crp(rng, clusters, observations, gamma, pt.zeros(0))
        return cls(inputs, outputs)(*outer)


class ChineseRestaurant(Discrete):
    r"""Labels whose partition follows a Chinese restaurant process with at most `max_k` clusters.

    The :math:`k` clusters of sizes :math:`n_j` take any of the :math:`K` labels with equal
    probability:

    .. math::

        p(z \mid \gamma) = \frac{(K - k)!}{K!} \frac{\gamma^k \Gamma(\gamma)}{\Gamma(\gamma + n)}
                           \prod_j \Gamma(n_j)

    This is not rescaled for the partitions that the limit excludes, so a posterior is that of the
    unlimited process, given at most `max_k` clusters.

    Parameters
    ----------
    gamma : float or scalar tensor
        The concentration.
    n, max_k : int
        The number of labels, and of the values that they can take.
    """

    rv_type = ChineseRestaurantRV
    rv_op = ChineseRestaurantRV.rv_op

    @classmethod
    def dist(cls, gamma: Any, *, n: int, max_k: int, shape: Any = None, rng: Any = None) -> Any:
        """Create the variable outside a model."""
        if shape is not None and len(convert_shape(shape)) != 1:
            raise ValueError("The labels of a Chinese restaurant process are one vector.")
        blanks = np.zeros(max_k, "int8"), np.zeros(n, "int8")
        return cls.rv_op(*blanks, pt.as_tensor(gamma).astype("float64"), rng=rng)

    def support_point(rv: TensorVariable, tables: Any, guests: Any, gamma: Any) -> TensorVariable:
        """Seat everybody at one table."""
        return pt.zeros_like(guests, dtype=rv.dtype)

    def logp(value: TensorVariable, tables: Any, guests: Any, gamma: Any) -> TensorVariable:
        """Return the log probability of all the labels together."""
        most, n = tables.size, guests.size
        seated = pt.clip(value.astype("int64"), 0, most - 1)
        sizes = pt.zeros(most)[seated].inc(1)
        k = (sizes > 0).sum()
        logp = k * pt.log(gamma) - pt.log(gamma + pt.arange(n)).sum()
        logp += pt.gammaln(pt.maximum(sizes, 1)).sum()
        logp += pt.gammaln(most - k + 1.0) - pt.gammaln(most + 1.0)
        logp = pt.switch(pt.eq(seated, value).all(), logp, -np.inf)
        return check_parameters(logp, gamma > 0, msg="gamma > 0")


class ComponentAlphaRV(SymbolicRandomVariable):
    """Draws of `ComponentAlpha`."""

    name = "component_alpha"
    extended_signature = "[rng],[size],(p)->[rng],(p)"
    _print_name = ("ComponentAlpha", "\\operatorname{ComponentAlpha}")

    @classmethod
    def rv_op(cls, beta: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Scale a Dirichlet draw."""
        beta, rng, size = pt.as_tensor(beta), normalize_rng_param(rng), normalize_size_param(size)
        every_beta = pt.broadcast_to(beta, (*size, beta.shape[-1]))
        next_rng, pi = draw_dirichlet(every_beta, rng)
        next_rng, rho = pt.random.uniform(size=size, rng=next_rng, return_next_rng=True)
        alpha = pt.specify_shape(pi * (rho**-2 - 1)[..., None], every_beta.type.shape)
        return cls(inputs=[rng, size, beta], outputs=[next_rng, alpha])(rng, size, beta)


class RowLog(LogTransform):
    """The log of each entry of a vector that has one density."""

    ndim_supp = 1

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Sum the entries' log Jacobians."""
        return value.sum(axis=-1)


@_default_transform.register(ComponentAlphaRV)
def _row_log(op: ComponentAlphaRV, rv: TensorVariable) -> RowLog:
    return RowLog()


class ComponentAlpha(Continuous):
    """The alpha of each Dirichlet-multinomial component of a mixture, as rows.

    ``alpha = pi * (1 - rho**2) / rho**2``, with ``pi ~ Dirichlet(beta)`` and
    ``rho ~ Uniform(0, 1)``, as in `hierarchical`. As one variable, it tells PyMC which step to use.

    Parameters
    ----------
    beta : tensor_like of float, shape (categories,)
    """

    rv_type = ComponentAlphaRV
    rv_op = ComponentAlphaRV.rv_op

    @classmethod
    def dist(cls, beta: Any, **kwargs: Any) -> TensorVariable:
        """Create the variable outside a model. It needs a `size`, a `shape` or `dims`."""
        return super().dist([pt.as_tensor(beta, ndim=1).astype("float64")], **kwargs)

    def support_point(rv: TensorVariable, size: Any, beta: Any) -> TensorVariable:
        """Take the mean of pi and of rho."""
        return pt.broadcast_to(3 * beta / beta.sum(), (*size, beta.shape[-1]))

    def logp(value: TensorVariable, beta: Any) -> TensorVariable:
        """Change variables from pi and the concentration, keeping tiny alphas in logs."""
        concentration, total = value.sum(axis=-1), beta.sum()
        logp = ((beta - 1) * pt.log(value)).sum(axis=-1) - (total - 1) * pt.log(concentration)
        logp += pt.gammaln(total) - pt.gammaln(beta).sum()
        logp -= np.log(2) + 1.5 * pt.log1p(concentration)
        logp = pt.switch((value < 0).any(axis=-1), -np.inf, logp)
        return check_parameters(logp, beta > 0, msg="beta > 0")
