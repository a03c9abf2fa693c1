"""What each member's nearest others say of it."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.blocks import (
    Distances,
    distinct_matrix,
    hand_out,
    line_sizes,
)
from fedsiege.updates.backends.kernels.order import (
    new_tile,
    window_mean,
)
from fedsiege.updates.backends.kernels.pairs import CEILING
from fedsiege.updates.backends.kernels.simd import (
    lanes,
    load,
    splat,
    total,
)


@kernel
def fill_nearest(block: Distances, out: ndarray) -> None:
    for k in range(len(block.distinct)):
        square, copies = distinct_matrix(block, k), line_sizes(block, k)
        nearest = np.empty(len(square), square.dtype)
        for i in range(len(square)):
            nearest[i] = np.inf if copies[i] == 1 and len(square) > 1 else 0
        for i in range(len(square)):
            line, own = square[i], nearest[i]
            for j in range(len(square)):
                nearest[j] = line[j] if line[j] < nearest[j] else nearest[j]
            nearest[i] = own
        hand_out(block, k, nearest, out)


@kernel
def law_of_cosines(block: Distances, norms: ndarray, out: ndarray) -> None:
    """|a - b|^2 = (|a| - |b|)^2 + 2 |a| |b| (1 - cos), in which nothing cancels."""
    for k in range(len(block.distinct)):
        square = distinct_matrix(block, k)
        target = out[block.starts[k] : block.starts[k + 1]].reshape(square.shape)
        lengths = np.empty(len(square))
        for member in range(block.offsets[k], block.offsets[k + 1]):
            lengths[block.slots[member]] = norms[member]
        for i in range(len(square)):
            own, cosines, line = lengths[i], square[i], target[i]
            for j in range(len(square)):
                gap = own - lengths[j]
                distance = gap * gap + 2 * own * lengths[j] * cosines[j]
                line[j] = distance if distance < CEILING else CEILING


@kernel
def fill_pardoned(block: Distances, out: ndarray) -> None:
    """Each member's greatest cosine with another, pardoned where the other's is greater."""
    for k in range(len(block.distinct)):
        square, sizes = distinct_matrix(block, k), line_sizes(block, k)
        lines = len(square)
        greatest, pardoned = np.zeros(lines), np.zeros(lines)
        for j in range(lines):
            square[j, j], distances = sizes[j] == 1, square[j]
            for i in range(lines):
                cosine = 1.0 - distances[i]
                greatest[i] = cosine if cosine > greatest[i] else greatest[i]
        for j in range(lines):
            distances, inverse = square[j], 1 / max(greatest[j], 1e-300)
            for i in range(lines):
                pardon = greatest[i] * inverse
                cosine = (1.0 - distances[i]) * (pardon if pardon < 1 else 1.0)
                pardoned[i] = cosine if cosine > pardoned[i] else pardoned[i]
        hand_out(block, k, pardoned, out)


@kernel
def weigh_nearest(block: Distances, counts: ndarray) -> None:
    """Overwrite [j, i] with the weight of line j in the mean of those nearest to line i."""
    zero, one = np.int64(0), np.int64(1)
    for k in range(len(block.distinct)):
        square, sizes = distinct_matrix(block, k), line_sizes(block, k)
        slots, lines = block.slots[block.offsets[k] : block.offsets[k + 1]], len(square)
        if lines == 0:
            continue
        count, limits = counts[block.first + k], np.empty((1, lines), square.dtype)
        tile, copied = new_tile(block.values, len(slots), np.int64(2)), block.commonest[k]
        window_mean(square, slots, copied, zero, lines, count - 1, one, tile, limits, zero)
        # All that is nearer than the limit counts, then ties in order until there are enough.
        limit, missing = limits[0], np.full(lines, count, square.dtype)
        for j in range(lines):
            distances, size = square[j], sizes[j]
            for i in range(lines):
                missing[i] -= size * (distances[i] < limit[i])
        for j in range(lines):
            distances, size = square[j], sizes[j]
            for i in range(lines):
                tied = (size if size < missing[i] else missing[i]) * (distances[i] == limit[i])
                missing[i] -= tied
                distances[i] = (size * (distances[i] < limit[i]) + tied) * (1 / count)


@kernel
def total_weights(block: Distances, out: ndarray) -> None:
    """Each member's weight in all the mixed rows of its group together."""
    for k in range(len(block.distinct)):
        square, sizes = distinct_matrix(block, k), line_sizes(block, k)
        totals = np.empty(len(sizes))
        for j in range(len(sizes)):
            running = splat(square, 0)
            for i in range(0, len(sizes), lanes(square)):
                running += load(square, j, i) * load(sizes, 0, i)
            totals[j] = total(running) / sizes[j]
        hand_out(block, k, totals, out)
