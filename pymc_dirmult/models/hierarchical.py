"""The hierarchical Dirichlet-multinomial model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.blocks import Blocks, join_blocks
from pymc_dirmult.data.counts import Counts, as_blocks, require_in_memory
from pymc_dirmult.data.covariates import match_rows
from pymc_dirmult.data.design import Formula
from pymc_dirmult.data.labels import show, show_some
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.data.wide import is_mapping
from pymc_dirmult.distributions.blocks import BlockDirichletMultinomial
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.distributions.opaque import as_data
from pymc_dirmult.distributions.transforms import block_sums, spread
from pymc_dirmult.models import effects
from pymc_dirmult.models.columns import Columns
from pymc_dirmult.models.dispersion import (
    FORMS,
    POOLINGS,
    add_dispersion,
    add_forms,
    add_pooled_dispersion,
)
from pymc_dirmult.models.format_1 import FORMAT_1_PRIOR, add_format_1_proportions
from pymc_dirmult.models.priors import add_prior, check_names, is_distribution
from pymc_dirmult.models.proportions import add_proportions
from pymc_dirmult.models.species import add_default_proportions
from pymc_dirmult.models.specification import finalize_model, find_auxiliary, find_roles
from pymc_dirmult.results.graph_checksums import hash_array, hash_text
from pymc_dirmult.results.pairing import register_rebuilder
from pymc_dirmult.results.spec import ModelSpec, add_constant
from pymc_dirmult.results.storage import read_blocks, read_counts, store_blocks
from pymc_dirmult.rewrite.labels import add_coord
from pymc_dirmult.rewrite.values import Values
from pymc_dirmult.stats.moments import estimate_block_iccs, moment_icc_of_stack
from pymc_dirmult.stats.regression import Covariates, Profiles

# The roles of the variables that the models of `hierarchical_prior` can have.
_ROLES = (
    *("counts", "alpha", "pi", *FORMS, *(f"typical_{form}" for form in FORMS), "block_sd"),
    *("effect", "dispersion_effect", "effect_size_share"),
)


def hierarchical(
    counts: Any,
    *,
    data: Any = None,
    mean: str | None = None,
    dispersion: str | None = None,
    reference: Any = None,
    sparse: bool = False,
    pooling: str = "partial",
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a model in which each group has its own proportions, drawn from a shared Dirichlet.

    ::

        alpha = concentration * pi
        theta[g] ~ Dirichlet(alpha)
        counts[g] ~ Multinomial(n[g], theta[g])

    ``theta`` is integrated out; `recover` brings it back.

    Parameters
    ----------
    counts : table or mapping of tables
        Groups in rows and categories in columns, in any form that `Counts` takes. A mapping gives
        blocks, such as loci, each with its own categories and ``pi``. Counts on Dask stay there,
        and take neither blocks nor covariates.
    data : DataFrame, optional
        Covariates, with one row per group, matched by label. By default the sample metadata of
        an AnnData or BIOM table.
    mean : str, optional
        A formula for the log shares, such as ``"~ treatment + age + (1 | subject)"``.
    dispersion : str, optional
        A formula for the log odds of the ICC, such as ``"~ region"``.
    reference : label, optional
        The category that effects are relative to; with blocks, one label or a mapping by block.
        By default effects sum to zero across the categories.
    sparse : bool, default False
        Whether most effects are expected to be negligible. They are then relative to the
        categories that do not change, and `effects` tells which did.
    pooling : {"partial", "complete", "none"}
        With blocks, whether their ICCs come from a common distribution, are equal, or are
        unrelated.
    priors : mapping, optional
        PyMC distributions from ``.dist()``, or pymc-extras ``Prior`` objects, for ``"pi"`` and
        for one of ``"icc"``, ``"rho"`` and ``"concentration"``; or for ``"alpha"`` alone.
        ``"pi"`` also takes Dirichlet weights. Labelled parameters are matched to the categories
        by label. By default ``rho ~ Uniform(0, 1)``, and ``pi`` has a symmetric Dirichlet prior
        whose weight is learned, with an allowance for unobserved categories. Blocks and covariates
        add ``"block_sd"``, ``"effect_sd"``, ``"dispersion_sd"`` and ``"<column>_sd"``.

    Returns
    -------
    pymc.Model
        With ``alpha``, ``pi``, ``concentration``, ``icc``, ``rho`` and the observed ``counts``,
        on the dimensions ``group`` and ``category``. With covariates these describe a group with
        average covariates, and ``effect`` and ``dispersion_effect`` the departures from it.

    Examples
    --------
    >>> model = pdm.hierarchical([[9, 1, 0], [2, 5, 3], [0, 4, 6]])
    >>> result = pdm.sample(model)
    >>> pdm.summary(result)
    """
    if pooling not in POOLINGS:
        raise ValueError(f"pooling must be one of {show_some(POOLINGS)}, not {show(pooling)}.")
    table, blocks, stack = _read_counts(counts)
    covariates = _read_covariates(table, data, mean, dispersion, sparse or reference is not None)
    pooling = "complete" if blocks is None else pooling
    names = ["pi", *FORMS, *(["alpha"] if blocks is None else [])]
    names += ["block_sd"] if pooling == "partial" else []
    names += effects.prior_names(covariates) if covariates else []
    priors = check_names(priors, names)
    model, columns = _start_model(table, blocks, stack, pooling, priors)
    options = {"mean": mean, "dispersion": dispersion, "sparse": bool(sparse), "pooling": pooling}
    spec = ModelSpec(builder="hierarchical", options=options | {"reference": None})
    if blocks is not None:
        layout = hash_array(blocks.starts) + hash_array(blocks.listed)
        spec = replace(spec, inputs={"blocks": hash_text(layout)})
    with model:
        if covariates is None:
            _add_counts(table, blocks, model["alpha"])
            return finalize_hierarchical(model, spec, table, priors)
        position = _reference_positions(reference, table, blocks, columns)
        if position is not None:
            indices = np.flatnonzero(columns.is_sampled)[position]
            spec = replace(spec, options=options | {"reference": indices.tolist()})
        values = effects.add_effects(covariates, columns, position, sparse, priors)
        profiles = covariates.profiles(covariates.data)
        _add_counts(
            table, blocks, _shift_alpha(model, columns, profiles, values), profiles.of_group
        )
    spec = covariates.store(model, profiles.store(model, spec))
    return finalize_hierarchical(model, spec, table, priors)


def _shift_alpha(
    model: pm.Model, columns: Columns, profiles: Profiles, values: Mapping[str, TensorVariable]
) -> TensorVariable:
    """Return the alpha of each profile, given the `values` of the effects."""
    base, block = columns.select_sampled(model["alpha"]), columns.block
    alpha = profiles.shift(base, values, pt.exp, lambda x: spread(block_sums(x, block), block))
    if not columns.is_sampled.all():
        is_pooled = 1.0 - columns.is_sampled
        add_constant(model, "category_is_pooled", is_pooled, "category")
        alpha = columns.insert_zero_columns(alpha) + as_data(is_pooled) * model["alpha"]
    return profiles.dispersed(alpha, values, pt.exp)


def finalize_hierarchical(
    model: pm.Model, spec: ModelSpec, counts: Counts, priors: Mapping[str, Any]
) -> pm.Model:
    """Store `spec` in a model that starts as `hierarchical_prior` does, and return the model."""
    given = {name: _get_given_prior(model, name, prior) for name, prior in priors.items()}
    variables = [prior for prior in given.values() if isinstance(prior, TensorVariable)]
    roles = find_roles(model, _ROLES) | spec.roles
    roles |= find_roles(model, [intercept["sd"] for intercept in spec.random_intercepts.values()])
    reported_names = {*roles.values(), *(variable.name for variable in ancestors(variables))}
    if "unobserved_raw" in model.named_vars:
        roles["unobserved"] = "unobserved_raw"
    spec = replace(
        spec,
        family="dirichlet",
        roles=roles | find_roles(model, spec.random_intercepts),
        auxiliary=find_auxiliary(model, reported_names),
        has_unobserved_categories=priors.keys().isdisjoint({"pi", "alpha"}),
    )
    return finalize_model(model, spec, counts, given)


def _get_given_prior(model: pm.Model, name: str, prior: Any) -> Any:
    """Return the variable that has the distribution `prior`, or its numbers in order."""
    if is_distribution(prior):
        is_pooled = name in FORMS and f"typical_{name}" in model.named_vars
        return model[f"typical_{name}" if is_pooled else name]
    if prior is FORMAT_1_PRIOR:
        return np.nan
    if name == "pi":
        node = model["pi"].owner
        return Values()[node.op.dist_params(node)[0]]
    return prior


@register_rebuilder("hierarchical")
def rebuild_hierarchical(result: xr.DataTree, spec: ModelSpec, priors: dict[str, Any]) -> pm.Model:
    """Call `hierarchical` with the arguments that `result` records."""
    table, blocks = read_counts(result, spec.roles["counts"]), read_blocks(result)
    options = dict(spec.options)
    if spec.covariates is not None:
        options["data"] = Covariates.from_result(result).data.set_axis(table.groups)
    else:
        options |= {"mean": None, "dispersion": None}
    indices = options.pop("reference", None)
    if blocks is None:
        reference = indices and table.categories[indices[0]]
        return hierarchical(table, reference=reference, priors=priors, **options)
    parts = dict(zip(blocks.names, blocks.split(table), strict=True))
    counts = {name: block_counts for name, (_, _, block_counts) in parts.items()}
    reference = indices and dict(zip(blocks.names, blocks.labels[indices], strict=True))
    if isinstance(weights := priors.get("pi"), np.ndarray):
        priors = priors | {"pi": {name: weights[span] for name, (_, span, _) in parts.items()}}
    return hierarchical(counts, reference=reference, priors=priors, **options)


def hierarchical_prior(counts: Counts, priors: Mapping[str, Any]) -> pm.Model:
    """Build `hierarchical` for one table as far as ``alpha``, for another builder to complete."""
    return _start_model(*_read_counts(counts), "complete", priors)[0]


def _start_model(
    table: Counts, blocks: Blocks | None, stack: Stack, pooling: str, priors: Mapping[str, Any]
) -> tuple[pm.Model, Columns]:
    """Return a new model with ``alpha``, and the columns whose proportions it samples."""
    rough_icc = moment_icc_of_stack(stack)
    has_default_prior = priors.keys().isdisjoint({"pi", "alpha"})
    pool_unobserved = has_default_prior or priors.get("pi") is FORMAT_1_PRIOR
    columns = Columns.from_stack(stack, blocks is not None, rough_icc, pool_unobserved)
    with pm.Model(model=None) as model:
        add_coord(model, "group", table.groups, listed=table.lazy is None)
        add_coord(model, "category", table.categories)
        if blocks is not None:
            store_blocks(blocks, model)
        if "alpha" in priors:
            _add_free_alpha(priors)
            return model, columns
        if pooling == "partial":
            concentration = add_pooled_dispersion(priors, stack, rough_icc)
        else:
            concentration = add_dispersion(priors, by_block=pooling == "none")
        if has_default_prior:
            pilot_icc = estimate_block_iccs(stack)
            proportions = add_default_proportions(stack, columns, concentration, pilot_icc)
        elif priors["pi"] is FORMAT_1_PRIOR:
            proportions = add_format_1_proportions(table, columns)
        else:
            proportions = add_proportions(table, blocks, columns, priors["pi"])
        if blocks is not None and concentration.ndim:
            concentration = spread(concentration, blocks.of_column)
        pm.Deterministic("alpha", concentration * proportions, dims="category")
    return model, columns


def _read_counts(counts: Any) -> tuple[Counts, Blocks | None, Stack]:
    """Return the counts as one table, its blocks, and the sums of each block."""
    if is_mapping(counts):
        tables = as_blocks(counts)
        return *join_blocks(tables), Stack.of(list(tables.values()))
    table = Counts(counts)
    if table.shape[1] < 2:
        raise ValueError(
            "The counts have one column, but proportions need two or more categories. For "
            "successes out of trials, add a column of failures."
        )
    return table, None, Stack.of([table])


def _read_covariates(
    counts: Counts, data: Any, mean: str | None, dispersion: str | None, needs_terms: bool
) -> Covariates | None:
    if mean is not None or dispersion is not None:
        require_in_memory(counts, "A model with covariates")
        data = counts.metadata if data is None else data
    if (data is None) != (mean is None and dispersion is None):
        raise ValueError(
            "Covariates need both a data frame and a formula, as in data=frame, mean='~ age'."
        )
    covariates = None
    if data is not None:
        rows = match_rows(data, counts.groups, from_array=not counts.labelled)
        formulas = {"mean": mean or "1", "dispersion": dispersion or "1"}
        covariates = Covariates(rows, *(Formula.fit(f, rows, what) for what, f in formulas.items()))
        if covariates.dispersion.factors:
            raise ValueError("Random intercepts belong in mean=, not in dispersion=.")
    if needs_terms and not (covariates and len(covariates.mean.columns)):
        raise ValueError("reference= and sparse= describe effects, so they need terms in mean=.")
    return covariates if covariates and effects.prior_names(covariates) else None


def _add_free_alpha(priors: Mapping[str, Any]) -> None:
    for other in {"pi", *FORMS} & set(priors):
        raise ValueError(
            f"There are priors for both alpha and {other}, but alpha determines {other}. Give a "
            "prior for alpha alone, or leave it out."
        )
    alpha = add_prior("alpha", priors["alpha"], dim="category")
    concentration = pm.Deterministic("concentration", alpha.sum())
    add_forms("concentration", concentration)
    pm.Deterministic("pi", alpha / concentration, dims="category")


def _add_counts(
    counts: Counts, blocks: Blocks | None, alpha: TensorVariable, profile: np.ndarray | None = None
) -> None:
    if profile is not None:
        alpha = pt.specify_shape(alpha, (int(profile.max()) + 1, None))[pt.as_tensor(profile)]
    options = {"observed": counts, "dims": ("group", "category")}
    if blocks is None:
        DirichletMultinomial("counts", counts.totals, alpha, **options)
    else:
        BlockDirichletMultinomial("counts", blocks.totals(counts), alpha, blocks.starts, **options)


def _reference_positions(
    reference: Any, counts: Counts, blocks: Blocks | None, columns: Columns
) -> np.ndarray | None:
    """Return where each block's reference lies among the kept categories."""
    if reference is None:
        return None
    labels = [reference]
    if blocks is not None:
        by_block = reference if is_mapping(reference) else dict.fromkeys(blocks.names, reference)
        labels = [f"{name}: {by_block.get(name)}" for name in blocks.names]
    kept = counts.categories[columns.is_sampled]
    positions = kept.get_indexer(labels)
    if (positions < 0).any():
        raise ValueError(
            f"The reference {show(labels[positions.argmin()])} is not a category that occurs in "
            f"the counts. Choose among {show_some(kept)}."
        )
    return positions
