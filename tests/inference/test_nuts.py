import signal
import threading

import numpy as np
import pymc as pm
import pytest
from nutpie.sample import _BackgroundSampler
from pymc.progress_bar import NutpieProgressBarManager

import pymc_dirmult as pdm
from tests.fitting import assert_same_mean, fit

TABLE = np.array([[9, 1, 2], [2, 5, 3], [1, 4, 6], [7, 7, 1]])


def test_a_seed_fixes_the_draws_whatever_the_cores():
    model = pdm.hierarchical(TABLE)
    one, two, other = (
        fit(model, draws=50, cores=cores, random_seed=seed).posterior["alpha"]
        for cores, seed in [(1, 5), (2, 5), (1, 6)]
    )
    assert one.equals(two)
    assert not one.equals(other)
    assert not np.array_equal(one[0], one[1])


def test_each_chain_has_its_own_start():
    with pm.Model() as model:
        pm.Potential("two_modes", -((abs(pm.Flat("x")) - 100) ** 2))
    result = fit(model, chains=2, draws=20, initvals=[{"x": 100}, {"x": -100}])
    assert result.posterior.attrs["inference_library"] == "nutpie"
    np.testing.assert_allclose(result.posterior["x"].mean("draw"), [100, -100], atol=3)
    with pytest.raises(ValueError, match="1 starts for 4 chains"):
        fit(model, initvals=[{"x": 100}])


@pytest.mark.parametrize("style", ["split", "combined"])
def test_progress_counts_the_draws_of_every_chain(style, monkeypatch):
    seen, update = [], NutpieProgressBarManager.update

    def record(bars, chains):
        update(bars, chains)
        seen.append([chain.finished_draws for chain in chains])

    monkeypatch.setattr(NutpieProgressBarManager, "update", record)
    fit(pdm.hierarchical(TABLE), chains=3, cores=1, draws=30, tune=20, progressbar=style)
    assert [50, 0, 0] in seen
    assert seen[-1] == [50, 50, 50]


def test_any_continuous_model_is_sampled_exactly_and_follows_its_data():
    def exact(y, prior_mean):
        return (prior_mean + y.sum(axis=0)) / (1 + len(y))

    y = np.random.default_rng(0).normal(3, 1, (6, 2))
    for prior_mean in (0.0, 10.0):
        with pm.Model(coords={"axis": ["u", "v"]}) as model:
            mu = pm.Normal("mu", prior_mean, dims="axis")
            pm.Deterministic("positive", (mu > 0).sum())
            pm.Normal("y", mu[None], observed=pm.Data("data", y))
        assert_same_mean(fit(model).posterior["mu"], exact(y, prior_mean))
    model.set_data("data", -y[:3])
    result = fit(model)
    assert_same_mean(result.posterior["mu"], exact(-y[:3], 10))
    assert result.posterior["positive"].dtype == "int64"
    np.testing.assert_array_equal(result.observed_data["y"], -y[:3])


def test_var_names_choose_what_is_stored():
    model = pdm.hierarchical(TABLE)
    assert list(fit(model, draws=10, var_names=["icc"]).posterior) == ["icc"]
    with pytest.raises(ValueError, match="'theta'"):
        fit(model, var_names=["theta"])


def test_too_many_draws_are_refused_before_sampling():
    with pytest.raises(MemoryError, match="fewer draws"):
        fit(pdm.hierarchical(TABLE), draws=10**9)


def test_an_interrupt_keeps_the_draws_so_far(monkeypatch, request):
    # A shell's background jobs inherit an order to ignore interrupts.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    wait = _BackgroundSampler.wait

    def interrupt_once_there_are_draws(sampler, timeout):
        monkeypatch.setattr(_BackgroundSampler, "wait", wait)
        while not any(chain.num_rows >= 30 for chain in sampler.inspect().get_arrow_trace()[0]):
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        raise TimeoutError

    monkeypatch.setattr(_BackgroundSampler, "wait", interrupt_once_there_are_draws)
    result = fit(pdm.hierarchical(TABLE), draws=2_000_000, tune=20, cores=1)
    assert 10 <= result.posterior.sizes["draw"] < 2_000_000
    assert np.isfinite(result.posterior["alpha"]).all()
    assert result.sample_stats["diverging"].shape == result.posterior["icc"].shape


def test_an_impossible_start_names_the_variable():
    with pm.Model() as model:
        pm.HalfNormal("y", pm.HalfNormal("sd"), observed=[1.0, -1.0])
    with pytest.raises(pm.exceptions.SamplingError, match="'y'"):
        fit(model, chains=1)
