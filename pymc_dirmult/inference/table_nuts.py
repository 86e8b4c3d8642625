"""NUTS beside latent labels, on histograms that are made once a draw."""

from itertools import chain
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc import NUTS, Model, modelcontext
from pymc.model.core import ValueGradFunction
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence, flatten_steps
from pymc.util import get_value_vars_from_user_vars
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_dirmult._compat.pymc_calls import find_sibling_steps, find_step_assignment_model
from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.distributions.sequence import histogram_fields
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.moves import PointFunction
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import Network, TableGraph, collapsed_latents
from pymc_dirmult.rewrite.plan import Point


class TableNUTS(NUTS):
    """PyMC's NUTS, which does not count the labels again at each leapfrog step.

    PyMC selects it only in a model that has assignments of a collapsed Dirichlet. If no count
    matrix depends on them, it creates a plain `pm.NUTS`.
    """

    def __new__(cls, vars: Any = None, **kwargs: Any) -> NUTS:
        """Leave other models to `pm.NUTS`."""
        model = modelcontext(kwargs.get("model"))
        vars = model.continuous_value_vars if vars is None else vars
        if _tables(Network(model), vars):
            return super().__new__(cls, vars, **kwargs)
        return NUTS(vars, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        # Unpickling must not inspect a model that is only half restored.
        return object.__new__, (type(self),), self.__dict__

    def __init__(
        self,
        vars: Any = None,
        *,
        model: Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict | None = None,
        **kwargs: Any,
    ) -> None:
        model = modelcontext(model)
        self._sibling_steps = find_sibling_steps()
        vars = model.continuous_value_vars if vars is None else vars
        vars = get_value_vars_from_user_vars(vars, model)
        point = initial_point or model.initial_point(0)
        network = Network(model)
        self._tables = _tables(network, vars)
        fields = [histogram_fields(table.prior, table.entries) for table in self._tables]
        flat = [field for each in fields for field in each]
        self._count = PointFunction(model, flat, mode=PYTHON_MODE)
        self._fields = [pytensor.shared(value) for value in self._count(point)]

        in_tables = {rv for table in self._tables for rv in table.rvs}
        terms = [factor.sum() for rv, factor in network.factors.items() if rv not in in_tables]
        shared = iter(self._fields)
        for table, each in zip(self._tables, fields, strict=True):
            terms += [table.prior.logp([next(shared) for _ in each]), table.log_coefficient]
        function = _value_and_gradient(model, pt.add(*terms), vars, point, compile_kwargs or {})
        super().__init__(vars, model=model, initial_point=point, logp_dlogp_func=function, **kwargs)

    def step(self, point: Point) -> tuple[dict, list[dict]]:
        """Bring the histograms up to date, and then take a step of NUTS."""
        for shared, value in zip(self._fields, self._histogram_fields(point), strict=True):
            shared.set_value(value, borrow=True)
        # If it reads no other variable, PyMC's step takes the whole point to be its own.
        own, stats = super().step({name: point[name] for name in (*self.var_names, *self.shared)})
        return {**point, **own}, stats

    def _histogram_fields(self, point: Point) -> list[np.ndarray]:
        """Read the histograms from a `CollapsedGibbs` of the same run, or else count."""
        for step in chain.from_iterable(map(flatten_steps, self._sibling_steps)):
            if not isinstance(step, CollapsedGibbs) or step.plan is None:
                continue
            names = [table.graph.name for table in step.plan.tables]
            if all(table.name in names for table in self._tables):
                histograms = dict(zip(names, step.move_for(point).histograms(point), strict=True))
                return [field for table in self._tables for field in histograms[table.name]]
        return self._count(point)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        """Claim what `pm.NUTS` would, in a model with assignments of a collapsed Dirichlet."""
        model = find_step_assignment_model()
        if model is None or not collapsed_latents(model):
            return Competence.INCOMPATIBLE
        return NUTS.competence(var, has_grad)


def _tables(network: Network, variables: Any) -> list[TableGraph]:
    """Return the tables whose counts change during sampling, but not during a trajectory."""
    model = network.model
    moving = get_value_vars_from_user_vars(variables, model)
    try:
        reads = {table: value_ancestors(table.entries) for table in network.tables}
    except Refusal:
        return []
    return [t for t, read in reads.items() if read & {*model.value_vars} and not read & {*moving}]


def _value_and_gradient(
    model: Model, logp: Variable, variables: list[Variable], point: Point, compile_kwargs: dict
) -> ValueGradFunction:
    read = set(ancestors([logp])).difference(variables)
    others = {var: point[var.name] for var in model.value_vars if var in read}
    function = ValueGradFunction(
        [logp],
        variables,
        others,
        model=model,
        initial_point=point,
        ravel_inputs=True,
        **compile_kwargs,
    )
    function.set_extra_values(point)
    function._pytensor_function.trust_input = True
    return function


# Among equally competent steps, PyMC selects the first.
STEP_METHODS.insert(0, TableNUTS)
