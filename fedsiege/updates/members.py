"""What a rule that selects or weights may ask of the things it judges: rows, or whole uploads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import balanced_bounds, run_ranges, task_count
from fedsiege.updates.backends.kernels import index, order, pairs
from fedsiege.updates.backends.kernels.blocks import Distances
from fedsiege.updates.senders import Senders

Metric = Literal["euclidean", "cosine"]
"""Squared Euclidean distance, or 1 - cos."""


class Members(ABC):
    """Vectors in groups, in client order within each group.

    Vectors are tensors on the round's device. Anything with one number per member, group or
    client is a NumPy array.
    """

    offsets: ndarray
    """Group g's members are `offsets[g]:offsets[g + 1]`."""
    clients: ndarray
    """Each member's client id."""
    population: int
    """Client ids are below this."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The length of a row."""

    @abstractmethod
    def squared_norms(self) -> ndarray:
        """Per member, in float64; finite exactly when the member is. Cached: do not write to it."""

    @abstractmethod
    def dots(self, vectors: Tensor) -> ndarray:
        """Each member's product with its part of `vectors`, which is shaped like the model."""

    @abstractmethod
    def squared_distances_to(self, vectors: Tensor) -> ndarray:
        """Each member's squared distance from its part of `vectors`, shaped like the model."""

    @abstractmethod
    def sums(self, weights: ndarray | None = None) -> Tensor:
        """The weighted sum of each group, shaped like the model. Weight 0 hides even a NaN."""

    @abstractmethod
    def map_distances(
        self, visit: Callable[[Distances], object], metric: Metric = "euclidean"
    ) -> None:
        """Hand every group's pairwise distances to `visit`, a block at a time, on all cores."""

    @abstractmethod
    def at_columns(self, columns: ndarray) -> "Members":
        """A copy that keeps only these coordinates of each row."""

    @abstractmethod
    def sign_counts(self, left: int, right: int) -> tuple[ndarray, ndarray]:
        """Per member, how many of its rows' coordinates `left:right` are positive, and negative."""

    @abstractmethod
    def row_counts(self) -> ndarray:
        """How many rows each member has."""

    def sign_shares(self, left: int, right: int) -> ndarray:
        """3 x members: the shares of those coordinates that are positive, negative and zero."""
        (positive, negative), read = (
            self.sign_counts(left, right),
            self.row_counts() * (right - left),
        )
        return np.stack([positive, negative, read - positive - negative]) / read

    def of_rows(self, per_member: ndarray) -> ndarray:
        """Give each row its member's number."""
        return per_member

    def over_rows(self, per_row: ndarray) -> ndarray:
        """Each member's total over its rows."""
        return per_row

    def __len__(self) -> int:
        return len(self.clients)

    @property
    def groups(self) -> int:
        """How many groups there are: the items, or 1."""
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> ndarray:
        """Members per group."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def senders(self) -> Senders:
        """The round's own clients, for work that must not grow with `population`."""
        return Senders.of(self.clients, self.population)

    def norms(self) -> ndarray:
        """Each member's Euclidean length."""
        return np.sqrt(self.squared_norms())

    def spread(self, per_group: ndarray) -> ndarray:
        """Give each member its group's number."""
        return np.asarray(per_group).repeat(self.sizes)

    def over_parts(self, per_part: ndarray) -> ndarray:
        """For each member, the total of a number per line of the model over the lines it sent."""
        return self.spread(per_part)

    def totals(self, numbers: ndarray) -> ndarray:
        """The sum of the members' numbers in each group."""
        out = np.empty(self.groups)
        run_ranges(index.group_totals, self.group_tasks(1), numbers, self.offsets, out)
        return out

    def largest(self, numbers: ndarray) -> ndarray:
        """The largest of each group's numbers, or 0 for an empty group."""
        out, filled = np.zeros(self.groups), self.sizes > 0
        out[filled] = np.maximum.reduceat(numbers, self.offsets[:-1][filled])
        return out

    def at_rank(self, scores: ndarray, ranks: ndarray) -> ndarray:
        """Each group's score at its rank, from 0, with NaN last; -inf if there is no such rank."""
        out = np.full(self.groups, -np.inf)
        scores = np.ascontiguousarray(scores, np.float64)
        run_ranges(order.group_ranks, self.group_tasks(50), scores, self.offsets, ranks, out)
        return out

    def median_of(self, scores: ndarray) -> ndarray:
        """Each group's median score, or 0 for an empty group."""
        out, scores = np.zeros(self.groups), np.ascontiguousarray(scores, np.float64)
        run_ranges(order.group_medians, self.group_tasks(50), scores, self.offsets, out)
        return out

    def lowest(self, scores: ndarray, counts: ndarray) -> ndarray:
        """Mark the `counts[g]` lowest scores of each group. Ties go to the lower client id."""
        scores, counts = np.ascontiguousarray(scores, np.float64), np.minimum(counts, self.sizes)
        limits, out = self.at_rank(scores, counts - 1), np.empty(len(self), bool)
        tasks = self.group_tasks(4)
        run_ranges(order.mark_lowest, tasks, scores, self.offsets, counts, limits, out)
        return out

    def nearest_sums(self, neighbours: ndarray, metric: Metric = "euclidean") -> ndarray:
        """Each member's total distance to the `neighbours[g]` nearest others in its group."""
        out = np.zeros(len(self))
        self.map_distances(lambda block: self.fill_nearest_sums(block, neighbours, out), metric)
        return out

    def fill_nearest_sums(self, block: Distances, neighbours: ndarray, out: ndarray) -> None:
        """One block's part of `nearest_sums`, for a visitor that wants more from the same block."""
        groups, rows = block.groups(), slice(block.offsets[0], block.offsets[-1])
        counts = np.maximum(np.minimum(neighbours[groups], self.sizes[groups] - 1), 0)
        layout = block.starts, block.distinct, block.offsets, block.slots, block.commonest
        pairs.nearest_means(block.values, *layout, counts, out)
        out[rows] *= np.repeat(counts, self.sizes[groups])

    def by_client(self, weights: ndarray) -> tuple[ndarray, ndarray]:
        """Per client id: its mean weight against its groups' means, and whether most are zero."""
        senders, weights = self.senders, np.asarray(weights, np.float64)
        tally, factors = np.zeros((len(senders.ids), 3)), ratio(self.sizes, self.totals(weights))
        index.tally_weights(self.offsets, senders.places, weights, factors, tally)
        total, zeros, count = tally.T
        return senders.by_id(ratio(total, count)), senders.by_id(2 * zeros > count)

    def client_means(self, numbers: ndarray) -> ndarray:
        """Per client id: the mean of its members' numbers, or NaN if it has none."""
        senders = self.senders
        tally = np.zeros((len(senders.ids), 2))
        index.tally_numbers(senders.places, np.asarray(numbers, np.float64), tally)
        return senders.by_id(np.where(tally[:, 1] > 0, ratio(*tally.T), np.nan), np.nan)

    def group_tasks(self, work_per_member: float) -> ndarray:
        """Bounds that share the groups out among the cores, for `run_ranges`."""
        return balanced_bounds(self.offsets, task_count(len(self) * work_per_member))


def krum_neighbours(sizes: ndarray, f: ndarray) -> ndarray:
    """n - f - 2. Ours: at least f and one, or at n = 2f + 1 any f equal rows would score 0."""
    return np.maximum(sizes - f - 2, np.maximum(f, 1))


def ratio(top: ndarray | float, bottom: ndarray) -> ndarray:
    """`top / bottom`, and 0 where `bottom` is 0."""
    if np.count_nonzero(bottom) == np.size(bottom):
        return np.divide(top, bottom, dtype=np.float64)
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom != 0)
