import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions import transforms
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomialRV
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.plan import make_plan
from pymc_dirmult.rewrite.topics import as_topic_model
from tests import textbook
from tests.exactness import (
    assert_frequencies,
    assert_matches_enumeration,
    enumerate_posterior,
    urn_logp,
)
from tests.fitting import PYTHON
from tests.networks import A2, A3, BETA, DOC, WORD
from tests.textbook import COUNTS, PATTERNS, TOTALS, WITH_LABELS, Oracle, written


def dirichlets(model):
    return [name for name in ("theta", "phi") if name in model.named_vars]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_logp_is_the_integral_and_recovery_is_the_conditional(pattern):
    model = written(pattern)
    collapsed, oracle = pdm.collapse(model), Oracle(model, dirichlets(model))
    assert not dirichlets(collapsed)
    logp = collapsed.compile_logp(jacobian=False, **PYTHON)
    for seed in range(2):
        point = collapsed.initial_point(seed)
        integral, parameters = oracle(point)
        assert logp(point) == pytest.approx(integral, abs=1e-6)

    n = 300
    graphs = collapsed.replace_rvs_by_values(collapsed.free_RVs)
    values = collapsed.compile_fn(graphs, inputs=collapsed.value_vars, **PYTHON)(point)
    pairs = zip(collapsed.free_RVs, values, strict=True)
    posterior = labelled({rv.name: np.broadcast_to(x, (1, n, *x.shape)) for rv, x in pairs}, model)
    result = xr.DataTree.from_dict({"posterior": posterior.assign_coords(chain=[0], draw=range(n))})
    recovered = pdm.recover(result, collapsed, random_seed=1).posterior
    for name, shape in parameters.items():
        rest = shape.sum(axis=-1, keepdims=True) - shape
        if model[name].owner.op.ndim_supp == 0:
            shape, rest = shape[..., 1], rest[..., 1]
        assert recovered[name].shape[2:] == shape.shape
        uniform = stats.beta.cdf(recovered[name][0], shape, rest)
        assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-4


@pytest.mark.parametrize("pattern", WITH_LABELS)
def test_collapsed_labels_take_the_fast_path(pattern):
    assert make_plan(pdm.collapse(written(pattern))).tables


def test_forward_draws_of_several_children_have_their_joint_distribution():
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", A2)
        pm.Categorical("u", theta, shape=2)
        pm.Multinomial("x", 1, theta, observed=[1, 0])
        pm.Categorical("v", theta)
    collapsed = pdm.collapse(model)
    u, x, v = pm.draw([collapsed[name] for name in "uxv"], draws=1000, random_seed=1, **PYTHON)
    exact = enumerate_posterior(lambda z: urn_logp(A2, z), {"z": (4, 2)})
    assert_frequencies(np.column_stack([u, x[:, 1], v]), *exact)


def random_network(rng):
    """Write a few Dirichlets with random children. Return their log probability and latents."""
    priors = [rng.uniform(0.3, 2, (2, 2) if rng.random() < 0.3 else 2) for _ in range(3)]
    thetas = [pm.Dirichlet(f"theta{i}", a, shape=(2, 2)) for i, a in enumerate(priors)]
    children, latents = [], {}
    for i in range(5):
        name, size, table = f"z{i}", rng.integers(1, 3), rng.integers(3)
        source = rng.choice(list(latents)) if latents and rng.random() < 0.7 else None
        index = rng.integers(latents[source][0] if source else 2, size=size)
        data = rng.integers(2, size=size) if i > 2 else None
        group = pm.modelcontext(None)[source][index] if source else index
        pm.Categorical(name, thetas[table][group], observed=data)
        children.append((table, name, source, index, data))
        latents |= {name: (size, 2)} if data is None else {}
    y = rng.normal(size=latents["z0"][0])
    pm.Normal("y", pm.modelcontext(None)["z0"], observed=y)

    def logp(**z):
        total = stats.norm.logpdf(y, z["z0"]).sum()
        for table in {child[0] for child in children}:
            own = [child for child in children if child[0] == table]
            labels = [z.get(name, data) for _, name, _, _, data in own]
            groups = [z[source][index] if source else index for _, _, source, index, _ in own]
            total += urn_logp(priors[table], np.concatenate(labels), np.concatenate(groups))
        return total

    return logp, latents, [f"theta{child[0]}" for child in children]


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_match_enumeration(seed):
    with pm.Model() as model:
        logp, latents, used = random_network(np.random.default_rng(seed))
    collapsed = pdm.collapse(model, used)
    step = pdm.CollapsedGibbs(model=collapsed, compile_kwargs=PYTHON)
    assert step.plan is not None
    point = collapsed.initial_point(0)
    assert_matches_enumeration(step, point, logp, latents, draws=1500, seed=seed)
    factors = [rv for rv in collapsed.basic_RVs if not rv.name.startswith("theta")]
    expected = logp(**{name: point[name] for name in latents})
    assert collapsed.compile_logp(factors, **PYTHON)(point) == pytest.approx(expected)


def test_names_dims_data_and_starts_survive_and_the_original_is_untouched():
    model = written(textbook.lda_with_data_deterministics_and_hyperpriors)
    before = model.str_repr(), dict(model.rvs_to_initial_values), model.point_logps(**PYTHON)
    collapsed = pdm.collapse(model)
    assert set(model.named_vars) - set(collapsed.named_vars) == {"theta", "phi", "p", "q", "gap"}
    assert collapsed.coords == model.coords
    assert collapsed.named_vars_to_dims["z"] == ("token",)
    point = collapsed.initial_point(0)
    assert point["z"].dtype == "int64"
    np.testing.assert_array_equal(point["z"], WORD)
    assert np.exp(point["beta_log__"]) == pytest.approx(0.3)
    assert collapsed["scaled"].eval({collapsed["z"]: point["z"]}, **PYTHON).max() == 2000

    pm.set_data({"docs": [0, 1], "words": [2, 2]}, collapsed, coords={"token": [0, 1]})
    assert pm.draw(collapsed["w"], **PYTHON).shape == (2,)
    assert model.str_repr() == before[0]
    assert model.rvs_to_initial_values.keys() == before[1].keys()
    assert model.point_logps(**PYTHON) == before[2]


@pytest.mark.parametrize("pattern", [textbook.a_row_for_each_theta, textbook.beta_binomial])
def test_independent_rows_keep_a_log_likelihood_each(pattern):
    collapsed = pdm.collapse(written(pattern))
    (rows,) = collapsed.compile_logp(collapsed["x"], sum=False, **PYTHON)(
        collapsed.initial_point(0)
    )
    assert rows.shape == (3,)


def test_pymcs_dirichlet_multinomial_is_replaced():
    with pm.Model() as model:
        pm.DirichletMultinomial("x", 10, 1e16 * np.array([0.3, 0.5, 0.2]), observed=[3, 5, 2])
    collapsed = pdm.collapse(model)
    assert isinstance(collapsed["x"].owner.op, DirichletMultinomialRV)
    assert collapsed.logp().eval(**PYTHON) == pytest.approx(-2.46451596014)


@pytest.mark.parametrize("mask", [False, True])
def test_tokens_by_words_is_never_built(mask):
    """That array would take 800 GB."""
    n_tokens, n_words = 100_000, 1_000_000

    def large():
        doc = pm.Data("docs", np.arange(n_tokens) % 7)
        word = np.ma.masked_array(np.arange(n_tokens), mask & (np.arange(n_tokens) == 5))
        theta = pm.Dirichlet("theta", A2, shape=(7, 2))
        phi = pm.Dirichlet("phi", np.full(n_words, 0.01), shape=(2, n_words))
        z = pm.Categorical("z", theta[doc])
        pm.Categorical("w", phi[z], observed=word)

    model = written(large)
    result = pdm.sample(model, draws=1, tune=1, chains=1, progressbar=False, random_seed=1)
    assert result.posterior["phi"].shape == (1, 1, 2, n_words)
    if not mask:
        plan = make_plan(pdm.collapse(model))
        assert as_topic_model(plan).n_words == n_words
        assert plan.tables[1].prior_shape == (1, 1)


def categorical(p, **kwargs):
    return pm.Categorical("x", p, **kwargs)


REFUSALS = {
    "it has no children": lambda theta: None,
    "its child 'x' is not Categorical or Multinomial": lambda theta: pm.Normal("x", theta),
    "the potential 'x' depends on it": lambda theta: pm.Potential("x", theta[0, 0]),
    "on the way to its child 'x', it passes through `": lambda t: categorical(0.5 * t + 0.5 / 3),
    "it passes through `Join`": lambda theta: categorical(pt.concatenate([theta, theta])),
    "its categories are indexed": lambda theta: categorical(theta[:, ::-1]),
    "its categories leave the last axis": lambda theta: categorical(theta.T),
    "it decides an index": lambda theta: categorical(theta[theta[:, 0].argmax()]),
    "it decides a shape": lambda t: categorical(pt.broadcast_to(t[0], (t[0].argmax() + 1, 3))),
    "is a Multinomial that is not observed": lambda theta: pm.Multinomial("x", 3, theta),
    "its child 'x' has random totals": lambda theta: pm.Multinomial(
        "x", pm.Poisson("n", 3, shape=3), theta, observed=COUNTS
    ),
    "its child 'x_observed' is not": lambda theta: pm.Multinomial(
        "x", TOTALS, theta, observed=np.ma.masked_equal(COUNTS, 4)
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_dirichlet_that_is_refused_stays_and_the_others_go(reason, caplog):
    def both():
        REFUSALS[reason](pm.Dirichlet("theta", A3, shape=(3, 3)))
        pm.Categorical("w", pm.Dirichlet("phi", BETA), observed=WORD)

    model = written(both)
    assert dirichlets(pdm.collapse(model)) == ["theta"]
    assert "'theta' stays in the model" in caplog.text
    assert reason in caplog.text
    with pytest.raises(ValueError, match="'theta' cannot be integrated out") as error:
        pdm.collapse(model, "theta")
    assert reason in str(error.value)


def test_one_other_child_a_restricting_transform_and_a_hyperprior_are_refused(caplog):
    with pm.Model() as model:
        share = pm.Beta("share", 1, 1)
        pm.Bernoulli("b", share, observed=1)
        pm.Poisson("c", share, observed=1)
        ordered = pm.Beta(
            "ordered", 1, 1, shape=2, transform=transforms.ordered, initval=[0.2, 0.8]
        )
        pm.Bernoulli("d", ordered, observed=[0, 1])
        theta = pm.Dirichlet("theta", 5 * pm.Dirichlet("pi", A3), shape=(2, 3))
        pm.Categorical("w", theta[DOC], observed=WORD)
    assert {rv.name for rv in pdm.collapse(model).free_RVs} == {"share", "ordered", "pi"}
    assert "its child 'c' is not Bernoulli or Binomial" in caplog.text
    assert "'ordered' stays in the model: its transform" in caplog.text
    assert "'pi' stays in the model: its child 'theta' is not" in caplog.text


def test_only_the_named_variables_go():
    model = written(textbook.lda)
    assert dirichlets(pdm.collapse(model, ["phi"])) == ["theta"]
    with pytest.raises(ValueError, match="no free Dirichlet or Beta called 'z'"):
        pdm.collapse(model, "z")
