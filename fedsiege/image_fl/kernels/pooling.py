"""Pool each channel. Window p covers the pixels `pixels[bounds[p]:bounds[p + 1]]`.

Here activations are (group, channel) x pixels x images.
"""

import numpy as np
from numpy import ndarray

from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import if_less, lanes, load_whole, splat, store_whole


@kernel
def maxima(inputs: ndarray, bounds: ndarray, pixels: ndarray, outputs: ndarray) -> None:
    for plane in range(len(inputs)):
        x, y = inputs[plane], outputs[plane]
        for c in range(0, LINE, lanes(x)):
            for p in range(len(y)):
                best = splat(x, -np.inf)
                for k in range(bounds[p], bounds[p + 1]):
                    value = load_whole(x, pixels[k], c)
                    # NaN wins and then stays, as it does in torch.
                    larger = if_less(value, best, best, value)
                    best = if_less(best, np.inf, larger, best)
                store_whole(y, p, c, best)


@kernel
def push_maxima(
    inputs: ndarray,
    bounds: ndarray,
    pixels: ndarray,
    outputs: ndarray,
    pushes: ndarray,
    input_pushes: ndarray,
) -> None:
    """The first of a window's largest pixels gets its push."""
    for plane in range(len(inputs)):
        x, y, above, below = inputs[plane], outputs[plane], pushes[plane], input_pushes[plane]
        below[:] = 0
        for c in range(0, LINE, lanes(x)):
            for p in range(len(y)):
                best, left = load_whole(y, p, c), load_whole(above, p, c)
                for k in range(bounds[p], bounds[p + 1]):
                    value, had = load_whole(x, pixels[k], c), load_whole(below, pixels[k], c)
                    store_whole(below, pixels[k], c, had + if_less(value, best, 0, left))
                    left = if_less(value, best, left, 0)


@kernel
def means(
    inputs: ndarray, bounds: ndarray, pixels: ndarray, shares: ndarray, outputs: ndarray
) -> None:
    for plane in range(len(inputs)):
        x, y = inputs[plane], outputs[plane]
        for c in range(0, LINE, lanes(x)):
            for p in range(len(y)):
                mass = splat(x, 0)
                for k in range(bounds[p], bounds[p + 1]):
                    mass += load_whole(x, pixels[k], c)
                store_whole(y, p, c, mass * shares[p])


@kernel
def push_means(
    pushes: ndarray, bounds: ndarray, pixels: ndarray, shares: ndarray, input_pushes: ndarray
) -> None:
    for plane in range(len(pushes)):
        above, below = pushes[plane], input_pushes[plane]
        below[:] = 0
        for c in range(0, LINE, lanes(above)):
            for p in range(len(above)):
                share = load_whole(above, p, c) * shares[p]
                for k in range(bounds[p], bounds[p + 1]):
                    store_whole(below, pixels[k], c, load_whole(below, pixels[k], c) + share)
