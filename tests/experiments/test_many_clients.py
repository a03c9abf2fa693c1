"""The paths that keep a round from paying for clients who are not in it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedsiege.core.errors import InputError
from fedsiege.core.roster import Roster
from fedsiege.updates import draws, senders
from tests.simulations import simulation

CASES = [
    {"defense": defense, "scope": "client"}
    for defense in ("multikrum", "geometric-median", "union", "foolsgold", "lasa")
]
CASES += [
    {"defense": "fldetector:start=1,window=2", "rounds": 7},
    {"defense": "multikrum", "model": "ncf", "hidden": 4, "client_clip": 0.5, "attack": "random"},
    {"defense": "norm", "attack": "gaussian", "row_budget": 5},
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["defense"])
def test_listing_only_the_senders_changes_nothing(case, monkeypatch):
    def played():
        run = simulation(
            **{"attack": "spattack-o-s", "malicious": 0.1, "participation": 0.5} | case
        )
        while not run.finished:
            run.step()
        return run.tensors()

    expected = played()
    monkeypatch.setattr(senders, "FEW_CLIENTS", 0)
    for name, tensor in played().items():
        assert_array_equal(tensor, expected[name], name)


def test_senders_are_the_distinct_ids():
    rng = np.random.default_rng(0)
    for count in 0, 1, 5000:
        clients = np.r_[rng.integers(12_800, size=count), [0, 63, 64, 12_799][:count]]
        found = senders.Senders.of(clients.astype(np.int32), 12_800)
        assert_array_equal(found.ids, np.unique(clients))
        assert_array_equal(found.ids[found.places], clients)


@pytest.mark.parametrize("way", [Roster.sample, Roster.sample_uniformly])
def test_participants_among_many_are_distinct_and_even(way):
    roster, seen = Roster.draw(40_000, 20_000, 0, seed=0), np.zeros(40_000)
    for round in range(1, 51):
        drawn = way(roster, 0.02, 0, round)
        assert roster.malicious[drawn.attackers].all() and not roster.malicious[drawn.honest].any()
        assert len(drawn) == 800 and (np.diff(drawn.honest) > 0).all()
        seen[np.r_[drawn.honest, drawn.attackers]] += 1
    assert_allclose(seen.reshape(8, -1).mean(1), 1, atol=0.06)
    assert seen.var() == pytest.approx(0.98, abs=0.05)


def test_drawing_again_on_a_repeat_has_the_odds_of_a_race(monkeypatch):
    odds = np.r_[0, 40, 20, np.ones(40), 0].astype(int)

    def shares():
        chosen = draws.draw_items(odds, 4000, 3, np.random.default_rng(0))
        assert (np.diff(np.sort(chosen)) > 0).all()
        return np.bincount(chosen.ravel(), minlength=len(odds)) / 4000

    expected = shares()
    monkeypatch.setattr(draws, "_LONGEST_RACE", 0)
    found = shares()
    assert not np.array_equal(found, expected) and found[0] == found[-1] == 0
    assert_allclose(found, expected, atol=0.03)


@pytest.mark.parametrize(
    "case",
    [{"attack": "spattack-o-s"}, {"model": "pfedrec", "batch_size": 2}, {"defense": "union"}],
)
def test_a_round_makes_no_array_of_everyones_pairs(case):
    data = "synthetic:users=20000,items=100,interactions=200000"
    run = simulation(dataset=data, participation=0.001, dimension=4, **case)
    run.step()
    tracemalloc.start()
    try:
        run.step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 200_000


def test_a_sparse_attack_is_not_refused_for_the_memory_of_a_dense_one(monkeypatch):
    monkeypatch.setattr("fedsiege.core.memory.memory_limit", lambda: 10**7)
    options = {"dataset": "synthetic:users=1000,items=4000,interactions=5000", "malicious": 0.3}
    simulation(attack="spattack-o-s", **options)
    with pytest.raises(InputError, match="GB of memory"):
        simulation(attack="spattack-o-d", **options)
