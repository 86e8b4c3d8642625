"""The effects of covariates in a hierarchical model.

Each is sampled as a ``_raw`` variable on a common scale, and recorded in its covariate's units.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.design import Formula
from pymc_dirmult.distributions.transforms import PinnedShift, centre, spread
from pymc_dirmult.models.columns import Columns
from pymc_dirmult.models.priors import add_prior
from pymc_dirmult.results.spec import add_constant
from pymc_dirmult.rewrite.labels import add_coord
from pymc_dirmult.stats.regression import Covariates

# Prior standard deviations of a change in log share or in the ICC's log odds, across the range of
# a two-valued term or two standard deviations of any other.
EFFECT_SD = 2.0

# Each component of the sparsity prior: its share of that standard deviation, and its prior weight.
_SPARSE_WIDTHS = {"negligible": (0.04, 6), "small": (0.12, 1), "medium": (0.35, 1), "large": (1, 1)}


def prior_names(covariates: Covariates) -> list[str]:
    """List the priors that a user can give for these covariates."""
    names = [f"{factor}_sd" for factor in covariates.mean.factors]
    names += ["effect_sd"] if len(covariates.mean.columns) else []
    names += ["dispersion_sd"] if len(covariates.dispersion.columns) else []
    return names


def add_effects(
    covariates: Covariates,
    columns: Columns,
    reference: np.ndarray | None,
    sparse: bool,
    priors: Mapping[str, Any],
) -> dict[str, TensorVariable]:
    """Add every effect to the model on the context stack, and return its sampled categories.

    `reference` has the position among the sampled categories of each block's reference, if any.
    """
    model, mean, effects = pm.modelcontext(None), covariates.mean, {}
    if len(mean.columns):
        add_coord(model, "term", mean.columns)
        add_constant(model, "term_scale", mean.scale, "term")
        sd = _scale("effect_sd", priors)
        if sparse:
            effect = _sparse_effect(columns, reference, sd)
        else:
            effect = _relative(_dense_effect(columns, sd), columns, reference)
        effects["effect"] = _record("effect", effect / mean.scale[:, None], "term", columns)
    for factor, levels in mean.factors.items():
        dim, name = f"{factor}_level", f"{factor}_effect"
        add_coord(model, dim, levels)
        sd = add_prior(f"{factor}_sd", priors.get(f"{factor}_sd", pm.HalfNormal.dist(1.0)))
        raw = pm.Normal(f"{name}_raw", dims=(dim, columns.dim))
        effects[name] = _record(name, _relative(sd * raw, columns, reference), dim, columns)
    if len(covariates.dispersion.columns):
        effects["dispersion_effect"] = _dispersion_effect(covariates.dispersion, priors)
    return effects


def _scale(name: str, priors: Mapping[str, Any]) -> Any:
    """Return a hyperparameter that is given either as a number or by its prior."""
    prior = priors.get(name, EFFECT_SD)
    if not isinstance(prior, Real):
        return add_prior(name, prior)
    if not 0 < float(prior) < np.inf:
        raise ValueError(f"{name} must be positive, but is {prior}.")
    return float(prior)


def _record(name: str, effect: TensorVariable, dim: str, columns: Columns) -> TensorVariable:
    """Name an effect, and return it through that name, so that `pymc.do` reaches the likelihood."""
    named = pm.Deterministic(name, columns.insert_zero_columns(effect), dims=(dim, "category"))
    return columns.select_sampled(named)


def _relative(effect: TensorVariable, columns: Columns, reference: np.ndarray | None) -> Any:
    """Fix the shift common to all categories, which does not change the shares."""
    if reference is None:
        return centre(effect, columns.block)
    return effect - spread(effect[..., reference], columns.block)


def _dense_effect(columns: Columns, sd: Any) -> TensorVariable:
    # With these weights, the prior itself pins the weighted mean about as tightly as the data
    # would if they could see it. A scaled term has a variance near 1/4.
    precision = columns.information / 4 + 1 / EFFECT_SD**2
    size = columns.sum_by_block(np.ones(precision.size))
    weights = (
        precision
        * EFFECT_SD
        / columns.broadcast_by_block(np.sqrt(size * columns.sum_by_block(precision)))
    )
    transform = PinnedShift(weights, columns.block)
    return pm.Normal("effect_raw", 0.0, sd, dims=("term", columns.dim), default_transform=transform)


def _sparse_effect(columns: Columns, reference: np.ndarray | None, sd: Any) -> TensorVariable:
    """Add effects from a mixture of normals of several widths, with learned weights.

    The widths between the spike and the slab (Stephens 2017) let chains pass from one to the other.
    """
    add_coord(pm.modelcontext(None), "effect_size", pd.Index(list(_SPARSE_WIDTHS)))
    widths, weights = np.array(list(_SPARSE_WIDTHS.values())).T
    shares = pm.Dirichlet("effect_size_share", weights, dims="effect_size")
    raw = pm.NormalMixture("effect_raw", shares, 0.0, sd * widths, dims=("term", columns.dim))
    free = np.ones(columns.information.size)
    if reference is not None:
        free[reference] = 0
    return raw * free


def _dispersion_effect(formula: Formula, priors: Mapping[str, Any]) -> TensorVariable:
    add_coord(pm.modelcontext(None), "dispersion_term", formula.columns)
    sd = _scale("dispersion_sd", priors)
    raw = pm.Normal("dispersion_effect_raw", 0.0, sd, dims="dispersion_term")
    return pm.Deterministic("dispersion_effect", raw / formula.scale, dims="dispersion_term")
