"""Products with the centred rows' Gram matrix, from their distances or from the rows."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.fixed_width import with_width
from fedsiege.updates.backends.kernels.simd import (
    lanes,
    load,
    prefetch,
    splat,
    store,
    total,
)

_ROWS_AHEAD = 32


@kernel
def weighted_dot(a: ndarray, b: ndarray, sizes: ndarray) -> float:
    result = splat(a, 0)
    for i in range(0, len(a), lanes(a)):
        result += load(sizes, 0, i) * load(a, 0, i) * load(b, 0, i)
    return total(result)


@kernel
def blend(a: float, x: ndarray, b: float, y: ndarray) -> None:
    for i in range(len(x)):
        x[i] = a * x[i] + b * y[i]


@kernel
def gram_times(square: ndarray, sizes: ndarray, x: ndarray, out: ndarray) -> None:
    """The centred rows' Gram matrix, which is -1/2 the centred distances, times a centred x."""
    lines, step = len(x), lanes(square)
    weights, result = np.empty(lines, square.dtype), np.empty((1, lines), square.dtype)
    for j in range(lines):
        weights[j] = -0.5 * sizes[j] * x[j]
    for column in range(0, lines, 4 * step):
        a = b = c = d = splat(square, 0)
        for j in range(lines):
            a += weights[j] * load(square, j, column)
            b += weights[j] * load(square, j, column + step)
            c += weights[j] * load(square, j, column + 2 * step)
            d += weights[j] * load(square, j, column + 3 * step)
        for place, part in enumerate((a, b, c, d)):
            store(result, 0, column + place * step, part)
    for i in range(lines):
        out[i] = result[0, i]
    weighted = count = splat(out, 0)
    for i in range(0, lines, lanes(out)):
        weighted, count = weighted + load(sizes, 0, i) * load(out, 0, i), count + load(sizes, 0, i)
    out -= total(weighted) / total(count)


@kernel
def upload_gram_times(
    first: int,
    last: int,
    rows: tuple[ndarray, ndarray, ndarray, ndarray],
    tag: ndarray,
    weights: ndarray,
    out: ndarray,
) -> None:
    """out[client] += its rows' products with their groups' sums of weights[client] * row.

    Each group's rows are still in the cache when they are read the second time.
    """
    values, source, clients, offsets = rows
    values, step = with_width(values, tag), lanes(values)
    for group in range(first, last):
        start, stop = np.uint64(offsets[group]), np.uint64(offsets[group + 1])
        for left in range(0, values.shape[1], 2 * step):
            right = left + step
            low = high = splat(values, 0)
            for row in range(start, stop):
                stored, weight = source[row], weights[np.uint32(clients[row])]
                prefetch(values, stored + _ROWS_AHEAD, left)
                prefetch(values, stored + _ROWS_AHEAD, right)
                low += weight * load(values, stored, left)
                high += weight * load(values, stored, right)
            for row in range(start, stop):
                product = low * load(values, source[row], left)
                product += high * load(values, source[row], right)
                out[np.uint32(clients[row])] += total(product)
