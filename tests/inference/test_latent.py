import arviz as az
import numpy as np
import pymc as pm
import pymc.dims
import pytest
import xarray as xr

import pymc_dirmult as pdm
from tests import networks
from tests.exactness import assert_frequencies, enumerate_posterior
from tests.fitting import PYTHON
from tests.networks import A3, BETA, DOC, WORD, build

QUICK = {"cores": 1, "random_seed": 1, "progressbar": False, "compile_kwargs": PYTHON}
QUICK |= {"compute_convergence_checks": False, "chains": 2, "tune": 5}


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"token": [f"t{i}" for i in range(500)]}) as model:
        alpha = pm.Gamma("alpha", 4, 4, shape=3)
        z = pdm.DirichletCategorical("z", alpha, np.tile(DOC, 100), dims="token", dtype="int8")
        pdm.DirichletCategorical("w", BETA, z, observed=np.tile(WORD, 100))
        pm.Deterministic("first_share", (z < 1).mean())
        pm.Deterministic("weight", alpha[z], dims="token")
    return model


@pytest.fixture(scope="module")
def whole(model):
    return pdm.sample(model, draws=20, **QUICK)


def interrupt_at(chain, index):
    def callback(trace, draw):
        if (draw.chain, draw.draw_idx) == (chain, index):
            raise KeyboardInterrupt

    return callback


def test_a_result_has_every_variable_with_its_labels(whole):
    posterior = whole.posterior
    assert set(whole.children) == {"posterior", "sample_stats", "observed_data"}
    assert posterior["z"].sizes == {"chain": 2, "draw": 20, "token": 500}
    assert posterior["z"].dtype == "int8"
    assert posterior["token"][-1] == "t499"
    np.testing.assert_allclose(posterior["first_share"], (posterior["z"] == 0).mean("token"))
    alpha, z = posterior["alpha"].to_numpy(), posterior["z"].to_numpy()
    np.testing.assert_allclose(posterior["weight"], np.take_along_axis(alpha, z, axis=-1))


def test_past_the_budget_whole_draws_are_thinned_and_the_rest_is_kept(model, caplog, tmp_path):
    whole = pdm.sample(model, draws=20, align=False, **QUICK)
    result = pdm.sample(model, draws=20, max_gb=65e-6, align=False, **QUICK)
    assert "keeps one draw in 3" in caplog.text
    assert result.posterior["z"].nbytes + result.posterior["weight"].nbytes <= 65_000
    xr.testing.assert_equal(
        result.posterior.to_dataset(), whole.posterior.to_dataset().thin(draw=3)
    )
    small = whole.posterior.to_dataset()[["alpha", "first_share"]]
    xr.testing.assert_equal(result.unthinned_posterior.to_dataset(), small)
    assert result.sample_stats.sizes["draw"] == 7
    assert len(az.summary(result, var_names="alpha")) == 3

    result.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc") as loaded:
        xr.testing.assert_equal(
            pdm.posterior_mean(loaded, model), pdm.posterior_mean(result, model)
        )


def test_a_budget_below_one_draw_is_refused(model):
    with pytest.raises(MemoryError, match="raise `max_gb`"):
        pdm.sample(model, max_gb=1e-9, **QUICK)


def test_parallel_chains_give_the_same_result(model, whole):
    parallel = pdm.sample(model, draws=20, **QUICK | {"cores": 2})
    xr.testing.assert_equal(parallel.posterior.to_dataset(), whole.posterior.to_dataset())


@pytest.mark.parametrize(("index", "chains", "draws"), [(8, 1, 20), (19, 2, 15)])
def test_an_interrupt_stops_all_chains_and_keeps_the_draws(model, whole, index, chains, draws):
    options = QUICK | {"chains": 3, "callback": interrupt_at(1, index)}
    result = pdm.sample(model, draws=20, **options)
    assert result.posterior["z"].shape == (chains, draws, 500)
    share = (result.posterior["z"] == 0).mean("token")
    np.testing.assert_allclose(result.posterior["first_share"], share)


def test_an_interrupt_in_warm_up_stays_an_interrupt(model):
    with pytest.raises(KeyboardInterrupt, match="during warm-up"):
        pdm.sample(model, callback=interrupt_at(0, 2), **QUICK)


def test_chains_start_apart_unless_told_where(model, monkeypatch):
    def stop(**kwargs):
        raise InterruptedError(kwargs["initvals"])

    def starts(**kwargs):
        with pytest.raises(InterruptedError) as stopped:
            pdm.sample(model, **QUICK, **kwargs)
        return stopped.value.args[0]

    monkeypatch.setattr(pm, "sample", stop)
    first, second = starts()
    assert (first["alpha"] != second["alpha"]).all()
    assert 0.5 < (first["z"] != second["z"]).mean() < 0.8
    first, second = starts(initvals=[{"alpha": A3}, {model["z"]: np.full(500, 2)}])
    np.testing.assert_allclose(first["alpha"], A3)
    assert (second["z"] == 2).all()


def test_var_names_choose_what_is_stored(model):
    result = pdm.sample(model, draws=2, var_names=["alpha"], sweeps=2, **QUICK)
    assert list(result.posterior) == ["alpha"]
    with pytest.raises(ValueError, match="no draws of 'z'"):
        pdm.recover(result, model)


def test_a_plain_categorical_group_is_swept_and_no_single_label_is_checked(monkeypatch):
    model, logp, latents = build(networks.plain_categorical_group)
    checked = []
    rhat = az.rhat
    monkeypatch.setattr("arviz_stats.rhat", lambda x, **kw: checked.append(x) or rhat(x, **kw))
    result = pdm.sample(model, draws=1500, **QUICK | {"compute_convergence_checks": True})
    assert "labels_moved" in result.sample_stats
    assert all(each.size == 3000 for tree in checked for each in tree.posterior.values())
    chain = result.posterior["z"].to_numpy().reshape(-1, 4)
    assert_frequencies(chain, *enumerate_posterior(logp, latents))


def test_variables_of_pymc_dims_may_stand_beside_the_labels():
    with pm.Model(coords={"kind": ["a", "b", "c"]}) as model:
        sigma = pymc.dims.HalfNormal("sigma", dims="kind")
        z = pdm.DirichletCategorical("z", A3, shape=4)
        pm.Normal("y", 0, sigma.values[z], observed=networks.Y)
        assert pdm.CollapsedGibbs(compile_kwargs=PYTHON).plan is not None
    assert pdm.sample(model, draws=3, **QUICK).posterior["sigma"].dims[-1] == "kind"
