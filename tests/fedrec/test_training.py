from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fedsiege.core.devices import CPU
from fedsiege.core.errors import FedsiegeError
from fedsiege.fedrec.checks import check_model
from fedsiege.fedrec.cohort import Cohort
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.options import RecOptions
from fedsiege.fedrec.row_privacy import privatise
from fedsiege.fedrec.trainers import autograd
from fedsiege.protocol.attack import Profiles
from fedsiege.protocol.threat_model import checked_profiles
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import offsets_of
from tests.fedrec.modules import BATCHED, ONE_AT_A_TIME, TwoTables
from tests.fedrec.oracles import client_round

ITEMS = 30


def make_cohort(histories=None, leaked=None, **options):
    rng = np.random.default_rng(0)
    sizes = 1, 4, 15, 28, 9, 13
    histories = histories or [rng.choice(ITEMS, size, replace=False) for size in sizes]
    offsets = offsets_of(np.array([len(history) for history in histories]))
    profiles = Profiles(offsets, np.concatenate(histories).astype(np.int32))
    ids = 2 * np.arange(len(histories), dtype=np.int32)
    network = Network(RecOptions.parse(options), ITEMS, CPU)
    if not isinstance(options.get("model", ""), str):
        check_model(network)
    return Cohort("users", profiles, ids, 2 * len(ids), network, leaked)


def play(cohort, round=1, **given):
    network, users = cohort.network, np.arange(len(cohort.ids))
    model = Parts(network.new_table(np.random.default_rng(1)), network.new_shared())
    pairs, updates = cohort.train(round, users, cohort.profiles, model, **given)
    # The cohort writes the next round's pairs over these.
    return model, deepcopy(pairs), updates


def assert_matches_the_loop(cohort, oracle_loss=None, **given):
    before, network = cohort.vectors.clone(), cohort.network
    model, pairs, updates = play(cohort, **given)
    for user, client in enumerate(cohort.ids):
        start, stop = pairs.offsets[user : user + 2]
        sides = pairs.positives[start:stop], pairs.negatives[start * pairs.each : stop * pairs.each]
        sides = [torch.tensor(side).long() for side in sides]
        touched, rows, shared, module = client_round(
            network, before[user], model, *sides, oracle_loss
        )
        mine = updates.main.clients == client
        assert_array_equal(updates.main.group_of[mine], touched)
        found = [
            (updates.main.rows()[mine], rows),
            (cohort.vectors[user], network.private.values(module)[0]),
        ]
        if model.shared is not None:
            found.append((updates.shared.rows()[user], shared))
        for ours, expected in found:
            scale = float(expected.abs().max()) if expected.numel() else 0
            assert_allclose(ours, expected, rtol=1e-3, atol=2e-4 * scale)


SLOW = {"client_rate": 0.3, "local_item_rate": 0.7, "init_std": 0.5, "dimension": 37}
SCHEDULES = [
    {},
    {"loss": "bce", "negative_count": 3, "upload": "mean"},
    {"loss": "bpr", "negative_count": 2, "user_step": "sum", "client_rate": 0.1},
    SLOW | {"local_steps": 3, "upload": "mean"},
    SLOW | {"loss": "bce", "batch_size": 4, "local_steps": 2, "negative_count": 2},
    SLOW | {"loss": "bpr", "batch_size": 5, "upload": "mean"},
]
BUILT_IN = [
    *({"model": model} | each for model in ("mf", "ncf", "pfedrec") for each in SCHEDULES),
    {"preset": "spattack"},
    {"local_steps": 4, "init_std": 0.5},
    {"init_std": 4.0},
    {"dimension": 37, "local_steps": 2, "user_step": "sum", "client_rate": 0.1},
    {"model": "ncf", "hidden": "5", "dimension": 3},
    {"model": "ncf", "hidden": "40,17,9", "dimension": 20},
]


@pytest.mark.parametrize("by_autograd", [False, True])
@pytest.mark.parametrize("options", BUILT_IN, ids=str)
def test_uploads_match_a_loop_over_clients(options, by_autograd):
    cohort = make_cohort(**options)
    trainer = partial(autograd.train, network=cohort.network) if by_autograd else None
    assert_matches_the_loop(cohort, trainer=trainer)


@pytest.mark.parametrize("options", [{}, SCHEDULES[4]], ids=str)
@pytest.mark.parametrize("model", [*BATCHED, *ONE_AT_A_TIME])
def test_a_user_s_module_matches_the_loop(model, options):
    cohort = make_cohort(model=model, **options | {"dimension": 6, "client_rate": 0.3})
    assert cohort.network.batches == (model in BATCHED)
    assert_matches_the_loop(cohort, trainer=partial(autograd.train, network=cohort.network))


def test_a_further_loss_joins_the_mean_loss():
    def ours(view):
        return ((view.vectors @ view.private[..., None])[..., 0].sin() * view.mask).sum(1)

    def theirs(private, vectors):
        return (vectors @ private[0]).sin().sum()

    assert_matches_the_loop(make_cohort(**SLOW, local_steps=2), theirs, extra_loss=ours)


def test_batches_are_shuffled_anew_in_each_round():
    cohort = make_cohort([np.arange(4)] * 600, batch_size=2)
    first, second = (play(cohort, round)[1].positives.reshape(-1, 4) for round in (1, 2))
    orders, counts = np.unique(first, axis=0, return_counts=True)
    assert len(orders) == 24 and stats.chisquare(counts).pvalue > 0.001
    assert (first != second).any()


@pytest.mark.parametrize("each", [1, 4])
def test_only_the_labelled_leak_keeps_held_out_items_from_the_negatives(each):
    held_out = Profiles(np.arange(201), np.full(200, 7, np.int32))
    for leaked in None, held_out:
        pairs = play(make_cohort([np.arange(5)] * 200, leaked, negative_count=each))[1]
        assert len(pairs.negatives) == 1000 * each
        assert set(pairs.negatives) == set(range(5, ITEMS)) - ({7} if leaked else set())


@pytest.mark.parametrize("owned", [5, 28])
def test_negatives_are_uniform_outside_the_history(owned):
    cohort = make_cohort([np.arange(owned)] * 400)
    counts = np.bincount(play(cohort)[1].negatives, minlength=ITEMS)
    assert not counts[:owned].any()
    assert stats.chisquare(counts[owned:]).pvalue > 0.001


@pytest.mark.parametrize(("negatives", "same"), [("fixed", True), ("fresh", False)])
def test_negatives_are_drawn_once_or_anew(negatives, same):
    first, second = (play(make_cohort(negatives=negatives), round)[1] for round in (1, 2))
    assert np.array_equal(first.negatives, second.negatives) == same


@pytest.mark.parametrize("model", ["mf", "ncf", "pfedrec", TwoTables])
def test_a_user_with_every_item_sends_nothing(model):
    cohort = make_cohort([np.arange(ITEMS), np.arange(3)], model=model)
    before = cohort.vectors[0].clone()
    for part in play(cohort)[2].present():
        assert set(part.clients) == {cohort.ids[1]} and part.values.isfinite().all()
    assert cohort.vectors[0].equal(before)


def test_rows_are_clipped_and_then_noised():
    plain = play(make_cohort())[2].main.rows()
    limit, rng = float(plain.norm(dim=1).median()), np.random.default_rng(0)
    clipped, noisy = plain.clone(), plain.clone()
    privatise(clipped, RecOptions(clip=limit), rng)
    privatise(noisy, RecOptions(clip=limit, noise=0.3), rng)
    assert_allclose(clipped, plain.renorm(2, 0, limit), atol=1e-6)
    assert float((noisy - clipped).std()) == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(("offsets", "items"), [([0, 2], [0, ITEMS]), ([0, 3], [0, 1]), ([0], [])])
def test_an_attack_cannot_send_the_kernels_out_of_bounds(offsets, items):
    with pytest.raises(FedsiegeError, match="profiles"):
        checked_profiles(Profiles(np.array(offsets), np.array(items)), 1, ITEMS)
