"""Groups too large for a matrix of distances, against the same rules with one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from fedsiege.core.errors import InputError
from fedsiege.protocol.server import Server
from fedsiege.updates import filtering
from fedsiege.updates.backends.kernels.blocks import matrix
from fedsiege.updates.clusters import densest_cluster
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads
from tests.defenses import oracles
from tests.rounds import sparse_round, whole_uploads
from tests.simulations import simulation
from tests.updates.backends import backend_for


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("scope", ["item", "client"])
@pytest.mark.parametrize("rule", ["dnc", "caf"])
def test_the_spectral_rules_need_no_matrix(rule, scope, backend, monkeypatch):
    rounds = [sparse_round(seed, clients=50, colluders=3 * seed) for seed in range(3)]
    rounds += [replace(rounds[1], values=rounds[1].values * scale) for scale in (1e-12, 1e12)]
    expected = [Server.build(rule, "rec", scope).aggregate(rows, 4) for rows in rounds]
    monkeypatch.setattr(filtering, "_MOST_UPLOADS", 0)
    monkeypatch.setattr(filtering, "_MOST_ROWS", 20)
    monkeypatch.delattr(Uploads, "_distances")
    for rows, wanted in zip(rounds, expected, strict=True):
        with backend_for(backend):
            found = Server.build(rule, "rec", scope).aggregate(rows, 4)
        assert_allclose(found.step, wanted.step, atol=5e-3 * wanted.step.abs().max())


@pytest.mark.parametrize("rule", ["dnc", "caf"])
@pytest.mark.parametrize("sizes", [[3e38, -3e38], [1e30, 1e15], [50, -50]])
def test_far_uploads_among_many_get_no_weight(rule, sizes):
    updates = sparse_round(0, clients=600)
    for client, size in enumerate(sizes):
        updates.values[updates.source[updates.clients == client]] = size
    found = Server.build(rule, "rec", "client").aggregate(updates, 2)
    assert found.step.isfinite().all()
    assert found.weights[0] == 0
    assert rule == "dnc" or found.step.abs().max() < 1


def test_many_rows_far_from_zero_keep_their_top_direction():
    rows = np.random.default_rng(0).normal(size=(2100, 5)) * [1, 1, 1, 1, 2] + 1e4
    updates = Updates.dense(torch.tensor(rows, dtype=torch.float32))
    found = Server.build("dnc").aggregate(updates, 20)
    assert (~found.rejected == oracles.dnc(updates.values.double().numpy(), 20)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_uploads_that_share_some_rows_or_all_keep_their_distances(metric):
    rng = np.random.default_rng(0)
    for width in [5] * 20 + [200]:
        sent = rng.random((40, 3)) < 0.8
        clients, groups = np.nonzero(sent)
        values = torch.tensor(rng.normal(size=(2, width)), dtype=torch.float32)
        updates = Updates.sparse(values, clients, groups, sent.shape)
        # Two stored rows serve every group, which is as much sharing as there can be.
        updates = replace(updates, source=rng.integers(2, size=len(clients), dtype=np.int32))
        blocks, whole = [], whole_uploads(updates)
        Uploads(updates).map_distances(blocks.append, metric)
        expected = cdist(whole, whole, "sqeuclidean" if metric == "euclidean" else metric)
        assert_allclose(matrix(blocks[0], 0), expected, atol=1e-5 * expected.max())


def test_a_sample_of_many_sign_statistics_finds_the_main_cluster():
    rng = np.random.default_rng(0)
    positive = np.r_[rng.normal(0.5, 0.01, 1200), rng.normal(0.8, 0.01, 300)]
    shares, members = np.stack([positive, 1 - positive, 0 * positive]), torch.zeros(1500, 1)
    inside = densest_cluster(Updates.dense(members), shares)
    assert inside[:1200].mean() > 0.9
    assert not inside[1200:].any()
    order = rng.permutation(1500)
    assert (densest_cluster(Updates.dense(members), shares[:, order].copy()) == inside[order]).all()


@pytest.mark.parametrize("defense", ["krum", "multisignal", "flame"])
def test_a_matrix_that_cannot_fit_is_refused_with_what_would(defense, monkeypatch):
    monkeypatch.setattr("fedsiege.updates.uploads._PAIR_BYTES", 2**40 // 300**2)
    monkeypatch.setattr("fedsiege.core.memory.memory_limit", lambda: 2**40)
    data = "synthetic:users=400,items=2000,interactions=4000"
    options = {"dataset": data, "defense": defense, "scope": "client"}
    with pytest.raises(InputError, match=r"at most 300 fit.*participation 0\.72, or --scope item"):
        simulation(**options)
    simulation(**options, participation=0.72)
    simulation(**options | {"scope": "item"})
    simulation(**options | {"defense": "dnc"})
