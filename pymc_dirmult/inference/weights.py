"""The step method for the Dirichlet weights of tables of labels, such as LDA's alpha and beta."""

from typing import Any, Self

import numpy as np
from pymc import Model
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.kernels.components import UrnDensity, slice_each, slice_sample
from pymc_dirmult.rewrite.plan import Point, Table
from pymc_dirmult.rewrite.weights import Weights, read_weights


class WeightSlice(BlockedStep):
    """Slice sampling of weights that have Gamma priors, from the counts that `gibbs` keeps.

    Unlike NUTS, it needs no tuning, and no graph is compiled for it.
    """

    name = "weight_slice"
    _state_class = StepMethodState

    def __init__(
        self, vars: list, *, gibbs: CollapsedGibbs, weights: dict[int, Weights], model: Model
    ) -> None:
        self.vars, self.var_names = vars, [var.name for var in vars]
        self.rng, self._gibbs, self._weights = get_random_generator(None), gibbs, weights

    @classmethod
    def beside(cls, gibbs: CollapsedGibbs, model: Model, taken: set) -> list[Self]:
        """Return a step for the weights of the planned tables, but those `taken`, if any remain."""
        weights = {}
        for i, table in enumerate(gibbs.plan.tables if gibbs.plan else ()):
            found = read_weights(model, table.graph.written[0], table.graph.rvs, most_dims=1)
            free = found.learned is not None and model.rvs_to_values[found.learned] not in taken
            if free and table.prior_shape[0] == 1:
                weights[i] = found
        variables = [model.rvs_to_values[each.learned] for each in weights.values()]
        return [cls(variables, gibbs=gibbs, weights=weights, model=model)] if weights else []

    def __reduce_ex__(self, protocol: Any) -> tuple:
        # Unpickling must not inspect a model that is only half restored.
        return object.__new__, (type(self),), self.__dict__

    def step(self, point: Point) -> tuple[dict, list[dict]]:
        """Return a new point, and no statistics."""
        move, new = self._gibbs.move_for(point), dict(point)
        histograms = move.histograms(point)
        for var, (i, prior) in zip(self.vars, self._weights.items(), strict=True):
            logs = np.array(point[var.name], np.float64).ravel()
            _update(logs, prior, move.plan.tables[i], histograms[i], self.rng)
            new[var.name] = logs.reshape(np.shape(point[var.name])).astype(var.dtype)
        return new, [{}]


def _update(
    logs: np.ndarray, prior: Weights, table: Table, histogram: Histogram, rng: np.random.Generator
) -> None:
    """Move the logs of a table's weights one by one, if there are several, and then together."""
    shape, rate = np.full(logs.size, prior.shape), np.full(logs.size, prior.rate)
    _, starts, counts, repeats, _ = histogram
    stream, totals = rng.integers(2**63, size=1, dtype=np.uint64), slice(starts[-2], None)
    if logs.size > 1:
        lengths = counts[totals].repeat(repeats[totals].astype(np.int64))
        rates = rate + _added_rate(np.exp(logs).sum(), lengths, rng)
        slice_each(logs, shape, rates, starts, np.ones_like(counts), counts, repeats, stream)
    weights = np.exp(logs)
    # A symmetric prior's histogram has a second run of cells, which is empty.
    by_run = np.zeros(starts.size - 1)
    by_run[: logs.size], by_run[-1] = weights, weights.mean() * table.shape[1]
    signed = repeats.copy()
    signed[totals] *= -1
    scales = by_run.repeat(np.diff(starts))
    logs += slice_sample(
        UrnDensity(shape.sum(), rate @ weights, 0.0, scales, counts, signed), 0.0, stream
    )


def _added_rate(concentration: float, lengths: np.ndarray, rng: np.random.Generator) -> float:
    """Draw ``q ~ Beta(concentration, length)`` for each row, and return the sum of ``-log(q)``.

    Given those, the weights are independent (Escobar and West 1995).
    """
    # Gamma(a) is Gamma(a + 1) * exp(-E / a), whose log cannot underflow.
    logs = np.log(rng.standard_gamma(concentration + 1, lengths.size))
    logs -= rng.standard_exponential(lengths.size) / concentration
    return np.logaddexp(0, np.log(rng.standard_gamma(lengths)) - logs).sum()
