"""Latent Dirichlet allocation."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.counts import trusted_counts
from pymc_dirmult.data.documents import as_documents, to_tokens
from pymc_dirmult.distributions.categorical import DirichletCategorical, label_dtype
from pymc_dirmult.models.hyperparameters import (
    add_weights,
    check_has_components,
    check_number,
    select_given_weights,
)
from pymc_dirmult.models.specification import add_index_constants, finalize_model
from pymc_dirmult.results.format import get_group
from pymc_dirmult.results.pairing import register_rebuilder
from pymc_dirmult.results.roles import read_constants
from pymc_dirmult.results.spec import ModelSpec, add_constant
from pymc_dirmult.rewrite.labels import add_coord


def lda(
    counts: Any, k: int, *, alpha: Any = None, beta: Any = None, vocabulary: Any = None
) -> pm.Model:
    """Build a topic model, in which each token of a document has its own topic.

    ::

        theta[d] ~ Dirichlet(alpha)      z[i] ~ Categorical(theta[doc[i]])
        phi[k] ~ Dirichlet(beta)         w[i] ~ Categorical(phi[z[i]])

    ``theta`` and ``phi`` are integrated out; `recover` and `posterior_mean` bring them back.

    Parameters
    ----------
    counts : table or sequence of sequences of str
        A document-term matrix in any form that `Counts` takes, or each document's tokens or
        (id, count) pairs.
    k : int
        The number of topics.
    alpha, beta : float, vector or distribution, optional
        Numbers are held fixed, and a distribution from ``.dist()`` is a prior. By default each
        topic has its own ``alpha`` and all words share one ``beta``, with Gamma(1, 1) priors.
    vocabulary : sequence of str or mapping, optional
        The word in each column, such as a scikit-learn vectoriser's ``get_feature_names_out()``
        or ``vocabulary_``. With lists of tokens, the words to keep.

    Returns
    -------
    pymc.Model
        With ``alpha``, ``beta``, ``z`` and the observed ``w``. Documents, topics and words are the
        dimensions ``group``, ``component`` and ``category``. ``z`` and ``w`` have the smallest
        signed integer dtype that holds them, so write ``model["z"].astype("int64")`` in arithmetic.

    See Also
    --------
    top_words, membership, perplexity, coherence, compare_k

    Examples
    --------
    >>> model = pdm.lda([["cat", "dog", "cat"], ["oil", "gas"], ["dog", "cat"]], k=2)
    >>> result = pdm.sample(model)
    >>> pdm.top_words(result, model, n=2)
    """
    counts, k = as_documents(counts, vocabulary), check_number(k, "k")
    check_has_components(counts)
    doc, word = to_tokens(counts.matrix)
    with pm.Model(model=None) as model:
        add_coord(model, "group", counts.groups)
        add_coord(model, "component", pd.RangeIndex(k))
        add_coord(model, "category", counts.categories)
        model.add_coord("token", length=word.size)
        add_constant(model, "document_length", counts.totals, "group")
        add_index_constants(model, ["group", "category"])
        weights = {"alpha": add_weights("alpha", alpha, "component", each=True)}
        z = DirichletCategorical(
            "z",
            a=weights["alpha"],
            k=k,
            group=doc,
            n_groups=counts.shape[0],
            dirichlet="theta",
            dirichlet_dims=("group", "component"),
            dims="token",
            dtype=label_dtype(k),
        )
        weights["beta"] = add_weights("beta", beta, "category")
        DirichletCategorical(
            "w",
            a=weights["beta"],
            k=counts.shape[1],
            group=z,
            n_groups=k,
            dirichlet="phi",
            dirichlet_dims=("component", "category"),
            observed=word,
            dims="token",
            dtype=label_dtype(counts.shape[1]),
        )
    spec = ModelSpec(builder="lda", options={"k": k}, roles={"words": "w"})
    priors = select_given_weights({"alpha": alpha, "beta": beta}, weights)
    return finalize_model(model, spec, counts, priors)


@register_rebuilder("lda")
def _rebuild_lda(result: xr.DataTree, spec: ModelSpec, priors: dict[str, Any]) -> pm.Model:
    constants = read_constants(result)
    groups, categories = constants.get_index("group"), constants.get_index("category")
    word = get_group(result, "observed_data")[spec.roles["words"]].to_numpy().astype(np.int64)
    document = np.arange(len(groups)).repeat(constants["document_length"].to_numpy())
    matrix = from_cells(np.ones_like(word), document, word, (len(groups), len(categories)))
    return lda(trusted_counts(matrix, groups, categories), **spec.options, **priors)
