"""A model of two parts: a table of items, and dense weights that every client shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.updates.rows import Updates

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Parts(Generic[T]):
    """One thing for each part of a model."""

    main: T
    """For the item table, or for the whole of an image model."""
    shared: T | None = None
    """For a recommender's shared weights, which are one group."""

    @classmethod
    def of(cls, given: "T | Parts[T]") -> "Parts[T]":
        return given if isinstance(given, Parts) else cls(given)

    def present(self) -> list[T]:
        return [self.main] if self.shared is None else [self.main, self.shared]

    def map(self, change: Callable[[T], U]) -> "Parts[U]":
        return Parts(*map(change, self.present()))


def joined(first: Parts[Updates], second: Parts[Updates]) -> Parts[Updates]:
    """Both sets of rows, part by part. The second may have none for the shared weights."""
    shared = first.shared
    if shared is not None and second.shared is not None:
        shared = shared.joined(second.shared)
    return Parts(first.main.joined(second.main), shared)


def by_sender(updates: Parts[Updates], numbers: list[ndarray]) -> tuple[ndarray, ndarray]:
    """The ids of all parts' `senders`, and a line per part of their `numbers`, or 0 for none."""
    listed = [part.senders.ids for part in updates.present()]
    alike = all(np.array_equal(listed[0], ids) for ids in listed[1:])
    everyone = listed[0] if alike else np.unique(np.concatenate(listed))
    lines = np.zeros((len(listed), len(everyone)))
    for line, ids, own in zip(lines, listed, numbers, strict=True):
        line[slice(None) if alike else everyone.searchsorted(ids)] = own
    return everyone, lines


@dataclass(frozen=True)
class Stack:
    """Lays the shared weights out as further lines below the items, padded with zeros.

    A client's norms, products and distances then add across the parts with no further code.
    """

    items: int
    width: int
    size: int
    """The number of shared weights."""

    @property
    def lines(self) -> int:
        return -(-self.size // self.width)

    def tensor(self, parts: Parts[Tensor]) -> Tensor:
        assert parts.shared is not None
        padded = torch.nn.functional.pad(parts.shared, (0, self.lines * self.width - self.size))
        return torch.cat([parts.main, padded.view(-1, self.width)])

    def split_tensor(self, stacked: Tensor) -> Parts[Tensor]:
        return Parts(stacked[: self.items], stacked[self.items :].reshape(1, -1)[:, : self.size])

    def updates(self, parts: Parts[Updates]) -> Updates:
        main, shared, lines = parts.main, parts.shared, np.arange(self.lines)
        assert shared is not None
        source = len(main.values) + shared.source * self.lines + lines[:, None]
        values = main.zeros(len(main.values) + len(shared.values) * self.lines)
        values[: len(main.values)] = main.values
        values[len(main.values) :].view(-1, self.lines * self.width)[:, : self.size] = shared.values
        return Updates(
            values,
            np.concatenate([main.source, source.ravel()], dtype=np.int32),
            np.concatenate([main.clients, np.tile(shared.clients, self.lines)]),
            np.concatenate([main.offsets, len(main) + len(shared) * (lines + 1)]),
            main.population,
        )

    def split_updates(self, stacked: Updates) -> Parts[Updates]:
        is_item = np.arange(stacked.groups) < self.items
        lines = stacked.select_groups(~is_item)
        senders = lines.clients[: lines.sizes[0]]
        rows = lines.rows().view(self.lines, len(senders), self.width).transpose(0, 1).flatten(1)
        shared = Updates.dense(rows[:, : self.size], senders, stacked.population)
        return Parts(stacked.select_groups(is_item), shared)
