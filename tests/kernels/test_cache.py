"""Cached kernels are invalidated by a change in any kernel module that they import."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import pymc_dirmult
from pymc_dirmult.distributions import ops
from pymc_dirmult.kernels import cache

PACKAGE = Path(pymc_dirmult.__file__).parent
CALLEE = "from numba import njit\n\n@njit\ndef get_value():\n    return {value}\n"
CALLER = """
from numba import njit
from pymc_dirmult.kernels.inner import callee

@njit(cache=True)
def call_callee():
    return callee.get_value()
"""


@pytest.fixture
def write_module(tmp_path):
    """Copy the cache's own modules to a new package, and return a function that adds to it."""
    for name in ["_compat/numba_cache.py", "kernels/__init__.py", "kernels/cache.py"]:
        (tmp_path / PACKAGE.name / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PACKAGE / name, tmp_path / PACKAGE.name / name)
    (tmp_path / PACKAGE.name / "__init__.py").touch()

    def write_source(name, source):
        path = tmp_path / PACKAGE.name / "kernels" / name
        path.parent.mkdir(exist_ok=True)
        (path.parent / "__init__.py").touch()
        path.write_text(source)
        return path

    return write_source


@pytest.fixture
def compute_checksum(tmp_path, monkeypatch):
    """Return `compute_source_checksum` for the package in `tmp_path`, without memoization."""
    monkeypatch.setattr(cache, "_IMPORT_ROOT", tmp_path)
    monkeypatch.setattr(cache, "_KERNEL_DIRECTORY", tmp_path / PACKAGE.name / "kernels")
    monkeypatch.setattr(cache, "_find_kernel_imports", cache._find_kernel_imports.__wrapped__)
    return cache.compute_source_checksum.__wrapped__


@pytest.mark.parametrize(
    "statement",
    [
        "from pymc_dirmult.kernels.inner.callee import get_value",
        "from pymc_dirmult.kernels.inner.callee import *",
        "from pymc_dirmult.kernels.inner import (\n    callee as alias,\n)",
        "from pymc_dirmult.kernels.inner import get_value",
        "from pymc_dirmult.kernels import inner",
        "import math, pymc_dirmult.kernels.inner.callee",
        "import pymc_dirmult.kernels.inner.callee as alias",
        "from ..inner.callee import get_value",
        "from .. import inner",
        "from . import cyclic",
        "def build():\n    from pymc_dirmult.kernels.inner import callee",
    ],
)
def test_checksum_follows_import(statement, write_module, compute_checksum):
    write_module("inner/__init__.py", "from .callee import get_value")
    write_module("inner/callee.py", CALLEE.format(value=1))
    write_module("outer/cyclic.py", "from . import caller\nfrom ..inner import callee")
    caller_path = write_module("outer/caller.py", statement)
    original_checksum = compute_checksum(caller_path)
    write_module("outer/unrelated.py", CALLEE.format(value=2))
    assert compute_checksum(caller_path) == original_checksum
    write_module("inner/callee.py", CALLEE.format(value=2))
    assert compute_checksum(caller_path) != original_checksum


def test_kernel_in_subpackage_is_recompiled_when_callee_changes(write_module, tmp_path):
    def run_caller():
        script = "from pymc_dirmult.kernels.outer.caller import call_callee as kernel\n"
        script += "print(kernel(), len(kernel.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment)
        value, cache_hit_count = map(int, output.split())
        return value, cache_hit_count

    write_module("outer/caller.py", CALLER)
    write_module("inner/callee.py", CALLEE.format(value=1))
    assert run_caller() == (1, 0)
    assert run_caller() == (1, 1)
    write_module("inner/callee.py", CALLEE.format(value=2))
    assert run_caller() == (2, 0)


def test_op_version_follows_kernels_of_subclass(write_module, compute_checksum, monkeypatch):
    monkeypatch.setattr(ops, "compute_source_checksum", compute_checksum)
    source = "from pymc_dirmult.kernels.inner import callee"
    op_path = write_module("../new_ops.py", source)
    monkeypatch.setitem(sys.modules, "new_ops", SimpleNamespace(__file__=str(op_path)))
    versions = []
    for value in [1, 1, 2]:
        write_module("inner/callee.py", CALLEE.format(value=value))
        op = type("NewOp", (ops.KernelOp,), {"__module__": "new_ops", "kernel": None})()
        versions.append(ops._numba_kernel(op)[1])
    assert versions[0] == versions[1] != versions[2]
