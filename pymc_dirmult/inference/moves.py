"""The two ways to redraw labels at a point: from a plan, or from the model's log probability."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc import Model
from pymc.exceptions import SamplingError
from pymc.pytensorf import compile
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.inference.sweepers import GeneralSweeper, Sweeper, choose_sweeper
from pymc_dirmult.inference.topic_sweepers import ThreadedSweeper, tuned_corpus
from pymc_dirmult.kernels.gibbs import draw_from_logs
from pymc_dirmult.rewrite.plan import Latent, Plan, Point
from pymc_dirmult.rewrite.values import Values


class PointFunction:
    """Some graphs, compiled as a function of the point, unless they are constants or its parts."""

    def __init__(self, model: Model, outputs: Sequence[TensorVariable], **kwargs: Any) -> None:
        read = set(ancestors(outputs))
        self._inputs = [var for var in model.value_vars if var in read]
        self.names = [var.name for var in self._inputs]
        self._outputs, self._function = list(outputs), None
        if self._inputs and not set(outputs) <= set(self._inputs):
            borrowed = [pytensor.In(var, borrow=True) for var in self._inputs]
            self._function = compile(borrowed, self._outputs, **kwargs)

    def __call__(self, point: Point) -> list[np.ndarray]:
        """Return the outputs, which may share memory with the point."""
        if self._function is None:
            values = Values({var: np.asarray(point[var.name], var.dtype) for var in self._inputs})
            return [values[output] for output in self._outputs]
        with np.errstate(all="ignore"):
            return self._function(*(point[name] for name in self.names))


class PlannedMove:
    """Keeps a sweeper up to date with one chain's point, and runs it.

    Parameters
    ----------
    priors, terms : PointFunction
        They give the prior of each of the plan's tables, and its terms as one vector.
    threads : int, optional
        If given, the plan must be a topic model.
    """

    def __init__(
        self,
        plan: Plan,
        variables: Sequence[Variable],
        priors: PointFunction,
        terms: PointFunction,
        threads: int | None = None,
    ) -> None:
        self.plan = plan
        self._swept = [i for i, latent in enumerate(plan.latents) if latent.var in variables]
        self._priors_at, self._terms_at = priors, terms
        self._sweeper = _sweeper(plan, len(self._swept), threads)
        self._hyperparameters: list[np.ndarray] | None = None
        self._labels: list[np.ndarray] | None = None
        self._priors: list[np.ndarray] = []
        self._histograms: list[Histogram] | None = None
        self._with_terms = [i for i in self._swept if plan.term_owners[i] is not None]
        for latent in (plan.latents[i] for i in self._with_terms):
            check_memory(
                16 * latent.size * latent.n_values,
                f"The likelihood of each value of each label of {latent.name!r}",
                "Use fewer labels or components",
            )
        constants = Values()
        self._log_coefficient = sum(float(constants[t.graph.log_coefficient]) for t in plan.tables)

    def __call__(self, point: Point, rng: np.random.Generator, sweeps: int) -> tuple[dict, int]:
        """Return the point after some sweeps, and how many labels changed in the last."""
        self._follow(point)
        point, log_likelihoods, moved = dict(point), {}, 0
        for _ in range(sweeps):
            moved = 0
            for i in self._swept:
                # Labels of other variables are among the parameters of a latent's terms.
                if i in self._with_terms and (i not in log_likelihoods or len(self._swept) > 1):
                    self._write_labels(point)
                    log_likelihoods[i] = self._log_likelihood(point, i)
                moved += self._sweeper.sweep(rng, i, log_likelihoods.get(i))
        self._write_labels(point)
        self._histograms = None
        return point, moved

    def logp(self, point: Point) -> float:
        """Return the log probability of the tables and terms at the point last returned."""
        parts = zip(self.plan.tables, self._summarise(), self._priors, strict=True)
        logp = self._log_coefficient + sum(table.logp(h, prior) for table, h, prior in parts)
        return logp + self._terms_at(point)[0].sum() if self.plan.terms else logp

    def histograms(self, point: Point) -> list[Histogram]:
        """Summarise each table at a point, counting only if someone else moved the labels."""
        self._follow(point)
        return self._summarise()

    def _summarise(self) -> list[Histogram]:
        if self._histograms is None:
            self._histograms = [self._sweeper.histogram(i) for i in range(len(self.plan.tables))]
        return self._histograms

    def _follow(self, point: Point) -> None:
        """Pass on what has changed. Arrays are compared, for a point may be shared memory."""
        hyperparameters = [point[name] for name in self._priors_at.names]
        if not _all_equal(hyperparameters, self._hyperparameters):
            self._hyperparameters = [np.array(each) for each in hyperparameters]
            self._priors = [
                np.array(each, np.float64, order="C") for each in self._priors_at(point)
            ]
            for table, prior in zip(self.plan.tables, self._priors, strict=True):
                sums = prior.sum(axis=1)
                if not (prior.min() >= 0 and sums.min() > 0 and sums.max() < np.inf):
                    raise SamplingError(
                        f"The prior of {table.graph.name!r} must be finite, not negative and not "
                        f"all zero, but is {prior.squeeze()}. Give it a positive distribution."
                    )
            self._sweeper.set_priors(self._priors)
        labels = [np.asarray(point[latent.name]) for latent in self.plan.latents]
        if not _all_equal(labels, self._labels):
            check_labels(self.plan.latents, point)
            self._labels = [each.copy() for each in labels]
            self._sweeper.set_labels([each.ravel() for each in self._labels])
            self._histograms = None

    def _write_labels(self, point: dict) -> None:
        pairs = zip(self.plan.latents, self._sweeper.labels(), strict=True)
        self._labels = [labels.reshape(latent.shape) for latent, labels in pairs]
        for i in self._swept:
            point[self.plan.latents[i].name] = self._labels[i].copy()

    def _log_likelihood(self, point: Point, i: int) -> np.ndarray:
        """Give every label the same value at once: no term depends on two of them."""
        latent, owners = self.plan.latents[i], self.plan.term_owners[i]
        assert owners is not None
        table, bins = np.empty((latent.size, latent.n_values)), owners + 1
        for k in range(latent.n_values):
            labels = np.full(latent.shape, k, latent.var.dtype)
            (terms,) = self._terms_at({**point, latent.name: labels})
            table[:, k] = np.bincount(bins, terms, latent.size + 1)[1:]
        return table


class SlowMove:
    """Evaluates every factor that depends on the labels, for each value of each label."""

    def __init__(self, latents: Sequence[Latent], logp: Callable[[Point], list]) -> None:
        self._latents, self._logp = latents, logp

    def __call__(self, point: Point, rng: np.random.Generator, sweeps: int) -> tuple[dict, int]:
        """Return the point after some sweeps, and how many labels changed in the last."""
        check_labels(self._latents, point)
        copies = {x.name: np.array(point[x.name], x.var.dtype, order="C") for x in self._latents}
        point, moved = {**point, **copies}, 0
        for _ in range(sweeps):
            moved = sum(self._sweep(point, latent, rng) for latent in self._latents)
        return point, moved

    def logp(self, point: Point) -> float:
        """Return the log probability of the factors."""
        return float(self._logp(point)[0].sum())

    def _sweep(self, point: Point, latent: Latent, rng: np.random.Generator) -> int:
        labels, log_weights = point[latent.name].reshape(-1), np.empty(latent.n_values)
        before = labels.copy()
        for i, uniform in enumerate(rng.random(labels.size)):
            for k in range(latent.n_values):
                labels[i] = k
                log_weights[k] = self.logp(point)
            labels[i] = draw_from_logs(log_weights, uniform, int(before[i]))
        return int(np.count_nonzero(labels != before))


def flattened(terms: Sequence[TensorVariable]) -> TensorVariable:
    """Return the elements of some tensors as one vector."""
    return (
        pt.concatenate([term.ravel().astype("float64") for term in terms]) if terms else pt.zeros(0)
    )


def check_labels(latents: Sequence[Latent], point: Mapping[str, np.ndarray]) -> None:
    """Refuse labels that would take a kernel outside its tables."""
    for latent in latents:
        labels = np.asarray(point[latent.name])
        in_range = labels.min(initial=0) >= 0 and labels.max(initial=0) < latent.n_values
        if labels.shape != latent.shape or not in_range:
            raise SamplingError(
                f"{latent.name!r} must have shape {latent.shape} and hold labels from 0 to "
                f"{latent.n_values - 1}. Check its initial values."
            )


def _sweeper(plan: Plan, n_swept: int, threads: int | None) -> Sweeper:
    if threads:
        return ThreadedSweeper(plan, tuned_corpus(plan), threads)
    return choose_sweeper(plan) if n_swept == len(plan.latents) else GeneralSweeper(plan)


def _all_equal(arrays: Sequence[np.ndarray], others: Sequence[np.ndarray] | None) -> bool:
    return others is not None and all(map(np.array_equal, arrays, others))
