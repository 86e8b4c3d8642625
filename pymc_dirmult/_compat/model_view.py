"""A view of a model for PyMC's graph transformations, which reject initial values."""

import pymc as pm


def hide_initial_values(model: pm.Model) -> pm.Model:
    """Return a model that shares every variable with `model` and has no initial values."""
    view = object.__new__(type(model))
    vars(view).update(vars(model), rvs_to_initial_values={})
    return view
