"""Four by four vectors that stay in registers, as a tuple of four rows."""

from typing import Any

import numba
from numpy import ndarray

from fedsiege.updates.backends.kernels.simd import REGISTERS, load_whole, splat, total

TILE = 4
KEPT = TILE if REGISTERS > TILE * TILE else TILE // 2
"""A side of a tile that fits the registers. The compiler drops the sums that nobody reads."""
LINE = 16
"""Rows of scratch space are a multiple of this many numbers, so they hold whole vectors."""

inlined = numba.njit(forceinline=True, error_model="numpy")


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@inlined
def zero_tile(like: ndarray) -> Any:
    zero = splat(like, 0)
    row = zero, zero, zero, zero
    return row, row, row, row


@inlined
def add_scaled(row: Any, factor: Any, four: Any) -> Any:
    return (
        row[0] + four[0] * factor,
        row[1] + four[1] * factor,
        row[2] + four[2] * factor,
        row[3] + four[3] * factor,
    )


@inlined
def add_outer(tile: Any, factors: Any, four: Any) -> Any:
    """`tile[i][j] + factors[i] * four[j]`. The factors are numbers or vectors."""
    return (
        add_scaled(tile[0], factors[0], four),
        add_scaled(tile[1], factors[1], four),
        add_scaled(tile[2], factors[2], four),
        add_scaled(tile[3], factors[3], four),
    )


@inlined
def numbers_down(matrix: ndarray, row: int, column: int) -> Any:
    r, c = numba.uintp(row), numba.uintp(column)
    return matrix[r, c], matrix[r + _1, c], matrix[r + _2, c], matrix[r + _3, c]


@inlined
def vectors_at(matrix: ndarray, row: int, offsets: Any, column: int) -> Any:
    """A vector from each of the rows `row + offsets[i]`."""
    return (
        load_whole(matrix, row + offsets[0], column),
        load_whole(matrix, row + offsets[1], column),
        load_whole(matrix, row + offsets[2], column),
        load_whole(matrix, row + offsets[3], column),
    )


@inlined
def totals(row: Any) -> Any:
    return total(row[0]), total(row[1]), total(row[2]), total(row[3])


# Unsigned indices spare the check for negative ones.
_1, _2, _3 = map(numba.uintp, (1, 2, 3))
