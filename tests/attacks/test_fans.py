import numpy as np
import pytest

from tests.simulations import SMALL, forged_rows, simulation


def lasting_items(attack, **options):
    """Per attacker, the items that get a row in every round. Negatives change."""
    run, rounds = simulation(attack=attack, malicious=0.1, **options), []
    for _ in range(6):
        forged = forged_rows(run, run.step())
        rounds.append(set(zip(forged.clients.tolist(), forged.group_of.tolist(), strict=True)))
    kept = set.intersection(*rounds)
    return run, [{j for c, j in kept if c == attacker} for attacker in run.track.roster.attackers]


def test_all_share_the_decoys_and_each_keeps_a_few_items_of_its_own():
    run, histories = lasting_items("fake-fans:own=3,decoys=5,skip=40", dataset=SMALL)
    popular = np.argsort(-run.track.data.degrees(), kind="stable")
    decoys = set(popular[40:45].tolist())
    assert set.intersection(*histories) >= decoys
    assert max(map(len, histories)) == 8 and len({*map(frozenset, histories)}) > 5
    own = [j for history in histories for j in history - decoys]
    assert np.median(popular.argsort()[own]) < 40


@pytest.mark.parametrize("sizes", ["skip=9999", "skip=0,decoys=9999", "own=0"])
def test_any_sizes_leave_a_history_and_a_negative(sizes):
    run, histories = lasting_items(f"fake-fans:{sizes}")
    assert all(histories) and run.track.model.isfinite().all()
