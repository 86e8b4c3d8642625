"""Point estimates of the variables behind a topic model's priors."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.pytensorf import rewrite_pregrad
from scipy.optimize import minimize

from pymc_dirmult.distributions.python_mode import AS_WRITTEN
from pymc_dirmult.inference.variational.approximation import RandomTable
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.plan import Plan, Point
from pymc_dirmult.rewrite.values import Values

# A prior of zero rules a topic or a word out. This does too, and has a logarithm.
_LEAST_PRIOR = 1e-12
# Topics form slowly under larger means of alpha and beta, so learned ones start at these.
_FIRST_MEANS = 0.1, 0.01
# One estimate takes at most so many steps, and moves a variable at most so far on its free scale.
_STEPS, _REACH = 15, 5.0


class Hyperparameters:
    """The free variables other than the labels, as a point on their unconstrained scales.

    The estimate maximises their log prior on that scale, plus the expected log probability of the
    two tables.
    """

    def __init__(self, model: pm.Model, plan: Plan, point: Point) -> None:
        self._model, self._graphs = model, [table.graph for table in plan.tables]
        self._priors = [graph.prior.values for graph in self._graphs]
        self.variables = [var for var in model.value_vars if var is not plan.latents[0].var]
        read = [value_ancestors([prior]) for prior in self._priors]
        self._learned = [i for i, each in enumerate(read) if not each.isdisjoint(self.variables)]
        for var in self.variables:
            name = model.values_to_rvs[var].name
            if not var.dtype.startswith("float"):
                raise Refusal(f"{name!r} is discrete")
            if not any(var in each for each in read):
                raise Refusal(f"{name!r} is not a parameter of either Dirichlet")
        self.start = {var.name: point[var.name] for var in self.variables}

    def priors(self, point: Point) -> list[np.ndarray]:
        """Return alpha and beta at a point."""
        values = Values({var: point[var.name] for var in self.variables})
        return [np.maximum(values[prior], _LEAST_PRIOR) for prior in self._priors]

    def first_priors(self) -> list[np.ndarray]:
        """Return the priors to use until the first estimate."""
        priors = self.priors(self.start)
        for graph, prior in zip(self._graphs, priors, strict=True):
            if not (prior.max(axis=1) > _LEAST_PRIOR).all() or not prior.max() < 1e12:
                raise ValueError(
                    f"The prior of {graph.name!r} must lie between 1e-12 and 1e12, but starts at "
                    f"{prior.squeeze()}. Give it a positive value or distribution."
                )
        for i in self._learned:
            priors[i] = np.maximum(
                priors[i] * min(1, _FIRST_MEANS[i] / priors[i].mean()), _LEAST_PRIOR
            )
        return priors

    def estimate(self, point: Point, tables: Sequence[RandomTable]) -> tuple[Point, float]:
        """Return a point that is no worse than the given one, and its log prior."""
        flat = DictToArrayBijection.map(point)

        def point_at(x: np.ndarray) -> Point:
            return DictToArrayBijection.rmap(RaveledVars(x, flat.point_map_info))

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            here = point_at(x)
            priors = self.priors(here)
            values, slopes = zip(*(tables[i].logp(priors[i]) for i in self._learned), strict=True)
            log_prior, *gradient = self._pullback(*here.values(), *slopes)
            value = log_prior + sum(values)
            return -np.nan_to_num(value, nan=-1e300), -np.concatenate(gradient, axis=None)

        bounds = np.add.outer(flat.data, [-_REACH, _REACH])
        options = {"maxiter": _STEPS}
        with np.errstate(all="ignore"):
            best = minimize(cost, flat.data, jac=True, bounds=bounds, options=options).x
            point, priors = point_at(best), self.priors(point_at(best))
            log_prior, *_ = self._pullback(*point.values(), *(priors[i] for i in self._learned))
        return point, float(log_prior)

    @cached_property
    def _pullback(self) -> Callable[..., list[np.ndarray]]:
        """Give the log prior and the whole gradient, from the point and the tables' slopes."""
        model, in_tables = self._model, {rv for graph in self._graphs for rv in graph.rvs}
        others = [each for each in model.basic_RVs + model.potentials if each not in in_tables]
        log_prior, slopes = model.logp(others), [pt.dmatrix() for _ in self._learned]
        linear = sum(
            (self._priors[i] * x).sum() for i, x in zip(self._learned, slopes, strict=True)
        )
        gradient = pytensor.grad(rewrite_pregrad(log_prior + linear), self.variables)
        return pytensor.function(
            [*self.variables, *slopes], [log_prior, *gradient], mode=AS_WRITTEN
        )
