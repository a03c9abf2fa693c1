"""What every trainer is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import run_tasks
from fedsiege.fedrec.options import RecOptions
from fedsiege.fedrec.pairs import Local, Pairs, localise
from fedsiege.protocol.local_loss import LocalLoss
from fedsiege.updates.rows import offsets_of


class Schedule(NamedTuple):
    passes: int
    batch: int
    """Positives per step."""
    rate: float
    item_rate: float
    shared_rate: float
    reg: float
    averaged: bool
    """Whether a local step is divided by its number of positives."""
    averaged_upload: bool
    bce: bool

    @classmethod
    def of(cls, options: RecOptions) -> "Schedule":
        return cls(
            options.local_steps,
            options.batch_size or 2**31,
            options.client_rate,
            options.client_rate if options.local_item_rate is None else options.local_item_rate,
            options.shared_rate,
            options.reg,
            options.user_step == "mean",
            options.upload == "mean",
            options.loss == "bce",
        )


@dataclass(frozen=True)
class Job:
    """A round of local training. A trainer steps `private`, and fills the last three."""

    parts: list[ndarray]
    """The places of the users who train, ascending, cut into tasks."""
    pairs: Pairs
    ids: ndarray
    upload_sizes: ndarray
    cursors: ndarray
    """Where each part's next row for each item goes."""
    schedule: Schedule
    extra_loss: LocalLoss | None
    seed: Callable[[], int]
    buffer: Callable[[str, int], ndarray]
    """Scratch int32 of a name and length, which is kept from round to round."""
    private: Tensor
    table: Tensor
    shared: Tensor | None
    rows: Tensor
    senders: ndarray
    shared_rows: Tensor | None
    """One for each user who trains."""

    @cached_property
    def users(self) -> ndarray:
        return np.concatenate(self.parts)

    @cached_property
    def firsts(self) -> list[int]:
        """Each part's first place in `users`."""
        return offsets_of(np.array([len(part) for part in self.parts])).tolist()

    def localised(self) -> Local:
        """Call it once: it fills in `senders`, and uses the cursors up."""
        pairs, (items, places) = self.pairs, np.empty((2, len(self.rows)), np.int32)
        starts = offsets_of(self.upload_sizes[self.users])
        positives = self.buffer("local positives", len(pairs.positives))
        negatives = self.buffer("local negatives", len(pairs.negatives))
        local = Local(starts, items, places, positives, negatives)
        firsts, ids, senders = self.firsts, self.ids, self.senders
        run_tasks(
            lambda k: localise(
                firsts[k], self.parts[k], pairs, ids, self.cursors[k], senders, local
            ),
            len(self.parts),
        )
        return local


Trainer = Callable[[Job], None]
