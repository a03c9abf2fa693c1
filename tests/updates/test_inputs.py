"""Input directions, against exact solvers and loops."""

import numpy as np
import pytest
import torch
from scipy.linalg import eigh

from fedsiege.updates import inputs
from fedsiege.updates.inputs import Layer, busiest_inputs, private_energies
from fedsiege.updates.rows import Updates
from tests.rounds import TENSORS, layered_rows

LAYER = Layer(7, 12, 50)


def matrices_of(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True))[:, 7:607].reshape(-1, 12, 50)


def test_the_widest_layer_is_found_among_biases_and_convolutions():
    assert Layer.widest(TENSORS) == LAYER
    assert Layer.widest({"filters": (4, 3, 5, 5), "head": (10, 70)}) == Layer(0, 4, 75)
    assert Layer.widest({"scales": (9,)}) is None


@pytest.mark.parametrize("block", [1000, 10**6])
def test_steps_lead_to_the_top_eigenvectors_of_the_unit_rows(block, monkeypatch):
    monkeypatch.setattr(inputs, "_BLOCK", block)
    rng, state = np.random.default_rng(0), {}
    rows = layered_rows(rng, 9) * 10.0 ** rng.integers(-12, 12, (9, 1))
    stored = torch.tensor(np.r_[rows, np.full_like(rows[:1], np.nan)]).float()
    # One stored row is sent twice, and one was dropped.
    source = np.array([0, *range(9)], np.int32)
    updates = Updates(stored, source, np.arange(10, dtype=np.int32), np.array([0, 10]), 10)
    for _ in range(60):
        found = busiest_inputs(updates, LAYER, 4, state, rng).numpy()
    lines = matrices_of(rows[source]).reshape(-1, 50)
    exact = eigh(lines.T @ lines)[1][:, -4:]
    np.testing.assert_allclose(found @ found.T, exact @ exact.T, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_direction_that_a_few_rows_have_to_themselves(seed):
    rng = np.random.default_rng(seed)
    rows, basis = layered_rows(rng, 15, triggered=3), np.eye(50)
    found = private_energies(Updates.dense(torch.tensor(rows)), LAYER, torch.tensor(basis), 3)
    moments = np.array([m.T @ m / (m * m).sum() for m in matrices_of(rows)])
    best = eigh(moments[:3].sum(0), moments.sum(0))[1][:, -1]
    np.testing.assert_allclose(
        found[found[:, :3].sum(1).argmax()], best @ moments @ best, atol=0.02
    )


def test_rows_of_zeros_have_no_energy():
    updates, rng = Updates.dense(torch.zeros(5, 619)), np.random.default_rng(0)
    basis = busiest_inputs(updates, LAYER, 100, {}, rng)
    assert basis.shape == (50, 50) and not private_energies(updates, LAYER, basis, 2).any()
