"""Suspicion scores, sample counts, and how each built-in says that it was checked."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from fedsiege import Defense
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.server import Server
from fedsiege.updates.filtering import top_squares
from fedsiege.updates.rows import Updates
from tests.defenses.published import CLIENTS, F, Network, dense_round

DENSE = [
    name
    for name in DEFENSES.built_in
    if issubclass(stage := DEFENSES.find(name), Defense) and not stage.refusal_of("image")
]
NO_SCORES = {"mean", "median", "trimmed-mean", "meamed", "rlr"}
NO_SCORES |= {"bulyan", "signguard", "flame", "cascade"}
# These look for something else than a long row that points the wrong way, and have their own tests.
OTHER_SIGNS = {"fldetector", "deepsight", "multi-metrics"}
SPECS = {"deepsight": "deepsight:samples=20", "qubo": "qubo:objective=closest"}


def answer(name, sample_counts=None):
    model, rows = dense_round(0)
    honest = rows[F:].mean(0)
    rows += 2 * honest
    rows[:F] = 0.3 * rows[:F] - 9 * honest
    server = Server.build(SPECS.get(name, name))
    server.network, server.sample_counts = Network(), sample_counts
    return server.aggregate(Updates.dense(rows), F, 1, model[None], honest[None])


@pytest.mark.parametrize("name", sorted(set(DENSE) - OTHER_SIGNS))
def test_blatant_colluders_score_highest(name):
    scores = answer(name).scores
    assert scores is None if name in NO_SCORES else scores[:F].min() > scores[F:].max()


def test_sample_counts_move_the_step_of_each_rule_that_takes_them():
    taking = [name for name in DENSE if DEFENSES.build(name).weighs_samples()]
    assert set(DENSE) - set(taking) == {
        *("median", "trimmed-mean", "meamed", "krum", "bulyan"),
        *("geometric-median", "centered-clipping", "fldetector"),
    }
    # The one centre of this round has nobody to be weighed against.
    for name in set(taking) - {"density-peaks"}:
        equal = answer(name).step
        torch.testing.assert_close(answer(name, np.full(CLIENTS, 7.0)).step, equal)
        assert not answer(name, np.arange(1.0, CLIENTS + 1)).step.allclose(equal, atol=1e-3), name


def test_every_built_in_says_how_it_was_checked():
    for stage in map(DEFENSES.find, DEFENSES.built_in):
        assert stage.checked and (stage.checked == "ours") == (stage.source == "ours"), stage


def test_the_manual_says_the_same():
    manual = (Path(__file__).parents[2] / "docs/methods/defenses.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*?`) \|.*\| (run|read|paper) \|$", manual)
    assert len(rows) > 20
    for names, checked in rows:
        assert {DEFENSES.find(name.strip("` ")).checked for name in names.split(",")} == {checked}


def test_the_top_direction_is_found_where_several_are_nearly_as_long():
    for seed in range(300):
        rows = dense_round(seed)[1][F:]
        top = np.linalg.svd((rows - rows.mean(0)).double(), full_matrices=False)[0][:, 0]
        assert cdist([top_squares(Updates.dense(rows))], [top**2], "cosine") < 1e-4
