"""Evaluating a sample of the users, against evaluating them all."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import fedsiege
from fedsiege.core.errors import InputError
from fedsiege.datasets.load import load_interactions
from fedsiege.datasets.options import ReadOptions
from fedsiege.experiments.top_items import top_items
from fedsiege.fedrec.options import RecOptions
from fedsiege.fedrec.ranking import Ranking
from fedsiege.fedrec.user_sample import draw_sample
from tests.fedrec.modules import FromHistory
from tests.simulations import SMALL, TINY, simulation


@pytest.mark.parametrize("model", ["mf", "ncf", "pfedrec", FromHistory])
def test_a_sample_ranks_its_users_as_everyone_would(model):
    options = {"dataset": TINY, "model": model, "rounds": 2, "dimension": 4, "hidden": 4}
    options |= {"attack": "random", "attackers": "compromised", "malicious": 0.2}
    whole, part = (fedsiege.run(**options, eval_users=count) for count in ("all", 25))
    users = part.users
    expected = whole.users[whole.users["user"].isin(users["user"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(users, expected)
    assert len(users) == part.data["user_sample"] == 25 and "sample of 25" in part.data["name"]
    assert part.metrics["hr@10"] == pytest.approx(users["hits@10"].mean())
    assert part.metrics["er@10"] == pytest.approx((users["target_rank"].dropna() <= 10).mean())
    assert part.metrics.keys() == {name + end for name in whole.metrics for end in ("", "_se")}
    assert "user_sample" not in whole.data
    for user in users["user"][0], *sorted({*whole.users["user"]} - {*users["user"]})[:2]:
        assert top_items(part, user, 5) == top_items(whole, user, 5)


def test_the_sample_depends_on_the_seed_and_on_no_method():
    def drawn(**options):
        return simulation(eval_users=20, **options).track.ranking.users.tolist()

    assert drawn() == drawn(attack="ipm", defense="median", rounds=9, eval_every=2)
    assert drawn() == drawn(attack="scale", attackers="compromised", malicious=0.3)
    assert drawn() != drawn(seed=1)


@pytest.mark.parametrize("held_out", [1, 3])
def test_standard_errors_match_the_spread_over_samples(held_out):
    data, rng = load_interactions(SMALL, ReadOptions(), 0), np.random.default_rng(0)
    # A fifth of the users have nothing held out, and a user's items are easy or hard together.
    counts = rng.integers(1, held_out + 1, data.users) * (rng.random(data.users) < 0.8)
    histories = np.split(data.train, data.offsets[1:-1])
    unseen = [np.setdiff1d(rng.permutation(data.items)[:200], own, True) for own in histories]
    test = np.concatenate([items[:count] for items, count in zip(unseen, counts, strict=True)])
    data = replace(data, test_offsets=np.r_[0, counts.cumsum()], test=test.astype(np.int32))
    scores, targets = rng.normal(size=(data.users, data.items)), np.array([3, 4])
    scores[data.test_users, data.test] += rng.normal(2, 2, data.users)[data.test_users]
    scores[:, targets] += rng.normal(2, 2, (data.users, 1))
    scores = torch.tensor(scores, dtype=torch.float32)

    def metrics(seed, count):
        sample = draw_sample(data, RecOptions(eval_users=count, seed=seed))
        own = scores[(ranking := Ranking(data, 0, sample)).users]
        return ranking.metrics(lambda at: own[at], targets)

    found = pd.DataFrame(metrics(seed, 160) for seed in range(200))
    for name in "hr@10", "ndcg@5", "sampled_hr@5", "tail_hr@10", "er@10":
        spread = found[name].std()
        assert found[f"{name}_se"].mean() == pytest.approx(spread, rel=0.15), name
        assert found[name].mean() == pytest.approx(metrics(0, "all")[name], abs=spread / 4), name


@pytest.mark.parametrize(
    ("users", "items", "pairs", "participation", "sampled"),
    [
        (6040, 3706, 10**6, 0.001, False),
        (2000, 10**6, 10**5, 1, False),
        (60_000, 20_000, 10**7, 1, False),
        (60_000, 20_000, 10**7, 0.01, True),
        (30_000, 100, 10**5, 0.001, False),
    ],
)
def test_the_default_samples_only_where_ranking_dominates(
    users, items, pairs, participation, sampled
):
    sizes = {"users": users, "items": items, "interactions": pairs}
    data = SimpleNamespace(**sizes, test_offsets=np.arange(users + 1))
    for length in {"rounds": 1, "eval_every": 1}, {"rounds": 10**6, "eval_every": 10**6}:
        sample = draw_sample(data, RecOptions(participation=participation, **length))
        assert (sample is not None and len(sample.users) == 5000) == sampled
    assert draw_sample(data, RecOptions(participation=participation, eval_users="all")) is None


def test_a_saved_run_and_the_tail_study_keep_the_sample(tmp_path):
    options = {"dataset": TINY, "rounds": 2, "eval_users": "30"}
    result = fedsiege.run(**options, out=tmp_path)
    loaded = fedsiege.load(tmp_path)
    assert loaded.evaluate() == loaded.metrics == result.metrics
    assert loaded.history["hr@10_se"].iloc[-1] == result.metrics["hr@10_se"] > 0
    whole = fedsiege.tail(**options).buckets.iloc[-1]
    assert whole["hr@10"] == pytest.approx(result.metrics["hr@10"])


@pytest.mark.parametrize("given", [0, 1, -5, 2.5, "everyone"])
def test_a_count_that_is_no_sample_is_refused(given):
    with pytest.raises(InputError, match=r"eval.users"):
        simulation(eval_users=given)
