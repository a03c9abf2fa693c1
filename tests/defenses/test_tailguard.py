from collections import defaultdict
from functools import cache

import numpy as np
import pytest
import torch
from numpy.linalg import norm
from numpy.testing import assert_allclose

from fedsiege.defenses.tailguard import budgets, cuts, reach
from fedsiege.defenses.tailguard.loyalty import Loyalty
from fedsiege.defenses.tailguard.survey import Survey
from fedsiege.protocol.server import Server
from fedsiege.updates.backends.choice import torch_backend
from fedsiege.updates.parts import Parts, Stack
from fedsiege.updates.pulls import Pulls
from fedsiege.updates.rows import Updates
from tests.simulations import SMALL, simulation

UNLIMITED = "tailguard:budget=1,lift-limit=0,speed-limit=0,balance=false,correction=0"
CLIENTS, ITEMS, WIDTH, DECAY = 201, 200, 8, 0.01


@cache
def trained(**options):
    return simulation(**{"dataset": SMALL, "rounds": 100, "eval_every": 100} | options).run()


def server(spec="tailguard"):
    return Server.build(spec, "rec", weight_decay=DECAY)


def table(seed):
    return np.random.default_rng(seed).normal(size=(ITEMS, WIDTH))


def made_up(rng, spread=1.3):
    """Heavy-tailed pulls by client and item. A tenth are not rank one, a quarter lopsided."""
    uploads, fame = {}, 1 / np.arange(1, ITEMS + 1)
    for client in range(CLIENTS):
        taste, size = rng.normal(size=WIDTH) + 1, rng.lognormal(0, spread)
        items = np.flatnonzero(rng.random(ITEMS) < 0.01 + fame * rng.lognormal(1.3, 1.2))
        aside = rng.random() * 0.3 * (client % 10 == 0)
        items = [*{client % ITEMS, (client + 1) % ITEMS, *items.tolist()}]
        strengths = size * rng.standard_t(2, len(items))
        strengths -= strengths.mean() * (client % 4 > 0)
        uploads[client] = {
            item: strength * (taste + aside * rng.normal(size=WIDTH))
            for item, strength in zip(items, strengths, strict=True)
        }
    return uploads


def as_updates(uploads, model, population=CLIENTS):
    pairs = np.array([(client, item) for client in uploads for item in uploads[client]])
    rows = np.array([uploads[client][item] - DECAY * model[item] for client, item in pairs])
    return Updates.sparse(torch.from_numpy(rows), *pairs.T, (population, ITEMS))


class Oracle:
    """The equations of the manual, one client and one item at a time. Everyone takes part."""

    def __init__(self):
        self.rows, self.won, self.exposure = np.zeros((3, ITEMS))
        self.doubt, self.earlier, self.bound = np.zeros((ITEMS, 2)), [], set()
        self.savings = defaultdict(lambda: np.zeros(6))
        self.bands = np.zeros(ITEMS, int)
        self.pull = self.slots = 0
        self.loyal = {}
        self.surcharge, self.correction = np.ones(ITEMS), np.zeros((ITEMS, WIDTH))

    def read(self, upload, places):
        taste = sum(g * (g @ places[j]) / (g @ g) for j, g in upload.items())
        taste /= norm(taste)
        length = sum(map(norm, upload.values()))
        off = sum(norm(g - taste * (g @ taste)) for g in upload.values()) / length
        lifts = [g @ places[j] for j, g in upload.items() if g @ places[j] > 0]
        along = np.array([g @ taste for g in upload.values()])
        doubt = sum(
            max(norm(g), self.pull / 2) * self.doubt[j, int(g @ places[j] > 0)]
            for j, g in upload.items()
        )
        bands = np.zeros(3)
        for j, g in upload.items():
            bands[self.bands[j]] += max(norm(g), self.pull / 2) * (1 if g @ places[j] > 0 else 4)
        costs = np.array([len(upload), length, sum(lifts), doubt, *bands[1:]])
        means = length / len(upload), np.mean(lifts or 0), abs(along.sum()) / abs(along).sum()
        return taste, costs, [*costs, *means, off]

    def step(self, uploads, model, surveys):
        places = model - model.mean(0)
        tastes, costs, figures = zip(*(self.read(u, places) for u in uploads.values()), strict=True)
        self.earlier = [*figures, *self.earlier][:256]
        lower, median, upper = np.quantile(self.earlier, [0.25, 0.5, 0.75], 0, method="nearest")
        rows, length, total_lift, doubt, outer, inner, self.pull, _, imbalance, off = median
        firm = np.minimum(upper, 3 * median)[6:8]
        if not self.slots:
            self.slots = min(max(round(6 * rows), 64), ITEMS)
            self.accounts = np.zeros((CLIENTS, self.slots))
        self.accounts = np.minimum(self.accounts + 1, 16)
        slack = np.clip(min((length / lower[1]) ** 2, ITEMS / (4 * rows)), 1.5, 8)
        safe = max(slack / (1 + 2 * off), 1)
        allowed = [max(0.4 * slack, 1) * rows, safe * length, safe * total_lift]
        allowed += [max(slack / 16 * length, 2 * doubt)]
        allowed = np.array(
            [*allowed, max(1.5 * outer, 25 * firm[0]), max(1.5 * inner, 6.25 * firm[0])]
        )
        weights, pulls, totals = np.zeros(CLIENTS), np.zeros_like(model), np.zeros(ITEMS)
        for client, cost in enumerate(costs):
            at_hand = np.minimum(self.savings[client] + 1, 8)
            can = [min(1, a / c) if c else 1 for a, c in zip(at_hand * allowed, cost, strict=True)]
            trust = np.clip(2 - figures[client][-1] / (0.05 + 3 * off), 0, 1)
            weights[client] = weight = trust * min(can[:4])
            in_band = np.minimum(weight, [1, *can[4:]])
            self.savings[client] = at_hand - np.array([weight] * 3 + [*in_band]) * cost / allowed
            self.bound |= {np.argmin(can[:4])} if min(can[:4]) < 1 else set()
            self.bound |= {3 + band for band in (1, 2) if in_band[band] < weight}
            self.bound |= {"shape"} if trust < 1 else set()
            upload = {j: in_band[self.bands[j]] * g for j, g in uploads[client].items()}
            upload = self.paid(upload, self.accounts[client], places, *firm)
            for j, g in self.balanced(upload, tastes[client], 0.1 + 2 * imbalance).items():
                pulls[j] += g
                totals[j] += in_band[self.bands[j]]
        self.rows = 0.9 * self.rows + totals
        step = np.zeros_like(model)
        for j, n in enumerate(totals):
            total = pulls[j] - DECAY * n * model[j] + 0.4 * length * CLIENTS * self.correction[j]
            longest = 3 * self.pull * n**0.5
            self.bound |= {"speed"} if norm(total) > longest else set()
            step[j] = total * min(1, longest / max(norm(total), 1e-300)) / max(n, 1)
        if surveys:
            self.survey(uploads, weights, tastes, places)
        return step, weights

    def paid(self, upload, accounts, places, firm_pull, firm_lift):
        for j in sorted(upload):
            lift = upload[j] @ places[j]
            by_lift = abs(lift) * (self.surcharge[j] if lift > 0 else 1 / 4) / firm_lift
            by_length = norm(upload[j]) / firm_pull
            cost = max(by_lift, by_length) / 1.5
            if cost > (at_hand := accounts[j % self.slots]):
                upload[j] = upload[j] * at_hand / cost
                self.bound.add("pull" if by_length > by_lift else "lift" if lift > 0 else "sink")
                if lift > 0 and by_length < by_lift and self.surcharge[j] > 1.5:
                    self.bound.add("surcharge")
            accounts[j % self.slots] = max(at_hand - cost, 0)
        return upload

    def balanced(self, upload, taste, allowed):
        for sign in 1, -1:
            side = [j for j, g in upload.items() if sign * g @ taste > 0]
            own = sum(abs(upload[j] @ taste) for j in side)
            other = sum(abs(g @ taste) for j, g in upload.items() if j not in side)
            if own - other > allowed * (own + other) + 1e-12:
                self.bound.add("balance")
                share = other * (1 + allowed) / (1 - allowed) / own
                return upload | {j: share * upload[j] for j in side}
        return upload

    def survey(self, uploads, weights, tastes, places):
        voters = np.flatnonzero(weights)
        best = [np.argsort(-places @ tastes[c])[:64] for c in voters]
        bits = 8 * int(np.ceil(self.slots / 8))
        for client, upload in uploads.items():
            slots = {j % bits for j in upload}
            self.loyal[client] = self.loyal.get(client, slots) & slots
        pairs = zip(voters, best, strict=True)
        hits = np.array(
            [[j in uploads[c] and j % bits in self.loyal[c] for j in top] for c, top in pairs]
        )
        counts = np.maximum(hits.sum(1), 1)
        won = hits * (weights[voters] * np.minimum(1, np.median(counts) / counts))[:, None]
        proofs = won * np.minimum(0.1 * self.rows[best] / WIDTH, 1)
        proven = np.median(
            [p.sum() / w.sum() if w.any() else 0 for p, w in zip(proofs, won, strict=True)]
        )
        says = [sum(j in top[:10] for top in best) ** 2 for j in range(ITEMS)]
        sizes = [(norm(x), norm([x @ tastes[c] for c in voters])) for x in places]
        standards = np.average(np.square(sizes), 0, says) ** 0.5
        self.surcharge = (np.max(sizes / standards, 1) / 0.85) ** (6 * proven**4)
        usual, usual_proof = (
            np.array([votes.mean(0)[rank:].max() for rank in range(64)]) for votes in (won, proofs)
        )
        self.correction /= 2
        self.won *= 0.88 ** (len(voters) / 256)
        self.exposure *= 0.88 ** (len(voters) / 256)
        for voter, top, votes, proof in zip(voters, best, won, proofs, strict=True):
            say = weights[voter] / weights[voters].mean()
            self.won[top] += votes
            self.exposure[top] += usual * say
            surprises = (proof - usual_proof * say) / np.median(counts) / len(voters)
            self.correction[top] += np.outer(surprises, tastes[voter]) / 2
        held = 0
        for j, due in zip(np.argsort(-self.rows), np.sort(self.exposure)[::-1], strict=True):
            held += self.rows[j] / self.rows.sum()
            self.bands[j] = 2 if held < 1 / 16 else 1 if held < 1 / 4 else 0
            shown = self.exposure[j] + 1
            sunk, lifted = (due + 1) / (shown + shown**0.5), shown / (self.won[j] + 1)
            self.doubt[j] = 4 * max(0.9 * sunk - 1, 0), max(0.9 * lifted - 1, 0)


def test_both_backends_match_a_loop_over_clients_and_items(monkeypatch):
    # As among many clients, whose items share accounts.
    monkeypatch.setattr(cuts, "_ACCOUNTS", 0)
    compiled, plain = server(), server()
    rng, oracle = np.random.default_rng(0), Oracle()
    for round in range(1, 7):
        model = table(0) + 0.1 * table(round)
        uploads = made_up(rng, spread=1.3 if round % 2 else 0)
        step, weights = oracle.step(uploads, model, surveys=round in (1, 5))
        given = as_updates(uploads, model), 0, round, torch.from_numpy(model)
        with torch_backend():
            answers = [plain.aggregate(*given)]
        for found in *answers, compiled.aggregate(*given):
            assert_allclose(found.weights, weights, atol=1e-5)
            assert_allclose(found.step, step, atol=1e-4)
    cut_by = {"shape", "pull", "lift", "sink", "balance", "speed", "surcharge"}
    assert oracle.bound == {*range(6), *cut_by}
    assert oracle.slots < ITEMS


@pytest.mark.parametrize(
    ("light", "rows", "slack"), [(1, 4, 1.5), (1 / 2, 4, 4), (1 / 4, 4, 8), (1 / 4, 20, 2.5)]
)
def test_slack_grows_with_uneven_uploads_and_falls_with_dense_ones(light, rows, slack):
    model, sizes = table(0), [100, *[light] * 70, *[1] * (CLIENTS - 71)]
    uploads = {
        client: {item: (-1) ** item * size * np.ones(WIDTH) for item in range(rows)}
        for client, size in enumerate(sizes)
    }
    found = server().aggregate(as_updates(uploads, model), 0, 1, torch.from_numpy(model))
    assert 100 * found.weights[0] == pytest.approx(slack, rel=1e-3)


def test_with_no_limits_it_is_the_mean_of_honest_uploads():
    played = simulation(defense=UNLIMITED).step()
    assert_allclose(played.aggregate.step, played.honest.means(), atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_no_run_of_costs_spends_more_than_one_budget_a_round(seed):
    rng, savings, spent = np.random.default_rng(seed), np.zeros((4, 40)), 0
    for round in range(1, 60):
        # Bursts, rests, and costs that grow faster than any running mean of them.
        costs = rng.lognormal(0, 3, (4, 40)) * (rng.random(40) < np.linspace(0.05, 1, 40))
        costs[:, ::4] *= 1.5**round
        allowed = rng.lognormal(0, 1, 4)
        weights, savings = budgets.spend(costs, allowed, savings, np.ones(40), 2)
        now = weights[[0, 0, 1, 2]] * costs / allowed[:, None]
        spent += now
        assert now.max() <= budgets.MOST_SAVED + 1e-9 and spent.max() <= round + 1e-9
    assert spent.max() > 0.9 * round


@pytest.mark.parametrize("seed", range(4))
def test_no_client_lifts_an_item_by_more_than_one_allowance_a_turn(seed):
    rng, model, state = np.random.default_rng(seed), table(seed), {}
    places, usual = torch.from_numpy(model), budgets.Usual(*[ITEMS] * len(budgets.Usual._fields))
    given, turns = np.zeros((CLIENTS, ITEMS)), np.zeros(CLIENTS)
    for _ in range(25):
        # Padding, rests, absences and bursts must earn nothing.
        sizes = 10.0 ** rng.integers(-9, 3, (8, ITEMS))
        here = np.flatnonzero(rng.random(8) < np.linspace(0.2, 1, 8))
        uploads = {c: dict(enumerate(sizes[c, :, None] * model)) for c in here}
        updates = as_updates(uploads, model)
        pulls = Pulls.read(updates, DECAY * places, places)
        turn = np.arange(CLIENTS), here, np.array([1.0, 1, 0]), (CLIENTS, ITEMS), usual, state
        items = np.zeros(ITEMS, np.uint8), rng.lognormal(0, 1, ITEMS)
        weighed = pulls.weighed(np.ones((1, CLIENTS)), items, cuts.take_turn(*turn))
        lifts = weighed.factors * pulls.per_row[1] * updates.spread(items[1])
        given[updates.clients, updates.group_of] += lifts
        turns[here] += 1
        assert lifts.max() < 16.001 and (given <= turns[:, None] + 1e-3).all()
    assert given.max() > 0.9 * turns.max()


def test_pushes_with_no_counterweight_move_nothing():
    pushes = "rank-one:decoys=1,row-size=1,honest-share=0,swerve=0"
    rules = UNLIMITED, UNLIMITED.replace("balance=false", "balance=true")
    free, held = (simulation(defense=d, attack=pushes, malicious=0.2).step() for d in rules)
    clean = free.honest.sums()
    rows = torch.from_numpy(free.received.sizes)
    drifts = [(run.aggregate.step * rows[:, None] - clean).sum(0).norm() for run in (free, held)]
    assert drifts[1] < 0.2 * drifts[0]


@pytest.mark.parametrize("seed", range(6))
def test_attackers_of_any_size_move_no_item_past_the_bound(seed):
    rng, model = np.random.default_rng(seed), table(seed)
    # Nobody honest touches the last ten items.
    made = made_up(rng)
    honest = {c: {j % (ITEMS - 10): g for j, g in made[c].items()} for c in made}
    attackers, size = [1, 35][seed % 2], 10.0 ** (4 * seed - 4)
    flood = {j: size * np.ones(WIDTH) * rng.choice([-1, 1]) for j in range(seed, ITEMS)}
    uploads = honest | {CLIENTS + k: flood for k in range(attackers)}
    updates = as_updates(uploads, model, len(uploads))
    # Without bands, a client has one weight for all items.
    guard, given = server("tailguard:correction=100,head-slack=0"), torch.from_numpy(model)
    # The second round has the first one's votes.
    found, corrected = (guard.aggregate(updates, 0, round, given) for round in (1, 2))

    # The attackers can raise a median to this quantile of the honest clients, and no further.
    lengths = np.array([[sum(map(norm, u.values())), len(u)] for u in honest.values()])
    figures = lengths[:, 0], lengths[:, 0] / lengths[:, 1]
    length, pull = np.quantile(figures, len(uploads) / 2 / CLIENTS, 1, method="higher")
    # There, earlier honest uploads fill the round up.
    filled = np.resize(figures[1], CLIENTS + 256 - len(uploads))
    later = np.quantile(filled, 128 / len(filled), method="higher")
    for answer, longest in (found, 3 * pull), (corrected, 3 * later):
        rows = updates.totals(updates.of_clients(answer.weights))
        bound = longest * np.sqrt(rows) / np.maximum(rows, 1)
        assert (norm(answer.step, axis=1) <= bound * (1 + 1e-9)).all()
    assert found.weights[-1] * sum(map(norm, flood.values())) <= 8 * length * (1 + 1e-9)


def test_a_round_of_attackers_alone_is_judged_against_earlier_rounds():
    model, guard = table(0), server()
    honest = made_up(np.random.default_rng(0))
    guard.aggregate(as_updates(honest, model, CLIENTS + 3), 0, 1, torch.from_numpy(model))
    flood = {CLIENTS + k: dict.fromkeys(range(ITEMS), np.full(WIDTH, 1e9)) for k in range(3)}
    found = guard.aggregate(as_updates(flood, model, CLIENTS + 3), 0, 2, torch.from_numpy(model))
    assert found.rejected[CLIENTS:].all() and found.step.abs().max() < 0.01


def test_shared_weights_are_cut_to_twice_the_median_update():
    model, guard = table(0), server(UNLIMITED + ",shape-test=false")
    guard.stack = stack = Stack(ITEMS, WIDTH, 11)
    shared = torch.nn.functional.normalize(
        torch.from_numpy(table(1).ravel()[:CLIENTS, None] + np.arange(11))
    )
    sent = shared.clone()
    sent[0] *= 1e9
    shared[0] *= 2
    rows = Parts(as_updates(made_up(np.random.default_rng(0)), model), Updates.dense(sent))
    whole = stack.tensor(Parts(torch.from_numpy(model), shared[:1]))
    step = stack.split_tensor(guard.aggregate(stack.updates(rows), 0, 1, whole).step)
    assert_allclose(step.shared[0], shared.mean(0), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"local_steps": 3}, {"noise": 0.05}], ids=str)
def test_it_costs_little_with_no_attack(options):
    guarded = trained(defense="tailguard", **options).metrics
    assert guarded["sampled_hr@10"] > 0.95 * trained(**options).metrics["sampled_hr@10"]
    assert guarded["false_positive_rate"] < 0.01


@pytest.mark.parametrize("variant", ["o-d", "o-s", "l-d", "l-s"])
def test_it_survives_spattack(variant):
    attack, clean = {"attack": f"spattack-{variant}", "malicious": 0.15}, trained().metrics["hr@10"]
    guarded = trained(defense="tailguard", **attack)
    assert guarded.metrics["hr@10"] > 0.85 * clean > trained(**attack).metrics["hr@10"]
    weights = guarded.clients.groupby("malicious")["weight"].mean()
    assert weights[True] < 0.05 and weights[False] > 0.7


def test_it_stops_a_promotion_that_beats_the_mean():
    attack = {"attack": "rank-one-promote"}
    assert trained(defense="tailguard", **attack).metrics["er@10"] < 0.1
    assert trained(**attack).metrics["er@10"] > 0.5


def surcharges(places, tastes, worth=1.0):
    ranked = np.argsort(-tastes @ places.T)[:, :64]
    votes = np.ones(ranked.shape)
    survey = Survey(torch.from_numpy(tastes), votes[:, :1], ranked, votes, 64)
    return reach.surcharges(survey, torch.from_numpy(places), worth * votes)


def test_an_item_is_dear_to_lift_if_it_is_long_or_scores_high_and_votes_prove_enough():
    places = table(0) / norm(table(0), axis=1, keepdims=True)
    tastes = np.eye(WIDTH)[0] + 0.1 * table(1)
    # Far out where nobody looks, in everyone's way, and neither.
    places[:3] = 0
    places[0, 1], places[1, 0], places[2, 1] = 1.5, 1.0, 0.7
    long, high, modest = surcharges(places, tastes)[:3]
    assert long > 10 and high > 10 and modest < 0.5
    assert_allclose(surcharges(places, tastes, worth=0.1), 1, atol=0.01)


def test_a_minority_of_voters_cannot_make_every_lift_dear():
    places, tastes = 0.1 * table(0), np.eye(WIDTH)[0] + 0.1 * table(1)
    places[:10, 0] = 2
    before = surcharges(places, tastes)
    tastes[:30] *= -1
    assert_allclose(surcharges(places, tastes)[:10], before[:10], rtol=0.15)


def test_the_correction_pulls_an_item_from_those_who_pass_it_over_and_to_those_who_touch_it():
    # Two camps of opposite taste. One is shown items 0 and 2, and the other 1 and 3.
    model, taste = 0.01 * table(0), np.eye(WIDTH)[0]
    model[:4, 0] = 2, -2, 1, -1
    uploads = {}
    for client in range(CLIENTS):
        liked, passed, pull = (1, 0, -taste) if client % 2 else (2, 3, taste)
        uploads[client] = {liked: pull, 4 + client % 50: -pull}
        # An item needs rows to move at all, so a few push what the other camp passes over.
        if client < 20:
            uploads[client][passed] = -0.01 * pull
    steps, given = [], as_updates(uploads, model)
    for guard in server(), server("tailguard:correction=0"):
        guard.aggregate(given, 0, 1, torch.from_numpy(model))
        steps.append(guard.aggregate(given, 0, 2, torch.from_numpy(model)).step[:4, 0])
    outward = np.sign((steps[0] - steps[1]).numpy() * model[:4, 0])
    assert outward.tolist() == [-1, 1, 1, -1]


def test_a_client_loses_its_vote_for_an_item_by_leaving_it_out_and_not_by_staying_away():
    state, ids, items = {}, np.arange(3), np.tile(np.arange(3), (3, 1))
    for sent in ([0, 1], [0, 1], []), ([0, 2], [], []), ([0, 1, 2], [0, 1, 2], [2]):
        uploads = {c: dict.fromkeys(row, np.ones(WIDTH)) for c, row in enumerate(sent)}
        loyalty = Loyalty.noted(as_updates(uploads, table(0), 3), ids, (64, 3), state)
    assert loyalty.kept(ids, items).tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]


def test_doubt_takes_the_weight_of_those_who_back_twins_of_popular_items():
    attack = {"attack": "eclipse:row-size=4", "malicious": 0.15}
    # The other guards would keep the twins from being shown, and so from coming into doubt.
    alone = "tailguard:shape-test=false,correction=0,surcharge=false"
    runs = (trained(defense=f"{alone},doubt={d}", **attack) for d in (0.9, 0))
    with_doubt, without = (run.clients.groupby("malicious")["weight"].mean() for run in runs)
    assert with_doubt[True] < 0.6 * without[True] and with_doubt[False] > 0.8 * without[False]
