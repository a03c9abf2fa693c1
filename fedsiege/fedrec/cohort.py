"""A set of recommender clients, trained all at once."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import balanced_bounds, run_tasks, task_count, threads
from fedsiege.core.seeds import draw_seed, generator
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.pairs import Pairs, copy_spans, count_rows, place_rows, shuffle
from fedsiege.fedrec.sampling import draw_negatives
from fedsiege.fedrec.trainers.choice import choose_trainer
from fedsiege.fedrec.trainers.job import Job, Schedule, Trainer
from fedsiege.protocol.attack import Profiles
from fedsiege.protocol.local_loss import LocalLoss
from fedsiege.updates.backends.kernels.draws import draw_key
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates, new_rows, offsets_of

_NOTHING = Profiles(np.zeros(0, np.int64), np.zeros(0, np.int32))


class Cohort:
    """Clients with private parameters. What one draws depends on its place here, not on its id."""

    def __init__(
        self,
        name: str,
        profiles: Profiles,
        ids: ndarray,
        population: int,
        network: Network,
        leaked: Profiles | None = None,
    ) -> None:
        """`leaked` are further items that the users' own negatives avoid."""
        self.name, self.profiles, self.ids, self.leaked = name, profiles, ids, leaked
        self.population, self.network, self.options = population, network, network.options
        self.schedule = Schedule.of(self.options)
        self.vectors = network.new_users(len(ids), generator(self.options.seed, f"{name} vectors"))
        self.upload_sizes = np.zeros(len(ids), np.int64)
        self._room = self._new_rows(0, network.table.size)
        self._shared_room = self._new_rows(0, network.shared.size)
        self._source = np.zeros(0, np.int32)
        self._buffers: dict[str, ndarray] = {}
        self._latest = np.zeros(0, np.int64)

    @cached_property
    def places(self) -> ndarray:
        """By client id, the place of each who is here."""
        places = np.zeros(self.population, np.int64)
        places[self.ids] = np.arange(len(self.ids))
        return places

    def train(
        self,
        round: int,
        users: ndarray,
        profiles: Profiles,
        model: Parts[Tensor],
        extra_loss: LocalLoss | None = None,
        trainer: Trainer | None = None,
    ) -> tuple[Pairs, Parts[Updates]]:
        """Train the users at these places. The pairs and updates last until the next call."""
        bounds = _tasks(profiles.offsets, users).tolist()
        parts = [users[first:last] for first, last in pairwise(bounds)]
        self.upload_sizes[self._latest], self._latest = 0, users
        pairs, counts = self._plan(round, parts, profiles)
        offsets, cursors = place_rows(counts)
        size = int(offsets[-1])
        if len(self._source) < size:
            # Room for later rounds and for attackers' rows costs nothing until it is touched.
            self._room = self._new_rows(size + size // 2 + 2 * len(model.main), model.main.shape[1])
            self._source = np.arange(size + size // 8, dtype=np.int32)
        if model.shared is not None and len(self._shared_room) < len(users):
            self._shared_room = self._new_rows(len(users) * 3 // 2, model.shared.shape[1])
        job = Job(
            parts=parts,
            pairs=pairs,
            ids=self.ids,
            upload_sizes=self.upload_sizes,
            cursors=cursors,
            schedule=self.schedule,
            extra_loss=extra_loss,
            seed=lambda: draw_seed(generator(self.options.seed, f"{self.name} dropout", round)),
            buffer=self._buffer,
            private=self.vectors,
            table=model.main,
            shared=model.shared,
            rows=self._room[:size],
            senders=np.empty(size, np.int32),
            shared_rows=None if model.shared is None else self._shared_room[: len(users)],
        )
        idle = self.upload_sizes[users] == 0
        if job.shared_rows is not None and idle.any():
            job.shared_rows.zero_()
        (trainer or choose_trainer(self.network, job))(job)
        index = self._source[:size], job.senders, offsets
        rows = Updates(job.rows, *index, self.population, self._room)
        if job.shared_rows is None:
            return pairs, Parts(rows)
        senders = np.flatnonzero(~idle).astype(np.int32)
        index = senders, self.ids[users[senders]], np.array([0, len(senders)])
        return pairs, Parts(
            rows, Updates(job.shared_rows, *index, self.population, self._shared_room)
        )

    def largest_upload(self) -> int:
        """The most rows that anyone sent in the latest call."""
        return int(self.upload_sizes[self._latest].max(initial=0))

    def _plan(self, round: int, parts: list[ndarray], profiles: Profiles) -> tuple[Pairs, ndarray]:
        """The round's pairs, and how many rows each part of the users will send to each item."""
        options, items, name = self.options, self.network.items, self.name
        offsets, positives, given = profiles
        shuffles, each = options.batch_size is not None, options.negative_count
        if given is None:
            pairs = Pairs(
                offsets, positives, self._buffer("negatives", each * len(positives)), each
            )
        else:
            negatives = self._buffer("negatives", len(given)) if shuffles else given
            pairs = Pairs(offsets, positives, negatives, 1)
        if shuffles:
            pairs = pairs._replace(positives=self._buffer("positives", len(positives)))
        drawn_in = round if options.negatives == "fresh" else 0
        key = given is None and draw_key(generator(options.seed, f"{name} negatives", drawn_in))
        order = shuffles and draw_key(generator(options.seed, f"{name} batches", round))
        leaked = (self.leaked if profiles is self.profiles else None) or _NOTHING
        counts = np.zeros((len(parts), items), int)

        def plan(k: int) -> None:
            if shuffles:
                copy_spans(parts[k], offsets, positives, pairs.positives)
            if given is None:
                draw_negatives(parts[k], pairs, leaked[:2], items, key)
            elif shuffles:
                copy_spans(parts[k], offsets, given, pairs.negatives)
            if shuffles:
                shuffle(parts[k], pairs, order)
            count_rows(parts[k], pairs, counts[k], self.upload_sizes)

        run_tasks(plan, len(parts))
        return pairs, counts

    def _buffer(self, name: str, size: int) -> ndarray:
        """Room for everyone's pairs. A new one each round would cost more than a few users do."""
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, np.int32)
        return self._buffers[name][:size]

    def _new_rows(self, count: int, width: int) -> Tensor:
        if self.vectors.is_cpu:
            return new_rows(count, width)
        return self.vectors.new_empty(count, width)


def take_profiles(profiles: Profiles, users: ndarray) -> Profiles:
    """These users' positives, in this order."""
    sizes = profiles.offsets[users + 1] - profiles.offsets[users]
    offsets = offsets_of(sizes)
    shifts = np.repeat(profiles.offsets[users] - offsets[:-1], sizes)
    return Profiles(offsets, profiles.positives[shifts + np.arange(offsets[-1])])


def _tasks(offsets: ndarray, users: ndarray) -> ndarray:
    """Equal shares of the pairs. Every further task scatters its rows more finely."""
    cost = offsets_of(offsets[users + 1] - offsets[users])
    tasks = task_count(cost[-1] * 30)
    return balanced_bounds(cost, tasks if cost[-1] > 500_000 else min(tasks, threads()))
