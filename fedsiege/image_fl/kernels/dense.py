"""SGD on fully connected layers with ReLU between them. A row of activations is one image's.

A row of `layout` gives a level of activations: its width, its padded width, where it starts in
`values` and `pushes`, and where the layer that reads it starts in `weights`.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from fedsiege.image_fl.kernels.tiles import (
    KEPT,
    TILE,
    add_outer,
    add_scaled,
    inlined,
    numbers_down,
    totals,
    vectors_at,
    zero_tile,
)
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import (
    if_less,
    lanes,
    load,
    load_whole,
    prefetch,
    splat,
    store_whole,
)

_NEXT = 0, 1, 2, 3
_KEPT_NEXT = 0, 1, 2 % KEPT, 3 % KEPT


@kernel
def forward(
    inputs: ndarray, batch: ndarray, layout: ndarray, weights: ndarray, values: ndarray
) -> ndarray:
    """The last level's activations for these rows of `inputs`, with their padding."""
    depth, x = len(layout) - 2, _level(values, layout, 0)
    _gather(inputs, batch, x)
    for k in range(depth):
        for b in range(len(batch)):
            x[b, layout[k, 0]] = 1
        y = _level(values, layout, k + 1)
        products(x, len(batch), _layer(weights, layout, k), y)
        if k + 1 < depth:
            keep_where_positive(y, y, len(batch))
        x = y
    return x


@kernel
def descend(
    inputs: ndarray,
    labels: ndarray,
    samples: ndarray,
    bounds: ndarray,
    rate: float,
    layout: ndarray,
    weights: ndarray,
    values: ndarray,
    pushes: ndarray,
    lowest_push: int,
) -> None:
    """Take a step on each batch `samples[bounds[s]:bounds[s + 1]]` of rows of `inputs`.

    Pushes are worked out down to the level `lowest_push`, where 0 is the inputs.
    """
    depth = len(layout) - 2
    for s in range(len(bounds) - 1):
        batch = samples[bounds[s] : bounds[s + 1]]
        count = len(batch)
        logits = forward(inputs, batch, layout, weights, values)
        above = _level(pushes, layout, depth)
        for b in range(count):
            _push_logits(logits[b, : layout[depth, 0]], labels[batch[b]], rate / count, above[b])
        for k in range(depth - 1, -1, -1):
            x, layer = _level(values, layout, k), _layer(weights, layout, k)
            below, rows = _level(pushes, layout, k), -(-count // TILE) * TILE
            if k >= lowest_push:
                below[:rows] = 0
                add_product(above[:rows, : len(layer)], layer, below)
                if k:
                    keep_where_positive(x, below, count)
                for b in range(count):
                    below[b, layout[k, 0]] = 0
            add_product(above[:count, : len(layer)].T, x, layer)
            above = below


@inlined
def _level(space: ndarray, layout: ndarray, k: int) -> ndarray:
    return space[layout[k, 2] : layout[k + 1, 2]].reshape(-1, layout[k, 1])


@inlined
def _layer(weights: ndarray, layout: ndarray, k: int) -> ndarray:
    return weights[layout[k, 3] : layout[k + 1, 3]].reshape(-1, layout[k, 1])


@kernel
def _gather(inputs: ndarray, batch: ndarray, out: ndarray) -> None:
    for b in range(len(batch)):
        row, soon = batch[b], batch[min(b + 2, len(batch) - 1)]
        for c in range(0, inputs.shape[1], lanes(out)):
            prefetch(inputs, soon, c)
            store_whole(out, b, c, load(inputs, row, c))


@kernel
def keep_where_positive(signs: ndarray, numbers: ndarray, rows: int) -> None:
    for b in range(rows):
        for c in range(0, signs.shape[1], lanes(signs)):
            # A product, so that NaN survives as it does in torch.
            positive = if_less(splat(signs, 0), load_whole(signs, b, c), 1, 0)
            store_whole(numbers, b, c, load_whole(numbers, b, c) * positive)


@kernel
def _push_logits(logits: ndarray, label: int, scale: float, out: ndarray) -> None:
    top, mass = logits[0], np.float32(0)
    for c in range(len(logits)):
        top = logits[c] if logits[c] > top else top
    for c in range(len(logits)):
        # Smaller shares move no weight, and their products would be slow subnormal numbers.
        out[c] = 0 if logits[c] - top < -40 else np.exp(logits[c] - top)
        mass += out[c]
    for c in range(len(logits)):
        out[c] = scale * ((c == label) - out[c] / mass)


@kernel
def products(inputs: ndarray, rows: int, weights: ndarray, out: ndarray) -> None:
    """`out = inputs @ weights.T`."""
    for o in range(0, len(weights), TILE):
        for b in range(0, -(-rows // TILE) * TILE, KEPT):
            tile = zero_tile(out)
            for c in range(0, inputs.shape[1], lanes(out)):
                x, w = vectors_at(inputs, b, _KEPT_NEXT, c), vectors_at(weights, o, _NEXT, c)
                tile = add_outer(tile, x, w)
            _put_totals(out, b, o, tile[0])
            _put_totals(out, b + 1, o, tile[1])
            if KEPT == TILE:
                _put_totals(out, b + 2, o, tile[2])
                _put_totals(out, b + 3, o, tile[3])


@kernel
def add_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """`out += left @ right`, where `left` may be any view."""
    step, width = lanes(out), out.shape[1]
    wide = width - width % (KEPT * step)
    for c in range(0, wide, KEPT * step):
        for r in range(0, len(left), TILE):
            for i in range(TILE * KEPT):
                prefetch(out, r + TILE + i // KEPT, c + i % KEPT * step)
            tile = zero_tile(out)
            for k in range(left.shape[1]):
                tile = add_outer(tile, numbers_down(left, r, k), _vectors_along(right, k, c))
            _add_along(out, r, c, tile[0])
            _add_along(out, r + 1, c, tile[1])
            _add_along(out, r + 2, c, tile[2])
            _add_along(out, r + 3, c, tile[3])
    for c in range(wide, width, step):
        for r in range(0, len(left), TILE):
            column = zero_tile(out)[0]
            for k in range(left.shape[1]):
                column = add_scaled(column, load_whole(right, k, c), numbers_down(left, r, k))
            for i in range(TILE):
                store_whole(out, r + i, c, load_whole(out, r + i, c) + column[i])


@inlined
def _put_totals(out: ndarray, row: int, c: int, four: Any) -> None:
    out[row, c], out[row, c + 1], out[row, c + 2], out[row, c + 3] = totals(four)


@inlined
def _vectors_along(matrix: ndarray, row: int, column: int) -> Any:
    step = lanes(matrix)
    return (
        load_whole(matrix, row, column),
        load_whole(matrix, row, column + step),
        load_whole(matrix, row, column + _KEPT_NEXT[2] * step),
        load_whole(matrix, row, column + _KEPT_NEXT[3] * step),
    )


@inlined
def _add_along(matrix: ndarray, row: int, column: int, four: Any) -> None:
    for j in range(KEPT):
        at = column + j * lanes(matrix)
        store_whole(matrix, row, at, load_whole(matrix, row, at) + four[j])
