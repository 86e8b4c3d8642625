"""The contract with PyTensor's numba linker."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba import types
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.tensor.random.op import RandomVariable

from pymc_dirmult._compat import pytensor_numba

SOURCE = """
def callback(x):
    return evaluate_graph(np.array(x))[0].item()
"""


def compile_scalar_graph(x, output, check_bounds=True):
    fgraph = FunctionGraph([x], [output])
    pytensor_numba.optimize_graph(fgraph, check_bounds)
    return pytensor_numba.compile_callback(fgraph, SOURCE, types.float64(types.float64), {"np": np})


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", tmp_path)
    return tmp_path


def test_callback_is_cached_by_graph_and_rebuilt_if_truncated(cache_directory):
    x = pt.dscalar()
    assert compile_scalar_graph(x, x + 2).cache_hits == 0
    assert compile_scalar_graph(x, x + 2).cache_hits == 1
    assert compile_scalar_graph(x, x + 3).ctypes(1.0) == 4
    for path in cache_directory.glob("*.nbc"):
        path.write_bytes(path.read_bytes()[:1000])
    rebuilt = compile_scalar_graph(x, x + 2)
    assert (rebuilt.cache_hits, rebuilt.ctypes(1.0)) == (0, 3)


@pytest.mark.parametrize(("check_bounds", "expected"), [(True, -np.inf), (False, -1)])
def test_check_bounds_controls_parameter_checks(check_bounds, expected):
    x = pt.dscalar()
    checked = pm.distributions.dist_math.check_parameters(x + 1, x > 0)
    assert compile_scalar_graph(x, checked, check_bounds).ctypes(-2.0) == expected


def test_optimized_graph_does_not_overwrite_inputs():
    x = pt.dvector()
    fgraph = FunctionGraph([x], [x[0].set(1.0)])
    pytensor_numba.optimize_graph(fgraph, check_bounds=True)
    assert not fgraph.destroyers(fgraph.inputs[0])


def test_rewrite_pregrad_stabilizes_graph():
    x = pt.dscalar()
    stable = pytensor_numba.rewrite_pregrad(pt.log(1 + pt.exp(x)))
    assert pt.grad(stable, x).eval({x: 1000.0}, mode="FAST_COMPILE") == 1


class AddVersion(Op):
    __props__ = ()
    version = 0

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        raise NotImplementedError


@pytensor_numba.register_funcify_default_op_cache_key(AddVersion)
def convert_add_version(op, **_):
    version = op.version

    @pytensor_numba.numba_njit
    def add_version(x):
        return np.array(x.item() + version)

    return add_version, version


def test_op_version_is_part_of_cache_key(cache_directory, monkeypatch):
    x = pt.dscalar()
    for version in [1, 2]:
        monkeypatch.setattr(AddVersion, "version", version)
        assert compile_scalar_graph(x, AddVersion()(x)).ctypes(10.0) == 10 + version


class VersionRV(RandomVariable):
    name, signature, dtype = "version", "()->()", "float64"
    version = 0


@pytensor_numba.numba_core_rv_funcify.register(VersionRV)
def convert_version_rv(op, node):
    version = op.version
    return pytensor_numba.numba_njit(lambda rng, x: x + version), version


def test_random_variable_version_is_part_of_cache_key(cache_directory, monkeypatch):
    for version in [1, 2]:
        monkeypatch.setattr(VersionRV, "version", version)
        _, draw = VersionRV()(10.0, rng=pt.random.shared_rng(seed=1), return_next_rng=True)
        assert pm.draw(draw, mode="NUMBA") == 10 + version
