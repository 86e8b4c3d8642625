"""Invalidate a cached kernel when any kernel module that it imports changes.

Numba compiles callees into each cached function but checks only that function's source file, so
after an upgrade it could run stale code. PyTensor's cache of graphs checks no source file at all.
"""

import ast
import functools
import zlib
from importlib.util import resolve_name
from pathlib import Path

from pymc_dirmult._compat.numba_cache import register_source_stamp, treat_corrupt_files_as_misses

_KERNEL_DIRECTORY = Path(__file__).parent
_IMPORT_ROOT = _KERNEL_DIRECTORY.parents[1]


@functools.cache
def compute_source_checksum(path: Path) -> int:
    """Return a checksum of the file at `path` and the kernel modules it imports, transitively."""
    dependencies, pending = {path}, [path]
    while pending:
        new_paths = _find_kernel_imports(pending.pop()) - dependencies
        dependencies |= new_paths
        pending.extend(new_paths)
    return zlib.crc32(b"\0".join(source.read_bytes() for source in sorted(dependencies)))


def source_stamp(module: str) -> int:
    """Return `compute_source_checksum` of `module`, a dotted name relative to this package."""
    return compute_source_checksum(_KERNEL_DIRECTORY / f"{module.replace('.', '/')}.py")


@functools.cache
def _find_kernel_imports(path: Path) -> frozenset[Path]:
    """Return the kernel modules that the import statements of the file at `path` can reach."""
    package = ".".join(path.parent.parts[len(_IMPORT_ROOT.parts) :])
    paths: list[Path] = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                paths += _list_source_files(alias.name)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                # The name is a submodule if it has source files, and otherwise an attribute.
                paths += _list_source_files(f"{module}.{alias.name}") or _list_source_files(module)
    return frozenset(source for source in paths if source.is_relative_to(_KERNEL_DIRECTORY))


def _list_source_files(module: str) -> list[Path]:
    """Return the file of one of our modules, or every file of one of our packages."""
    if module.partition(".")[0] != _KERNEL_DIRECTORY.parent.name:
        return []
    path = _IMPORT_ROOT.joinpath(*module.split("."))
    # A directory that an upgrade left with only ``__pycache__`` must not hide a module.
    candidates = [path.with_suffix(".py"), *path.rglob("*.py")]
    return [candidate for candidate in candidates if candidate.is_file()]


register_source_stamp(_KERNEL_DIRECTORY, compute_source_checksum)
treat_corrupt_files_as_misses()
