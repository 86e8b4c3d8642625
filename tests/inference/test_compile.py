import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import equal_computations

import pymc_dirmult as pdm
from pymc_dirmult.inference import compile as compiling
from tests.fitting import PYTHON

FORMS = {
    "an empty column": lambda x, data: pdm.hierarchical(np.pad(x, [(0, 0), (0, 1)])),
    "an empty column with a prior": lambda x, data: pdm.hierarchical(
        np.pad(x, [(0, 0), (0, 1)]), priors={"pi": 0.5}
    ),
    "covariates": lambda x, data: pdm.hierarchical(x, data=data, mean="arm", dispersion="age"),
    "intercepts": lambda x, data: pdm.hierarchical(x, data=data, mean="(1 | arm)"),
    "a reference": lambda x, data: pdm.hierarchical(
        x, data=data, mean="age", reference=x.shape[1] - 1
    ),
    "sparse effects": lambda x, data: pdm.hierarchical(x, data=data, mean="arm", sparse=True),
    "blocks with covariates": lambda x, data: pdm.hierarchical(
        dict.fromkeys(range(x.shape[1]), x), data=data, mean="arm"
    ),
    "brands": lambda x, data: pdm.nbd_dirichlet(x, non_buyers=len(x)),
}


def density_of(model):
    shapes = [value.shape for value in model.initial_point().values()]
    return compiling.compile_density(model.logp(), model, shapes)


@pytest.fixture
def uncompiled(monkeypatch):
    """Put the graph and its arguments in the place of a density's callback."""
    monkeypatch.setattr(compiling, "_compile", lambda logp, arguments, *_: (logp, arguments))


def test_a_new_table_reuses_the_compiled_density():
    rng = np.random.default_rng(0)
    small, other, third = (pdm.hierarchical(rng.poisson(3, (4 * n, n))) for n in (3, 5, 7))
    first = density_of(small).callback
    assert density_of(other).callback is first
    compiling._recent.clear()
    from_disk = density_of(third).callback
    assert from_disk.cache_hits == 1
    assert from_disk.native_name == first.native_name


@pytest.mark.parametrize("form", FORMS)
def test_the_graph_of_a_form_does_not_depend_on_its_sizes(form, uncompiled):
    def graph(n_groups, width, n_levels):
        rng = np.random.default_rng(0)
        arm = [f"arm {group % n_levels}" for group in range(n_groups)]
        data = pd.DataFrame({"arm": arm, "age": rng.normal(size=n_groups)})
        return density_of(FORMS[form](1 + rng.poisson(3, (n_groups, width)), data)).callback

    (small, small_arguments), (large, large_arguments) = graph(12, 4, 3), graph(50, 35, 6)
    assert [each.type for each in small_arguments] == [each.type for each in large_arguments]
    assert equal_computations([small], [large], small_arguments, large_arguments)


def test_a_length_of_one_that_followed_from_a_static_shape_still_broadcasts(uncompiled):
    with pm.Model() as model:
        x = pm.Normal("x", shape=(2, 3))
        mean = x[:1] + pt.diff(x, axis=0) + pt.specify_shape(x.sum(axis=0), 3) + x.reshape((6, 1))
        pm.Normal("y", mean, observed=np.arange(18.0).reshape(6, 3))
    density, value = density_of(model), np.random.default_rng(0).normal(size=(2, 3))
    logp, arguments = density.callback
    actual = pm.compile(arguments, logp, **PYTHON)(value, *density.data)
    assert actual == pytest.approx(model.compile_logp(**PYTHON)({"x": value}))


def test_a_minibatch_is_not_taken_for_data():
    with pm.Model() as model:
        batch = pm.Minibatch(np.arange(9.0), batch_size=3)
        pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=9)
    with pytest.raises(compiling.UnsuitableDensityError, match="random numbers"):
        density_of(model)
