"""Checks that a sparse round gives the same on CUDA as on the CPU, for a real GPU or a pretence."""

from dataclasses import fields, replace

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fedsiege
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES
from fedsiege.protocol.server import Server, refusal
from fedsiege.testing.made_up import MadeUpRound
from fedsiege.updates.neighbours import neighbour_means
from fedsiege.updates.pulls import Pulls
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads
from tests.rounds import sparse_round

SPARSE_RULES = [
    (name + ending, scope)
    for name in DEFENSES.built_in
    for scope in ("item", "client")
    if not refusal(stage := DEFENSES.build(name), "rec", scope)
    for ending in (("+mean", "+multikrum") if isinstance(stage, fedsiege.Transform) else ("",))
]
SPARSE_RULES += [
    (rule, scope)
    for rule in ("dnc:coordinates=5", "qubo:projection=8", "two-sided:estimate-f=true")
    for scope in ("item", "client")
]
SPARSE_ATTACKS = [name for name in ATTACKS.built_in if not ATTACKS.find(name).refusal_of("rec")]
SPARSE_ATTACKS += ["rank-one:goal=oppose", "rank-one:goal=scramble"]


def on_cuda(value):
    if isinstance(value, Updates):
        return replace(value, values=value.values.cuda(), room=None)
    return value.cuda() if isinstance(value, torch.Tensor) else value


def assert_same_rows(found, expected, tolerance=1e-4):
    """Each row within `tolerance` of its own size, so that a huge one hides no other's error."""
    assert found.is_cuda and found.dtype == expected.dtype
    found, expected = found.cpu().double().numpy(), expected.double().numpy()
    unit = np.nan_to_num(np.abs(expected), posinf=0).max(-1, keepdims=True, initial=0).clip(0.01)
    assert_allclose(found / unit, expected / unit, rtol=0, atol=tolerance)


def rough_round(seed, hostile):
    """Groups of 0 to 41 rows with colluders. Hostile clients send NaN, huge, tiny and zero rows."""
    updates = sparse_round(seed, clients=38, groups=24, width=12, colluders=3)
    updates = updates.select(updates.group_of % 11 != 4)
    if hostile:
        alone = np.bincount(updates.source)[updates.source] == 1
        for client, size in zip(np.unique(updates.clients[alone]), hostile, strict=False):
            updates.values[updates.source[updates.clients == client]] *= size
    return updates


def far_from_zero():
    """Every second group lies so far out that a plain Gram matrix would cancel."""
    updates = rough_round(0, ())
    far = updates.tensor(1e4 * (updates.group_of % 2))[:, None]
    return updates.with_rows(0.01 * updates.rows() + far)


def read_pulls(updates, table):
    pulls = Pulls.read(updates, 0.1 * table, table)
    readable = np.isfinite(updates.client_totals(pulls.per_row.sum(0)))
    lengths, lifts, across, along = pulls.per_row[:, readable[updates.clients]]
    # The root would magnify the rounding of a pull that lies along its taste.
    return pulls.tastes[readable], lengths, lifts, along, (across / np.maximum(lengths, 1e-9)) ** 2


def each_distance(members, metric):
    return [members.nearest_sums(members.sizes // part, metric) for part in (1, 2, 8)]


ROUNDS = {
    "usual": lambda: rough_round(0, ()),
    "hostile": lambda: rough_round(1, (1e30, 1e-30, 0)),
    "far": far_from_zero,
    "double": lambda: sparse_round(0, clients=30, groups=20, width=67, dtype=torch.float64),
    "thin": lambda: (u := sparse_round(0, 90, 40)).select(u.clients % 20 == u.group_of % 20),
    "empty": lambda: (u := sparse_round(0)).select(u.clients < 0),
}
# Each gives some arrays, from a round and a table shaped like the model.
PRIMITIVES = {
    "sums": lambda u, t: [u.sums(), u.means(u.clients % 3), u.client_sums(u.clients % 3 / 2)],
    "ranges": lambda u, t: u.ranges(),
    "windows": lambda u, t: [u.medians(), u.window_means(u.sizes // 3, u.sizes // 2)],
    "around median": lambda u, t: [u.means_around_median(u.sizes - u.sizes // 3)],
    "products": lambda u, t: [u.squared_norms(), u.squared_distances_to(t)],
    "scaling": lambda u, t: [u.scaled(u.clients % 3).rows(), *u.sign_counts(1, 4)],
    "distances": lambda u, t: each_distance(u, "euclidean") + each_distance(u, "cosine"),
    "uploads": lambda u, t: [
        *each_distance(Uploads(u), "euclidean"),
        *each_distance(Uploads(u), "cosine"),
    ],
    "mixing": lambda u, t: [neighbour_means(u, u.sizes - u.sizes // 4).rows()],
    "pulls": read_pulls,
}


def compare_primitive(name, shape):
    updates = ROUNDS[shape]()
    table = updates.tensor(np.random.default_rng(0).normal(size=(updates.groups, updates.width)))
    on_gpu = PRIMITIVES[name](on_cuda(updates), table.cuda())
    for found, expected in zip(on_gpu, PRIMITIVES[name](updates, table), strict=True):
        if isinstance(expected, torch.Tensor):
            assert_same_rows(found, expected)
        else:
            assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def compare_defense(rule, scope):
    cpu, gpu, again = (Server.build(rule, "rec", scope, weight_decay=0.01) for _ in range(3))
    for number, hostile in enumerate([(), (np.nan, 1e30, 1e-30, 0), ()], 1):
        updates = rough_round(number, hostile)
        model, reference = updates.tensor(np.random.default_rng(0).normal(size=(2, 24, 12)))
        given = updates, 5, number, model, reference
        expected = cpu.aggregate(*given)
        found = gpu.aggregate(*map(on_cuda, given))
        # These two turn float32 distances into weights, which magnifies their rounding.
        graded = rule.startswith(("geometric-median", "two-sided"))
        assert_same_rows(found.step, expected.step, 2e-3 if graded else 1e-4)
        # Rounding may decide which of two equal uploads goes, which the step cannot show.
        assert np.sum(found.rejected) == np.sum(expected.rejected)
        if number == 1:
            assert torch.equal(again.aggregate(*map(on_cuda, given)).step, found.step)


def compare_attack(name):
    attack, cpu_state, gpu_state = ATTACKS.build(name), {}, {}
    for number in 1, 2:
        cpu = MadeUpRound.draw("rec", number)
        gpu = replace(cpu, **{f.name: on_cuda(getattr(cpu, f.name)) for f in fields(cpu)})
        expected, found = cpu.play(attack, cpu_state), gpu.play(attack, gpu_state)
        assert_array_equal(found.clients, expected.clients)
        assert_array_equal(found.offsets, expected.offsets)
        assert_same_rows(found.rows(), expected.rows())
