"""Read the arguments of a running PyMC function from the call stack.

PyMC passes its extension points less than a collapsed model requires. A graph rewrite receives
the same graph for prior and posterior predictive draws, and `competence` receives no model.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pymc as pm
import xarray as xr
from pymc.sampling.forward import compile_forward_sampling_function
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.stats.log_density import compute_log_density
from pymc.util import get_var_name

_INFERENCE_FUNCTIONS = (
    compile_forward_sampling_function,
    compute_log_density,
    pm.find_MAP,
    pm.fit,
    pm.sample,
)


class PredictiveCall(NamedTuple):
    """A call of `pymc.sample_posterior_predictive`.

    Attributes
    ----------
    model : pymc.Model
    result : xarray.DataTree or None
        The ``trace`` argument, or None if it has another type.
    stored_names : set of str
        The names of the model variables that have draws in ``trace``.
    """

    model: pm.Model
    result: xr.DataTree | None
    stored_names: set[str]


class MapCall(NamedTuple):
    """A call of `pymc.find_MAP`.

    Attributes
    ----------
    model : pymc.Model
    has_explicit_variables : bool
        Whether ``vars`` was passed.
    initial_value_names : set of str
        The keys of ``initvals``.
    """

    model: pm.Model
    has_explicit_variables: bool
    initial_value_names: set[str]


def find_inference_model() -> pm.Model | None:
    """Return the model of a running PyMC function that samples, fits or evaluates it."""
    for function in _INFERENCE_FUNCTIONS:
        if (arguments := _find_frame_locals(function)) is not None:
            return arguments["model"] or pm.Model.get_context(error_if_none=False)
    return None


def find_predictive_call() -> PredictiveCall | None:
    """Return the call of `pymc.sample_posterior_predictive` that is compiling its function."""
    arguments = _find_frame_locals(pm.sample_posterior_predictive)
    if arguments is None or _find_frame_locals(compile_forward_sampling_function) is None:
        return None
    stored_names = {variable.name for variable in arguments["vars_in_trace"]}
    return PredictiveCall(arguments["model"], arguments["idata"], stored_names)


def find_map_call() -> MapCall | None:
    """Return the running call of `pymc.find_MAP`, if any."""
    arguments = _find_frame_locals(pm.find_MAP)
    if arguments is None:
        return None
    initial_value_names = set(map(get_var_name, arguments["initvals"] or ()))
    model = pm.modelcontext(arguments["model"])
    return MapCall(model, arguments["vars"] is not None, initial_value_names)


def find_deterministics_model() -> pm.Model | None:
    """Return the model of the running call of `pymc.compute_deterministics`, if any."""
    arguments = _find_frame_locals(pm.compute_deterministics)
    return None if arguments is None else arguments["model"]


def find_step_assignment_model() -> pm.Model | None:
    """Return the model for which PyMC is selecting step methods, if any."""
    arguments = _find_frame_locals(assign_step_methods)
    return None if arguments is None else arguments["model"]


def find_sibling_steps() -> list:
    """Return the list to which PyMC is appending the steps of one run, or else an empty list."""
    arguments = _find_frame_locals(instantiate_steppers)
    return [] if arguments is None else arguments["steps"]


def _find_frame_locals(function: Callable) -> Mapping[str, Any] | None:
    """Return the local variables of the innermost call of `function` in this thread."""
    code = inspect.unwrap(function).__code__
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals
