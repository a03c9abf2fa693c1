"""Mean shift on three shares per member."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.order import (
    kth_smallest,
)

_MOST_SHIFTS = 100
# The shares are fractions with one denominator, so ties are common. Rounding must not decide.
_SLACK = 1e-9
# Past this many distinct points, only a few of them measure the bandwidth and seed the search.
_MOST_POINTS, _PROBES = 1024, 128


@kernel
def mark_densest(first: int, last: int, shares: ndarray, offsets: ndarray, out: ndarray) -> None:
    for group in range(first, last):
        start, stop = offsets[group], offsets[group + 1]
        if start < stop:
            points, sizes, slots = _distinct_points(shares, start, stop)
            gaps = np.empty(len(sizes))
            probes, counts = _probes(points, sizes, slots)
            reach = _bandwidth(points, probes, counts, slots, gaps) ** 2 + _SLACK
            _gaps_from(points, _densest_mode(points, probes, sizes, reach, gaps), gaps)
            for i in range(stop - start):
                out[start + i] = gaps[slots[i]] <= reach


@kernel
def _distinct_points(shares: ndarray, start: int, stop: int) -> tuple[ndarray, ndarray, ndarray]:
    """A group's distinct shares, each kind against its largest; their counts; whose is which."""
    points, sizes = np.empty((3, stop - start)), np.zeros(stop - start)
    slots, count = np.empty(stop - start, np.int64), 0
    # A hash table of slots, never more than half full.
    table = np.full(2 * (stop - start), -1, np.int32)
    for i in range(start, stop):
        cell = np.int64(shares[0, i] * 982_451_653 + shares[1, i] * 472_882_027) % len(table)
        slot = count
        while table[cell] >= 0:
            if points[0, table[cell]] == shares[0, i] and points[1, table[cell]] == shares[1, i]:
                slot = table[cell]
                break
            cell = (cell + 1) % len(table)
        table[cell] = slot
        for kind in range(3):
            points[kind, slot] = shares[kind, i]
        slots[i - start], count = slot, max(count, slot + 1)
        sizes[slot] += 1
    for kind in range(3):
        largest = _SLACK
        for j in range(count):
            largest = max(largest, points[kind, j])
        for j in range(count):
            points[kind, j] /= largest
    return points, sizes[:count], slots


@kernel
def _probes(points: ndarray, sizes: ndarray, slots: ndarray) -> tuple[ndarray, ndarray]:
    """The points that stand for the group, and for how many members each does."""
    if len(sizes) <= _MOST_POINTS:
        return np.arange(len(sizes)), sizes
    # Evenly spaced in sorted order, so that the clients' order cannot matter. No `np.argsort`:
    # numba can give it the same symbol as a cached `np.sort`, which then stops sorting.
    keys, probes = points[0] + _SLACK * points[1], np.zeros(_PROBES, np.int64)
    of_members = keys[slots]
    for k in range(_PROBES):
        key = kth_smallest(of_members, (2 * k + 1) * len(slots) // (2 * _PROBES))
        while keys[probes[k]] != key:
            probes[k] += 1
    return probes, np.full(_PROBES, len(slots) / _PROBES)


@kernel
def _gaps_from(points: ndarray, at: tuple[float, float, float], gaps: ndarray) -> None:
    for j in range(len(gaps)):
        x, y, z = points[0, j] - at[0], points[1, j] - at[1], points[2, j] - at[2]
        gaps[j] = x * x + y * y + z * z


@kernel
def _bandwidth(
    points: ndarray, probes: ndarray, counts: ndarray, slots: ndarray, gaps: ndarray
) -> float:
    """The mean distance within which a member finds a majority."""
    total, to_members = 0.0, np.empty(len(slots))
    for k, j in enumerate(probes):
        _gaps_from(points, (points[0, j], points[1, j], points[2, j]), gaps)
        for i in range(len(slots)):
            to_members[i] = gaps[np.uint64(slots[i])]
        total += counts[k] * np.sqrt(kth_smallest(to_members, len(slots) // 2))
    return total / len(slots)


@kernel
def _densest_mode(
    points: ndarray, seeds: ndarray, sizes: ndarray, reach: float, gaps: ndarray
) -> tuple[float, float, float]:
    """Mean shift with a flat kernel from each seed. Ties go to the largest first share."""
    best, most = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for seed in seeds:
        mode, mass = (points[0, seed], points[1, seed], points[2, seed]), 0.0
        for _ in range(_MOST_SHIFTS):
            _gaps_from(points, mode, gaps)
            mass = x = y = z = 0.0
            for j in range(len(sizes)):
                size = sizes[j] * (gaps[j] <= reach)
                mass, x = mass + size, x + size * points[0, j]
                y, z = y + size * points[1, j], z + size * points[2, j]
            before, mode = mode, (x / mass, y / mass, z / mass)
            if mode == before:
                break
        merit = mass, np.rint(mode[0] / _SLACK), np.rint(mode[1] / _SLACK)
        if merit > most:
            best, most = mode, merit
    return best
