"""The step method for mixtures of multinomials and of Dirichlet-multinomials."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pymc import NUTS, Model, modelcontext
from pymc.exceptions import SamplingError
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, CompoundStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.compile import SharedVariable
from pytensor.tensor import TensorVariable
from scipy.special import gammaln

from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.mixtures import ComponentAlphaRV
from pymc_dirmult.inference.cluster_chain import ClusterChain, OverdispersedChain
from pymc_dirmult.inference.cluster_starts import best_start
from pymc_dirmult.inference.gibbs import CollapsedGibbs, check_count, threads_refused
from pymc_dirmult.inference.moves import PointFunction, check_labels
from pymc_dirmult.rewrite.clusters import ClusterModel, as_cluster_model
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import Network, is_collapsed_label
from pymc_dirmult.rewrite.overflow import check_overflow
from pymc_dirmult.rewrite.plan import Latent, Point, some_point


def as_mixture(model: Model) -> ClusterModel | None:
    """Describe a model if `SplitMerge` can sample it."""
    try:
        return as_cluster_model(model)
    except Refusal:
        return None


class SplitMerge(BlockedStep):
    """Gibbs sampling of a mixture's labels, with exact moves that split and merge its clusters.

    It also updates the components' alpha, and Dirichlet weights that have Gamma priors, with the
    shares integrated out. Where NUTS is assigned to those too, both move them.

    It stands before `CollapsedGibbs` in the list of step methods and takes the same arguments,
    because competence is asked without the model. For any other structure, it creates that step.
    """

    name = CollapsedGibbs.name
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict] = {
        **CollapsedGibbs.stats_dtypes_shapes,
        "jumps_accepted": (np.int64, []),
        "reached_max_k": (bool, []),
    }
    _state_class = StepMethodState
    _progressbar_config = staticmethod(CollapsedGibbs._progressbar_config)
    _make_progressbar_update_functions = staticmethod(
        CollapsedGibbs._make_progressbar_update_functions
    )

    def __new__(cls, vars: Sequence[TensorVariable], **kwargs: Any) -> Any:
        """Leave other models to `CollapsedGibbs` and NUTS."""
        model = modelcontext(kwargs.get("model"))
        vars = get_value_vars_from_user_vars(vars, model)
        mixture = as_mixture(model)
        if mixture and {model.values_to_rvs[var] for var in vars} <= set(mixture.variables):
            step = super().__new__(cls, vars, **kwargs)
            step._mixture = mixture
            return step
        labels = [var for var in vars if var not in model.continuous_value_vars]
        steps = [CollapsedGibbs(labels, **kwargs)] if labels else []
        if others := [var for var in vars if var not in labels]:
            common = {key: kwargs[key] for key in kwargs.keys() - {"sweeps", "threads"}}
            steps.append(NUTS(others, **common))
        return steps[0] if len(steps) == 1 else CompoundStep(steps)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        # Unpickling must not inspect a model that is only half restored.
        return object.__new__, (type(self),), {**self.__dict__, "_chain": None}

    def __init__(
        self,
        vars: Sequence[TensorVariable],
        *,
        sweeps: int = 1,
        threads: int | None = None,
        model: Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict | None = None,
        rng: Any = None,
    ) -> None:
        if threads is not None:
            raise threads_refused("it is a mixture")
        self._model = model = modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        self.sweeps, self.rng = check_count(sweeps, "sweeps"), get_random_generator(rng)
        check_overflow(Network(model), initial_point or some_point(model))
        weights = [self._mixture.gamma.graph, self._mixture.beta.graph]
        graphs = model.replace_rvs_by_values(weights)
        self._weights_at = PointFunction(model, graphs, mode="FAST_COMPILE")
        self._chain: ClusterChain | None = None
        self._last: dict[str, np.ndarray] = {}
        self._may_search = False

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain. If this one has a warm-up, it begins by searching for a start."""
        super().setup_chain(rng, tune, draws)
        self._chain, self._may_search = None, tune > 0

    def step(self, point: Point) -> tuple[dict, list[dict]]:
        """Return a new point and the statistics."""
        chain = self._chain or self._new_chain()
        self._follow(chain, point)
        if self._may_search:
            chain, self._may_search = best_start(chain, self.rng), False
        self._chain, accepted = chain, 0
        for left in reversed(range(self.sweeps)):
            before, jump = chain.state.labels.copy(), self.rng.random() < chain.jump_rate
            accepted += chain.advance(self.rng, jump, weights=not left)
        moved = np.count_nonzero(chain.state.labels != before) / max(chain.state.free.size, 1)
        stats = {
            "collapsed_logp": chain.logp() + self._log_coefficient,
            "labels_moved": moved,
            "jumps_accepted": accepted,
            "reached_max_k": chain.is_full(),
        }
        own = self._values(chain)
        self._last |= {name: value.copy() for name, value in own.items()}
        return {**point, **own}, [stats]

    def _new_chain(self) -> ClusterChain:
        """Read the data, which `set_data` may have changed."""
        if any(isinstance(variable, SharedVariable) for variable in self._model.data_vars):
            self._mixture = as_cluster_model(self._model)
        mixture, self._last, self._log_coefficient = self._mixture, {}, 0.0
        if not isinstance(mixture.observed.owner.op, DirichletCategoricalRV):
            rows, cells = mixture.counts.sum(axis=1), mixture.counts.data
            self._log_coefficient = gammaln(rows + 1).sum() - gammaln(cells + 1).sum()
        return (ClusterChain if mixture.alpha is None else OverdispersedChain)(mixture)

    def _key(self, rv: TensorVariable) -> str:
        return self._model.rvs_to_values[rv].name

    def _follow(self, chain: ClusterChain, point: Point) -> None:
        """Take from the point whatever this step did not put there."""
        mixture, first = self._mixture, not self._last
        names = [*self._weights_at.names, *map(self._key, mixture.variables)]
        changed = {
            name for name in names if not np.array_equal(point[name], self._last.get(name, ()))
        }
        self._last |= {name: np.array(point[name]) for name in changed}
        if first or changed.intersection(self._weights_at.names):
            gamma, beta = self._weights_at(point)
            if not all(np.all((each > 0) & (each < np.inf)) for each in (gamma, beta)):
                raise SamplingError("The mixture's Dirichlet weights must be positive and finite.")
            chain.set_gamma(gamma)
            chain.set_beta(beta)
        if isinstance(chain, OverdispersedChain) and self._key(mixture.alpha) in changed:
            chain.set_log_alpha(np.array(point[self._key(mixture.alpha)], float))
        if mixture.latent is not None and self._key(mixture.latent) in changed:
            var = self._model.rvs_to_values[mixture.latent]
            check_labels([Latent(var, chain.state.free.shape, mixture.n_components, 0)], point)
            chain.set_labels(point[var.name])
        elif first:
            chain.set_labels(chain.state.free)

    def _values(self, chain: ClusterChain) -> dict[str, np.ndarray]:
        mixture, state = self._mixture, chain.state
        values = {
            mixture.latent: state.labels[state.free],
            mixture.gamma.learned: np.log(state.gamma[0]),
            mixture.beta.learned: np.log(state.beta[0]),
            mixture.alpha: getattr(chain, "log_alpha", None),
        }
        return {self._key(rv): np.array(values[rv], rv.dtype) for rv in mixture.variables}

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool = False) -> Competence:
        """Claim collapsed labels, and the alpha of Dirichlet-multinomial components."""
        claimed = is_collapsed_label(var) or isinstance(var.owner.op, ComponentAlphaRV)
        return Competence.IDEAL if claimed else Competence.INCOMPATIBLE


# Among equally competent steps, PyMC takes the first.
STEP_METHODS.insert(0, SplitMerge)
