"""What the authors' code gave for these inputs. It was handed gradients, so signs were turned."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fedsiege.plugins.names.untargeted import NAMES
from fedsiege.protocol.catalogues import ATTACKS
from fedsiege.testing.made_up import MadeUpRound
from tests.attacks.plays import against

ROWS = [
    [6, -3, -2, -1],
    [-2, 6, 7, 3],
    [-4, -3, 0, 1],
    [4, 2, -1, -2],
    [4, 5, -4, -3],
    [1, 1, 7, 2],
    [1, 1, 4, 3],
    [-2, 5, 5, 8],
    [6, -1, 0, 4],
]
THEIRS = {
    # vrt1shjwlkr/NDSS21-Model-Poisoning
    "min-max": [6.292, 5.8167, 6.9999, 6.0337],
    "min-max:direction=mean": [-2.993, -2.7792, -3.4206, -3.2068],
    "min-max:direction=sign": [-3.2153, -3.3264, -2.9931, -3.1042],
    "min-sum": [2.9132, 2.6977, 3.2747, 2.9184],
    "min-sum:direction=mean": [0.262, 0.2433, 0.2995, 0.2807],
    "min-sum:direction=sign": [0.2118, 0.1007, 0.4341, 0.323],
    # moranant/attacking_distributed_learning with z = 1.5. Its variance divides by 9, ours by 8.
    f"blatant-lie:z={1.5 * (8 / 9) ** 0.5}": [6.7571, 6.2461, 7.5127, 6.4625],
}


@pytest.mark.parametrize("attack", THEIRS)
def test_the_row_is_the_authors(attack):
    np.testing.assert_allclose(against(ROWS, attack, 2).rows()[0], THEIRS[attack], atol=2e-4)


def test_alies_z_for_24_attackers_among_50():
    rows = np.random.default_rng(0).normal(size=26)
    z = (against(rows, "alie", 24).rows()[0].item() - rows.mean()) / rows.std(ddof=1)
    assert z == pytest.approx(1.43, abs=0.005)


def test_poisonedfl_sizes_its_rows_as_the_authors_do():
    """From xyq7/PoisonedFL, for global models that are the first four rows in turn."""
    theirs = [
        [0, 0, 0, 0],
        [64, 72, 72, 32],
        [17.3095, 67.6601, 59.0935, 21.5046],
        [58.0373, 12.7697, 42.8313, 31.1462],
    ]
    state = {}
    for number, (model, sizes) in enumerate(zip(torch.tensor(ROWS[:4]), theirs, strict=True), 1):
        sent = against(ROWS, "poisonedfl", 1, model=model[None].float(), round=number, state=state)
        np.testing.assert_allclose(sent.rows()[0].abs(), sizes, atol=2e-4)


def test_cluster_changes_k_as_the_authors_do():
    """From yflyl613/FedRec, for items that spread threefold for 12 rounds and then shrink."""
    round, attack, state, ks = MadeUpRound.draw("rec"), ATTACKS.build("cluster:patience=3"), {}, []
    for number in range(24):
        round.model.mul_(3 if number < 12 else 1 / 3)
        round.play(attack, state)
        ks.append(int(state.get("clusters", 2)))
    assert ks == np.repeat([2, 9, 15, 21, 17, 13, 10], [3, 4, 4, 4, 4, 4, 1]).tolist()


def test_the_docs_say_how_each_attack_was_checked():
    lines = (Path(__file__).parents[2] / "docs/methods/attacks.md").read_text("utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.count("|") == 7]
    told = {name.strip("`"): cells[-1] for cells in rows for name in cells[0].split(", ")}
    for name in NAMES:
        assert ATTACKS.find(name).checked == told[name], name
