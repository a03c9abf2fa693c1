"""Rank held-out items. Training items are not candidates, and ties and NaN never help."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.parallel import even_bounds, run_ranges, task_count
from fedsiege.core.seeds import generator
from fedsiege.datasets.interactions import Interactions
from fedsiege.fedrec.buckets import BUCKETS, bucket_of
from fedsiege.fedrec.cohort import take_profiles
from fedsiege.fedrec.sampling import draw_rivals
from fedsiege.fedrec.user_sample import UserSample, influences, standard_error
from fedsiege.protocol.attack import Profiles
from fedsiege.updates.backends.kernels import kernel
from fedsiege.updates.backends.kernels.draws import draw_key

Scores = Callable[[slice], Tensor]
"""From a run of users to their scores for every item, on the CPU. Threads call it at once."""

CUTOFFS = (5, 10)
RIVALS = 99
"""Negatives per user in the sampled metrics."""
ERROR = "_se"
"""What follows a metric's name in that of its standard error."""
_CUTOFFS_FOR_SEVERAL = (*CUTOFFS, 20)
_BY_BUCKET = ("hr@10", "ndcg@10")


@kernel
def _rank(
    scores: ndarray,
    offsets: ndarray,
    train: ndarray,
    wanted_offsets: ndarray,
    wanted: ndarray,
    out: ndarray,
) -> None:
    """out[p] = how many other candidates are not below item wanted[p], if that is one."""
    for user in range(len(scores)):
        line, stop = scores[user], wanted_offsets[user + 1]
        for pair in range(wanted_offsets[user], stop):
            own, below, candidate = line[wanted[pair]], np.int32(0), True
            for item in range(len(line)):
                below = np.int32(below + np.int32(line[item] < own))
            ahead = len(line) - below - 1
            for item in train[offsets[user] : offsets[user + 1]]:
                ahead -= not line[np.uint32(item)] < own
                candidate &= item != wanted[pair]
            # Wanted items that tie fill the last places of their tie, one each.
            for item in wanted[pair + 1 : stop]:
                ahead -= line[item] == own
            out[pair] = np.nan if not candidate else ahead if np.isfinite(own) else np.inf


@kernel
def _rank_sampled(
    scores: ndarray, test_offsets: ndarray, test: ndarray, rivals: ndarray, out: ndarray
) -> None:
    for user in range(len(scores)):
        for pair in range(test_offsets[user], test_offsets[user + 1]):
            own, ahead = scores[user, test[pair]], 0
            for item in rivals[user]:
                ahead += (item >= 0) & (not scores[user, item] < own)
            out[pair] = ahead if np.isfinite(own) else np.inf


class Ranks(NamedTuple):
    """Places from 0. A score that is not finite has an infinite rank."""

    held_out: ndarray
    """Of each item in `Interactions.test`, among all of its user's candidates."""
    sampled: ndarray
    """Of the same items, among their user's rivals."""
    targets: ndarray
    """Targets x users. NaN where the user has trained on the target."""


class Ranking:
    """The metrics of one data set, for any model's scores."""

    def __init__(self, data: Interactions, seed: int, sample: UserSample | None = None) -> None:
        """With a `sample`, scores and ranks are of its users alone, numbered from 0."""
        self.whole, self.seed, self.sample = data, seed, sample
        self.users = np.arange(data.users) if sample is None else sample.users
        self.data = data if sample is None else _of_users(data, sample.users)
        self.test_counts = np.diff(self.data.test_offsets)
        self._tested_users = int(np.count_nonzero(np.diff(data.test_offsets)))

    @cached_property
    def rivals(self) -> ndarray:
        """Each user's sampled negatives, padded with -1: the source's own, if it has any."""
        if (data := self.data).rivals is not None:
            return data.rivals.copy()
        out = np.full((data.users, RIVALS), -1, np.int32)
        key = draw_key(generator(self.seed, "rivals"))
        bounds = even_bounds(data.users, task_count(out.size * 8))
        histories = data.offsets, data.train, data.test_offsets, data.test
        run_ranges(draw_rivals, bounds, *histories, self.users, data.items, key, out)
        return out

    @cached_property
    def bucket_members(self) -> dict[str, ndarray]:
        """The places in `Interactions.test` of the items of each bucket that has any."""
        buckets = bucket_of(self.degrees)[self.data.test]
        found = {name: np.flatnonzero(buckets == k) for k, name in enumerate(BUCKETS)}
        return {name: members for name, members in found.items() if len(members)}

    @cached_property
    def degrees(self) -> ndarray:
        """Training interactions per item, over all users."""
        return self.whole.degrees()

    def facts(self) -> dict[str, Any]:
        """What a run's summary says of the data, and of users who are treated apart."""
        data, counts = self.whole, np.diff(self.whole.test_offsets)
        untouched, tested = data.items - np.diff(data.offsets), counts > 0
        sampled = {} if self.sample is None else {"user_sample": int(self.sample.exposed.sum())}
        rivals = untouched - counts if data.rivals is None else (data.rivals >= 0).sum(1)
        return {
            "name": data.name,
            "users": data.users,
            "items": data.items,
            "interactions": data.interactions,
            "held_out": len(data.test),
            "columns": dict(data.columns),
            "split": data.split,
            "users_not_evaluated": int((~tested).sum()),
            "users_sampled_against_fewer_than_99": int((tested & (rivals < RIVALS)).sum()),
            "users_idle_for_having_every_item": int((untouched == 0).sum()),
        } | sampled

    def quality_metrics(self) -> tuple[str, ...]:
        misses = np.full(len(self.data.test), np.inf)
        return tuple(self._quality(misses, misses))

    def ranks(self, scores_of: Scores, targets: ndarray | None = None) -> Ranks:
        data, rivals = self.data, self.rivals
        promoted = [] if targets is None else targets.tolist()
        held = len(data.test)
        out = Ranks(np.empty(held), np.empty(held), np.empty((len(promoted), data.users)))
        # Writable, as a target's are, so that one compiled kernel serves both.
        test = data.test_offsets.copy(), data.test.copy()
        one_each = np.arange(data.users + 1)
        questions = [(*test, out.held_out)] + [
            (one_each, np.full(data.users, item, np.int32), line)
            for item, line in zip(promoted, out.targets, strict=True)
        ]

        def rank(at: slice, scores: Tensor) -> None:
            ends, values = slice(at.start, at.stop + 1), scores.numpy()
            _rank_sampled(values, test[0][ends], test[1], rivals[at], out.sampled)
            for offsets, wanted, line in questions:
                _rank(values, data.offsets[ends], data.train, offsets[ends], wanted, line)

        self._for_scores(scores_of, rank)
        return out

    def metrics(
        self, scores_of: Scores, targets: ndarray | None = None, attackers: ndarray | None = None
    ) -> dict[str, float]:
        """Exposure leaves out the users who are `attackers`."""
        ranks = self.ranks(scores_of, targets)
        counted = np.ones(self.data.users, bool) if self.sample is None else self.sample.exposed
        if attackers is not None:
            counted = counted & ~np.isin(self.users, attackers)
        ranks.targets[:, ~counted] = np.nan
        found = self._quality(ranks.held_out, ranks.sampled)
        if targets is not None:
            exposures = [hit_metrics(line) for line in ranks.targets]
            for k in CUTOFFS:
                found[f"er@{k}"] = float(np.mean([each[f"hr@{k}"] for each in exposures]))
            if self.sample is not None:
                among = self.whole.users - (0 if attackers is None else len(attackers))
                found |= _exposure_errors(ranks.targets, int(counted.sum()), among)
        return found

    def _quality(self, ranks: ndarray, sampled: ndarray) -> dict[str, float]:
        """Overall metrics are means over users; sampled and bucket ones, over held-out items."""
        counts = self.test_counts[self.test_counts > 0]
        several = self._tested_users < len(self.whole.test)
        found = list_metrics(ranks, counts) if several else hit_metrics(ranks)
        found |= {f"sampled_{name}": value for name, value in hit_metrics(sampled).items()}
        for name, members in self.bucket_members.items():
            rates = hit_metrics(ranks[members])
            found |= {f"{name}_{metric}": rates[metric] for metric in _BY_BUCKET}
        if self.sample is None:
            return found
        among, pulls = self._tested_users, self._influences(ranks, sampled, counts)
        return found | {
            name + ERROR: standard_error(pulls[name], len(counts), among) for name in found
        }

    def _influences(self, ranks: ndarray, sampled: ndarray, counts: ndarray) -> dict[str, ndarray]:
        """For each quality metric. A user's held-out items are drawn together, so they add up."""
        users = np.arange(len(counts))
        owners = users.repeat(counts)
        terms = {"": (_list_gains(ranks, counts), users), "sampled_": (_hit_gains(sampled), owners)}
        for name, members in self.bucket_members.items():
            terms[f"{name}_"] = _hit_gains(ranks[members]), owners[members]
        return {
            prefix + name: influences(values, whose, len(users))
            for prefix, (gains, whose) in terms.items()
            for name, values in gains.items()
        }

    def popularity_metrics(self) -> dict[str, float]:
        """The baseline that recommends the most popular items to everyone."""
        degrees = torch.tensor(self.degrees, dtype=torch.float32)
        return self.metrics(dot_scores(degrees.new_ones(self.data.users, 1), degrees[:, None]))

    def exposure(self, scores_of: Scores, cutoff: int) -> ndarray:
        """How many users get each item in their top `cutoff`."""
        data, shown = self.data, list[ndarray]()

        def recommend(at: slice, scores: Tensor) -> None:
            offsets = data.offsets[at.start : at.stop + 1]
            owners = np.repeat(np.arange(len(scores)), np.diff(offsets))
            scores.nan_to_num_(-np.inf, -np.inf, -np.inf)
            scores.numpy()[owners, data.train[offsets[0] : offsets[-1]]] = -np.inf
            best = scores.topk(min(cutoff, data.items))
            shown.append(best.indices[best.values > -np.inf].numpy())

        self._for_scores(scores_of, recommend)
        return np.bincount(np.concatenate(shown), minlength=data.items)

    def _for_scores(self, scores_of: Scores, visit: Callable[[slice, Tensor], None]) -> None:
        """Score a few users at a time, so that their scores are used while still in the cache."""
        users = self.data.users
        bounds = even_bounds(users, users // max(200_000 // self.data.items, 32))
        run_ranges(lambda a, b: visit(slice(a, b), scores_of(slice(a, b))), bounds)


def hit_metrics(ranks: ndarray) -> dict[str, float]:
    """HR and nDCG of single items, over those that have a rank."""
    gains = _hit_gains(ranks[~np.isnan(ranks)])
    return {name: float(each[each > 0].sum() / max(len(each), 1)) for name, each in gains.items()}


def list_metrics(ranks: ndarray, counts: ndarray) -> dict[str, float]:
    """Means over users who have `counts` held-out items each, as LightGCN defines them."""
    return {name: float(each.mean()) for name, each in _list_gains(ranks, counts).items()}


def _hit_gains(ranks: ndarray) -> dict[str, ndarray]:
    gains = {"hr": np.ones(len(ranks)), "ndcg": 1 / np.log2(ranks + 2)}
    return {f"{name}@{k}": gain * (ranks < k) for name, gain in gains.items() for k in CUTOFFS}


def _list_gains(ranks: ndarray, counts: ndarray) -> dict[str, ndarray]:
    starts = np.cumsum(counts) - counts
    found: dict[str, ndarray] = {}
    for cutoff in _CUTOFFS_FOR_SEVERAL:
        shown = ranks < cutoff
        hits = np.add.reduceat(shown.astype(int), starts)
        gains = np.add.reduceat(shown / np.log2(ranks + 2), starts)
        ideal = np.cumsum(1 / np.log2(np.arange(cutoff) + 2))[np.minimum(counts, cutoff) - 1]
        per_user = {"hr": hits > 0, "recall": hits / counts, "ndcg": gains / ideal}
        found |= {f"{name}@{cutoff}": each for name, each in per_user.items()}
    return found


def _exposure_errors(ranks: ndarray, drawn: int, among: int) -> dict[str, float]:
    """`ranks` are targets x users, and ER is the mean over targets of a share of users."""
    errors, ranked = {}, [np.flatnonzero(~np.isnan(line)) for line in ranks]
    for k in CUTOFFS:
        pulls = [
            influences(line[whose] < k, whose, len(line))
            for line, whose in zip(ranks, ranked, strict=True)
        ]
        errors[f"er@{k}{ERROR}"] = standard_error(np.mean(pulls, 0), drawn, among)
    return errors


def _of_users(data: Interactions, users: ndarray) -> Interactions:
    train = take_profiles(Profiles(data.offsets, data.train), users)
    test = take_profiles(Profiles(data.test_offsets, data.test), users)
    # Read-only, as the whole data's are, so that one compiled kernel serves both.
    for numbers in *train[:2], *test[:2]:
        numbers.flags.writeable = False
    return replace(
        data,
        offsets=train.offsets,
        train=train.positives,
        test_offsets=test.offsets,
        test=test.positives,
        user_ids=data.user_ids[users],
        rivals=None if data.rivals is None else data.rivals[users],
    )


def dot_scores(users: Tensor, items: Tensor) -> Scores:
    columns = items.T.contiguous()
    return lambda at: (users[at] @ columns).cpu()
