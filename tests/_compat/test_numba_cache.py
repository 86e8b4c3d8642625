"""The contract with numba's disk cache."""

import importlib.util
import sys

import pytest
from numba.core.caching import CacheImpl

from pymc_dirmult._compat.numba_cache import register_source_stamp

SOURCE = """
from numba import njit

@njit(cache=True)
def increment(x):
    return x + 1
"""


@pytest.fixture
def is_cache_hit(tmp_path, monkeypatch):
    """Return a function that imports a kernel afresh, calls it, and tells if it was cached."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(CacheImpl, "_locator_classes", list(CacheImpl._locator_classes))
    path = tmp_path / "package" / "subpackage" / "cached_kernel.py"
    path.parent.mkdir(parents=True)
    path.write_text(SOURCE)

    def call_kernel():
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        assert module.increment(1) == 2
        return bool(module.increment.stats.cache_hits)

    return call_kernel


@pytest.mark.parametrize(("directory_name", "is_invalidated"), [("package", True), ("pack", False)])
def test_stamp_invalidates_only_below_its_directory(
    directory_name, is_invalidated, is_cache_hit, tmp_path
):
    stamps = [1]
    register_source_stamp(tmp_path / directory_name, lambda path: stamps[-1])
    assert not is_cache_hit()
    assert is_cache_hit()
    stamps.append(2)
    assert is_cache_hit() != is_invalidated


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.nb[ic]"])
def test_truncated_file_is_rebuilt(pattern, is_cache_hit, tmp_path):
    assert not is_cache_hit()
    paths = list((tmp_path / "cache").rglob(pattern))
    assert paths
    # Empty, within the first pickle frame, after the index's version header, and at the end.
    for length in [0, 1, 5, 21, 100, -1]:
        for path in paths:
            path.write_bytes(path.read_bytes()[:length])
        assert not is_cache_hit()
        assert is_cache_hit()
