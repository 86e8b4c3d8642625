"""The values of the parts of a graph that depend on no variable."""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from pymc_dirmult.distributions.python_mode import AS_WRITTEN, PYTHON_MODE


def is_constant(*variables: Variable) -> bool:
    """Tell whether the variables depend on constants alone, and so not on `pymc.Data`."""
    return all(isinstance(each, Constant) for each in graph_inputs(variables))


def evaluate_constants(variables: Sequence[Variable]) -> list[np.ndarray]:
    """Return the present values of variables that depend only on constants and data."""
    pending = [each for each in variables if not isinstance(each, Constant)]
    values = iter(pytensor.function([], pending, mode=AS_WRITTEN, accept_inplace=True)())
    return [each.data if isinstance(each, Constant) else next(values) for each in variables]


def shape_of(var: Variable) -> tuple[int, ...]:
    """Return the present shape of a model's variable, without computing the variable."""
    if None not in var.type.shape:
        return var.type.shape
    shape = pt.as_tensor(var, allow_xtensor_conversion=True).shape
    return tuple(map(int, resolve_shapes([shape])[0].eval(mode=PYTHON_MODE)))
