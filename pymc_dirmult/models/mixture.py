"""Mixtures that cluster, or classify, whole rows of counts."""

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.exceptions import ImputationWarning
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.classes import read_classes
from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.documents import as_documents
from pymc_dirmult.distributions.categorical import DirichletCategorical, label_dtype
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.distributions.mixtures import ChineseRestaurant, ComponentAlpha
from pymc_dirmult.distributions.pooled import PooledMultinomial
from pymc_dirmult.distributions.sparse import as_observed
from pymc_dirmult.models.dispersion import FORMS, add_forms
from pymc_dirmult.models.hyperparameters import (
    add_weights,
    check_has_components,
    check_number,
    select_given_weights,
)
from pymc_dirmult.models.specification import add_index_constants, finalize_model, find_roles
from pymc_dirmult.results.graph_checksums import hash_array
from pymc_dirmult.results.pairing import register_rebuilder
from pymc_dirmult.results.roles import read_constants
from pymc_dirmult.results.spec import ModelSpec, add_constant
from pymc_dirmult.results.storage import read_counts
from pymc_dirmult.rewrite.labels import add_coord

# The clusters that a restaurant has room for. A draw stores every Dirichlet-multinomial one.
DEFAULT_MAX_K = {"multinomial": 100, "dirichlet-multinomial": 20}


def mixture(
    counts: Any,
    k: int | None,
    *,
    component: Literal["multinomial", "dirichlet-multinomial"] = "multinomial",
    labels: Any = None,
    gamma: Any = None,
    beta: Any = None,
    max_k: int | None = None,
    vocabulary: Any = None,
) -> pm.Model:
    """Build a model in which each row of counts comes from one of `k` components.

    ::

        weights ~ Dirichlet(gamma)      z[g] ~ Categorical(weights)

        multinomial:                    phi[k] ~ Dirichlet(beta)
                                        counts[g] ~ Multinomial(n[g], phi[z[g]])

        dirichlet-multinomial:          pi[k] ~ Dirichlet(beta),  rho[k] ~ Uniform(0, 1)
                                        alpha[k] = pi[k] * (1 - rho[k]**2) / rho[k]**2
                                        counts[g] ~ DirichletMultinomial(n[g], alpha[z[g]])

    ``weights`` and ``phi`` are integrated out; `recover` and `posterior_mean` bring them back.

    Parameters
    ----------
    counts : table or sequence of sequences of str
        Groups in rows, in any form that `Counts` takes, or the tokens of each document.
    k : int or None
        The number of components. None learns it, under a Chinese restaurant process with the
        concentration `gamma`.
    component : {"multinomial", "dirichlet-multinomial"}
        Multinomial components are naive Bayes. Dirichlet-multinomial ones let the rows of a cluster
        vary, as bursty words and microbiome samples do.
    labels : sequence, Series or mapping, optional
        The known class of each row, with None or NaN for the others. A Series or a mapping is
        matched to the rows by label, and may leave rows out. The classes name the first components.
    gamma, beta : float, vector or distribution, optional
        Numbers are held fixed, and a distribution from ``.dist()`` is a prior. By default each is
        one number with a Gamma(1, 1) prior.
    max_k : int, optional
        With ``k=None``, the most clusters there may be. By default 100 multinomial ones or 20
        Dirichlet-multinomial ones, besides known classes. `diagnose` says if a chain reached it.
    vocabulary : sequence of str or mapping, optional
        As for `lda`.

    Returns
    -------
    pymc.Model
        With ``z``, ``gamma``, ``beta`` and the observed ``counts``, on the dimensions ``group``,
        ``component`` and ``category``. Dirichlet-multinomial components add ``alpha``, ``pi``,
        ``concentration``, ``icc`` and ``rho``, and ``k=None`` adds the number of clusters, ``k``.
        ``z`` has the smallest signed integer dtype that holds it.

    See Also
    --------
    membership, top_words, perplexity, compare_k

    Examples
    --------
    >>> model = pdm.mixture([[9, 1, 0], [8, 0, 1], [0, 4, 6], [1, 5, 5]], k=2)
    >>> result = pdm.sample(model)
    >>> pdm.membership(result, model)
    """
    if component not in DEFAULT_MAX_K:
        raise ValueError(f"`component` must be one of {list(DEFAULT_MAX_K)}, not {component!r}.")
    counts = as_documents(counts, vocabulary)
    check_has_components(counts)
    known, classes = read_classes(labels, counts.groups)
    names = _component_names(classes, _room(k, max_k, component, known, len(classes)))
    options = {"k": None if k is None else int(k), "component": component}
    return _build_mixture(counts, known, names, options, gamma=gamma, beta=beta)


def _build_mixture(
    counts: Counts,
    known: np.ndarray,
    names: pd.Index,
    options: dict[str, Any],
    gamma: Any = None,
    beta: Any = None,
) -> pm.Model:
    """Build the model, given each row's `known` class and the `names` of the components."""
    is_nonparametric, known_class = options["k"] is None, np.ma.filled(known, -1)
    with pm.Model(model=None) as model:
        add_coord(model, "group", counts.groups)
        add_coord(model, "component", names)
        add_coord(model, "category", counts.categories)
        add_constant(model, "known_class", known_class, "group")
        add_index_constants(model, ["component"])
        weights = {"gamma": add_weights("gamma", gamma, None if is_nonparametric else "component")}
        z = _add_labels(weights["gamma"], known, len(names), restaurant=is_nonparametric)
        weights["beta"] = add_weights("beta", beta, "category")
        is_multinomial = options["component"] == "multinomial"
        add_likelihood = _add_multinomials if is_multinomial else _add_dirichlet_multinomials
        add_likelihood(counts, z, pt.broadcast_to(weights["beta"], counts.shape[1:]), len(names))
    spec = ModelSpec(
        builder="mixture",
        options=options | {"max_k": len(names) if is_nonparametric else None},
        inputs={"labels": hash_array(known_class)},
        roles=find_roles(model, ["counts", "alpha", "pi", *FORMS]),
    )
    priors = select_given_weights({"gamma": gamma, "beta": beta}, weights)
    return finalize_model(model, spec, counts, priors)


@register_rebuilder("mixture")
def _rebuild_mixture(result: xr.DataTree, spec: ModelSpec, priors: dict[str, Any]) -> pm.Model:
    counts, constants = read_counts(result, spec.roles["counts"]).compute(), read_constants(result)
    known = np.ma.masked_less(constants["known_class"].to_numpy(), 0)
    names = constants.get_index("component").rename(None)
    return _build_mixture(counts, known, names, spec.options, **priors)


def _room(k: Any, max_k: Any, component: str, known: np.ndarray, n_classes: int) -> int:
    """Return the number of values that a label can take."""
    if k is not None and max_k is not None:
        raise ValueError("`max_k` limits a learned number of clusters. Give k=None, or omit it.")
    if k is None and max_k is None:
        return n_classes + min(DEFAULT_MAX_K[component], int(np.ma.count_masked(known)))
    name, room = ("max_k", max_k) if k is None else ("k", k)
    if check_number(room, name) < n_classes:
        raise ValueError(
            f"`labels` has {n_classes} classes, but `{name}` is {room}. Raise `{name}`, and mark "
            "the unlabelled rows with None or NaN."
        )
    return int(room)


def _component_names(classes: pd.Index, k: int) -> pd.Index:
    """Name the known classes' components after them, and number the others."""
    if classes.empty:
        return pd.RangeIndex(k)
    if len(classes) == k:
        return classes
    if classes.dtype.kind in "iu":
        return classes.append(classes.max() + 1 + pd.RangeIndex(k - len(classes)))
    named = classes.astype(str)
    spare = pd.Index([f"new {i}" for i in range(1, k + 1)]).difference(named, sort=False)
    return named.append(spare[: k - len(named)])


def _add_labels(gamma: Any, known: np.ndarray, k: int, restaurant: bool) -> TensorVariable:
    n_unknown = np.ma.count_masked(known)
    observed = None if n_unknown == known.size else known if n_unknown else known.data
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        if not restaurant:
            return DirichletCategorical(
                "z",
                a=gamma,
                k=k,
                dirichlet="weights",
                dirichlet_dims="component",
                shape=known.shape,
                observed=observed,
                dims="group",
                dtype=label_dtype(k),
            )
        z = ChineseRestaurant("z", gamma, n=known.size, max_k=k, observed=observed, dims="group")
    pm.Deterministic("k", pt.zeros(k, "int64")[z].set(1).sum())
    return z


def _add_multinomials(counts: Counts, z: TensorVariable, beta: Any, k: int) -> None:
    PooledMultinomial(
        "counts",
        a=beta,
        group=z,
        n=counts.totals,
        n_groups=k,
        dirichlet="phi",
        dirichlet_dims=("component", "category"),
        observed=as_observed(counts.matrix),
        dims=("group", "category"),
    )


def _add_dirichlet_multinomials(counts: Counts, z: TensorVariable, beta: Any, k: int) -> None:
    alpha = ComponentAlpha("alpha", beta, size=k, dims=("component", "category"))
    concentration = pm.Deterministic("concentration", alpha.sum(axis=1), dims="component")
    add_forms("concentration", concentration, dim="component")
    pm.Deterministic("pi", alpha / concentration[:, None], dims=("component", "category"))
    DirichletMultinomial(
        "counts", n=counts.totals, a=alpha[z], observed=counts, dims=("group", "category")
    )
