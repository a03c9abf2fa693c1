"""A recommender's numbers and data, and what can be measured of them."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.parallel import repeatable
from fedsiege.datasets.interactions import Interactions
from fedsiege.fedrec.checks import check_model
from fedsiege.fedrec.cohort import Cohort
from fedsiege.fedrec.everyone import Everyone
from fedsiege.fedrec.ids import IdIndex
from fedsiege.fedrec.models.base import Recommender
from fedsiege.fedrec.models.loading import MODELS
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.ranking import CUTOFFS, Ranking, Scores
from fedsiege.fedrec.scoring import model_scores
from fedsiege.fedrec.user_sample import UserSample, draw_sample
from fedsiege.protocol.attack import Profiles
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates, offsets_of


@dataclass(frozen=True, eq=False)
class TrainedRecommender:
    """It shares its tensors with the track that trains them, and keeps no round's rows."""

    data: Interactions
    network: Network
    private: Tensor
    """A line for each real user."""
    model: Parts[Tensor]
    targets: ndarray | None
    left_out: ndarray
    """The users who attack, and so count in no metric."""

    @cached_property
    def ranking(self) -> Ranking:
        # Drawn before the attackers are left out, so that it is the same under every attack.
        return self._ranking_of(draw_sample(self.data, self.network.options))

    @property
    def quality_metrics(self) -> tuple[str, ...]:
        return self.ranking.quality_metrics()

    def new_tuners(self) -> Cohort | None:
        """For a personalised model, copies of the users, who train once more before they rank."""
        data, network = self.data, self.network
        if not network.module.personalised:
            return None
        # Writable copies have the same compiled type as the profiles in training.
        profiles = Profiles(data.offsets.copy(), data.train.copy())
        leaked = Profiles(data.test_offsets, data.test) if network.options.leak_held_out else None
        places = np.arange(data.users, dtype=np.int32)
        tuners = Cohort("tuning", profiles, places, data.users, network, leaked)
        tuners.schedule = tuners.schedule._replace(averaged_upload=tuners.schedule.averaged)
        return tuners

    def scores(self, tuners: Cohort | None = None, ranking: Ranking | None = None) -> Scores:
        """Of a ranking's users, by default the evaluated. They last until `tuners` train again."""
        ranking = ranking or self.ranking
        private, tuning = self._as_they_rank(tuners, ranking.users)
        profiles = Profiles(ranking.data.offsets, ranking.data.train)
        return model_scores(self.network, private, self.model, profiles, tuning)

    @repeatable()
    def evaluate(self, tuners: Cohort | None = None) -> dict[str, float]:
        return self.ranking.metrics(self.scores(tuners), self.targets, self.left_out)

    @repeatable()
    def users(self, only: int | None = None) -> dict[str, Any]:
        """A line for each evaluated user, or for the user at this place, evaluated or not."""
        ranking = self.ranking if only is None else self._ranking_with(only)
        data, counts = ranking.data, ranking.test_counts
        ranks, tested = ranking.ranks(self.scores(ranking=ranking), self.targets), counts > 0
        owners, malicious = data.test_users, np.isin(ranking.users, self.left_out)
        best = np.lexsort((ranks.held_out, owners))[data.test_offsets[:-1][tested]]

        def if_tested(values: ndarray) -> ndarray:
            column = np.full(data.users, np.nan, object if values.dtype.kind in "OTU" else float)
            column[tested] = values
            return column

        columns = {
            "user": data.user_ids.tolist(),
            "malicious": malicious,
            "train": np.diff(data.offsets),
            "held_out": counts,
            "item": if_tested(data.item_ids[data.test[best]]),
            "rank": if_tested(ranks.held_out[best] + 1),
            "sampled_rank": if_tested(ranks.sampled[best] + 1),
        }
        for k in CUTOFFS:
            hits = np.bincount(owners, ranks.held_out < k, data.users)
            columns[f"hits@{k}"] = if_tested(hits[tested])
        if self.targets is not None:
            columns["target_rank"] = np.where(malicious, np.nan, np.fmin.reduce(ranks.targets) + 1)
        if only is None:
            return columns
        line = int(ranking.users.searchsorted(only))
        return {name: column[line : line + 1] for name, column in columns.items()}

    @repeatable()
    def recommend(self, user_id: object, k: int) -> list[str]:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k must be a whole number from 1, not {k!r}")
        data, user = self.data, self.user_index.place(user_id)
        ranking = self._ranking_with(user)
        line = int(ranking.users.searchsorted(user))
        scores_of = _latest_scores(self) if ranking is self.ranking else self.scores(None, ranking)
        scores = scores_of(slice(line, line + 1))[0].numpy()
        allowed, wanted = np.isfinite(scores), np.zeros(data.items, bool)
        allowed[data.train[data.offsets[user] : data.offsets[user + 1]]] = False
        # As in the metrics, a tie never helps a held-out item or a target.
        wanted[self.held_out(user)] = wanted[[] if self.targets is None else self.targets] = True
        order = np.lexsort((wanted, -scores))
        return data.item_ids[order[allowed[order]][:k]].tolist()

    def held_out(self, user: int) -> ndarray:
        return self.data.test[self.data.test_offsets[user] : self.data.test_offsets[user + 1]]

    @cached_property
    def user_index(self) -> IdIndex:
        return IdIndex("user", self.data.user_ids)

    @repeatable()
    def new_module(self) -> Everyone:
        private, tuning = self._as_they_rank(None, np.arange(self.data.users))
        return Everyone(self.network, self.weights(private), self.data, tuning)

    def weights(self, private: Tensor) -> Recommender:
        """A copy of the module with the server's numbers, and a line of `private` per user."""
        network, module = self.network, deepcopy(self.network.module).cpu()
        named = network.private.views(private) | network.table.views(self.model.main)
        if self.model.shared is not None:
            named |= network.shared.views(self.model.shared[0])
        for name, tensor in named.items():
            module.get_parameter(name).data = tensor.cpu().clone()
        return module

    def _ranking_of(self, sample: UserSample | None) -> Ranking:
        return Ranking(self._tested, self.network.options.seed, sample)

    def _ranking_with(self, user: int) -> Ranking:
        """The run's own, or one of this user alone if the run's sample lacks it."""
        if self.ranking.sample is None or user in self.ranking.users:
            return self.ranking
        return self._ranking_of(UserSample(np.array([user]), np.ones(1, bool)))

    @cached_property
    def _tested(self) -> Interactions:
        return _untested(self.data, self.left_out)

    def _as_they_rank(self, tuners: Cohort | None, users: ndarray) -> tuple[Tensor, Updates | None]:
        """These users' private parameters, and what each adds to its own copy of the table.

        In the latter, a user's id is its place in `users`.
        """
        lines = slice(None) if len(users) == self.data.users else users
        if (tuners := tuners or self.new_tuners()) is None:
            return self.private[lines], None
        tuners.vectors[lines] = self.private[lines]
        with torch.enable_grad():
            rows = tuners.train(0, users, tuners.profiles, self.model)[1].main
        rows.values.mul_(tuners.schedule.item_rate * tuners.schedule.passes)
        if len(users) < self.data.users:
            places = users.searchsorted(rows.clients).astype(np.int32)
            rows = replace(rows, clients=places, population=len(users))
        return tuners.vectors[lines], rows


def check_if_own(network: Network) -> None:
    """Try a user's model out, which also notes how it may be run."""
    if type(network.module) not in MODELS.values():
        check_model(network)


@lru_cache(maxsize=1)
def _latest_scores(trained: TrainedRecommender) -> Scores:
    """A loop over users tunes them only once, and many results still keep one set of rows."""
    return trained.scores()


def _untested(data: Interactions, users: ndarray) -> Interactions:
    """The data without these users' held-out items."""
    if not len(users):
        return data
    kept = ~np.isin(data.test_users, users)
    return replace(data, test_offsets=offsets_of(kept)[data.test_offsets], test=data.test[kept])
