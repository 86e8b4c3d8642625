"""The private behaviour of PyMC and PyTensor that `_compat` relies on."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.model.fgraph import fgraph_from_model
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pytensor.compile import get_mode
from pytensor.graph.rewriting.basic import GraphRewriter

from pymc_dirmult._compat import pymc_calls
from pymc_dirmult._compat.model_view import hide_initial_values
from pymc_dirmult._compat.tensor_conversion import get_labelled_vector

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class CompileRecorder(GraphRewriter):
    """Record what `find_call` returns at each compilation."""

    def __init__(self, find_call):
        self.find_call, self.calls = find_call, []
        self.options = {"compile_kwargs": {"mode": get_mode("FAST_COMPILE").register((self, 0))}}

    def add_requirements(self, fgraph):
        self.calls.append(self.find_call())

    def apply(self, fgraph):
        pass


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("d", 2 * pm.Normal("x")), observed=1.0)
    return model


@pytest.fixture
def result():
    posterior = xr.Dataset({"x": (("chain", "draw"), [[0.0]])}, {"chain": [0], "draw": [0]})
    return xr.DataTree.from_dict({"posterior": posterior})


def test_predictive_call_is_found_only_for_posterior_draws(model, result):
    recorder = CompileRecorder(pymc_calls.find_predictive_call)
    pm.sample_prior_predictive(1, model, **recorder.options)
    assert set(recorder.calls) == {None}
    pm.sample_posterior_predictive(result, model, progressbar=False, **recorder.options)
    call = recorder.calls[-1]
    assert (call.model, call.stored_names) == (model, {"x"})
    assert call.result is result


def test_map_call_is_found(model):
    recorder = CompileRecorder(pymc_calls.find_map_call)
    pm.find_MAP(model=model, initvals={model["x"]: 1.0}, progressbar=False, **recorder.options)
    assert recorder.calls[0] == (model, False, {"x"})


def test_deterministics_model_is_found(model, result):
    recorder = CompileRecorder(pymc_calls.find_deterministics_model)
    pm.compute_deterministics(result["posterior"], model=model, **recorder.options)
    assert recorder.calls[0] is model


def test_inference_model_is_found(model, result):
    recorder = CompileRecorder(pymc_calls.find_inference_model)
    pm.compute_log_likelihood(result, model=model, **recorder.options)
    assert recorder.calls[0] is model
    assert pymc_calls.find_inference_model() is None


def test_step_method_finds_its_model_and_siblings(model):
    models = []

    class RecordingStep:
        name = "recording"

        def __init__(self, **_):
            self.siblings = pymc_calls.find_sibling_steps()

        @classmethod
        def _competence(cls, *_):
            models.append(pymc_calls.find_step_assignment_model())

    _, selected = assign_step_methods(model, methods=[RecordingStep])
    assert models == [model]
    step = instantiate_steppers(model, [], selected)
    assert step.siblings == [step]


@pytest.mark.parametrize("convert", [pd.Series.copy, pd.Series.to_xarray])
def test_tensor_records_its_labelled_vector(convert):
    vector = convert(pd.Series({"b": 1.0, "a": 2.0}))
    tensor = pt.as_tensor(vector)
    np.testing.assert_array_equal(tensor.data, [1, 2])
    assert get_labelled_vector(tensor) is vector


def test_view_without_initial_values_converts_to_a_graph(model):
    model.set_initval(model["x"], 3.0)
    _, memo = fgraph_from_model(hide_initial_values(model))
    assert model["x"] in memo
    assert model.initial_point()["x"] == 3
