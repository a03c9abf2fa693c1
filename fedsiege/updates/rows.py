"""A round's uploads. A dense round is a sparse round with one group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import run_ranges
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.backends.kernels import index
from fedsiege.updates.backends.kernels.blocks import Distances
from fedsiege.updates.backends.protocol import Backend, Copies
from fedsiege.updates.buffers import aligned_empty, aligned_zeros
from fedsiege.updates.members import Members, Metric, ratio
from fedsiege.updates.senders import gather


@dataclass(frozen=True, eq=False)
class Updates(Members):
    """Rows, each from one client to one group: an item, or the whole model.

    A row points the way that its client wants the model to move. A client has at most one row per
    group. Equal rows of one group may share a stored row, so colluders cost one copy.
    """

    values: Tensor
    """The stored rows: contiguous, float32 or float64."""
    source: ndarray
    """int32: each row's index in `values`."""
    clients: ndarray
    offsets: ndarray
    population: int
    room: Tensor | None = None
    """A longer buffer that begins with `values`, where `joined` may put more rows."""

    @classmethod
    def dense(
        cls, rows: Tensor, clients: ndarray | None = None, population: int | None = None
    ) -> "Updates":
        """One group, from an n x d tensor and its ascending client ids."""
        source = np.arange(rows.shape[0], dtype=np.int32)
        if population is None:
            population = len(source) if clients is None else int(clients.max(initial=-1)) + 1
        clients = source if clients is None else clients.astype(np.int32)
        return cls(rows.contiguous(), source, clients, np.array([0, len(source)]), population)

    @classmethod
    def sparse(
        cls, rows: Tensor, clients: ndarray, groups: ndarray, shape: tuple[int, int]
    ) -> "Updates":
        """From rows in any order, with the client and group of each; `shape` counts both."""
        order = np.argsort(groups * np.int64(shape[0]) + clients, kind="stable").astype(np.int32)
        offsets = offsets_of(np.bincount(groups, minlength=shape[1]))
        return cls(rows.contiguous(), order, clients[order].astype(np.int32), offsets, shape[0])

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @cached_property
    def group_of(self) -> ndarray:
        """Each row's group."""
        return self.spread(np.arange(self.groups, dtype=np.int32))

    @cached_property
    def upload_sizes(self) -> ndarray:
        """Rows per client id."""
        return self.senders.by_id(self.sender_sizes)

    @cached_property
    def sender_sizes(self) -> ndarray:
        """Rows for each of `senders.ids`."""
        return self.senders.counts()

    def renumbered(self) -> "Updates":
        """The same rows, with each sender's place in `senders.ids` as its id."""
        return replace(self, clients=self.senders.places, population=len(self.senders.ids))

    @cached_property
    def copies(self) -> Copies:
        per_row, per_group = np.empty((2, len(self)), np.int32), np.empty((2, self.groups), int)
        found = Copies(*per_row, *per_group)
        unseen = np.full(len(self.values), -1, np.int32)
        tasks = self.group_tasks(10)
        run_ranges(index.find_copies, tasks, self.source, self.offsets, unseen, *found)
        return found

    @cached_property
    def stored_squares(self) -> ndarray:
        """The squared norm of each stored row."""
        every = np.arange(self.values.shape[0], dtype=np.int32)
        return self._backend.row_products(self.values, every, every[:0], self.values, distance=True)

    def rows(self, group: int | None = None) -> Tensor:
        """A copy of one group's rows, or of all, in order."""
        span = slice(None) if group is None else slice(*self.offsets[group : group + 2])
        return self.values.index_select(0, self.tensor(self.source[span], torch.int32))

    def tensor(self, numbers: ndarray, dtype: torch.dtype | None = None) -> Tensor:
        """Move bookkeeping to the rows' device and, by default, their dtype."""
        return torch.tensor(numbers, dtype=dtype or self.values.dtype, device=self.values.device)

    def zeros(self, rows: int) -> Tensor:
        """New rows like ours. NumPy's come on huge pages, which are quicker to touch."""
        if self.values.is_cpu:
            return torch.from_numpy(
                aligned_zeros(rows, self.width, dtype=self.values.numpy().dtype)
            )
        return self.values.new_zeros(rows, self.width)

    def squared_norms(self) -> ndarray:
        return self._squared_norms

    def dots(self, vectors: Tensor) -> ndarray:
        return self._products(self.group_of, vectors, distance=False)

    def squared_distances_to(self, vectors: Tensor) -> ndarray:
        return self._products(self.group_of, vectors, distance=True)

    def sums(self, weights: ndarray | None = None) -> Tensor:
        return self._backend.group_sums(self, weights, np.ones(self.groups))

    def means(self, weights: ndarray | None = None, scales: ndarray | None = None) -> Tensor:
        """Each group's weighted mean of `scales * rows`, or zero where it has no weight."""
        totals = self.sizes if weights is None else self.totals(weights)
        if scales is not None:
            weights = scales if weights is None else weights * scales
        return self._backend.group_sums(self, weights, ratio(1.0, totals))

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each group's mean and sample standard deviation per coordinate; one row has none."""
        means = self.means()
        squares = self._backend.group_deviations(self, means)
        return means, squares.div_(self.tensor(np.maximum(self.sizes - 1, 1))[:, None]).sqrt_()

    def ranges(self) -> tuple[Tensor, Tensor]:
        """Each group's least and greatest value per coordinate, or zero where it has no rows."""
        return self._backend.group_extremes(self, -1.0), self._backend.group_extremes(self, 1.0)

    def window_means(self, lows: ndarray, counts: ndarray) -> Tensor:
        """Per group and coordinate, the mean of `counts[g]` sorted values from rank `lows[g]`."""
        return self._backend.group_windows(self, lows, np.minimum(counts, self.sizes - lows))

    def medians(self) -> Tensor:
        """Each group's median per coordinate, as groups x width."""
        return self.window_means(np.maximum(self.sizes - 1, 0) // 2, 2 - self.sizes % 2)

    def means_around_median(self, counts: ndarray) -> Tensor:
        """Per group and coordinate, the mean of the `counts[g]` values nearest the median."""
        counts = np.minimum(counts, self.sizes)
        return self._backend.group_windows(self, np.full(self.groups, -1), counts)

    def map_distances(
        self, visit: Callable[[Distances], object], metric: Metric = "euclidean"
    ) -> None:
        scales = ratio(1.0, np.sqrt(self.stored_squares)) if metric == "cosine" else np.empty(0)
        self._backend.map_distances(self, scales, visit)

    def row_counts(self) -> ndarray:
        return np.ones(len(self), np.int64)

    def sign_counts(self, left: int, right: int) -> tuple[ndarray, ndarray]:
        positive, negative = self._backend.sign_counts(self.values, left, right)
        return gather(positive, self.source), gather(negative, self.source)

    def mixed(self, weigh: Callable[[Distances], object]) -> "Updates":
        """Each row replaced by a weighted sum of its group's distinct rows, which must be finite.

        `weigh` overwrites each matrix of distances: at [j, i], the weight of row j in new row i.
        """
        firsts = offsets_of(self.copies.distinct)
        values = self._backend.mixed(self, firsts, weigh)
        source = (self.spread(firsts[:-1]) + self.copies.slots).astype(np.int32)
        return Updates(values, source, self.clients, self.offsets, self.population)

    def client_totals(self, numbers: ndarray) -> ndarray:
        """The sum of the rows' numbers for each client id."""
        out = np.zeros(self.population)
        index.add_at(self.clients, numbers, out)
        return out

    def client_norms(self) -> ndarray:
        """The length of each client id's whole upload."""
        return np.sqrt(self.client_totals(self.squared_norms()))

    def of_clients(self, per_client: ndarray) -> ndarray:
        """Give each row its client's number."""
        return gather(per_client, self.clients)

    def has_rows(self, clients: ndarray, groups: ndarray, among: ndarray | bool = True) -> ndarray:
        """Whether `clients[k]` sent a row to each group in line k of `groups` that is `among`."""
        out = np.full(groups.shape, among, bool)
        index.sent_a_row(clients, groups, self.offsets, self.clients, out)
        return out

    def group_bits(self, size: int) -> ndarray:
        """`size` bytes for each client. Its row to group g sets bit g, modulo their number."""
        out = np.zeros((self.population, size), np.uint8)
        index.set_group_bits(self.offsets, self.clients, out)
        return out

    def client_sums(self, weights: ndarray) -> Tensor:
        """The weighted sum of each client's rows, population x width."""
        return self._backend.client_sums(self, weights)

    def add_to_clients(self, totals: Tensor, weights: ndarray) -> None:
        """Add each weighted row of a round of one group to its client's line of `totals`."""
        self._backend.add_to_clients(self, totals, weights)

    def client_dots(self, vectors: Tensor) -> ndarray:
        """Each row's product with its client's row of `vectors`, population x width."""
        return self._products(self.clients, vectors, distance=False)

    def select(self, keep: ndarray) -> "Updates":
        """The rows marked in `keep`, without copying any."""
        rows = np.flatnonzero(keep)
        source, clients = self.source.take(rows), self.clients.take(rows)
        return replace(
            self, source=source, clients=clients, offsets=rows.searchsorted(self.offsets)
        )

    def select_groups(self, keep: ndarray) -> "Updates":
        """The groups marked in `keep`, numbered anew, without copying any row."""
        rows, offsets = self.spread(keep), offsets_of(self.sizes[keep])
        return replace(self, source=self.source[rows], clients=self.clients[rows], offsets=offsets)

    def shuffled(self, rng: np.random.Generator) -> "Updates":
        """Each group's rows dealt out anew among its senders, without copying any."""
        source = self.source.copy()
        index.shuffle(source, self.offsets, rng.random(len(source)))
        return replace(self, source=source)

    def at_columns(self, columns: ndarray) -> "Updates":
        values = self.values.index_select(1, self.tensor(columns, torch.int64))
        return replace(self, values=values, room=None)

    def with_rows(self, rows: Tensor) -> "Updates":
        """The same senders, sending `rows`, one for each of ours."""
        source = np.arange(len(self), dtype=np.int32)
        return Updates(rows.contiguous(), source, self.clients, self.offsets, self.population)

    def scaled(self, scales: ndarray) -> "Updates":
        """A copy with each row multiplied. To average scaled rows, `means` needs no copy."""
        return self.with_rows(self._scaled_rows(self.source, scales))

    def scaled_alike(self, scales: ndarray) -> "Updates":
        """`scaled`, where rows that share storage have equal scales, and so go on sharing it."""
        per_stored = np.zeros(len(self.values))
        per_stored[self.source] = scales
        values = self._scaled_rows(np.arange(len(per_stored), dtype=np.int32), per_stored)
        return replace(self, values=values, room=None)

    def joined(self, other: "Updates") -> "Updates":
        """Both sets of rows in client order, so that a row's place says nothing of its origin.

        The result may live in `room`, and then lasts until the next call.
        """
        kept, needed = len(self.values), len(self.values) + len(other.values)
        if self.room is not None and len(self.room) >= needed:
            values = self.room[:needed]
            values[kept:] = other.values
        else:
            values = torch.cat([self.values, other.values])
        clients, source = np.empty((2, len(self) + len(other)), np.int32)
        both = Updates(values, source, clients, self.offsets + other.offsets, self.population)
        ours, theirs = ((u.offsets, u.clients, u.source) for u in (self, other))
        merged = ours, theirs, kept, self.population, clients, source
        run_ranges(index.merge_groups, both.group_tasks(3), *merged)
        return both

    @property
    def _backend(self) -> Backend:
        return backend_of(self.values)

    @cached_property
    def _squared_norms(self) -> ndarray:
        return gather(self.stored_squares, self.source)

    def _scaled_rows(self, source: ndarray, scales: ndarray) -> Tensor:
        return self._backend.scaled_rows(self.values, source, scales)

    def _products(self, partner: ndarray, vectors: Tensor, *, distance: bool) -> ndarray:
        vectors = vectors.to(self.values).contiguous()
        return self._backend.row_products(self.values, self.source, partner, vectors, distance)


def offsets_of(sizes: ndarray) -> ndarray:
    """Where each run starts, and the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def line_products(a: Tensor, b: Tensor) -> ndarray:
    """The dot product of each line of one contiguous matrix with that of another, in float64."""
    lines = np.arange(a.shape[0], dtype=np.int32)
    return backend_of(a).row_products(a.detach(), lines, lines, b.detach(), distance=False)


def new_rows(rows: int, width: int) -> Tensor:
    """An empty float32 buffer on the CPU, on huge pages, that starts on a cache line."""
    return torch.from_numpy(aligned_empty(rows, width))
