"""Sample a model again with its table's likelihood changed, for exact cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy import optimize, special

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.distributions.dirichlet_multinomial import shared_levels
from pymc_dirmult.distributions.opaque import as_data
from pymc_dirmult.distributions.ops import TableLogp
from pymc_dirmult.distributions.transforms import block_sums
from pymc_dirmult.inference import nuts
from pymc_dirmult.inference.postprocessing import add_spec
from pymc_dirmult.results.description import find_count_likelihoods
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.rewrite.evaluate import at_posterior
from pymc_dirmult.stats.digest import Digest, block_of_columns, digests
from pymc_dirmult.stats.dispersion import MULTINOMIAL

# The standardised unobserved proportion is standard normal given all rows, so a quadratic penalty
# beyond this value leaves that posterior unchanged.
_MAX_UNOBSERVED_Z_SCORE, _PENALTY_PRECISION = 4.0, 20.0


@dataclass(frozen=True)
class Refits:
    """A model, and the tables of one of its results.

    The model keeps its data and priors. A potential takes a row's term out of its likelihood, or
    puts the multinomial in the Dirichlet-multinomial's place. Rows enter as data, so all refits
    share their compiled code.

    Attributes
    ----------
    alpha, observed : str or None
        The names that read the tables from a result.
    """

    model: pm.Model
    tables: list[Digest]
    alpha: str | None
    observed: str | None

    def matches(self, result: xr.DataTree) -> bool:
        """Tell whether the model gives the alpha and the likelihood that the result holds."""
        posterior = posterior_of(result).isel(chain=[0], draw=[0])
        expected = np.concatenate([table.alpha(slice(1)).ravel() for table in self.tables])
        try:
            rv = self._likelihood(self.model)
            outputs = [self._flat_alpha(self.model), pm.logp(rv, self.model.rvs_to_values[rv])]
            _, (alpha, logp) = next(at_posterior(outputs, self.model, posterior))
        except (ValueError, TypeError, IndexError):
            return False
        stored = sum(table.histogram.logp(table.alpha(slice(1)))[0] for table in self.tables)
        return bool(np.allclose(alpha[0], expected) and np.isclose(logp.sum(), stored))

    def sample(
        self,
        without: tuple[int, int] | None,
        multinomial: bool,
        rng: np.random.Generator,
        required_columns: np.ndarray | None = None,
    ) -> tuple[xr.DataTree, list[Digest]]:
        """Sample `without` one row of one table, and return the result and its whole tables.

        The prior is multiplied by ``pi`` of the `required_columns`, which count across the blocks.
        """
        model = self.model.copy()
        alpha, change = self._flat_alpha(model), []
        factor = MULTINOMIAL if multinomial else 1.0
        if multinomial:
            whole = self._histogram([(i, slice(None)) for i in range(len(self.tables))])
            change += [TableLogp()(factor * alpha, *whole)[0], -TableLogp()(alpha, *whole)[0]]
        if without is not None:
            index, row = without
            change.append(-TableLogp()(factor * alpha, *self._histogram([(index, [row])]))[0])
        if required_columns is not None:
            pi = model[get_model_spec(model).roles["pi"]]
            change.append(pt.log(pi[required_columns]).sum())
        if "unobserved" in get_model_spec(model).roles:
            change.append(self._constrain_unobserved(model, multinomial))
        pm.Potential("refit", pt.add(0.0, *change), model=model)
        # A category that only the missing row has gets a long tail, which needs short steps.
        options: dict[str, Any] = {"target_accept": 0.95, "progressbar": False, "random_seed": rng}
        result = add_spec(nuts.sample_nuts(model, **options), model)
        tables = digests(result, self.alpha, self.observed)
        return result, [table.scaled(factor) for table in tables]

    def _constrain_unobserved(self, model: pm.Model, multinomial: bool) -> TensorVariable:
        """Return the log factors that keep the proportion of unobserved categories identified.

        The default prior is expanded about the posterior given all rows. Beyond that range it grows
        with the unobserved proportion, which only the whole likelihood offsets.
        """
        roles = get_model_spec(model).roles
        excess = pt.maximum(model[roles["unobserved"]] - _MAX_UNOBSERVED_Z_SCORE, 0)
        log_factor = -_PENALTY_PRECISION * (excess**2).sum() / 2
        if not multinomial:
            return log_factor
        # The multinomial probability that no count falls in a category without a column.
        concentration = model[roles["concentration"]]
        if any(model[roles[form]] in model.data_vars for form in ("icc", "rho")):
            concentration = 1 / model[roles["icc"]] - 1  # After `pymc.do`, it may be upstream.
        listed = block_sums(model[roles["alpha"]], block_of_columns(self.tables)) / concentration
        totals = np.array([table.counts.totals.sum() for table in self.tables], float)
        return log_factor + (as_data(totals) * pt.log(listed)).sum()

    def _likelihood(self, model: pm.Model) -> TensorVariable:
        observed = self.observed or get_model_spec(model).roles.get("counts")
        (rv,) = [rv for rv in find_count_likelihoods(model) if observed in {None, rv.name}]
        return rv

    def _flat_alpha(self, model: pm.Model) -> TensorVariable:
        """Return the model's alpha in the order of tables, then profiles, then categories."""
        rv = self._likelihood(model)
        _, a, *_ = rv.owner.op.dist_params(rv.owner)
        has_row_alpha = self.tables[0].n_profiles == self.tables[0].counts.shape[0]
        is_hand_written = get_model_spec(model).builder is None
        levels = a if is_hand_written and has_row_alpha else shared_levels(a)[0]
        starts = np.cumsum([0, *(table.counts.shape[1] for table in self.tables)])
        positions = [
            np.add.outer(starts[-1] * np.arange(table.n_profiles), np.arange(start, stop)).ravel()
            for table, start, stop in zip(self.tables, starts, starts[1:], strict=False)
        ]
        return levels.ravel()[np.concatenate(positions)]

    def _histogram(self, parts: list[tuple[int, Any]]) -> Histogram:
        """Summarise some rows of some tables, under the priors of `_flat_alpha`."""
        n_profiles = np.array([table.n_profiles for table in self.tables])
        widths = np.repeat([table.counts.shape[1] for table in self.tables], n_profiles)
        prior_starts, first = np.append(0, widths.cumsum()), n_profiles.cumsum() - n_profiles
        fields = []
        for index, rows in parts:
            table = self.tables[index]
            cells, priors = table.counts.matrix[rows].tocoo(), first[index] + table.profile[rows]
            place = prior_starts[priors[cells.row]] + cells.col
            fields.append((place, cells.data, priors, table.counts.totals[rows]))
        return Histogram.from_cells(prior_starts, *map(np.concatenate, zip(*fields, strict=True)))


def bridge(with_row: np.ndarray, without_row: np.ndarray) -> float:
    """Return a row's log predictive density, from its log-likelihood under both posteriors.

    That density is the ratio of their normalising constants. Averaging the likelihood without the
    row would miss the rare draws that suit it, so this solves the optimal bridge's equation (Meng
    and Wong 1996), which uses both sets of draws.
    """
    odds = np.log(with_row.size / without_row.size)

    def imbalance(density: float) -> float:
        toward = special.logsumexp(special.log_expit(without_row - density + odds))
        return toward - special.logsumexp(special.log_expit(density - with_row - odds))

    finite = np.concatenate([with_row, without_row[np.isfinite(without_row)]])
    return optimize.brentq(imbalance, finite.min() - 50, finite.max() + 50)
