"""The torch backend against the numba one, on a stand-in that refuses what a GPU would."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.overrides import TorchFunctionMode

from fedsiege.updates.backends import batches
from fedsiege.updates.matrices import top_items
from fedsiege.updates.uploads import Uploads
from tests.rounds import sparse_round
from tests.updates import comparisons
from tests.updates.backends import backend_for, in_torch
from tests.updates.pretend_gpu import PretendGpu


@pytest.mark.parametrize("piece", [1500, 1 << 25])
@pytest.mark.parametrize("shape", comparisons.ROUNDS)
@pytest.mark.parametrize("primitive", comparisons.PRIMITIVES)
def test_every_primitive(primitive, shape, piece, monkeypatch):
    monkeypatch.setattr(batches, "_PIECE", piece)
    with PretendGpu():
        comparisons.compare_primitive(primitive, shape)


@pytest.mark.parametrize(("rule", "scope"), comparisons.SPARSE_RULES)
def test_every_defense(rule, scope):
    with PretendGpu():
        comparisons.compare_defense(rule, scope)


@pytest.mark.parametrize("attack", comparisons.SPARSE_ATTACKS)
def test_every_attack(attack):
    with PretendGpu():
        comparisons.compare_attack(attack)


@pytest.mark.parametrize(
    "slip", [lambda x: x.numpy(), lambda x: x + torch.ones(3), lambda x: torch.ones(3)[x.long()]]
)
def test_the_stand_in_refuses_what_a_gpu_would(slip):
    with PretendGpu(), pytest.raises(RuntimeError):
        slip(2 * torch.ones(3).cuda())


class Watch(TorchFunctionMode):
    """Counts calls, and notes the largest new storage that any returns."""

    def __init__(self, values):
        super().__init__()
        self.calls, self.largest, self.given = 0, 0, values.data_ptr()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.calls += 1
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() != self.given:
            self.largest = max(self.largest, result.untyped_storage().nbytes())
        return result


def watched(groups, piece):
    updates = sparse_round(0, clients=60, groups=groups, width=32)
    with in_torch(piece), Watch(updates.values) as watch:
        updates.moments(), updates.medians(), updates.ranges(), updates.dots(updates.means())
        updates.nearest_sums(updates.sizes), Uploads(updates).nearest_sums(np.array([9]))
    return watch, updates.values.nbytes


def test_more_groups_need_no_more_calls():
    assert watched(400, 1 << 25)[0].calls < 1.2 * watched(100, 1 << 25)[0].calls


def test_no_step_copies_the_whole_round():
    watch, whole = watched(400, 16_000)
    assert watch.largest < whole / 8


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_top_items_skip_what_is_seen_or_barred(backend):
    rng = np.random.default_rng(0)
    users, items = (rng.integers(-3, 4, (count, 4)).astype(np.float32) for count in (70, 30))
    seen, barred = rng.random((70, 30)) < np.linspace(0, 1, 70)[:, None], np.array([2, 17])
    scores = np.where(seen | np.isin(np.arange(30), barred), -np.inf, users @ items.T)
    order = np.argsort(-scores, kind="stable")[:, :6]
    expected = np.take_along_axis(scores, order, 1)
    with backend_for(backend):
        found = top_items(torch.tensor(users), torch.tensor(items), 6, seen.nonzero(), barred)
    assert_array_equal(found[0], expected)
    assert_array_equal(found[1], np.where(expected > -np.inf, order, -1))


@pytest.mark.parametrize("seed", range(12))
def test_top_items_of_a_wide_catalogue_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    count, spread = rng.choice([1, 10, 32, 300]), rng.choice([2, 30])
    sizes = 9, rng.integers(300, 5000)
    users, items = (rng.integers(-spread, spread, (n, 3)).astype(np.float32) for n in sizes)
    items[rng.random(len(items)) < 0.02] = np.nan
    barred = np.flatnonzero(rng.random(len(items)) < rng.choice([0, 0.5, 0.99]))
    scores = np.nan_to_num(users @ items.T, nan=-np.inf)
    scores[:, barred] = -np.inf
    order = np.argsort(-scores, kind="stable")[:, :count]
    expected = np.take_along_axis(scores, order, 1)
    found = top_items(torch.tensor(users), torch.tensor(items), count, barred=barred)
    assert_array_equal(found[0], expected)
    assert_array_equal(found[1], np.where(expected > -np.inf, order, -1))
