"""SGD on a convolution, alone or followed by 2 x 2 max pooling and ReLU.

With a vector of images, no channel is padded to a vector's length and no patch is copied. Weight k
of an output pixel reads row `origin + taps[k]`; `origins` has a row for each window of four pixels.
"""

from typing import Any

from numpy import ndarray

from fedsiege.image_fl.kernels.tiles import (
    LINE,
    TILE,
    add_outer,
    inlined,
    numbers_down,
    totals,
    vectors_at,
    zero_tile,
)
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import if_less, lanes, load_whole, splat, store_whole

_NOBODY = 4


@inlined
def _window_sums(
    x: ndarray, origins: ndarray, p: int, taps: ndarray, weights: ndarray, o: int, c: int
) -> Any:
    """The four pixels of window p, for each of four channels from o."""
    window, tile = (origins[p, 0], origins[p, 1], origins[p, 2], origins[p, 3]), zero_tile(x)
    for k in range(len(taps)):
        tile = add_outer(tile, numbers_down(weights, o, k), vectors_at(x, taps[k], window, c))
    return tile[0] + tile[1] + tile[2] + tile[3]


@kernel
def forward(
    inputs: ndarray, origins: ndarray, taps: ndarray, weights: ndarray, outputs: ndarray
) -> None:
    """Here a window is any four pixels in turn. `outputs` is groups x channels x pixels."""
    _, channels, pixels, _ = outputs.shape
    for g in range(len(inputs)):
        x, y = inputs[g], outputs[g].reshape(-1, LINE)
        for c in range(0, LINE, lanes(x)):
            for p in range(len(origins)):
                for o in range(0, channels, TILE):
                    sums = _window_sums(x, origins, p, taps, weights, o, c)
                    for i in range(TILE):
                        for q in range(4):
                            if o + i < channels and 4 * p + q < pixels:
                                store_whole(y, (o + i) * pixels + 4 * p + q, c, sums[4 * i + q])


@kernel
def forward_pooled(
    inputs: ndarray,
    origins: ndarray,
    taps: ndarray,
    weights: ndarray,
    outputs: ndarray,
    winners: ndarray,
) -> None:
    """Keep each window's largest pixel if it is positive, and which one it was in `winners`."""
    windows = len(origins)
    channels = outputs.shape[1] // windows
    for g in range(len(inputs)):
        x, y, won = inputs[g], outputs[g], winners[g]
        for c in range(0, LINE, lanes(x)):
            for p in range(windows):
                for o in range(0, channels, TILE):
                    sums = _window_sums(x, origins, p, taps, weights, o, c)
                    for i in range(min(TILE, channels - o)):
                        best, winner = splat(x, 0), splat(x, _NOBODY)
                        for q in range(4):
                            winner = if_less(best, sums[4 * i + q], q, winner)
                            best = if_less(sums[4 * i + q], best, best, sums[4 * i + q])
                        store_whole(y, (o + i) * windows + p, c, best)
                        store_whole(won, (o + i) * windows + p, c, winner)


@kernel
def unpool(pushes: ndarray, windows: int, winners: ndarray, spread: ndarray, pitch: int) -> None:
    """Hand each output's push to its winner, at row `o * pitch + pixel` of `spread`."""
    for o in range(len(pushes) // windows):
        for p in range(windows):
            for c in range(0, LINE, lanes(spread)):
                push = load_whole(pushes, o * windows + p, c)
                winner = load_whole(winners, o * windows + p, c)
                for q in range(4):
                    share = if_less((winner - q) * (winner - q), 0.5, push, 0)
                    store_whole(spread, o * pitch + 4 * p + q, c, share)


@kernel
def push_inputs(
    spread: ndarray, pitch: int, origins: ndarray, taps: ndarray, weights: ndarray, out: ndarray
) -> None:
    out[:] = 0
    transposed = weights.T
    for c in range(0, LINE, lanes(out)):
        for p in range(len(origins)):
            window = 4 * p, 4 * p + 1, 4 * p + 2, 4 * p + 3
            for k in range(0, len(taps), TILE):
                tile = zero_tile(out)
                for o in range(len(weights)):
                    pushes = vectors_at(spread, o * pitch, window, c)
                    tile = add_outer(tile, numbers_down(transposed, k, o), pushes)
                sums = tile[0] + tile[1] + tile[2] + tile[3]
                for i in range(TILE):
                    for q in range(4):
                        row = taps[k + i] + origins[p, q]
                        store_whole(out, row, c, load_whole(out, row, c) + sums[4 * i + q])


@kernel
def add_step(
    spread: ndarray, pitch: int, origins: ndarray, taps: ndarray, inputs: ndarray, out: ndarray
) -> None:
    """Add one group's share of the step to the weights in `out`."""
    pixels = origins.reshape(-1)
    for o in range(0, len(out), TILE):
        channels = o * pitch, (o + 1) * pitch, (o + 2) * pitch, (o + 3) * pitch
        for k in range(0, len(taps), TILE):
            tile, four = zero_tile(inputs), (taps[k], taps[k + 1], taps[k + 2], taps[k + 3])
            for c in range(0, LINE, lanes(inputs)):
                for p in range(len(pixels)):
                    pushes = vectors_at(spread, p, channels, c)
                    tile = add_outer(tile, pushes, vectors_at(inputs, pixels[p], four, c))
            sums = totals(tile[0]) + totals(tile[1]) + totals(tile[2]) + totals(tile[3])
            for i in range(TILE * TILE):
                out[o + i // TILE, k + i % TILE] += sums[i]
