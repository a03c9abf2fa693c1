"""UNION (Yu et al., AAAI 2023): clients spread the items out, and the server sees who does not.

The smaller cluster is dropped if the gap statistic finds two, or if it has at most f clients.

Ours: uniformity is the exact mean squared distance between items after a client's rows are added
to them. The authors' code samples items, takes an Adam step, and does not square. The contrastive
loss draws on the negatives that a client already trains on, so that it uploads no further rows.
"""

from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray
from pydantic import NonNegativeFloat
from torch import Tensor

from fedsiege.core.methods import Need
from fedsiege.core.options import Count
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.defense import AnyShare, Context, LocalPairs, Selector, Verdict
from fedsiege.updates.contrast import add_contrastive_ascent
from fedsiege.updates.members import Members
from fedsiege.updates.rows import Updates
from fedsiege.updates.statistics import two_means
from fedsiege.updates.uploads import Uploads

# Uniform samples that the gap statistic compares the clients with.
_REFERENCES = 50


class Union(AnyShare, Selector):
    """Add a contrastive client loss; drop the smaller cluster of clients by item uniformity."""

    source = "Yu et al. 2023"
    checked = "read"
    weakness = "rows of any size that leave the items as spread out; only one cluster is dropped"
    scopes = ("client",)
    needs = (Need.ITEMS,)
    refuses = {  # noqa: RUF012
        "item": "uniformity belongs to a whole upload",
    }
    search_ranges: ClassVar[Ranges] = {"alpha": Range(1e-3, 10, log=True)}

    alpha: NonNegativeFloat = 0.1
    """The weight of the clients' contrastive loss. At 1, the default rates no longer train."""
    negatives: Count = 15
    """Negatives per term of that loss."""

    def weigh(self, members: Members, context: Context) -> Verdict:
        if not isinstance(members, Uploads):
            return Verdict(np.ones(len(members), bool))
        assert context.model is not None
        gains = _uniformity_gains(members, context.model[: context.items])
        kept = _larger_cluster(gains, context.rng, context.f[0])
        return Verdict(kept, scores=np.abs(gains - np.median(gains)))

    def add_client_loss(
        self, upload: Updates, pairs: LocalPairs, model: Tensor, rng: np.random.Generator
    ) -> None:
        if self.alpha:
            add_contrastive_ascent(upload, pairs, model, self.alpha, self.negatives, rng)


def _uniformity_gains(uploads: Uploads, table: Tensor) -> ndarray:
    """What each upload adds to the items' mean squared distance, which is twice their variance."""
    updates, items = uploads.updates.renumbered(), len(table)
    present = uploads.updates.sender_sizes > 0
    if items < updates.groups:
        updates = updates.select_groups(np.arange(updates.groups) < items)
    # A sum of rows that each fit in float32 may not.
    shift = updates.client_sums(np.full(len(updates), 1 / items)).double()
    drift = torch.linalg.vector_norm(shift, dim=1).cpu().numpy() ** 2
    growth = 2 * updates.dots(table - table.mean(0)) + updates.squared_norms()
    return 2 * (updates.client_totals(growth) / items - drift)[present]


def _larger_cluster(scores: ndarray, rng: np.random.Generator, f: int = 0) -> ndarray:
    """Everyone, unless there are two unequal clusters, or the smaller could be the attackers."""
    higher, two = two_means(scores, _REFERENCES, rng)
    smaller = higher if 2 * higher.sum() < len(scores) else ~higher
    drops = (two or smaller.sum() <= f) and 2 * smaller.sum() < len(scores)
    return ~(smaller & drops)
