"""Changes to numba's disk cache, which has no public hook for staleness or for corrupt files."""

import functools
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import CacheImpl, IndexDataCacheFile

_log = logging.getLogger(__name__)


def register_source_stamp(directory: Path, compute_stamp: Callable[[Path], int]) -> None:
    """Invalidate a function cached from below `directory` when ``compute_stamp(path)`` changes.

    `path` is the function's source file. The location of the cache files stays numba's.
    """
    default_locator_classes = list(CacheImpl._locator_classes)

    class StampedLocator:
        @staticmethod
        def from_function(function: Callable, path: str) -> Any:
            if not Path(path).is_relative_to(directory):
                return None
            for locator_class in default_locator_classes:
                if locator := locator_class.from_function(function, path):
                    locator.get_source_stamp = functools.partial(compute_stamp, Path(path))
                    return locator
            return None

    CacheImpl._locator_classes.insert(0, StampedLocator)


def treat_corrupt_files_as_misses() -> None:
    """Make numba recompile, and overwrite the file, if an index or data file is truncated.

    This applies to the whole process, since PyTensor caches compiled graphs through numba too.
    """
    cache_class = IndexDataCacheFile
    cache_class._load_index = _catch_unpickling_errors(cache_class._load_index, dict)
    cache_class._load_data = _catch_unpickling_errors(cache_class._load_data, lambda: None)


def _catch_unpickling_errors(load: Callable, make_default: Callable) -> Callable:
    @functools.wraps(load)
    def load_or_default(cache_file: IndexDataCacheFile, *arguments: Any) -> Any:
        try:
            return load(cache_file, *arguments)
        except (EOFError, pickle.UnpicklingError) as error:
            _log.debug("Rebuilding the corrupt cache entry %s: %s", cache_file._index_path, error)
            return make_default()

    return load_or_default
