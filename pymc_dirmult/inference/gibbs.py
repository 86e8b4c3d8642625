"""The step method for labels whose Dirichlets are integrated out."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from pymc import Model, modelcontext
from pymc.exceptions import SamplingError
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.tensor import TensorVariable
from rich.progress import TextColumn
from rich.table import Column

from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.inference.moves import PlannedMove, PointFunction, SlowMove, flattened
from pymc_dirmult.inference.topic_starts import SHORTEST_WARM_UP, better_start
from pymc_dirmult.inference.topic_sweepers import tuned_corpus
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import Network, collapsed_latents, is_collapsed_label
from pymc_dirmult.rewrite.overflow import check_overflow
from pymc_dirmult.rewrite.plan import Plan, Point, read_latents, read_plan, values_at

_log = logging.getLogger(__name__)

# Labels start at random, and get this many draws of warm-up to reach a state that is possible.
_PATIENCE = 100


class CollapsedGibbs(BlockedStep):
    """Exact Gibbs sampling of categorical labels, with their Dirichlets integrated out.

    Once `pymc_dirmult` is imported, `pm.sample` assigns it to every unobserved
    `DirichletCategorical`. The labels may have children of any distribution. If one term of the
    model may depend on two labels of a variable, it logs why and evaluates the model for each
    value of each label, which is as exact but far slower.

    Parameters
    ----------
    vars : sequence of TensorVariable, optional
        `DirichletCategorical`, `pm.Categorical` or `pm.Bernoulli` variables. By default, the
        unobserved ones that are a `DirichletCategorical` or choose its groups.
    sweeps : int, default 1
        How often each label is redrawn for one draw. To set it on an automatically assigned step,
        call ``pm.sample(collapsed_gibbs={"sweeps": 5})``.
    threads : int, optional
        For LDA only: share each sweep among this many threads, by drawing the topics' word
        probabilities first. The posterior is the same, and the draws are the same for any number
        from 1 up. It does more work than the default sweep, so it can pay only with idle cores.
    model : pm.Model, optional
    initial_point : dict, optional
        Any point of the model. It gives the shapes.
    compile_kwargs : dict, optional
        Passed on when the labels' children are compiled.
    rng : numpy.random.Generator or int, optional

    Attributes
    ----------
    plan : Plan or None
        The structure that the fast kernels use, or None on the slow path.

    Notes
    -----
    It records ``collapsed_logp``, the log probability of the labels and their children, and
    ``labels_moved``, the share of the labels that the draw's last sweep changed.
    """

    name = "collapsed_gibbs"
    stats_dtypes_shapes: ClassVar[dict] = {
        "collapsed_logp": (np.float64, []),
        "labels_moved": (np.float64, []),
    }
    _state_class = StepMethodState

    def __new__(cls, vars: Any = None, **kwargs: Any) -> "CollapsedGibbs":
        """Keep PyMC from taking no `vars` to mean all of them."""
        return super().__new__(cls, _default(vars, kwargs.get("model")), **kwargs)

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        sweeps: int = 1,
        threads: int | None = None,
        model: Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        self.sweeps, self.rng = check_count(sweeps, "sweeps"), get_random_generator(rng)
        self.threads = None if threads is None else check_count(threads, "threads")
        model = modelcontext(model)
        self.vars = get_value_vars_from_user_vars(_default(vars, model), model)
        self.var_names = [var.name for var in self.vars]
        self._network = network = Network(model)
        if others := [var.name for var in self.vars if var not in network.labels]:
            raise ValueError(
                "CollapsedGibbs samples unobserved DirichletCategorical, Categorical and Bernoulli "
                f"variables. Leave {others} to another step."
            )
        point = initial_point or model.initial_point(0)
        check_overflow(network, point)
        self.plan: Plan | None = None
        self._move: PlannedMove | SlowMove | None = None
        self._patience, self._may_search = _PATIENCE, False
        try:
            self._terms = network.terms_of(self.vars)
            self.plan = read_plan(network, self.vars, self._terms, point)
            if threads:
                tuned_corpus(self.plan)
        except Refusal as reason:
            if threads:
                raise threads_refused(reason) from None
            _log.warning(
                "CollapsedGibbs takes its slow exact path for %s: %s. The time of a sweep grows "
                "with the square of the number of labels.",
                self.var_names,
                reason,
            )
            terms = list(network.factors_of(self.vars).values())
        else:
            terms = list(self.plan.terms)
            priors = [table.graph.prior.values for table in self.plan.tables]
            self._priors_at = PointFunction(model, priors, mode=PYTHON_MODE)
        self._terms_at = PointFunction(model, [flattened(terms)], **(compile_kwargs or {}))

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Discard the state of the previous chain."""
        super().setup_chain(rng, tune, draws)
        self._move, self._patience = None, min(tune, _PATIENCE)
        self._may_search = tune * self.sweeps >= SHORTEST_WARM_UP

    def step(self, point: Point) -> tuple[dict, list[dict]]:
        """Return a new point, with the labels redrawn, and the statistics."""
        move = self.move_for(point)
        if self._may_search and self.plan is not None:
            point = better_start(move, point, self._priors_at(point), self.rng)
        self._may_search = False
        point, moved = move(point, self.rng, self.sweeps)
        logp, self._patience = move.logp(point), self._patience - 1
        if self._patience < 0 and not np.isfinite(logp):
            raise SamplingError(
                f"The log probability of {self.var_names} and their children is still {logp}. "
                "Check the data with model.debug(), or give possible labels in `initvals`."
            )
        n_labels = sum(point[name].size for name in self.var_names)
        return point, [{"collapsed_logp": logp, "labels_moved": moved / max(n_labels, 1)}]

    def move_for(self, point: Point) -> Any:
        """Return the chain's state. Its first use reads the data, which `set_data` may change."""
        if self._move is None and self.plan is None:
            latents = read_latents(self._network, self.vars, values_at(self._network.model, point))
            self._move = SlowMove(latents, self._terms_at)
        elif self._move is None:
            self.plan = read_plan(self._network, self.vars, self._terms, point)
            self._move = PlannedMove(
                self.plan, self.vars, self._priors_at, self._terms_at, self.threads
            )
        return self._move

    def __getstate__(self) -> dict:
        return {**self.__dict__, "_move": None}

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool = False) -> Competence:
        """Claim the variables whose Dirichlet is integrated out."""
        return Competence.IDEAL if is_collapsed_label(var) else Competence.INCOMPATIBLE

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list, dict]:
        text = "{task.fields[labels_moved]:0.1%}"
        column = TextColumn(text, table_column=Column("Labels moved", ratio=1))
        return [column], {"labels_moved": [0.0] * n_chains}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable]:
        return (lambda stats: {"labels_moved": stats["labels_moved"]},)


def check_count(value: Any, name: str) -> int:
    """Return a step's option that counts something."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
    return int(value)


def threads_refused(reason: Refusal | str) -> ValueError:
    """Return the error for `threads` on a model that is not LDA."""
    return ValueError(
        f"Only LDA can share a sweep among threads, and this model is not: {reason}. Leave "
        "`threads` out; `cores` runs the chains side by side."
    )


def _default(vars: Any, model: Model | None) -> Any:
    return collapsed_latents(modelcontext(model)) if vars is None else vars


STEP_METHODS.append(CollapsedGibbs)
