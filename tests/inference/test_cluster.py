"""Counts, chains and values of k on a cluster of two worker processes."""

import os
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from distributed import get_task_stream
from scipy import sparse

import pymc_dirmult as pdm
from pymc_dirmult.inference.cluster import run_jobs
from tests.fitting import PYTHON

QUIET = {"random_seed": 3, "progressbar": False}
SHORT = {"draws": 30, "tune": 30, "chains": 3, "compute_convergence_checks": False, **QUIET}
KEYS = {"group": "household", "category": "brand"}


@pytest.fixture(scope="module", autouse=True)
def on_the_cluster(client):
    with (
        dask.config.set({"scheduler": client, "dataframe.shuffle.method": "p2p"}),
        client.as_current(),
    ):
        yield


@pytest.fixture(scope="module")
def purchases():
    """Simulate a shuffled panel, with an outlier and a brand that half of them never buy."""
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([20, 12, 8, 8], 400)
    shares[::2, 3] = 0
    table = rng.multinomial(rng.poisson(15, 400) + 1, shares / shares.sum(axis=1, keepdims=True))
    table[301] = [0, 0, 60, 0]
    rows, columns = np.divmod(rng.permutation(np.repeat(np.arange(1600), table.ravel())), 4)
    return pd.DataFrame({"household": 1000 + rows, "brand": np.array(list("abcd"))[columns]})


@pytest.fixture(scope="module")
def parquet(purchases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("purchases")
    for i, part in enumerate(np.array_split(np.arange(len(purchases)), 4)):
        purchases.iloc[part].to_parquet(folder / f"{i}.parquet")
    return folder


def fit(counts):
    model = pdm.hierarchical(counts)
    return counts, model, pdm.sample(model, draws=200, **QUIET)


@pytest.fixture(scope="module")
def local(purchases):
    return fit(pdm.Counts.from_long(purchases, **KEYS))


@pytest.fixture(scope="module")
def lazy(parquet):
    return fit(pdm.Counts.from_long(dd.read_parquet(parquet), **KEYS))


def assert_same_draws(ours, theirs):
    assert set(ours.children) == set(theirs.children)
    for group in set(ours.children) - {"sample_stats", "unthinned_sample_stats"}:
        xr.testing.assert_equal(ours[group].to_dataset(), theirs[group].to_dataset())
    assert ours["sample_stats"].sizes == theirs["sample_stats"].sizes


def test_the_posterior_is_exactly_that_of_the_counts_in_memory(lazy, local):
    assert lazy[0].lazy.numblocks == (4, 1)
    xr.testing.assert_equal(lazy[2]["posterior"], local[2]["posterior"])
    ours, theirs = pdm.fit_mle(lazy[0]), pdm.fit_mle(local[0])
    assert (ours.icc, ours.moment_icc, ours.loglik) == (
        theirs.icc,
        theirs.moment_icc,
        theirs.loglik,
    )


def test_sampling_and_summarising_never_go_back_to_the_data(local):
    def refuse(*args, **kwargs):
        raise AssertionError("Dask was asked to compute")

    counts = pdm.Counts(da.from_array(local[0].matrix.toarray(), chunks=(150, 2)))
    with dask.config.set(scheduler=refuse):
        result = pdm.sample(model := pdm.hierarchical(counts), draws=200, **QUIET)
        np.testing.assert_array_equal(pdm.summary(result), pdm.summary(local[2]))
        pdm.recover(result, model), pdm.posterior_mean(result, model), pdm.group_summary(result)


@pytest.mark.parametrize("options", [None, {}, {"chunks": "auto"}], ids=["new", "saved", "chunked"])
def test_summary_and_diagnosis_are_those_in_memory(lazy, local, options, tmp_path):
    result = lazy[2]
    if options is not None:
        result.to_netcdf(tmp_path / "fit.nc")
        result = xr.open_datatree(tmp_path / "fit.nc", **options)
    pd.testing.assert_frame_equal(pdm.summary(result), pdm.summary(local[2]))
    findings = pdm.diagnose(result).to_frame()
    pd.testing.assert_frame_equal(findings, pdm.diagnose(local[2]).to_frame())
    assert findings.loc["outlying_groups", "labels"][0] == 1301
    assert "d" in findings.loc["category_zeros", "labels"]


def test_results_by_group_are_lazy_and_equal(lazy, local):
    (_, model, result), (_, local_model, local_result) = lazy, local
    mean = pdm.posterior_mean(result, model)["theta"]
    assert isinstance(mean.data, da.Array)
    xr.testing.assert_allclose(mean, pdm.posterior_mean(local_result, local_model)["theta"], 1e-12)
    table = pdm.group_summary(result)
    assert isinstance(table, dd.DataFrame)
    table = table.compute().set_index("category", append=True)
    pd.testing.assert_frame_equal(table, pdm.group_summary(local_result))


def test_lazy_draws_have_the_exact_mean_and_spread(lazy, local):
    _, model, result = lazy
    theta = pdm.recover(result, model, random_seed=1)["posterior"]["theta"]
    assert isinstance(theta.data, da.Array)
    values, exact = theta.to_numpy(), pdm.group_summary(local[2])
    np.testing.assert_array_equal(theta[:, :, 250], values[:, :, 250])
    z = (values.reshape(800, -1) - exact["mean"].to_numpy()) / exact["sd"].to_numpy()
    assert abs(z.mean(axis=0)).max() < 5 / 800**0.5
    assert z.std() == pytest.approx(1, abs=0.01)
    # Chunks that shared a stream would repeat each other's noise.
    first, second = z[:, 0], z[:, 4 * theta.chunks[2][0]]
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_chosen_groups_come_into_memory(lazy, local):
    options = {"groups": [1399, 1002], "random_seed": 1}
    ours, theirs = (pdm.recover(result, model, **options) for _, model, result in [lazy, local])
    xr.testing.assert_equal(ours["posterior"], theirs["posterior"])
    ours, theirs = (pdm.predict(result, n=5, **options) for *_, result in [lazy, local])
    xr.testing.assert_equal(ours["predictions"], theirs["predictions"])
    ours, theirs = (pdm.group_summary(result, [1399, 1002]) for *_, result in [lazy, local])
    pd.testing.assert_frame_equal(ours, theirs)


def test_what_needs_every_group_names_a_remedy_that_works(lazy, local):
    with pytest.raises(TypeError, match=r"result\.compute\(\)"):
        pdm.log_likelihood(lazy[2])
    ours, theirs = pdm.log_likelihood(lazy[2].compute()), pdm.log_likelihood(local[2])
    xr.testing.assert_equal(ours["log_likelihood"], theirs["log_likelihood"])
    with pytest.raises(LookupError, match="groups="):
        pdm.summary(lazy[2].sel(group=[1002, 1001]))


def test_a_hand_written_model_must_share_its_alpha(lazy, local):
    counts, a = lazy[0], np.array([3.0, 2, 1, 1])

    def logp(n, a):
        with pm.Model() as model:
            pdm.DirichletMultinomial("x", n, a, observed=counts)
        return model.logp().eval(mode="FAST_COMPILE")

    expected = pdm.Polya(a, counts.totals).logpmf(local[0]).sum()
    assert logp(counts.totals, a) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(ValueError, match=r"n=counts\.totals"):
        logp(counts.totals + 1, a)
    with pytest.raises(TypeError, match="differs between the rows"):
        logp(counts.totals, np.tile(a, (400, 1)))


def test_the_nbd_dirichlet_has_the_density_that_it_has_in_memory(lazy, local):
    models = [pdm.nbd_dirichlet(counts, non_buyers=50) for counts, *_ in [lazy, local]]
    ours, theirs = (m.compile_logp(mode="FAST_COMPILE")(m.initial_point(0)) for m in models)
    assert ours == pytest.approx(theirs, rel=1e-12)


def documents():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(12, 0.2), 2)
    return sparse.csr_array(rng.multinomial(20, topics[rng.integers(2, size=30)]))


def plain_model():
    with pm.Model() as model:
        pm.Poisson("y", pm.Poisson("x", 3) + 1, observed=2)
    return model


MODELS = {
    "lda": (lambda: pdm.lda(documents(), 2), {"max_gb": 2e-5}),
    "mixture": (lambda: pdm.mixture(documents(), 2), {}),
    "metropolis": (plain_model, {}),
}


def sample_on_both_workers(client, model, **options):
    with get_task_stream(client) as stream:
        result = pdm.sample(model, client=client, **options)
    workers = [task["worker"] for task in stream.data if task["key"].startswith("_run")]
    assert len(workers) == result["posterior"].sizes["chain"]
    assert len(set(workers)) == 2
    return result


@pytest.mark.parametrize(("build", "options"), MODELS.values(), ids=MODELS)
def test_chains_have_the_draws_of_a_local_run(client, build, options):
    model = build()
    ours = sample_on_both_workers(client, model, **SHORT, **options)
    assert_same_draws(ours, pdm.sample(model, cores=1, **SHORT, **options))
    assert (
        not ours["posterior"]
        .isel(chain=0, drop=True)
        .equals(ours["posterior"].sel(chain=1, drop=True))
    )


def test_nuts_has_the_draws_of_a_local_run(client, lazy, local):
    for _, model, result in [local, lazy]:
        assert_same_draws(sample_on_both_workers(client, model, draws=200, **QUIET), result)


@pytest.mark.parametrize("step", [pm.Metropolis, pm.DEMetropolis])
def test_a_given_step_has_the_draws_of_a_local_run(client, step):
    model = plain_model()
    options = SHORT | {"step": step(model.free_RVs, model=model, compile_kwargs=PYTHON)}
    ours = pdm.sample(model, client=client, **options)
    assert_same_draws(ours, pdm.sample(model, cores=1, **options))


def test_nutpie_through_pymc_matches_a_local_run(client):
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    options = QUIET | {"draws": 20, "tune": 20, "chains": 2, "nuts_sampler": "nutpie"}
    actual = pdm.sample(model, client=client, **options)
    expected = pdm.sample(model, cores=2, **options)
    np.testing.assert_array_equal(actual["posterior"]["x"], expected["posterior"]["x"])


def test_values_of_k_give_the_table_of_a_local_run(client):
    compare = partial(pdm.compare_k, pdm.lda, documents(), [2, 3], **SHORT)
    pd.testing.assert_frame_equal(compare(client=client), compare(cores=1), check_exact=True)


def test_bad_clients_and_options_are_refused(client):
    with pytest.raises(TypeError, match=r"cluster\.get_client"):
        pdm.sample(plain_model(), client=client.cluster)
    with pytest.raises(ValueError, match="Leave out callback="):
        pdm.sample(plain_model(), client=client, callback=print)


def test_an_interrupt_keeps_the_jobs_that_are_done(client, monkeypatch):
    def first_only(futures, *args, **kwargs):
        yield next(futures)
        raise KeyboardInterrupt

    monkeypatch.setattr("pymc_dirmult.inference.cluster.track", first_only)
    ((key, value),) = run_jobs(client, abs, {1: -1, 2: -2, 3: -3}, "", False).items()
    assert key == value


def test_a_lost_worker_changes_nothing(client, parquet, local, tmp_path):
    """One worker dies in the middle of the shuffle, and its replacement finishes the job."""
    first = set(client.nthreads())

    def die_in_the_second_pass(part, partition_info=None):
        if partition_info and partition_info["number"] == 3:
            with (tmp_path / "reads").open("a") as file:
                file.write("x")
            if (tmp_path / "reads").read_text() == "xx":
                os._exit(1)
        return part

    frame = dd.read_parquet(parquet)
    frame = frame.map_partitions(die_in_the_second_pass, meta=frame._meta)
    *_, result = fit(pdm.Counts.from_long(frame, **KEYS))
    assert (tmp_path / "reads").read_text() == "xxx"
    assert first - set(client.nthreads())
    xr.testing.assert_equal(result["posterior"], local[2]["posterior"])


def test_a_chain_that_is_lost_with_its_worker_is_drawn_again(client, tmp_path, monkeypatch):
    marker, model = tmp_path / "died", pdm.lda(documents(), 2)

    def run_and_die_once(client, job, *args):
        def fragile(start):
            draws = job(start)
            if start[0] == 1 and not marker.exists():
                marker.touch()
                os._exit(1)
            return draws

        return run_jobs(client, fragile, *args)

    monkeypatch.setattr("pymc_dirmult.inference.latent.run_jobs", run_and_die_once)
    ours = pdm.sample(model, client=client, **SHORT)
    assert marker.exists()
    assert_same_draws(ours, pdm.sample(model, cores=1, **SHORT))


def test_minibatches_stream_from_the_workers_as_they_do_locally():
    rng = np.random.default_rng(0)
    table = rng.multinomial(30, rng.dirichlet([0.3, 0.3], 120) @ rng.dirichlet([0.2] * 12, 2))
    model = pdm.lda(table[:5], 2, alpha=0.3, beta=0.2)
    fit = partial(pdm.fit_variational, model, "minibatch", max_iter=2, draws=1, **QUIET)
    remote = fit(counts=da.from_array(table, chunks=(40, -1)))
    with dask.config.set(scheduler="synchronous"):
        assert remote.equals(fit(counts=da.from_array(table, chunks=(40, -1))))
    assert remote["approximation"].attrs["tokens"] == table.sum()
