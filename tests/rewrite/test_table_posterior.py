import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.table_posterior import table_posteriors
from tests import networks
from tests.networks import A2, A3, BETA, DOC, WORD, build


def as_result(model, **draws):
    """Make a result of one chain from given draws."""
    values = {name: np.asarray(each)[None] for name, each in draws.items()}
    return xr.DataTree.from_dict({"posterior": labelled(values, model)})


def counts(rows, columns, shape):
    table = np.zeros(shape)
    np.add.at(table, (rows, columns), 1)
    return table


def normalised(table):
    return table / table.sum(axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def model():
    coords = {"doc": ["x", "y", "empty"], "topic": list("abc")}
    with pm.Model(coords=coords) as model:
        # Unequal priors, since exchangeable topics would be renamed before they are averaged.
        alpha = pm.Gamma("alpha", A3, 1, dims="topic")
        z = pdm.DirichletCategorical("z", alpha, DOC, dirichlet_dims=("doc", "topic"))
        pdm.DirichletCategorical("w", BETA, z, observed=WORD)
    return model


Z, ALPHA = np.array([[0, 2, 0, 2, 0], [1, 1, 0, 0, 1]]), np.array([A3, 3 * A3[::-1]])


def test_means_pair_each_draw_of_labels_with_its_prior(model):
    mean = pdm.posterior_mean(as_result(model, z=Z, alpha=ALPHA), model)
    theta = [normalised(counts(DOC, z, (3, 3)) + a) for z, a in zip(Z, ALPHA, strict=True)]
    phi = [normalised(counts(z, WORD, (3, 3)) + BETA) for z in Z]
    np.testing.assert_allclose(mean["theta"], np.mean(theta, axis=0))
    np.testing.assert_allclose(mean["phi"], np.mean(phi, axis=0))
    assert mean["theta"].dims == ("doc", "topic")
    assert mean["phi"].dims == ("topic", "category")


def test_chosen_cells_come_with_the_totals_of_their_rows(model):
    posterior = as_result(model, z=Z, alpha=ALPHA).posterior.to_dataset()
    _, (*_, phi) = table_posteriors(model, posterior, 0, None)
    columns = np.array([[2, 0], [0, 1], [1, 2]])
    for z, found in zip(Z, phi.chosen(columns), strict=True):
        whole = counts(z, WORD, (3, 3)) + BETA
        np.testing.assert_allclose(found[:, :2], whole[[[0], [1], [2]], columns])
        np.testing.assert_allclose(found[:, 2], whole.sum(axis=1))


def test_draws_follow_the_conditional_dirichlet(model):
    result = as_result(model, z=np.tile(Z, (1000, 1)), alpha=np.tile(ALPHA, (1000, 1)))
    posterior = pdm.recover(result, model, random_seed=1).posterior
    for name, parameters in [
        ("theta", counts(DOC, Z[1], (3, 3)) + ALPHA[1]),
        ("phi", counts(Z[1], WORD, (3, 3)) + BETA),
    ]:
        rest = parameters.sum(axis=1, keepdims=True) - parameters
        uniform = stats.beta.cdf(posterior[name][0, 1::2], parameters, rest)
        assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-4


def test_variables_and_groups_can_be_chosen(model):
    result = as_result(model, z=Z, alpha=ALPHA)
    everything = pdm.posterior_mean(result, model)
    some = pdm.posterior_mean(result, model, groups=["empty", "x"])
    xr.testing.assert_allclose(some, everything.sel(doc=["empty", "x"]))
    assert list(pdm.posterior_mean(result, model, var_names="phi")) == ["phi"]
    with pytest.raises(KeyError, match="Choose among"):
        pdm.recover(result, model, var_names="psi")
    with pytest.raises(ValueError, match="have none"):
        pdm.recover(result, model, var_names="phi", groups=0)


@pytest.mark.parametrize(
    ("network", "dims"),
    [
        (networks.one_dirichlet, {"theta": ("component",)}),
        (networks.lda, {"theta": ("group", "component"), "phi": ("component", "category")}),
        (
            networks.latent_classes,
            {
                "theta": ("component",),
                "phi_first": ("component", "first_category"),
                "phi_second": ("component", "second_category"),
            },
        ),
        (networks.plain_categorical_group, {"phi": ("component", "category")}),
        (
            networks.naive_bayes_with_known_labels_and_a_missing_word,
            {"theta": ("component",), "phi": ("component", "category")},
        ),
    ],
)
def test_default_names_and_dimensions(network, dims):
    model, *_ = build(network)
    draws = {name: [value] for name, value in model.initial_point(0).items()}
    mean = pdm.posterior_mean(as_result(model, **draws), model)
    assert {name: each.dims for name, each in mean.items()} == dims


def test_missing_words_are_counted_as_imputed():
    model, *_ = build(networks.lda_with_missing_words)
    z = np.array([0, 1, 1, 0, 1])
    mean = pdm.posterior_mean(as_result(model, z=[z], w_unobserved=[[2, 2]]), model)
    np.testing.assert_allclose(mean["phi"], normalised(counts(z, [0, 2, 0, 2, 2], (2, 3)) + BETA))


def test_tables_that_the_plan_refuses_are_recovered_too():
    model, *_ = build(networks.group_looked_up_from_a_label)
    mean = pdm.posterior_mean(as_result(model, z=[[2, 1, 0]]), model)
    np.testing.assert_allclose(mean["phi"], normalised(counts([0, 1, 0], WORD[1:4], (2, 3)) + BETA))


def test_copies_in_several_dimensions_and_a_name_of_the_users():
    with pm.Model() as model:
        pdm.DirichletCategorical(
            "x", A2, [5, 5, 0], n_groups=(2, 3), dirichlet="shares", observed=[1, 1, 0]
        )
        pm.Normal("unrelated")
    mean = pdm.posterior_mean(as_result(model, unrelated=[0.0]), model)
    expected = normalised(counts([5, 5, 0], [1, 1, 0], (6, 2)) + A2)
    np.testing.assert_allclose(mean["shares"], expected.reshape(2, 3, 2))


def test_groups_numbered_with_huge_gaps_are_refused_before_any_work():
    with pm.Model() as model:
        pdm.DirichletCategorical("z", [1.0, 1.0], group=[0, 10**9], observed=[0, 1])
    with pytest.raises(MemoryError, match=r"1,000,000,001 groups of 'z'.*without gaps"):
        pdm.recover(pdm.sample(model, draws=2), model)
