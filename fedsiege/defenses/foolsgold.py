"""FoolsGold (Fung et al., RAID 2020): clients whose histories point the same way lose weight.

Ours: every coordinate counts alike, the weights are normalised, and if no client differs from
another all weigh the same. A history per client and item would not fit in memory. So per item
only this round's rows are compared, and per client the history is a count sketch over the items.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat

from fedsiege.core.memory import require_memory
from fedsiege.core.ranges import Range, Ranges
from fedsiege.defenses.norm import clipping
from fedsiege.protocol.defense import AnyShare, Context, Selector, Verdict
from fedsiege.updates.members import Members, ratio
from fedsiege.updates.neighbours import pardoned_cosines
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads

_BUCKETS = 64
# Rows enter a history no longer than this, so that it stays finite.
_LONGEST = 1e25
# A cosine this close to 1 differs from it by rounding.
_SAME = 1e-6


class FoolsGold(AnyShare, Selector):
    """Weight each client by how unlike every other client's its summed updates are."""

    source = "Fung et al. 2020"
    checked = "read"
    weakness = "a lone attacker or attackers that differ, however large their rows"
    compares_pairs = True
    scopes = ("client", "item")
    search_ranges: ClassVar[Ranges] = {"confidence": Range(0.1, 10, log=True)}

    confidence: PositiveFloat = 1.0
    """The slope of the logit that spreads the weights."""

    def weigh(self, members: Members, context: Context) -> Verdict:
        cosines = pardoned_cosines(_histories(members, context))
        novelty = 1 - cosines
        novelty[novelty < _SAME] = 0
        most = members.spread(members.at_rank(novelty, members.sizes - 1))
        share = np.where(most > 0, ratio(novelty, most), 1).clip(1e-9, 0.99)
        weights = np.clip(self.confidence * (np.log(share / (1 - share)) + 0.5), 0, 1)
        return Verdict(weights, scores=cosines)


def _histories(members: Members, context: Context) -> Members:
    """Add this round to each client's history, and return those of the members."""
    if members.groups > 1:
        return members
    latest = _sketch(members, context) if isinstance(members, Uploads) else members
    assert isinstance(latest, Updates)
    history = torch.as_tensor(context.state.get("history", latest.values[:0])).to(latest.values)
    if len(history) < latest.population:
        work = f"foolsgold's history of {latest.population:,} clients"
        require_memory(4 * latest.population * latest.width, work, "use fewer clients")
        known, history = history, latest.zeros(latest.population)
        history[: len(known)] = known
    context.state["history"] = history
    latest.add_to_clients(history, clipping(latest.norms(), _LONGEST))
    # A copy, since measuring a few lines of the history would find the length of all.
    if latest.population > len(latest.senders.ids):
        rows = history[latest.tensor(latest.clients, torch.int64)]
        return Updates.dense(rows, latest.clients, latest.population)
    return replace(latest, values=history, source=latest.clients, room=None)


def _sketch(uploads: Uploads, context: Context) -> Updates:
    """Each upload's rows, summed with a fixed random sign per item into a few buckets."""
    updates, clients = uploads.updates, uploads.clients
    if "signs" not in context.state:
        context.state["signs"] = context.rng.choice([-1.0, 1.0], updates.groups)
    signs, buckets = np.asarray(context.state["signs"]), min(_BUCKETS, updates.groups)
    senders, present = updates.senders, np.flatnonzero(updates.sender_sizes).astype(np.int32)
    cells = senders.places * buckets + updates.group_of % buckets
    weights = updates.spread(signs) * uploads.of_rows(clipping(uploads.norms(), _LONGEST))
    sums = replace(updates, clients=cells, population=len(senders.ids) * buckets)
    sketches = sums.client_sums(weights).view(len(senders.ids), -1)
    return Updates(sketches, present, clients, uploads.offsets, updates.population)
