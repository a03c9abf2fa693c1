"""Run a plan on the CPU's kernels. A core takes one client, whose weights stay in cache."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.devices import CPU
from fedsiege.core.parallel import run_tasks
from fedsiege.image_fl.batches import Job, read_only
from fedsiege.image_fl.kernels.tiles import LINE
from fedsiege.image_fl.stages.base import groups_of
from fedsiege.image_fl.trainers.plan import Plan
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.image_fl.trainers.spares import Spares
from fedsiege.image_fl.trainers.worker import Worker
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.buffers import aligned_zeros

_SCORED_TOGETHER = 2 * LINE
# In products of vectors: what a stage spends on one, and a step of about 50 microseconds.
_PRODUCTS_PER_ACTIVATION, _WORTH_THREADS = 10, 100_000


class CompiledTrainer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._starts = Spares(lambda: aligned_zeros(plan.size))
        self._workers = Spares(lambda: Worker(plan))

    def train(self, weights: Tensor, job: Job, sgd: Sgd, out: Tensor) -> None:
        plan, rows = self.plan, out.numpy()
        images = job.images.reshape(len(job.images), -1)

        def train_one(k: int) -> None:
            if not plan.uses_all:
                rows[k] = 0
            # A client that diverges is the server's to notice, as with any trainer.
            with self._workers.borrow() as worker, np.errstate(all="ignore"):
                worker.train(start, images, job.labels, job.batches(k), sgd)
                _unpack_change(plan.pieces, worker.weights, start, rows[k])

        with self._starts.borrow() as start:
            plan.pack(weights.numpy(), start)
            if len(rows) > 1 and self._is_brief(int(job.batches(0).bounds[1])):
                for k in range(len(rows)):
                    train_one(k)
            else:
                run_tasks(train_one, len(rows))

    def _is_brief(self, batch: int) -> bool:
        """Whether a step's kernels end so soon that threads would only wait for the GIL."""
        plan = self.plan
        work = plan.convolved + plan.multiplied + _PRODUCTS_PER_ACTIVATION * sum(plan.sizes)
        return bool(plan.layers) and groups_of(batch) * work < _WORTH_THREADS


class CompiledScorer:
    device = CPU
    at_once = 16 * _SCORED_TOGETHER

    def __init__(self, plan: Plan, weights: Tensor) -> None:
        self.plan, self._weights = plan, weights.numpy()
        self._workers = Spares(self._new_worker)

    def scores(self, images: ndarray, chosen: ndarray) -> ndarray:
        out = np.empty((len(chosen), self.plan.widths[-1]), np.float32)
        rows = read_only(images.reshape(len(images), -1))
        with self._workers.borrow() as worker, np.errstate(all="ignore"):
            for start in range(0, len(chosen), _SCORED_TOGETHER):
                part = slice(start, start + _SCORED_TOGETHER)
                out[part] = worker.scores(rows, chosen[part])
        return torch.from_numpy(out).log_softmax(1).numpy() if self.plan.normalised else out

    def _new_worker(self) -> Worker:
        worker = Worker(self.plan)
        self.plan.pack(self._weights, worker.weights)
        return worker


@kernel
def _unpack_change(pieces: ndarray, after: ndarray, before: ndarray, out: ndarray) -> None:
    """`after - before` without the padding, in the order of the module's parameters."""
    for k in range(len(pieces)):
        target, source, rows, columns, pitch = pieces[k]
        for o in range(rows):
            new, old = after[source + o * pitch :], before[source + o * pitch :]
            row = out[target + o * columns :]
            for i in range(columns):
                row[i] = new[i] - old[i]
