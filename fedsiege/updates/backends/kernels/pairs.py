"""Pairwise squared distances, from differences: a Gram matrix cancels for rows far from zero."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.order import new_tile, window_mean
from fedsiege.updates.backends.kernels.simd import (
    if_less,
    lanes,
    load,
    load_whole,
    prefetch,
    splat,
    store,
)

COLUMNS = 128
"""Coordinates per pass, so that the part of the tile in use stays in the first-level cache."""
CEILING = 1e30
"""Squared distances stop here, so that sums of them stay finite in float32."""
_STRIP = 192


@kernel
def _transpose(
    values: ndarray, rows: ndarray, scales: ndarray, left: int, width: int, tile: ndarray
) -> None:
    """Lay rows out in panels two vectors wide: tile[panel * width + coordinate, row in panel].

    Lanes past the last row keep what they held, and nobody reads the distances from those.
    """
    across = tile.shape[1]
    for i in range(len(rows)):
        base, place = np.uint64(i // across * width), np.uint64(i % across)
        stored = rows[i]
        for column in range(left + width, min(left + 2 * width, values.shape[1]), 16):
            prefetch(values, stored, column)
        row = values[stored, left : left + width]
        if len(scales):
            for k in range(np.uint64(width)):
                tile[base + k, place] = row[k] * scales[stored]
        else:
            for k in range(np.uint64(width)):
                tile[base + k, place] = row[k]


@kernel
def _add_distances(
    tile: ndarray, count: int, width: int, first: int, last: int, upper: bool, out: ndarray
) -> None:
    """out[i - first] += distances from row i to all rows (or at least to the later ones)."""
    step = lanes(tile)
    for j in range(0, count, 2 * step):
        panel = j // (2 * step) * width
        for i in range(first // 4 * 4, min(last, j + 2 * step) if upper else last, 4):
            own, at = np.uint64(i // (2 * step) * width), np.uint64(i % (2 * step))
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(tile, 0)
            for k in range(width):
                x, y = load_whole(tile, panel + k, 0), load_whole(tile, panel + k, step)
                line = own + np.uint64(k)
                a, b = tile[line, at], tile[line, at + np.uint64(1)]
                c, d = tile[line, at + np.uint64(2)], tile[line, at + np.uint64(3)]
                a0, a1 = a0 + (x - a) * (x - a), a1 + (y - a) * (y - a)
                b0, b1 = b0 + (x - b) * (x - b), b1 + (y - b) * (y - b)
                c0, c1 = c0 + (x - c) * (x - c), c1 + (y - c) * (y - c)
                d0, d1 = d0 + (x - d) * (x - d), d1 + (y - d) * (y - d)
            for row, low, high in ((i, a0, a1), (i + 1, b0, b1), (i + 2, c0, c1), (i + 3, d0, d1)):
                if first <= row < last:
                    low += load(out, row - first, j)
                    high += load(out, row - first, j + step)
                    store(out, row - first, j, if_less(low, CEILING, low, CEILING))
                    store(out, row - first, j + step, if_less(high, CEILING, high, CEILING))


@kernel
def add_distances(
    values: ndarray,
    rows: ndarray,
    scales: ndarray,
    left: int,
    right: int,
    first: int,
    last: int,
    upper: bool,
    out: ndarray,
) -> None:
    """Add to `out` the squared distances of rows[first:last] to `rows`, over some columns.

    `scales`, if any, multiply the stored rows. With `upper`, only i <= j is sure to be filled.
    """
    panels = len(rows) // (2 * lanes(values)) + 1
    tile = new_tile(values, panels * min(COLUMNS, right - left), np.int64(2))
    tile[:] = 0
    for start in range(left, right, COLUMNS):
        width = min(COLUMNS, right - start)
        _transpose(values, rows, scales, start, width, tile)
        _add_distances(tile, len(rows), width, first, last, upper, out)


@kernel
def halve_to_cosine(matrix: ndarray, rows: ndarray, scales: ndarray) -> None:
    """Turn squared distances between unit rows into 1 - cos. A zero row has cos 0 with others."""
    for i in range(len(rows)):
        for j in range(0, len(rows), lanes(matrix)):
            store(matrix, i, j, 0.5 * load(matrix, i, j))
    for i in range(len(rows)):
        if scales[rows[i]] == 0:
            for j in range(len(rows)):
                matrix[i, j] = matrix[j, i] = scales[rows[j]] != 0


@kernel
def group_distances(
    values: ndarray,
    stored: ndarray,
    offsets: ndarray,
    distinct: ndarray,
    scales: ndarray,
    starts: ndarray,
    out: ndarray,
) -> None:
    """The full matrix of each group's distinct rows, one after another in the zeroed `out`."""
    zero = np.int64(0)
    for k in range(len(distinct)):
        count = distinct[k]
        rows = stored[offsets[k] : offsets[k] + count]
        matrix = out[starts[k] : starts[k + 1]].reshape((count, count))
        add_distances(values, rows, scales, zero, values.shape[1], zero, count, count < 0, matrix)
        if len(scales):
            halve_to_cosine(matrix, rows, scales)


@kernel
def shared_products(
    first: int,
    last: int,
    values: ndarray,
    source: ndarray,
    offsets: ndarray,
    members: ndarray,
    squares: ndarray,
    out: ndarray,
) -> None:
    """out[a, b] += 2 <row of a, row of b> over all groups, for first <= a < last and a < b."""
    zero, group, groups = np.int64(0), 0, len(offsets) - 1
    width, across, largest = values.shape[1], 2 * lanes(values), 0
    for each in range(groups):
        largest = max(largest, offsets[each + 1] - offsets[each])
    # Most groups are tiny, and would spend their time on getting scratch space of their own.
    panels, unscaled, sums = largest // across + 1, np.empty(0), np.empty(largest)
    tile = new_tile(values, panels * min(COLUMNS, width), np.int64(2))
    space = new_tile(values, panels * min(_STRIP, largest), np.int64(2)).reshape(-1)
    tile[:] = 0
    while group < groups:
        start, stop = offsets[group], offsets[group + 1]
        senders, later = members[start:stop], group + 1
        # Groups with the same senders, such as the lines of shared weights, add up before they
        # are handed out to the pairs, which costs as much as finding them.
        while later < groups and _same(senders, members[offsets[later] : offsets[later + 1]]):
            later += 1
        end = min(int(np.searchsorted(senders, last)), len(senders) - 1)
        for top in range(np.searchsorted(senders, first), end, _STRIP):
            height, others = min(_STRIP, end - top), senders[top:]
            count, padded = len(others), -(-len(others) // across) * across
            block, lengths = space[: height * padded].reshape((height, padded)), sums[:count]
            block[:], lengths[:] = 0, 0
            for each in range(group, later):
                span = slice(offsets[each] + top, offsets[each + 1])
                for left in range(0, width, COLUMNS):
                    columns = min(COLUMNS, width - left)
                    _transpose(values, source[span], unscaled, left, columns, tile)
                    _add_distances(tile, count, columns, zero, height, end > 0, block)
                lengths += squares[span]
            for i in range(height):
                target, own, distances = out[others[i]], lengths[i], block[i]
                for j in range(np.uint64(i + 1), np.uint64(len(others))):
                    target[np.uint32(others[j])] += own + lengths[j] - distances[j]
        group = later


@kernel
def _same(first: ndarray, second: ndarray) -> bool:
    same = len(first) == len(second)
    for k in range(len(first) if same else 0):
        same &= first[k] == second[k]
    return same


@kernel
def nearest_means(
    distances: ndarray,
    starts: ndarray,
    distinct: ndarray,
    offsets: ndarray,
    slots: ndarray,
    copied: ndarray,
    neighbours: ndarray,
    out: ndarray,
) -> None:
    """out[row] = the mean distance from each row to its group's `neighbours` nearest others."""
    largest = 0
    for k in range(len(distinct)):
        largest = max(largest, offsets[k + 1] - offsets[k])
    tile, means = new_tile(distances, largest, np.int64(2)), np.empty(largest, distances.dtype)
    zero, itself = np.int64(0), np.int64(1)
    for k in range(len(distinct)):
        count, rows = distinct[k], slots[offsets[k] : offsets[k + 1]]
        if neighbours[k] > 0:
            # The matrix is symmetric, so sorting its columns sorts every row's distances at once.
            matrix = distances[starts[k] : starts[k + 1]].reshape((count, count))
            line = means[:count].reshape((1, count))
            window_mean(
                matrix, rows, copied[k], zero, count, itself, neighbours[k], tile, line, zero
            )
            for i in range(len(rows)):
                out[offsets[k] + i] = means[rows[i]]


@kernel
def distances_from_products(
    first: int, last: int, products: ndarray, squares: ndarray, out: ndarray
) -> None:
    """Finish `shared_products`: out[a, b] = |a|^2 + |b|^2 - 2 <a, b> for a < b, and its mirror."""
    count, side = len(squares), 16
    for top in range(first, last, side):
        bottom = min(top + side, last)
        for a in range(top, bottom):
            own, line, into = squares[a], products[a], out[a]
            into[a] = 0
            for b in range(np.uint64(a + 1), np.uint64(count)):
                # Past the ceiling, the rows' own distances were cut short and cannot be used.
                far = max(own, squares[b]) > CEILING / 4
                into[b] = CEILING if far else max(own + squares[b] - line[b], 0.0)
        for b in range(top + 1, count):
            for a in range(np.uint64(top), np.uint64(min(bottom, b))):
                out[np.uint64(b), a] = out[a, np.uint64(b)]
