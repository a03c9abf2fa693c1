"""Bookkeeping of which stored row each client sent to each group."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from fedsiege.updates.backends.kernels import kernel


@kernel
def merge_groups(
    first: int,
    last: int,
    ours: tuple[ndarray, ndarray, ndarray],
    theirs: tuple[ndarray, ndarray, ndarray],
    shift: int,
    population: int,
    clients: ndarray,
    source: ndarray,
) -> None:
    """Interleave two (offsets, clients, source) indexes in client order, shifting their source."""
    our_offsets, our_clients, our_source = ours
    their_offsets, their_clients, their_source = theirs
    # A merge waits on each comparison. Where the same clients send to every group, as colluders
    # mostly do, a table of how many of them lie below each id places every row at once.
    usual = their_clients[their_offsets[first] : their_offsets[first + 1]]
    pays = len(usual) > 0 and population <= 2 * (our_offsets[last] - our_offsets[first])
    below, ahead = np.empty(population * pays, np.uint32), np.zeros(len(usual) + 1, np.uint64)
    one, count = np.uint64(1), 0
    for client in range(len(below)):
        below[client] = count
        count += count < len(usual) and usual[count] == client
    for group in range(first, last):
        i, i_stop = np.uint64(our_offsets[group]), np.uint64(our_offsets[group + 1])
        j, j_stop = np.uint64(their_offsets[group]), np.uint64(their_offsets[group + 1])
        senders = their_clients[j:j_stop]
        same = pays and len(senders) == len(usual)
        for k in range(len(usual) if same else 0):
            same &= senders[k] == usual[k]
        if same:
            for row in range(i, i_stop):
                passed = below[np.uint32(our_clients[row])]
                clients[row + j + passed] = our_clients[row]
                source[row + j + passed], ahead[passed] = our_source[row], row + one
            for row in range(j, j_stop):
                # What earlier groups left in `ahead` is never above this group's start.
                i = max(i, ahead[row - j])
                clients[i + row], source[i + row] = their_clients[row], their_source[row] + shift
            continue
        while i < i_stop and j < j_stop:
            a, b, x, y = our_clients[i], their_clients[j], our_source[i], their_source[j] + shift
            clients[i + j], source[i + j] = min(a, b), x if a < b else y
            i, j = i + np.uint64(a < b), j + np.uint64(a >= b)
        while i < i_stop:
            clients[i + j], source[i + j] = our_clients[i], our_source[i]
            i += one
        while j < j_stop:
            clients[i + j], source[i + j] = their_clients[j], their_source[j] + shift
            j += one


@kernel
def find_copies(
    first: int,
    last: int,
    source: ndarray,
    offsets: ndarray,
    slot_of: ndarray,
    slots: ndarray,
    stored: ndarray,
    distinct: ndarray,
    commonest: ndarray,
) -> None:
    """Number each group's distinct stored rows. `slot_of` is scratch space that starts at -1."""
    for group in range(first, last):
        start, stop = offsets[group], offsets[group + 1]
        tally, count, best = np.zeros(stop - start, np.int32), 0, 0
        for row in range(start, stop):
            slot = slot_of[source[row]]
            fresh = slot < 0
            slot = count if fresh else slot
            stored[start + slot] = source[row]
            slot_of[source[row]] = slots[row] = slot
            tally[slot] += 1
            count += fresh
        for slot in range(count):
            best = slot if tally[slot] > tally[best] else best
        distinct[group], commonest[group] = count, best


@kernel
def add_at(index: ndarray, numbers: ndarray, out: ndarray) -> None:
    """`np.bincount` without its copy of the index."""
    for i in range(len(index)):
        out[np.uint32(index[i])] += numbers[i]


@kernel
def gather(first: int, last: int, table: ndarray, index: ndarray, out: ndarray) -> None:
    """`table[index]` without NumPy's copy of the index."""
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = table[np.uint32(index[i])]


@kernel
def group_totals(first: int, last: int, numbers: ndarray, offsets: ndarray, out: ndarray) -> None:
    for group in range(first, last):
        running = 0.0
        for row in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            running += numbers[row]
        out[group] = running


@kernel
def is_well_formed(
    offsets: ndarray, clients: ndarray, source: ndarray, stored: int, allowed: ndarray
) -> bool:
    """Whether rows point into the `stored` ones, and a group's clients ascend and are allowed."""
    good = offsets[0] == 0 and offsets[-1] == len(clients) == len(source)
    for group in range(len(offsets) - 1):
        if not (good and offsets[group] <= offsets[group + 1] <= len(clients)):
            return False
        previous = -1
        for row in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            client = clients[row]
            good &= previous < client < len(allowed) and allowed[np.uint32(client)]
            good &= 0 <= source[row] < stored
            previous = client
    return good


@kernel
def tally_weights(
    offsets: ndarray, clients: ndarray, weights: ndarray, factors: ndarray, out: ndarray
) -> None:
    """out[client] += (weight * its group's factor, whether it is zero, 1)."""
    for group in range(len(factors)):
        for row in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            client = np.uint32(clients[row])
            out[client, 0] += weights[row] * factors[group]
            out[client, 1] += weights[row] == 0
            out[client, 2] += 1


@kernel
def shuffle(source: ndarray, offsets: ndarray, uniform: ndarray) -> None:
    """Fisher and Yates's shuffle within each group."""
    for group in range(len(offsets) - 1):
        start = offsets[group]
        for row in range(start, offsets[group + 1]):
            other = start + int(uniform[row] * (row - start + 1))
            source[row], source[other] = source[other], source[row]


@kernel
def sent_a_row(
    senders: ndarray, groups: ndarray, offsets: ndarray, clients: ndarray, out: ndarray
) -> None:
    """Clear each place of `out` that has no row."""
    for k in range(len(senders)):
        for place in range(groups.shape[1]):
            if not out[k, place]:
                continue
            low, stop = offsets[groups[k, place]], offsets[groups[k, place] + 1]
            high = stop
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if clients[middle] < senders[k] else (low, middle)
            out[k, place] = low < stop and clients[low] == senders[k]


@kernel
def set_group_bits(offsets: ndarray, clients: ndarray, out: ndarray) -> None:
    for group in range(len(offsets) - 1):
        byte, bit = np.uint64(group // 8 % out.shape[1]), np.uint8(1 << group % 8)
        for row in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            out[np.uint32(clients[row]), byte] |= bit


@kernel
def tally_numbers(clients: ndarray, numbers: ndarray, out: ndarray) -> None:
    """Add each number, and a count of 1, to its client's line."""
    for row in range(len(clients)):
        out[np.uint32(clients[row]), 0] += numbers[row]
        out[np.uint32(clients[row]), 1] += 1


@kernel
def first_twins(
    offsets: ndarray, members: ndarray, source: ndarray, stored_rows: int, count: int
) -> ndarray:
    """Per member, itself or an earlier one whose upload consists of the very same stored rows."""
    # Everyone starts alike. Each group splits a kind by the stored rows that its members send.
    kinds, fresh = np.zeros(count, np.int64), 1
    was, became = np.zeros(stored_rows, np.int64), np.zeros(stored_rows, np.int64)
    for group in range(len(offsets) - 1):
        older = fresh
        for row in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            member, stored = np.uint32(members[row]), np.uint32(source[row])
            if became[stored] < older or was[stored] != kinds[member]:
                was[stored], became[stored], fresh = kinds[member], fresh, fresh + 1
            kinds[member] = became[stored]
    firsts = np.empty(fresh, np.int32)
    for place in range(count - 1, -1, -1):
        firsts[kinds[place]] = place
    return firsts[kinds]


@kernel
def by_group(
    wanted: ndarray, lines: ndarray, senders: ndarray, groups: int
) -> tuple[ndarray, ndarray, ndarray]:
    """A counting sort: each row's group and sender, and where each group's rows start."""
    offsets = np.zeros(groups + 2, np.int64)
    for line in lines:
        for group in wanted[line]:
            offsets[np.uint32(group + 2)] += 1
    for group in range(groups):
        offsets[group + 2] += offsets[group + 1]
    group_of, clients = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32)
    for k in range(len(lines)):
        for group in wanted[lines[k]]:
            row = np.uint64(offsets[np.uint32(group + 1)])
            group_of[row], clients[row] = group, senders[k]
            offsets[np.uint32(group + 1)] += 1
    return group_of, clients, offsets[:-1]


@kernel
def renumber(clients: ndarray, population: int) -> tuple[ndarray, ndarray]:
    """The distinct ids, ascending, and each entry's place among them. It keeps a bit per id."""
    one, six, low = np.uint64(1), np.uint64(6), np.uint64(63)
    words, count = np.zeros(population // 64 + 1, np.uint64), 0
    for client in clients:
        words[np.uint64(client) >> six] |= one << (np.uint64(client) & low)
    before = np.empty(len(words), np.int32)
    for k in range(len(words)):
        before[k] = count
        count += _bits(words[k])
    ids, places = np.empty(count, np.int32), np.empty(len(clients), np.int32)
    for row in range(len(clients)):
        word, bit = np.uint64(clients[row]) >> six, np.uint64(clients[row]) & low
        places[row] = before[word] + _bits(words[word] & ((one << bit) - one))
        ids[np.uint32(places[row])] = clients[row]
    return ids, places


def _count_bits(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


_bits: Any = intrinsic(_count_bits)
