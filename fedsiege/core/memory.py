"""Refuse work that cannot fit, before it starts."""

from functools import cache
from pathlib import Path

import numpy as np
import psutil

from fedsiege.core.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def memory_limit() -> int:
    """Bytes that this process may use: the machine's, or its container's if fewer."""
    total = int(psutil.virtual_memory().total)
    stated = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(stated)) if stated.isdigit() else total


def require_memory(needed: float, work: str, remedy: str) -> None:
    """Raise unless `needed` bytes fit in memory."""
    limit = memory_limit()
    if needed > limit:
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {limit / 1e9:,.1f} GB; {remedy}"
        )


def keep_freed_memory() -> None:
    """Have glibc keep a round's temporary arrays for the next, and not fault them in again.

    Once it has freed a block of up to 32 MiB, it holds on to twice as much. See mallopt(3).
    """
    np.empty(31 << 20, np.uint8)
