"""Batch, group, instance and layer norm, which differ only in what they average over.

Activations are groups x sets x runs x rows x images. Each set has its own mean and deviation:
for each image, or `across` all of them. Each run has a gain in `affine[0]` and a shift in
`affine[1]`. `means` and `scales` are sets x images, and a gap's scale is 0.
"""

import numpy as np
from numpy import float32, ndarray

from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import lanes, load_whole, splat, store_whole, total


@kernel
def forward(
    inputs: ndarray,
    images: int,
    across: bool,
    epsilon: float,
    affine: ndarray,
    means: ndarray,
    scales: ndarray,
    outputs: ndarray,
) -> None:
    groups, sets, runs, rows, _ = inputs.shape
    step = lanes(inputs)
    for s in range(sets):
        for b in range(0, groups * LINE, step):
            x, mass = inputs[b // LINE, s].reshape(-1, LINE), splat(inputs, 0)
            for r in range(runs * rows):
                mass += load_whole(x, r, b % LINE)
            store_whole(means, s, b, mass)
        _average(means, s, images, runs * rows, across)
        for b in range(0, groups * LINE, step):
            x, mass = inputs[b // LINE, s].reshape(-1, LINE), splat(inputs, 0)
            mean = load_whole(means, s, b)
            for r in range(runs * rows):
                centred = load_whole(x, r, b % LINE) - mean
                mass += centred * centred
            store_whole(scales, s, b, mass)
        _average(scales, s, images, runs * rows, across)
        for b in range(images):
            scales[s, b] = float32(1) / np.sqrt(scales[s, b] + float32(epsilon))
        for b in range(0, groups * LINE, step):
            mean, scale = load_whole(means, s, b), load_whole(scales, s, b)
            for run in range(runs):
                x, y, k = inputs[b // LINE, s, run], outputs[b // LINE, s, run], s * runs + run
                gain, shift = scale * affine[0, k], affine[1, k]
                for r in range(rows):
                    store_whole(y, r, b % LINE, (load_whole(x, r, b % LINE) - mean) * gain + shift)


@kernel
def backward(
    inputs: ndarray,
    images: int,
    across: bool,
    affine: ndarray,
    means: ndarray,
    scales: ndarray,
    pushes: ndarray,
    steps: ndarray,
    input_pushes: ndarray,
) -> None:
    """Put the steps of the gains and shifts in `steps`. `input_pushes` may be `pushes`."""
    groups, sets, runs, rows, _ = inputs.shape
    step, sums = lanes(inputs), np.empty((2, groups * LINE), float32)
    steps[:] = 0
    for s in range(sets):
        for b in range(0, groups * LINE, step):
            mean, scale = load_whole(means, s, b), load_whole(scales, s, b)
            level = slope = splat(inputs, 0)
            for run in range(runs):
                x, above, k = inputs[b // LINE, s, run], pushes[b // LINE, s, run], s * runs + run
                plain = weighted = splat(inputs, 0)
                for r in range(rows):
                    push = load_whole(above, r, b % LINE)
                    plain += push
                    weighted += push * (load_whole(x, r, b % LINE) - mean)
                weighted *= scale
                steps[0, k] += total(weighted)
                steps[1, k] += total(plain)
                level += plain * affine[0, k]
                slope += weighted * affine[0, k]
            store_whole(sums, 0, b, level)
            store_whole(sums, 1, b, slope)
        for line in range(2):
            _average(sums, line, images, runs * rows, across)
        for b in range(0, groups * LINE, step):
            mean, scale = load_whole(means, s, b), load_whole(scales, s, b)
            level, slope = load_whole(sums, 0, b), load_whole(sums, 1, b) * scale
            for run in range(runs):
                x, above = inputs[b // LINE, s, run], pushes[b // LINE, s, run]
                below, gain = input_pushes[b // LINE, s, run], affine[0, s * runs + run]
                for r in range(rows):
                    trend = level + (load_whole(x, r, b % LINE) - mean) * slope
                    push = load_whole(above, r, b % LINE) * gain
                    store_whole(below, r, b % LINE, (push - trend) * scale)


@kernel
def _average(sums: ndarray, line: int, images: int, rows: int, across: bool) -> None:
    """Turn each image's sum over `rows` into a mean, and each gap's into 0."""
    own = sums[line]
    own[images:] = 0
    share, mass = float32(1 / rows), splat(sums, 0)
    for b in range(0, images, lanes(sums)):
        mean = load_whole(sums, line, b) * share
        store_whole(sums, line, b, mean)
        mass += mean
    if across:
        own[:images] = total(mass) / float32(images)
