"""A contrastive loss that recommender clients add to their own."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import even_bounds, run_ranges, task_count
from fedsiege.updates.backends.kernels import contrast
from fedsiege.updates.rows import Updates, offsets_of


def add_contrastive_ascent(
    upload: Updates,
    pairs: tuple[ndarray, ...],
    model: Tensor,
    weight: float,
    negatives: int,
    rng: np.random.Generator,
) -> None:
    """Add to the rows, in place, minus the gradient of `weight` times InfoNCE.

    `pairs` is a `LocalPairs`. Each positive must pick another positive of its client, drawn at
    random, out of the next `negatives` pairs' negatives. The work is done on the CPU.
    """
    clients, _, _, positives, _ = pairs
    # Rows are listed by their sender's place among `clients`.
    senders = upload.senders.spread(clients.searchsorted(upload.senders.ids).astype(np.int32))
    starts, rows = offsets_of(np.bincount(senders, minlength=len(clients))), upload.values.cpu()
    sent = starts, *contrast.by_client(upload.offsets, senders, upload.source, starts)
    loss = model.cpu().numpy(), rng.random(len(positives)), weight, negatives
    tasks = even_bounds(len(clients), task_count(len(upload) * 10 * negatives))
    run_ranges(contrast.add_contrast, tasks, pairs, sent, *loss, rows.numpy())
    upload.values.copy_(rows)
