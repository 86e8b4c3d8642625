"""Represent the priors that a user passed to a builder as JSON."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from pymc_dirmult.distributions.constants import is_constant
from pymc_dirmult.rewrite.values import Values

# A file selects among these by name, so reading it executes no other code.
_DISTRIBUTIONS = {
    name: getattr(pm, name)
    for name in [
        *("Beta", "Dirichlet", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "HalfStudentT"),
        *("InverseGamma", "Kumaraswamy", "LogNormal", "Pareto", "Triangular"),
        *("TruncatedNormal", "Uniform", "Wald", "Weibull"),
    ]
}


def encode_prior(prior: Any) -> dict[str, Any]:
    """Encode numbers or a random variable. An unsupported one has the ``"distribution"`` None."""
    if not isinstance(prior, Variable):
        values = np.asarray(prior, float)
        is_uniform = values.min() == values.max()
        return {"value": values.flat[0].item() if is_uniform else values.tolist()}
    op = prior.owner.op
    names = [name for name, cls in _DISTRIBUTIONS.items() if type(op) is cls.rv_type]
    if not names or not is_constant(*op.dist_params(prior.owner)):
        return {"distribution": None}
    parameters = [Values()[parameter] for parameter in op.dist_params(prior.owner)]
    return {"distribution": names[0], "parameters": [np.squeeze(x).tolist() for x in parameters]}


def decode_prior(encoded: dict[str, Any]) -> Any:
    """Return numbers or an unnamed random variable, or None if the prior was not encoded."""
    if "value" in encoded:
        return np.array(encoded["value"]) if np.ndim(encoded["value"]) else encoded["value"]
    if encoded["distribution"] is None:
        return None
    parameters = [np.array(parameter, float) for parameter in encoded["parameters"]]
    distribution = _DISTRIBUTIONS[encoded["distribution"]]
    # The base class takes the parameters of the Op, which a subclass converts from its own.
    return super(distribution, distribution).dist(parameters)
