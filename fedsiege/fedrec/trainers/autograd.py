"""Any recommender on any device, by autograd: many clients at once, each on its own few rows."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.devices import seeded
from fedsiege.core.parallel import run_tasks
from fedsiege.fedrec.models.base import History, Recommender
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.padding import by_size, indices, mask, padded
from fedsiege.fedrec.pairs import Local
from fedsiege.fedrec.trainers.job import Job
from fedsiege.fedrec.trainers.lookups import QuickLookups, copy_rows
from fedsiege.protocol.local_loss import LocalView

# Numbers of item vectors in a batch: about a core's cache, and enough to keep a GPU busy.
_CPU_NUMBERS, _GPU_NUMBERS = 1 << 19, 1 << 25


def train(job: Job, *, network: Network) -> None:
    local, offsets, device = job.localised(), job.pairs.offsets, job.table.device
    able = np.flatnonzero(np.diff(local.starts))
    sizes = offsets[job.users[able] + 1] - offsets[job.users[able]]
    numbers = _CPU_NUMBERS if device.type == "cpu" else _GPU_NUMBERS
    most = numbers // (job.table.shape[1] * (job.pairs.each + 1)) if network.batches else 1
    if job.shared is not None:
        # Each client also holds a gradient for all the shared weights.
        sizes = np.maximum(sizes, job.shared.numel() // (4 * job.table.shape[1]))
    batches = [able[chosen] for chosen in by_size(sizes, most)]

    def task(number: int) -> None:
        with torch.enable_grad():
            _Clients(job, local, batches[number], network).train()

    if device.type == "cpu" and not network.is_random:
        run_tasks(task, len(batches))
        return
    with seeded(job.seed(), device) if network.is_random else nullcontext():
        for number in range(len(batches)):
            task(number)


def client_losses(
    module: Recommender, positives: Tensor, negatives: Tensor, *history: Tensor, kind: str
) -> Tensor:
    scores = module.score(torch.cat([positives, negatives.flatten()]), History(*history))
    liked, others = scores.split([len(positives), negatives.numel()])
    return module.loss(liked, others.view_as(negatives), kind)


@dataclass
class _Weights:
    """Each client's own copies, one client to a line."""

    private: Tensor
    vectors: Tensor
    shared: Tensor


class _Clients:
    """A batch of clients in one round."""

    def __init__(self, job: Job, local: Local, chosen: ndarray, network: Network) -> None:
        self.job, self.chosen, self.network = job, chosen, network
        self.users, like, pairs = job.users[chosen], job.table, job.pairs
        rows, self.real_rows = padded(local.starts[chosen], np.diff(local.starts)[chosen])
        self.places = local.places[rows[self.real_rows]]
        self.items, self.row_mask = indices(local.items[rows], like), mask(self.real_rows, like)
        starts = pairs.offsets[self.users]
        at, real = padded(starts, pairs.offsets[self.users + 1] - starts)
        numbering = local if network.batches else pairs
        self.positives, self.mask = indices(numbering.positives[at], like), mask(real, like)
        self.negatives = indices(numbering.negatives.reshape(-1, pairs.each)[at], like)

    def train(self) -> None:
        job, schedule, users = self.job, self.job.schedule, indices(self.users, self.job.table)
        shared = job.table.new_empty(1, 0) if job.shared is None else job.shared
        vectors = torch.nn.functional.embedding(self.items, job.table)
        own = _Weights(job.private[users], vectors, shared.expand(len(users), -1))
        firsts = range(0, self.mask.shape[1], schedule.batch)
        steps = [slice(first, first + schedule.batch) for first in firsts] * schedule.passes
        rows = sent = None
        for number, step in enumerate(steps, 1):
            sizes = self.mask[:, step].sum(1, keepdim=True)
            active, mean = sizes.clamp(max=1), 1 / sizes.clamp(min=1)
            scale = mean if schedule.averaged else torch.ones_like(mean)
            down = self._gradients(own, step, sizes)
            pull = scale * down.private + schedule.reg * active * own.private
            own.private = own.private - schedule.rate * pull
            if self.network.module.alternates:
                down = self._gradients(own, step, sizes)
            if not step.start:
                down.vectors = down.vectors.add(own.vectors, alpha=schedule.reg)
            share = (mean if schedule.averaged_upload else active) / -schedule.passes
            rows = _add_scaled(rows, down.vectors, share[..., None])
            sent = _add_scaled(sent, down.shared, scale / -schedule.passes)
            if number < len(steps):
                own.vectors = own.vectors - schedule.item_rate * scale[..., None] * down.vectors
                own.shared = own.shared - schedule.shared_rate * scale * down.shared
        assert rows is not None and sent is not None
        job.private[users] = own.private
        copy_rows(rows.flatten(0, 1), np.flatnonzero(self.real_rows), job.rows, self.places)
        if job.shared_rows is not None:
            job.shared_rows[indices(self.chosen, sent)] = sent

    def _gradients(self, own: _Weights, step: slice, sizes: Tensor) -> _Weights:
        """Of each client's summed loss over these positives."""
        job, network = self.job, self.network
        leaves = [t.detach().requires_grad_() for t in (own.private, own.vectors, own.shared)]
        private, vectors, shared = leaves
        table = vectors if network.batches else job.table.index_copy(0, self.items[0], vectors[0])
        work = partial(client_losses, kind="bce" if job.schedule.bce else "bpr")
        given = self.positives[:, step], self.negatives[:, step], self.positives, self.mask
        with QuickLookups() if network.batches and table.is_cpu else nullcontext():
            losses = network.for_users(work, private, table, shared, *given, training=True)
        total = (losses * self.mask[:, step]).sum()
        if job.extra_loss:
            ids = indices(job.ids[self.users], vectors)
            view = LocalView(ids, private, self.items, vectors, self.row_mask)
            total = total + job.extra_loss(view) @ sizes[:, 0]
        found = torch.autograd.grad(total, leaves, allow_unused=True, materialize_grads=True)
        return _Weights(*found)


def _add_scaled(total: Tensor | None, values: Tensor, factors: Tensor) -> Tensor:
    return values * factors if total is None else total.addcmul_(values, factors)
