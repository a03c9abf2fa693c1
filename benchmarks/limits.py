"""The least time that this machine needs for some arithmetic, or to read some bytes.

Each rate is the best of many tries, so a busy host cannot make a limit easy to beat.
"""

from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np
import torch

from benchmarks.harness import stopwatch
from fedsiege.core.parallel import repeatable, run_tasks, threads
from fedsiege.image_fl.kernels.tiles import LINE, TILE, add_outer, totals, vectors_at, zero_tile
from fedsiege.updates.backends.kernels.simd import lanes
from fedsiege.updates.buffers import aligned_empty


def arithmetic_seconds(operations: float) -> float:
    """With every core at its peak. A product and a sum are an operation each."""
    return operations / (_core_operations_per_second() * threads())


@cache
def pass_seconds(size: int) -> float:
    """To read `size` bytes that are wherever in the caches or memory that many bytes stay."""
    # Many passes to a call, so that waking the threads costs nothing.
    passes = max(1, 50_000_000 // size)
    shares = aligned_empty(threads(), TILE, size // (4 * threads() * TILE * LINE) * LINE)
    shares.fill(1)
    with repeatable():
        ours = _best(partial(run_tasks, lambda core: _read(shares[core], passes), threads()))
    return min(ours / passes, _best(torch.from_numpy(shares).sum))


@cache
def _core_operations_per_second() -> float:
    """Of fused multiply-adds on registers alone, which no matrix product can pass."""
    numbers, repeats = np.ones((TILE, LINE), np.float32), 100_000
    width, _ = _multiply_add(numbers, 1)
    return 2 * TILE * TILE * width * repeats / _best(partial(_multiply_add, numbers, repeats), 500)


def _best(work: Callable[[], object], tries: int = 15) -> float:
    return min(stopwatch(work) for _ in range(tries))


@numba.njit(nogil=True)
def _multiply_add(numbers, repeats):
    """Sixteen chains, so that none waits. Each feeds on itself, so no product can be hoisted."""
    four = vectors_at(numbers, 0, (0, 1, 2, 3), 0)
    a, b, c, d = add_outer(zero_tile(numbers), (1, 2, 3, 4), four)
    half = four[0] * 0.5
    for _ in range(repeats):
        a, b = _step(a, half, four), _step(b, half, four)
        c, d = _step(c, half, four), _step(d, half, four)
    return lanes(numbers), (totals(a), totals(b), totals(c), totals(d))


@numba.njit(nogil=True)
def _read(streams, passes):
    sums = zero_tile(streams)[0]
    for _ in range(passes):
        for c in range(0, streams.shape[1], lanes(streams)):
            x = vectors_at(streams, 0, (0, 1, 2, 3), c)
            sums = sums[0] + x[0], sums[1] + x[1], sums[2] + x[2], sums[3] + x[3]
    return totals(sums)


@numba.njit(forceinline=True)
def _step(row, factor, four):
    return (
        row[0] * factor + four[0],
        row[1] * factor + four[1],
        row[2] * factor + four[2],
        row[3] * factor + four[3],
    )
