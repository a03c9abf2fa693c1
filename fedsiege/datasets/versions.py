"""Tell when a file has changed, and remember what was computed from it until then."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from fedsiege.datasets.files import reading, require_size

T = TypeVar("T")
_CLOCK_TICK_SECONDS = 0.01


def file_version(path: Path) -> tuple[object, ...]:
    """A value that changes whenever the file does. Refuses a file past the limit."""
    with reading(path):
        stat = path.stat()
    require_size(stat.st_size, path)
    # A second write within one tick of the file system's clock would leave the same times.
    if 0 <= (age := time.time() - stat.st_ctime) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS - age)
    return path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def once_per_version(compute: Callable[..., T], path: Path, *arguments: object) -> T:
    """`compute(path, *arguments)`, computed again only when the file has changed."""
    with reading(path):
        return _remembered(compute, path, file_version(path), *arguments)


@lru_cache(maxsize=256)
def _remembered(compute: Callable[..., Any], path: Path, _: object, *arguments: object) -> Any:
    return compute(path, *arguments)
