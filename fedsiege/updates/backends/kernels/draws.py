"""Random integers that are a function of a key and a position, so that threads share no state."""

import numpy as np
from numpy import ndarray, uint64

from fedsiege.updates.backends.kernels import kernel


@kernel
def random_below(key: uint64, stream: int, draw: int, bound: int) -> uint64:
    """SplitMix64 at that draw of that stream."""
    x = key + ((uint64(stream) << uint64(32)) + uint64(draw)) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return ((x >> uint64(32)) * uint64(bound)) >> uint64(32)


def draw_key(rng: np.random.Generator) -> uint64:
    return rng.integers(2**64, dtype=uint64)


@kernel
def draw_distinct(ends: ndarray, key: uint64, out: ndarray) -> None:
    """Fill each line with distinct items, of which item j has the odds `ends[j] - ends[j - 1]`."""
    count, owner = len(ends), np.full(len(ends), -1, np.int32)
    # Where each of `count` equal stretches begins, which leaves a search a step or two.
    guide, item = np.empty(count, np.int32), 0
    for stretch in range(count):
        while ends[item] <= stretch / count:
            item += 1
        guide[stretch] = item
    for line in range(len(out)):
        filled, draw = 0, np.int64(0)
        while filled < out.shape[1]:
            stretch = random_below(key, line, draw, count)
            point = (stretch + random_below(key, line, draw + 1, 1 << 24) / (1 << 24)) / count
            item, draw = guide[stretch], draw + 2
            while item < count - 1 and ends[item] <= point:
                item += 1
            out[line, filled] = item
            filled += owner[item] != line
            owner[item] = line
