import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError
from pymc.step_methods import CompoundStep

from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.distributions.sequence import Tally
from pymc_dirmult.inference import moves
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.sweepers import GeneralSweeper
from pymc_dirmult.inference.table_nuts import TableNUTS
from tests import networks
from tests.exactness import assigned_step, run_chain
from tests.fitting import PYTHON
from tests.networks import DOC, WORD, build

SHORT = {"draws": 15, "tune": 15, "chains": 2, "random_seed": 3, "compile_kwargs": PYTHON}
SHORT |= {"compute_convergence_checks": False, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        alpha, beta = pm.Gamma("alpha", 2, 1, shape=3), pm.Gamma("beta", 2, 1)
        z = DirichletCategorical("z", alpha, np.tile(DOC, 8))
        DirichletCategorical("w", beta, z, k=3, observed=np.tile(WORD, 8))
    return model


@pytest.fixture(scope="module")
def result(model):
    return pm.sample(model=model, cores=1, **SHORT)


def test_plain_pm_sample_assigns_the_step_beside_nuts(result):
    assert result.posterior["z"].dtype == "int64"
    assert {"collapsed_logp", "labels_moved", "diverging"} <= set(result.sample_stats)
    z = result.posterior["z"].to_numpy()
    moved = (z[:, 1:] != z[:, :-1]).mean(axis=-1)
    np.testing.assert_allclose(result.sample_stats["labels_moved"][:, 1:], moved)


def test_collapsed_logp_is_the_models(model, result):
    last = result.posterior.isel(chain=1, draw=-1)
    point = {f"{name}_log__": np.log(last[name].to_numpy()) for name in ("alpha", "beta")}
    logp = model.compile_logp([model["z"], model["w"]], **PYTHON)(
        point | {"z": last["z"].to_numpy()}
    )
    assert result.sample_stats["collapsed_logp"][1, -1].item() == pytest.approx(logp)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_one_seed_gives_the_same_draws_in_any_process(model, result, method):
    parallel = pm.sample(model=model, cores=2, mp_ctx=method, **SHORT)
    for name in ("z", "alpha", "beta"):
        np.testing.assert_array_equal(parallel.posterior[name], result.posterior[name])


def test_an_explicit_step_with_options_and_a_progress_column(model, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with model:
        step = CollapsedGibbs(sweeps=3)
        options = SHORT | {"progressbar": True, "target_accept": 0.9}
        pm.sample(step=step, cores=1, **options)
    assert step.var_names == ["z"]
    assert "Labels moved" in capsys.readouterr().out


def test_sweeps_reach_an_assigned_step_and_repeat_the_sweep():
    model, *_ = build(networks.naive_bayes)
    once, thrice = (assigned_step(model, collapsed_gibbs={"sweeps": n}) for n in (1, 3))
    point = model.initial_point(0)
    every, third = run_chain(once, point, ["z"], 130), run_chain(thrice, point, ["z"], 10)
    np.testing.assert_array_equal(third, every[102::3])


def test_nuts_neither_counts_nor_sees_the_labels(model, monkeypatch):
    step = assigned_step(model, compile_kwargs=PYTHON)
    nuts = step.methods[0]
    assert isinstance(nuts, TableNUTS)
    assert not nuts.shared
    recounts = []
    monkeypatch.setattr(Tally, "perform", lambda *_: pytest.fail("counted the labels"))
    monkeypatch.setattr(moves, "choose_sweeper", GeneralSweeper)
    set_labels = GeneralSweeper.set_labels
    monkeypatch.setattr(GeneralSweeper, "set_labels", lambda *a: recounts.append(set_labels(*a)))
    run_chain(step, model.initial_point(0), ["z"], 1)
    assert len(recounts) == 1


@pytest.mark.parametrize("other", [CollapsedGibbs, pm.Metropolis])
def test_nuts_has_the_models_log_probability_whoever_moves_the_labels(model, other):
    first = other([model["z"]], model=model, compile_kwargs=PYTHON)
    step = assigned_step(model, first, compile_kwargs=PYTHON)
    assert isinstance(step, CompoundStep)
    step.setup_chain(np.random.default_rng(0), 5, 0)
    point, logp = model.initial_point(0), model.compile_logp(**PYTHON)
    for _ in range(5):
        point, (_, stats) = step.step(point)
        assert stats["model_logp"] == pytest.approx(logp(point))


def test_other_models_keep_pymcs_own_nuts():
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("b", 0.5))
    step = assigned_step(model, compile_kwargs=PYTHON)
    assert {type(each) for each in step.methods} == {pm.NUTS, pm.BinaryGibbsMetropolis}


@pytest.mark.parametrize("network", [networks.lda, networks.potential_on_the_sum])
def test_the_point_is_neither_changed_nor_reordered(network):
    model, *_ = build(network)
    point = {"first": np.zeros(1), **model.initial_point(0), "last": np.zeros(1)}
    point["z"].flags.writeable = False
    new, _ = CollapsedGibbs(model=model, compile_kwargs=PYTHON).step(point)
    assert list(new) == list(point)
    assert not np.shares_memory(new["z"], point["z"])


def test_labels_out_of_range_never_reach_a_kernel():
    model, *_ = build(networks.lda)
    with pytest.raises(SamplingError, match="labels from 0 to 2"):
        CollapsedGibbs(model=model).step({"z": np.array([0, 1, 3, 0, 0], "int8")})


def test_a_negative_prior_is_an_error():
    with pm.Model() as model:
        DirichletCategorical("z", pm.Normal("a", [-1, 3]), shape=3)
    with pytest.raises(SamplingError, match="prior of 'z' must be finite, not negative"):
        CollapsedGibbs(model=model).step(model.initial_point(0))


def test_a_likelihood_far_below_the_smallest_float_still_decides():
    with pm.Model() as model:
        z = DirichletCategorical("z", [1e-300, 1e-300], shape=3)
        pm.Normal("y", pt.as_tensor([0.0, 50.0])[z], observed=[1000.0, -1000.0, 1000.0])
    point, _ = CollapsedGibbs(model=model, compile_kwargs=PYTHON).step({"z": np.ones(3, "int8")})
    assert point["z"].tolist() == [1, 0, 1]


def test_tables_past_the_memory_limit_are_refused():
    with pm.Model() as model:
        DirichletCategorical("z", 1.0, [0, 10**7], k=1000)
    with pytest.raises(MemoryError, match="without gaps"):
        CollapsedGibbs(model=model).step({"z": np.zeros(2, "int16")})


def test_bad_arguments_are_refused(model):
    with pytest.raises(ValueError, match=r"Leave \['beta_log__'\] to another step"):
        CollapsedGibbs([model["z"], model["beta"]], model=model)
    with pytest.raises(ValueError, match="at least 1"):
        CollapsedGibbs(model=model, sweeps=0)
