import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fedsiege.protocol.server import Server
from fedsiege.protocol.servers import Servers
from fedsiege.updates.parts import Parts, Stack
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads

CLIENTS, ITEMS, WIDTH, SIZE = 11, 6, 4, 9


def draw(seed):
    """A round in parts, and each client's whole upload as one dense row."""
    rng = np.random.default_rng(seed)
    sent = rng.random((CLIENTS, ITEMS)) < 0.7
    rows = torch.tensor(rng.normal(size=(CLIENTS, ITEMS, WIDTH)) * sent[..., None])
    shared = torch.tensor(rng.normal(size=(CLIENTS, SIZE)) * rng.uniform(1, 3, (CLIENTS, 1)))
    items = Updates.sparse(rows[sent], *np.nonzero(sent), (CLIENTS, ITEMS))
    return Parts(items, Updates.dense(shared)), torch.cat([rows.flatten(1), shared], 1)


def aggregate(rule, scope, parts):
    model = Parts(torch.zeros(ITEMS, WIDTH).double(), torch.zeros(1, SIZE).double())
    return Servers.of(Server.build(rule, "rec", scope), model).aggregate(parts, 2, 1, model, None)


@pytest.mark.parametrize("seed", range(3))
def test_norms_and_distances_add_across_parts(seed):
    parts, whole = draw(seed)
    stack = Stack(ITEMS, WIDTH, SIZE)
    uploads = Uploads(stack.updates(parts))
    assert_allclose(uploads.norms(), whole.norm(dim=1))
    totals = torch.cdist(whole, whole).square().sum(1)
    assert_allclose(uploads.nearest_sums(np.array([CLIENTS])), totals)
    again = stack.split_updates(stack.updates(parts))
    assert again.main.rows().equal(parts.main.rows()) and again.shared.rows().equal(
        whole[:, -SIZE:]
    )


def test_many_senders_of_the_same_lines():
    rows = torch.tensor(np.random.default_rng(0).normal(size=(450, SIZE)))
    parts = Parts(Updates.dense(rows[:, :WIDTH]), Updates.dense(rows))
    whole = torch.cat([rows[:, :WIDTH], rows], 1)
    uploads = Uploads(Stack(1, WIDTH, SIZE).updates(parts))
    assert_allclose(
        uploads.nearest_sums(np.array([450])), torch.cdist(whole, whole).square().sum(1)
    )


@pytest.mark.parametrize("seed", range(3))
def test_one_verdict_covers_both_parts(seed):
    parts, whole = draw(seed)
    kept = ~Server.build("multikrum").aggregate(Updates.dense(whole), 2).rejected
    found = aggregate("multikrum", "client", parts)
    assert (found.main.rejected == ~kept).all()
    assert_allclose(found.shared.step[0], whole[kept, -SIZE:].mean(0))
    assert_allclose(found.main.step, parts.main.means(parts.main.of_clients(kept)))


@pytest.mark.parametrize("rule", ["median", "nnm+krum", "arc+mean"])
def test_per_item_a_chain_runs_on_each_part(rule):
    parts, _ = draw(0)
    for part, found in zip(parts.present(), aggregate(rule, "item", parts).present(), strict=True):
        assert_allclose(found.step, Server.build(rule, "rec").aggregate(part, 2).step)


def test_per_client_a_transform_sees_the_shared_weights_whole():
    parts, _ = draw(0)
    found = aggregate("nnm+norm:limit=1e9", "client", parts)
    assert_allclose(found.shared.step, Server.build("nnm+mean").aggregate(parts.shared, 2).step)


def test_a_hostile_shared_row_drops_the_whole_upload():
    parts, whole = draw(0)
    parts.shared.values[3, -1] = torch.nan
    found, others = aggregate("norm:limit=1e9", "client", parts), np.arange(CLIENTS) != 3
    assert_allclose(found.shared.step[0], whole[others, -SIZE:].mean(0))
    assert_allclose(found.main.step, parts.main.means(parts.main.of_clients(others)))
