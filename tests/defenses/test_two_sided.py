from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fedsiege
from fedsiege.protocol.server import Server
from fedsiege.updates.pairs import Pairs
from fedsiege.updates.rows import Updates
from fedsiege.updates.scores import robust_z
from tests.defenses.two_sided_oracle import Oracle
from tests.rounds import TENSORS, each_group, layered_rows, sparse_round

N, F = 40, 8


def crowd(seed, count=N, signal=1.0):
    """Synthetic honest rows: a shared mean, a few shared directions, and a little noise."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    mean, directions = fixed.normal(size=2000), fixed.normal(size=(20, 2000)) / 20**0.5
    return signal * mean + rng.normal(size=(count, 20)) @ directions + noise(seed, count) / 2


def noise(seed, count=F):
    return np.random.default_rng([seed, count]).normal(size=(count, 2000))


def rejected(server, rows, f=F, clients=None):
    server = Server.build(server) if isinstance(server, str) else server
    updates = Updates.dense(torch.tensor(rows, dtype=torch.float32), clients)
    return np.flatnonzero(server.aggregate(updates, f).rejected).tolist()


def squared_distances(rows):
    return np.square(rows[:, None] - rows).sum(2)


def skewed(rng, count, width=60):
    """Synthetic rows of clients that each hold a few of six classes."""
    classes = np.random.default_rng(98).normal(0.3, 1, (6, width))
    return rng.dirichlet(np.full(6, 0.2), count) @ classes + rng.normal(0, 0.2, (count, width))


def hostile(rng, rows, f):
    """Replace the first f rows by a random mix of huge, empty, flipped, copied and shifted ones."""
    shift = rng.normal(size=rows.shape[1]) * rng.lognormal(-1, 1)
    for i in range(f):
        other = rows[rng.integers(f, len(rows))]
        kinds = [1e9 * rows[i], 1e-9 * rows[i], -rows[i], other, rows[i] + shift, shift, 2 * other]
        rows[i] = kinds[rng.integers(len(kinds))]
    return rows


@pytest.mark.parametrize("seed", range(6))
def test_it_matches_the_oracle_while_clients_come_and_go(seed):
    rng, server, oracle = np.random.default_rng(seed), Server.build("two-sided"), Oracle()
    for _ in range(5):
        ids = np.sort(rng.choice(30, rng.integers(7, 25), replace=False))
        f = rng.integers(1, len(ids) // 3 + 1)
        # Rounding would decide between exact copies.
        rows = hostile(rng, skewed(rng, len(ids)), f) * rng.normal(1, 1e-3, (len(ids), 60))
        step = server.aggregate(Updates.dense(torch.tensor(rows), ids), f).step[0]
        np.testing.assert_allclose(step, oracle.step(rows, ids, f), atol=1e-5)


def test_whole_uploads_match_the_oracle():
    server, oracle = Server.build("two-sided", "rec", "client"), Oracle(dense=False)
    for seed in range(3):
        rows, (clients, items) = skewed(np.random.default_rng(seed), 20), np.indices((20, 6))
        lines = torch.tensor(rows).view(120, 10)
        updates = Updates.sparse(lines, clients.ravel(), items.ravel(), (20, 6))
        expected = oracle.step(rows, range(20), 4)
        np.testing.assert_allclose(server.aggregate(updates, 4).step.flatten(), expected, atol=1e-6)


def test_the_bounds_hold_whatever_the_rows_and_the_past():
    rng, server = np.random.default_rng(0), Server.build("two-sided")
    for _ in range(300):
        n = rng.integers(3, 30)
        f = rng.integers(1, (n - 1) // 2 + 1)
        rows = hostile(rng, skewed(rng, n) * rng.lognormal(0, 1, (n, 1)), f)
        result = server.aggregate(Updates.dense(torch.tensor(rows)), f)
        shares, longest = result.weights / n, np.linalg.norm(rows[f:], axis=1).max()
        assert shares.max() <= 3 / (n - f) + 1e-9
        assert result.rejected.sum() - result.notes["rejected_alike"] < n / 2
        assert result.step.norm() <= 3 * longest


def test_one_client_adds_a_bounded_vector_even_if_nothing_is_rejected():
    rng = np.random.default_rng(1)
    for size in np.geomspace(0.1, 1e30, 20):
        # Only the first client moves the last coordinate.
        rows = np.pad(skewed(rng, N), [(0, 0), (0, 1)])
        rows[0, -1] = size
        step = fedsiege.aggregate(rows, "two-sided:threshold=1e100", F)
        assert 0 < step[-1] <= 9 * np.median(np.linalg.norm(rows, axis=1)) / (N - F)


def in_quiet_weights(rows):
    rows[:, :200] /= 20
    rows[:F, :200] += 2
    return rows[:F]


def with_a_trigger(rows):
    rows[:, :3] /= 20
    rows[:F, :3] += 4
    return rows[:F]


def noise_about_the_mean(rows):
    return rows[F:].mean(0) + rows[F:].std(0) * (0.95 * noise(1) - 0.3)


FORGERIES = {
    "far": lambda rows: 10 * rows[:F],
    "astray": lambda rows: -rows[:F],
    "odd": in_quiet_weights,
    "peaked": with_a_trigger,
    "noisy": noise_about_the_mean,
}


@pytest.mark.parametrize("defense", ["two-sided", "two-sided:estimate-f=true"])
@pytest.mark.parametrize("reason", FORGERIES)
def test_each_kind_of_attacker_is_rejected_with_its_reason(reason, defense):
    rows = crowd(0)
    rows[:F] = FORGERIES[reason](rows)
    result = Server.build(defense).aggregate(Updates.dense(torch.tensor(rows).float()), F)
    assert np.flatnonzero(result.rejected).tolist() == list(range(F))
    assert result.notes[f"rejected_{reason}"] == F


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("triggered", "caught"), [(0, []), (1, []), (3, [0, 1, 2])])
def test_rows_that_share_an_input_of_their_own_are_rejected_and_a_lone_one_is_not(
    seed, triggered, caught
):
    rng, server = np.random.default_rng(seed), Server.build("two-sided")
    server.network = SimpleNamespace(tensors=TENSORS)
    for round in 1, 2, 3:
        rows = torch.tensor(layered_rows(rng, 15, triggered)).float()
        result = server.aggregate(Updates.dense(rows), 3, round)
    assert np.flatnonzero(result.rejected).tolist() == caught
    assert result.notes["rejected_private"] == len(caught)


def test_rows_drawn_towards_the_mean_are_rejected():
    rows = crowd(0)
    rows[:F] = (rows[:F] + 3 * rows[F:].mean(0)) / 4
    assert rejected("two-sided", rows) == list(range(F))


def test_flipped_rows_among_ten_skewed_clients_get_little_weight_in_one_round():
    shares = []
    for seed in range(20):
        rows = skewed(np.random.default_rng(seed), 10)
        rows[:2] *= -1
        server = Server.build("two-sided")
        shares.append(server.aggregate(Updates.dense(torch.tensor(rows)), 2).weights[:2].mean())
    assert np.mean(shares) < 0.25


def test_an_honest_crowd_is_kept_whatever_the_assumed_count():
    assert not any(rejected("two-sided", crowd(seed), f=seed) for seed in range(12))


def test_copies_count_once_and_make_no_room_for_others():
    rows = crowd(3)
    rows[:6], rows[6:F] = rows[-6:], 30 * rows[6:F]
    assert rejected("two-sided", rows) == [6, 7, *range(N - 6, N)]


def test_of_two_copies_the_one_with_the_better_past_votes():
    server, rows = Server.build("two-sided"), crowd(0)
    rejected(server, np.r_[-rows[:1], rows[1:]])
    rows[0] = rows[-1]
    assert rejected(server, rows) == [0]


def test_a_clump_shares_about_one_vote():
    rows = crowd(1)
    rows[:F] = rows[0] + noise(1) / 3
    weights = Server.build("two-sided").aggregate(Updates.dense(torch.tensor(rows)), F).weights
    assert weights[:F].min() > 0
    assert weights[:F].sum() < 2 * np.median(weights)


def test_estimating_f_ignores_the_assumed_count():
    Server.build("two-sided:estimate-f=true").check(N, N - 1, rounds=1)
    rows = crowd(0)
    rows[:F] *= 10
    assert rejected("two-sided:estimate-f=true", rows, f=0) == list(range(F))


@pytest.mark.parametrize(("memory", "caught"), [(0.95, True), (0, False)])
def test_a_shift_too_small_for_one_round_adds_up(memory, caught):
    server = Server.build(f"two-sided:memory={memory}")
    for seed in range(12):
        rows = crowd(seed)
        rows[:F] -= 0.7 * rows[F:].mean(0)
        found = rejected(server, rows)
    assert (found == list(range(F))) == caught


def test_a_clean_past_is_no_cover_and_new_clients_may_join():
    server = Server.build("two-sided")
    for seed in range(30):
        rejected(server, crowd(seed, 30), clients=np.arange(30))
    rows = crowd(0)
    rows[:3] *= 10
    assert rejected(server, rows, clients=np.arange(10, 10 + N)) == [10, 11, 12]


def test_the_order_of_clients_does_not_matter():
    rows, order = crowd(4, 90), np.random.default_rng(0).permutation(90)
    rows[:F] *= -1
    assert sorted(order[rejected("two-sided", rows[order])]) == rejected("two-sided", rows)


def test_per_item_signals_match_a_loop():
    updates = sparse_round(0, colluders=3)
    _, nearest = Pairs(updates, "euclidean").krum_and_nearest(np.ones(updates.groups, int))
    scores = robust_z(updates, updates.norms())
    for group, rows in enumerate(each_group(updates)):
        span, apart = slice(*updates.offsets[group : group + 2]), squared_distances(rows)
        np.testing.assert_allclose(nearest[span], np.sort(apart)[:, 1], rtol=1e-5)
        offsets = np.linalg.norm(rows, axis=1)
        offsets -= np.sort(offsets)[len(rows) // 2]
        spread = max(1.4826 * np.sort(np.abs(offsets))[len(rows) // 2], 1e-3)
        np.testing.assert_allclose(scores[span], offsets / spread, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("width", [5, 200])
def test_per_item_equals_each_item_alone(width):
    updates = sparse_round(2, clients=30, width=width, colluders=3)
    step = Server.build("two-sided", "rec", "item").aggregate(updates, 1).step
    for group, rows in enumerate(each_group(updates)):
        np.testing.assert_allclose(step[group], fedsiege.aggregate(rows, "two-sided", 1), atol=1e-5)


@pytest.mark.parametrize("attack", ["sign-flip", "lie", "noisy-alie"])
def test_real_training(attack):
    options = {"dataset": "digits", "clients": 20, "rounds": 3, "defense": "two-sided"}
    assert fedsiege.run("image", attack=attack, **options).metrics["detection_recall"] >= 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_stock_backdoor_fails_among_skewed_clients(seed):
    options = {"partition": "dirichlet", "attack": "backdoor", "defense": "two-sided"}
    assert fedsiege.run("image", seed=seed, **options).metrics["backdoor_success"] < 0.1


@pytest.mark.parametrize("attack", ["sign-flip", "label-flip", "scale"])
def test_longer_real_training(attack):
    options = {"dataset": "digits", "clients": 20, "rounds": 10, "defense": "two-sided"}
    assert fedsiege.run("image", attack=attack, **options).metrics["detection_recall"] >= 0.8


def test_skewed_training_holds_under_decoys_and_a_probed_shift():
    options = {"partition": "dirichlet", "alpha": 0.1, "clients": 30, "rounds": 20}
    attack = "probe:strength=2,scatter=1.43,decoys=0.5,lure=copy"
    held = fedsiege.run("image", attack=attack, defense="two-sided", **options)
    assert held.metrics["accuracy"] >= fedsiege.run("image", **options).metrics["accuracy"] - 0.03


def test_estimating_f_spares_clients_that_take_more_or_fewer_steps():
    wrong = 0
    for seed in range(20):
        lengths = np.random.default_rng(seed).lognormal(0, 0.35, (15, 1))
        rows = lengths * crowd(seed, 15)
        wrong += len(rejected("two-sided:estimate-f=true", rows))
        rows[:3] *= 30
        assert {0, 1, 2} <= set(rejected("two-sided:estimate-f=true", rows))
    assert wrong <= 0.02 * 20 * 15


@pytest.mark.parametrize("options", [{}, {"partition": "dirichlet", "local_epochs": 1}])
def test_estimating_f_spares_a_small_real_crowd(options):
    defense = "two-sided:estimate-f=true"
    runs = [fedsiege.run("image", defense=defense, seed=seed, **options) for seed in range(4)]
    assert np.mean([run.metrics["false_positive_rate"] for run in runs]) <= 0.02
