"""Turn a row for each image into groups of images, and back."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.simd import (
    Vector,
    lanes,
    load,
    load_whole,
    prefetch,
    splat,
    store,
    store_whole,
)


@kernel
def to_groups(rows: ndarray, chosen: ndarray, groups: ndarray) -> None:
    """Fill the groups from the chosen rows, and the last one's gaps with zeros."""
    side, width = lanes(groups), groups.shape[1]
    square = np.empty((side, side), np.float32)
    for first in range(0, len(groups) * LINE, side):
        group, some = groups[first // LINE], chosen[first : first + side]
        for i in range(0, width, side):
            for b in range(len(some)):
                prefetch(rows, some[b], i + 4 * side)
                store_whole(square, b, 0, load(rows, some[b], i))
            for b in range(len(some), side):
                store_whole(square, b, 0, splat(square, 0))
            _transpose(square)
            for j in range(min(side, width - i)):
                store_whole(group, i + j, first % LINE, load_whole(square, j, 0))


@kernel
def from_groups(groups: ndarray, rows: ndarray) -> None:
    """Rows that are longer than an image may get zeros after it."""
    side, width = lanes(groups), groups.shape[1]
    square = np.empty((side, side), np.float32)
    for first in range(0, len(rows), side):
        group = groups[first // LINE]
        for i in range(0, width, side):
            for j in range(side):
                inside = i + j < width
                line = load_whole(group, i + j, first % LINE) if inside else splat(square, 0)
                store_whole(square, j, 0, line)
            _transpose(square)
            for b in range(min(side, len(rows) - first)):
                store(rows, first + b, i, load_whole(square, b, 0))


def _transposing(typing: Any, square: Any) -> Any:
    """Transpose a square of vectors in place, by zipping its halves together log2(side) times."""
    vector = Vector(square.dtype)
    side, half, index = vector.lanes, vector.lanes // 2, ir.IntType(32)
    zipped = [k // 2 + k % 2 * side for k in range(2 * side)]
    masks = [ir.Constant(ir.VectorType(index, side), m) for m in (zipped[:side], zipped[side:])]

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(square)(context, builder, arguments[0]).data
        start = builder.bitcast(data, context.get_value_type(vector).as_pointer())
        places = [builder.gep(start, [index(k)]) for k in range(side)]
        lines = [builder.load(place, align=1) for place in places]
        for _ in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for line, place in zip(lines, places, strict=True):
            builder.store(line, place, align=1)

    return types.void(square), build


_transpose: Any = intrinsic(_transposing)
