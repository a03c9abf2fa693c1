"""Dropout whose mask is a hash of each place, so the backward pass can draw it again."""

import numpy as np
from numpy import float32, ndarray, uint32

from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.draws import random_below
from fedsiege.updates.backends.kernels.simd import lanes, load_whole, store_whole


@kernel
def drop(numbers: ndarray, seed: int, layer: int, share: float) -> None:
    """Zero this share of a flat array, and scale the rest up to keep its mean."""
    key = uint32(random_below(np.uint64(seed), layer, 0, 2**32))
    least, factor = uint32(share * 2**32), float32(1 / (1 - share))
    for i in range(len(numbers)):
        # Each step is cut to 32 bits, so that a vector holds as many hashes as numbers.
        bits = uint32(uint32(i) * uint32(0x9E3779B9) + key)
        bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x7FEB352D))
        bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B))
        numbers[i] *= factor if bits >= least else float32(0)


@kernel
def scale_planes(planes: ndarray, factors: ndarray) -> None:
    """Multiply every pixel of plane k by the line `factors[k]`."""
    for k in range(len(planes)):
        plane = planes[k]
        for c in range(0, LINE, lanes(plane)):
            factor = load_whole(factors, k, c)
            for p in range(len(plane)):
                store_whole(plane, p, c, load_whole(plane, p, c) * factor)
