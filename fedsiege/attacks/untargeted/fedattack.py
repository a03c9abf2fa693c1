"""FedAttack (Wu et al., KDD 2022): honest training on the hardest wrong examples."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import Need
from fedsiege.core.ranges import Ranges
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge, Profiles
from fedsiege.updates.rows import offsets_of

# So that memory does not grow with attackers x items.
_USERS_AT_ONCE = 64


class FedAttack(Attack):
    """Train with its highest-scoring item as the negative and its lowest as the positive."""

    source = "Wu et al. 2022"
    checked = "read"
    knows = (Knowledge.OWN_DATA,)
    needs = (Need.ITEMS,)
    sends_few_rows = True
    search_ranges: ClassVar[Ranges] = {"distinct": (False, True)}

    distinct: bool = False
    """Pair the k lowest items with the k highest. The authors' code repeats one pair k times."""

    def poison_profiles(self, own: Profiles, users: Tensor, context: AttackContext) -> Profiles:
        # Those who sit this round out get no pairs.
        present, half = (
            context.all_attackers.searchsorted(context.attackers),
            len(context.model) // 2,
        )
        sizes = np.zeros(len(users), np.int64)
        sizes[present] = own.offsets[present + 1] - own.offsets[present]
        offsets = offsets_of(np.minimum(sizes, half) if self.distinct else sizes)
        lowest, highest = np.empty((2, offsets[-1]), np.int32)
        for user, scores in zip(present, _scores(users[present], context), strict=True):
            pairs = slice(offsets[user], offsets[user + 1])
            if self.distinct:
                ranked, count = scores.argsort(), pairs.stop - pairs.start
                lowest[pairs], highest[pairs] = ranked[:count], ranked[::-1][:count]
            else:
                lowest[pairs], highest[pairs] = scores.argmin(), scores.argmax()
        return Profiles(offsets, lowest, highest)


@torch.no_grad()
def _scores(users: Tensor, context: AttackContext) -> Iterator[ndarray]:
    """Each user's score of every item."""
    assert context.recommender is not None
    for some in users.split(_USERS_AT_ONCE):
        yield from context.recommender.score(some, context.model).cpu().numpy()
