"""The spectral filter, on the members' distances alone."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.blocks import (
    Distances,
    distinct_matrix,
    hand_out,
    line_sizes,
)
from fedsiege.updates.backends.kernels.spectral import blend, gram_times, weighted_dot

# A weight this small is rounding, and would still let a huge row through.
_NOTHING = 1e-6
# A row with no weight left may slow a pass by this factor at most.
_SLOWEST = 10
_MOST_STEPS, _TOLERANCE = 100, 1e-5


@kernel
def fill_top_squares(block: Distances, out: ndarray) -> None:
    for k in range(len(block.distinct)):
        if block.distinct[k] > 1:
            sizes = line_sizes(block, k).astype(np.float64)
            hand_out(block, k, _top_eigenvector(distinct_matrix(block, k), sizes) ** 2, out)


@kernel
def fill_filtered(block: Distances, floors: ndarray, out: ndarray) -> None:
    for k in range(len(block.distinct)):
        sizes = line_sizes(block, k).astype(np.float64)
        hand_out(
            block, k, _filtered(distinct_matrix(block, k), sizes, floors[block.first + k]), out
        )


@kernel
def _filtered(square: ndarray, sizes: ndarray, floor: float) -> ndarray:
    weights, best, least = np.ones(len(sizes)), np.ones(len(sizes)), np.inf
    while (weights * sizes).sum() > floor:
        variance, squares = _top_direction(square, weights * sizes)
        if variance < least:
            best[:], least = weights, variance
        if not variance > 0:
            break
        weights = lowered(weights, squares)
    return best


@kernel
def lowered(weights: ndarray, squares: ndarray) -> ndarray:
    """The weights after one pass, given the squared projections on the top direction."""
    largest = squares[squares <= _SLOWEST * squares[weights > 0].max()].max()
    left = weights * (1 - squares / largest)
    return np.where(left > _NOTHING, left, 0)


@kernel
def _among(square: ndarray, lines: ndarray) -> ndarray:
    out = np.empty((len(lines), len(lines)), square.dtype)
    for i in range(len(lines)):
        line = square[lines[i]]
        for j in range(len(lines)):
            out[i, j] = line[np.uint64(lines[j])]
    return out


@kernel
def _top_direction(square: ndarray, weights: ndarray) -> tuple[float, ndarray]:
    """The greatest variance in any direction, and the squared projections on it, up to a factor."""
    live, direction = np.flatnonzero(weights), np.zeros(len(square))
    if len(live) == 1:
        return 0.0, direction
    direction[live] = _top_eigenvector(_among(square, live), weights[live])
    projections = np.empty(len(square))
    gram_times(square, weights, direction, projections)
    return weighted_dot(direction, projections, weights) / weights.sum(), projections**2


@kernel
def _top_eigenvector(square: ndarray, weights: ndarray) -> ndarray:
    """Conjugate gradients on the Rayleigh quotient, from the row that adds the most variance.

    They are Polak and Ribiere's, which start afresh where Fletcher and Reeves's would stall.
    """
    image, turned, unit = np.empty(len(square)), np.empty(len(square)), np.zeros(len(square))
    gradient, direction = np.zeros(len(square)), np.zeros(len(square))
    gram_times(square, weights, np.ones(len(square)), image)
    start = (weights * (image.max() - image)).argmax()
    x = np.full(len(square), -weights[start] / weights.sum())
    x[start] += 1
    x /= np.sqrt(weighted_dot(x, x, weights))
    gram_times(square, weights, x, image)
    previous = np.inf
    for _ in range(_MOST_STEPS):
        value = weighted_dot(x, image, weights)
        overlap = weighted_dot(gradient, image, weights) - value * weighted_dot(
            gradient, x, weights
        )
        for i in range(len(x)):
            gradient[i] = image[i] - value * x[i]
        residual = weighted_dot(gradient, gradient, weights)
        if not residual > (_TOLERANCE * value) ** 2:
            break
        blend(max(residual - overlap, 0) / previous, direction, 1.0, gradient)
        blend(1.0, direction, -weighted_dot(direction, x, weights), x)
        length, previous = np.sqrt(weighted_dot(direction, direction, weights)), residual
        blend(0.0, unit, 1 / length, direction)
        gram_times(square, weights, unit, turned)
        slope, curve = (
            weighted_dot(unit, image, weights),
            value - weighted_dot(unit, turned, weights),
        )
        angle = np.arctan2(2 * slope, curve) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        blend(cos, direction, -sin * length, x)
        blend(cos, x, sin, unit)
        blend(cos, image, sin, turned)
    return x
