import itertools

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import pymc_dirmult as pdm
from pymc_dirmult.distributions.mixtures import ChineseRestaurant, ComponentAlpha
from pymc_dirmult.inference import cluster_chain
from pymc_dirmult.inference.split_merge import SplitMerge, as_mixture
from pymc_dirmult.kernels import jumps
from pymc_dirmult.kernels.seating import draw_sorted_tables, draw_tables, log_risings
from pymc_dirmult.stats.new_rows import SortedCells, log_overdispersed
from tests.exactness import (
    assert_frequencies,
    assert_matches_enumeration,
    assert_means,
    assigned_step,
    enumerate_posterior,
    run_chain,
    urn_logp,
)
from tests.fitting import PYTHON

COUNTS = np.array([[3, 0, 1], [2, 1, 0], [0, 2, 2], [0, 1, 11], [1, 0, 0]])
PAIRS = np.array([[4, 0], [3, 1], [1, 3], [0, 60], [1, 1]])
BETA, GAMMA = np.array([0.6, 1.3, 0.9]), np.array([0.4, 1.5, 0.8])
KNOWN = [None, None, 0, None, None]
DM = "dirichlet-multinomial"


def restaurant_logp(gamma, z, most=3):
    """Seat the labels one by one. A new cluster takes any unused name."""
    logp = 0.0
    for i, label in enumerate(z):
        same = np.sum(z[:i] == label)
        logp += np.log((same or gamma / (most - len(set(z[:i])))) / (gamma + i))
    return logp


def multinomials_logp(z, beta=BETA):
    rows, words = (np.repeat(index.ravel(), COUNTS.ravel()) for index in np.indices(COUNTS.shape))
    return urn_logp(beta * np.ones(3), words, z[rows])


def marginal_of_every_subset():
    """Integrate a beta-binomial component's pi and rho out, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    pi, rho = np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)
    log_weights = np.log(np.outer(weights, weights) / 4) + stats.beta.logpdf(pi, 1.5, 2)
    a, b = pi * (rho**-2 - 1), (1 - pi) * (rho**-2 - 1)
    rows = np.array([stats.betabinom.logpmf(x, x + y, a, b) for x, y in PAIRS])
    subsets = itertools.product([False, True], repeat=len(PAIRS))
    return {each: logsumexp(log_weights + rows[list(each)].sum(axis=0)) for each in subsets}


MARGINALS = marginal_of_every_subset()


def case(component, restaurant, known):
    """Return a tiny model, the log posterior of its free labels, and their name and shape."""
    counts, beta = (PAIRS, [1.5, 2]) if component == DM else (COUNTS, BETA)
    size = {"k": None, "max_k": 3, "gamma": 0.9} if restaurant else {"k": 3, "gamma": GAMMA}
    labels = KNOWN if known else None
    model = pdm.mixture(counts, component=component, beta=beta, labels=labels, **size)
    name = "z_unobserved" if known else "z"

    def logp(**point):
        z = np.insert(point[name], 2, 0) if known else point[name]
        prior = restaurant_logp(0.9, z) if restaurant else urn_logp(GAMMA, z)
        if component == DM:
            return prior + sum(MARGINALS[tuple(z == k)] for k in range(3))
        return prior + multinomials_logp(z)

    return model, logp, {name: ((5 - known,), 3)}


CASES = list(itertools.product(["multinomial", DM], [False, True], [False, True]))


@pytest.mark.parametrize(("component", "restaurant", "known"), CASES)
def test_single_moves_alone_match_enumeration(component, restaurant, known, monkeypatch):
    monkeypatch.setattr(cluster_chain.ClusterChain, "try_jumps", lambda self: 0)
    model, logp, latents = case(component, restaurant, known)
    step = assigned_step(model)
    assert isinstance(step, SplitMerge)
    assert_matches_enumeration(step, model.initial_point(0), logp, latents, draws=4000)


def jumps_alone(model, kinds, draws):
    """Move the labels by nothing but jumps, of which single moves would hide a fault."""
    step, rng = assigned_step(model), np.random.default_rng(1)
    step.step(model.initial_point(0))
    chain, labels = step._chain, []
    chain.jumps = kinds * 4
    for _ in range(draws):
        chain.settle(rng)
        chain.try_jumps()
        if chain.state.concentrations.size:
            chain._draw_alpha(rng)
        labels.append(chain.state.labels[chain.state.free])
    return np.array(labels)


@pytest.mark.parametrize(("component", "restaurant", "known"), CASES)
def test_the_jumps_alone_match_enumeration(component, restaurant, known):
    model, logp, latents = case(component, restaurant, known)
    kinds = [jumps.SPLIT_OR_MERGE, jumps.MERGE_AND_SPLIT, jumps.SWAP]
    assert_frequencies(jumps_alone(model, kinds, 6000), *enumerate_posterior(logp, latents))


def test_the_check_fails_on_jumps_that_favour_a_split_by_a_third():
    exact = enumerate_posterior(
        lambda z: restaurant_logp(0.9, z, 5) + urn_logp(BETA, range(3), z), {"z": ((3,), 5)}
    )

    def splits(gamma):
        model = pdm.mixture(np.eye(3, dtype=int), None, max_k=5, gamma=gamma, beta=BETA)
        return jumps_alone(model, [jumps.SPLIT_OR_MERGE], 6000)

    assert_frequencies(splits(0.9), *exact)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_frequencies(splits(1.2), *exact)


@pytest.mark.parametrize("k", [2, None])
def test_learned_weights_match_quadrature(k):
    most = k or 3
    model = pdm.mixture(COUNTS, k, max_k=None if k else most)
    step = SplitMerge(model.free_RVs, model=model)
    chain = run_chain(step, model.initial_point(0), ["z", "gamma_log__", "beta_log__"], 8000)
    states = np.array(list(itertools.product(range(most), repeat=5)))
    log_x = np.linspace(-9, 3.5, 36)
    grid, prior = np.exp(log_x), np.exp(log_x - np.exp(log_x))

    def label_logp(x, z):
        return urn_logp(np.full(most, x), z) if k else restaurant_logp(x, z)

    of_gamma = prior * np.exp([[label_logp(x, z) for x in grid] for z in states])
    of_beta = prior * np.exp([[multinomials_logp(z, x) for x in grid] for z in states])
    posterior = of_gamma.sum(axis=1) * of_beta.sum(axis=1)
    posterior /= posterior.sum()
    assert_frequencies(chain[:, :5].astype(int), states, posterior)
    means = [posterior @ (each @ log_x / each.sum(axis=1)) for each in (of_gamma, of_beta)]
    assert_means(chain[:, 5:], np.array(means), chain[:, 5:].std(axis=0))


def test_alpha_matches_quadrature():
    model = pdm.mixture(PAIRS, 1, component=DM, labels=[0] * 5, beta=[1.5, 2], gamma=1)
    alpha = np.exp(run_chain(assigned_step(model), model.initial_point(0), ["alpha_log__"], 6000))
    chain = np.column_stack([alpha[:, 0] / alpha.sum(axis=1), (1 + alpha.sum(axis=1)) ** -0.5])
    pi, rho = np.meshgrid(*[np.linspace(0.0025, 0.9975, 200)] * 2)
    a, b = pi * (rho**-2 - 1), (1 - pi) * (rho**-2 - 1)
    density = np.prod([stats.betabinom.pmf(x, x + y, a, b) for x, y in PAIRS], axis=0)
    density *= stats.beta.pdf(pi, 1.5, 2)
    means = np.array([np.average(each, weights=density) for each in (pi, rho)])
    assert_means(chain, means, chain.std(axis=0))


@pytest.mark.parametrize(("draw", "dtype"), [(draw_tables, int), (draw_sorted_tables, float)])
def test_tables_are_sums_of_their_bernoulli_trials(draw, dtype):
    alphas, counts = [0.5, 2.0, 90.0, 90.0, 500.0, 0.05, 3.0], [2, 41, 64, 65, 200, 3000, 10**5]
    tables, stream = np.ones(8000 * len(counts), dtype), np.ones(1, np.uint64)
    draw(np.repeat(alphas, 8000), np.repeat(counts, 8000).astype(dtype), tables, stream)
    for alpha, n, own in zip(alphas, counts, tables.reshape(-1, 8000), strict=True):
        p = alpha / (alpha + np.arange(n))
        moments = np.column_stack([own, (own - p.sum()) ** 2])
        assert_means(moments, np.array([p.sum(), p @ (1 - p)]), moments.std(axis=0))


def test_vectorised_rising_factorials_match_mpmath():
    a, n = (x.ravel() for x in np.meshgrid(np.logspace(-100, 30, 40), [0.0, 1, 2, 9, 1e3, 1e9]))
    with mpmath.workdps(60):
        exact = [float(mpmath.log(mpmath.rf(*pair))) for pair in zip(a, n, strict=True)]
    log_risings(a, n)
    np.testing.assert_allclose(a, exact, rtol=1e-12, atol=1e-12)


def test_a_new_row_has_its_predictive_probability_even_if_alpha_is_all_but_unknown():
    weights, x, stream = np.array([0.05, 1.5]), np.array([3, 2]), np.zeros(1, np.uint64)
    cells = SortedCells.of(sparse.csr_array(np.tile(x, (40000, 1))))
    estimates = 10 * np.exp(log_overdispersed(weights, 4.0, cells, stream))
    pi = stats.beta(*weights).ppf((np.arange(20000) + 0.5) / 20000)
    exact = stats.betabinom.pmf(3, 5, 4 * pi, 4 * (1 - pi)).mean()
    assert_means(estimates[:, None], exact, estimates.std())
    at_mean = stats.betabinom.pmf(3, 5, *(4 * weights / weights.sum()))
    assert abs(at_mean - exact) > 5 * estimates.std() / 200


@pytest.mark.parametrize(("component", "k"), [("multinomial", 8), (DM, 8), (DM, None)])
def test_the_search_for_a_start_finds_clear_clusters_of_unequal_sizes(component, k):
    rng, true = np.random.default_rng(0), np.repeat(np.arange(8), [60, 40, 30, 20, 10, 10, 8, 5])
    shares = rng.dirichlet(np.ones(30), 8)[true]
    if component == DM:
        shares = [rng.dirichlet(60 * each) for each in shares]
    model = pdm.mixture(rng.multinomial(300, shares), k, component=component)
    step, start = SplitMerge(model.free_RVs, model=model), model.initial_point(0)
    for seed in range(3):
        step.setup_chain(np.random.default_rng(seed), 1, 1)
        assert adjusted_rand_score(true, step.step(start)[0]["z"]) > 0.98


def test_no_cluster_of_the_twins_dies_at_the_start(data_dir):
    counts = pd.read_csv(data_dir / "twins.csv", index_col=0).drop(columns="phenotype")
    model = pdm.mixture(counts, 4, component=DM)
    step, start = SplitMerge(model.free_RVs, model=model), model.initial_point(0)
    for seed in range(3):
        step.setup_chain(np.random.default_rng(seed), 1, 1)
        assert np.bincount(step.step(start)[0]["z"], minlength=4).min() > 20


def test_the_recorded_logp_is_that_of_the_model():
    for component, restaurant, known in CASES[::3]:
        model, _, _ = case(component, restaurant, known)
        point, (recorded,) = assigned_step(model).step(model.initial_point(0))
        factors = [rv for rv in model.basic_RVs if rv.name != "alpha"]
        logp = model.compile_logp(factors, **PYTHON)(
            {var.name: point[var.name] for var in model.value_vars}
        )
        assert recorded["collapsed_logp"] == pytest.approx(logp)


def test_the_restaurant_draws_from_its_logp():
    z = ChineseRestaurant.dist(1.7, n=4, max_k=3)
    states, exact = enumerate_posterior(lambda z: restaurant_logp(1.7, z), {"z": ((4,), 3)})
    assert_frequencies(pm.draw(z, 6000, random_seed=0, **PYTHON), states, exact)
    for state in states[::9]:
        assert pm.logp(z, state).eval(**PYTHON) == pytest.approx(restaurant_logp(1.7, state))
    assert pm.logp(z, [0, 3, 0, 0]).eval(**PYTHON) == -np.inf


def test_component_alpha_draws_from_its_logp():
    alpha = ComponentAlpha.dist([1.5, 2.0], size=4000)
    draws = pm.draw(alpha, random_seed=0, **PYTHON)
    total = draws.sum(axis=1)
    assert stats.kstest((1 + total) ** -0.5, "uniform").pvalue > 1e-3
    assert stats.kstest(draws[:, 0] / total, stats.beta(1.5, 2).cdf).pvalue > 1e-3
    exact = stats.beta.logpdf(draws[:, 0] / total, 1.5, 2) + stats.betaprime.logpdf(total, 1, 0.5)
    np.testing.assert_allclose(pm.logp(alpha, draws).eval(**PYTHON), exact - np.log(total))


def test_a_hand_written_mixture_of_tokens_gets_the_same_step():
    rows, words = (np.repeat(index.ravel(), COUNTS.ravel()) for index in np.indices(COUNTS.shape))
    with pm.Model() as model:
        cluster = pdm.DirichletCategorical("cluster", a=GAMMA, shape=5)
        pdm.DirichletCategorical("word", a=BETA, group=cluster[rows], observed=words)
    assert isinstance(assigned_step(model), SplitMerge)
    np.testing.assert_array_equal(as_mixture(model).counts.toarray(), COUNTS)


def test_hand_written_dirichlet_multinomial_components_take_the_fast_exact_path():
    alpha = np.array([[0.5, 1, 2], [3, 1, 0.2]])
    with pm.Model() as model:
        z = pdm.DirichletCategorical("z", a=GAMMA[:2], shape=5)
        a = pm.math.as_tensor(alpha)[z]
        pdm.DirichletMultinomial("y", n=COUNTS.sum(axis=1), a=a, observed=pdm.Counts(COUNTS))
    step = assigned_step(model, compile_kwargs=PYTHON)
    assert step.plan is not None

    def logp(z):
        rows = stats.dirichlet_multinomial.logpmf(COUNTS, alpha[z], COUNTS.sum(axis=1))
        return urn_logp(GAMMA[:2], z) + rows.sum()

    assert_matches_enumeration(step, model.initial_point(0), logp, {"z": ((5,), 2)}, draws=1000)


def test_a_restaurant_with_another_child_falls_back_and_stays_exact():
    model, y, mu = (
        pdm.mixture(COUNTS[:3], None, gamma=0.9, beta=BETA),
        [0.3, 1.9, -1.0],
        [0, 1, 2.0],
    )
    with model:
        pm.Normal("y", pm.math.as_tensor(mu)[model["z"]], observed=y)
    step = assigned_step(model, compile_kwargs=PYTHON)
    assert isinstance(step, pdm.CollapsedGibbs)
    rows, words = (np.repeat(x.ravel(), COUNTS[:3].ravel()) for x in np.indices((3, 3)))

    def logp(z):
        children = urn_logp(BETA, words, z[rows]) + stats.norm.logpdf(y, np.take(mu, z)).sum()
        return restaurant_logp(0.9, z) + children

    assert_matches_enumeration(step, model.initial_point(0), logp, {"z": ((3,), 3)}, draws=500)
