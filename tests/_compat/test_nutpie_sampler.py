"""The contract with nutpie's compiled model and raw trace, and with PyMC's progress bars."""

import numba
import numpy as np
import nutpie
import pytest

from pymc_dirmult._compat import nutpie_sampler
from pymc_dirmult._compat.nutpie_sampler import address_as_void_pointer

MEAN = np.array([3.0, -2.0])
OPTIONS = {"chains": 1, "draws": 500, "tune": 200, "seed": 1, "progress_bar": False}


@pytest.fixture(scope="module")
def compiled_model():
    """Return a unit normal around `MEAN`, whose callback fails from ``MEAN[0] + 1`` upwards."""

    @numba.cfunc(nutpie_sampler.LOGP_SIGNATURE)
    def compute_logp(size, position, gradient, logp, user_data):
        mean = numba.carray(address_as_void_pointer(user_data[0]), size, np.float64)
        logp[0] = 0.0
        for i in range(size):
            gradient[i] = mean[i] - position[i]
            logp[0] -= gradient[i] ** 2 / 2
        return 1 if position[0] >= mean[0] + 1 else 0

    user_data = np.array([MEAN.ctypes.data], np.int64)
    return nutpie_sampler.build_compiled_model(
        compute_logp, MEAN.size, user_data, [MEAN], lambda seed: MEAN - 0.5
    )


@pytest.fixture(scope="module")
def chain(compiled_model):
    trace = nutpie.sample(compiled_model, return_raw_trace=True, **OPTIONS)
    return nutpie_sampler.read_raw_trace(trace)


def test_callback_receives_position_and_user_data(chain):
    expected_logp = -((chain["position"] - MEAN) ** 2).sum(axis=1) / 2
    np.testing.assert_allclose(chain["logp"], expected_logp)
    assert chain["position"].shape == (500, 2)


def test_positive_status_is_a_divergence(chain):
    assert chain["diverging"].any()
    assert chain["position"][:, 0].max() < MEAN[0] + 1


def test_raw_trace_equals_public_trace(compiled_model, chain):
    expected = nutpie.sample(compiled_model, **OPTIONS)
    for name, values in chain.items():
        group = expected.posterior if name == "position" else expected.sample_stats
        np.testing.assert_array_equal(values, group[name][0])


def test_progress_bars_accept_updates_from_one_chain(compiled_model, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    updates = []
    nutpie.sample(compiled_model, progress_callback=updates.append, **OPTIONS)
    with nutpie_sampler.ChainProgressBars(2, OPTIONS["draws"], True) as bars:
        bars.update_chain(1, updates[-1])
    assert str(OPTIONS["draws"]) in capsys.readouterr().out.split()
