"""The general families and the wrappers, against their formulas."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fedsiege
from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation
from fedsiege.protocol.catalogues import ATTACKS
from fedsiege.testing.attacks import check_attack
from fedsiege.testing.made_up import MadeUpRound
from fedsiege.updates.inputs import Layer
from fedsiege.updates.rows import Updates
from tests.rounds import TENSORS, layered_rows
from tests.simulations import SMALL, TINY, forged_rows, simulation

TRACKS = pytest.mark.parametrize("track", ["image", "rec"])


def played(attack, track="image", number=1):
    round = MadeUpRound.draw(track, number)
    return round, round.play(ATTACKS.build(attack), {})


def radius(round):
    rows = round.honest.rows()
    return (rows - rows.mean(0)).norm(dim=1).quantile(0.5)


@pytest.mark.parametrize(
    "attack",
    [
        *(
            f"shift:aim={aim},sharpness=3,swerve=1,every=2"
            for aim in ("signs", "spread", "lean", "shun")
        ),
        *(f"decoy:aim=invert,lure={lure}" for lure in ("copy", "zero")),
        "probe:decoys=0.5",
        "disguise:decoys=0.5,lure=copy",
        "disguise:loudness=0.5,sidestep=true",
        "flood:noise=1,every=2",
        "amplify:of=min-max,by=-2",
        "amplify:of=pieck,items=3",
        "stowaway:of=pieck,items=3",
        "stowaway:of=flood,load=0.5,heft=3",
    ],
)
def test_other_settings_keep_the_contract(attack):
    check_attack(attack)


def test_a_shift_has_its_length_and_opposes_the_mean():
    round, forged = played("shift:strength=0.5,scatter=0")
    mean = round.honest.rows().mean(0)
    assert_close(forged.rows(), (mean - 0.5 * radius(round) * mean / mean.norm()).expand(4, -1))


def test_swerves_cancel_and_bursts_behave_in_between():
    straight, swerving = (played(f"shift:swerve={size}")[1].rows() for size in (0, 3))
    assert_close(swerving.mean(0), straight.mean(0))
    assert (swerving - straight).norm(dim=1).min() > 1
    for number, behaves in (1, True), (3, False):
        round, forged = played("shift:every=3", number=number)
        assert torch.equal(forged.rows(), round.own.rows()) == behaves


@pytest.mark.parametrize(("defense", "low", "high"), [("mean", 5, 1e6), ("multikrum", 0.02, 3)])
def test_a_probe_grows_only_as_far_as_the_defense_lets_it(defense, low, high):
    options = {"dataset": "digits", "model": "logistic", "local_steps": 1, "rounds": 10}
    run = Simulation(make_config("image", options | {"attack": "probe", "defense": defense}))
    run.run()
    assert low < run.attack_state["strength"] < high


@TRACKS
def test_an_imitation_with_no_jitter_is_one_clients_whole_upload(track):
    round, forged = played("imitate:victims=1,jitter=0", track)
    first, honest = forged.select(forged.clients == forged.clients[0]), round.honest
    uploads = (honest.select(honest.clients == client) for client in np.unique(honest.clients))
    same_items = [each for each in uploads if np.array_equal(each.group_of, first.group_of)]
    assert sum(torch.allclose(each.rows(), first.rows(), atol=1e-6) for each in same_items) == 1


def test_decoys_cancel_and_leave_the_others_as_they_were():
    with_decoys, without = played("decoy:lure-size=100")[1].rows(), played("shift")[1].rows()
    assert_close(with_decoys[2:], without[2:])
    assert_close(with_decoys[0], -with_decoys[1])
    assert with_decoys[0].norm() > 50 * without[0].norm()


def test_an_inverting_flood_moves_popular_items_toward_the_rest():
    round, forged = played("flood:aim=invert,size=10", "rec")
    popular = torch.from_numpy(round.honest.sizes >= np.quantile(round.honest.sizes, 0.8))
    along = forged.means() @ (round.model[popular].mean(0) - round.model.mean(0))
    assert torch.equal(along < 0, popular)
    assert forged.norms() == pytest.approx(10 * np.median(round.honest.norms()), rel=1e-3)


@TRACKS
@pytest.mark.parametrize(("name", "around_mean"), [("sign-flip", False), ("gaussian", True)])
def test_amplify_scales_from_zero_or_from_the_known_mean(track, name, around_mean):
    (round, plain), (_, amplified) = played(name, track), played(f"amplify:of={name},by=-3", track)
    centre = round.honest.means()[plain.group_of] * around_mean
    assert_close(amplified.rows(), centre - 3 * (plain.rows() - centre))


def test_a_wrapper_has_the_parameters_hooks_and_limits_of_its_attack():
    attack = ATTACKS.build("amplify:of=pieck,by=8,items=7")
    assert attack.promotes and attack.rows_allowed() == 60 and attack.refusal_of("image")
    assert ATTACKS.build(ATTACKS.describe(attack)) == attack and attack.items == 7
    options = {"dataset": "digits", "model": "logistic", "rounds": 2}
    scaled, amplified = (
        fedsiege.run("image", attack=text, **options).metrics
        for text in ("blended:scale=4,share=0.3", "amplify:of=blended,by=4,share=0.3")
    )
    assert amplified == scaled and "backdoor_success" in scaled
    with pytest.raises(fedsiege.InputError, match="did you mean 'items'"):
        ATTACKS.build("amplify:of=pieck,itmes=7")


def test_shared_weights_are_amplified_once():
    def shared_move(attack):
        run = simulation(model="ncf", attack=attack)
        before = run.track.shared.clone()
        run.step()
        return run.track.shared - before

    assert_close(shared_move("amplify:of=sign-flip,by=-5"), shared_move("scale:factor=5"))


def test_a_users_function_is_wrapped_and_an_edit_to_it_is_noticed(tmp_path):
    grid = {"task": "image", "model": "logistic", "rounds": 2, "baselines": False}
    grid["attack"] = f"amplify:of={tmp_path / 'my.py'}:far,by=2,size=50"
    found = []
    for sign in "+-":
        code = f"def far(updates, size=1.0):\n    return {sign}size * updates.mean(0)\n"
        (tmp_path / "my.py").write_text(code)
        found.append(fedsiege.sweep(grid, tmp_path / "out", jobs=0, progress=False)["accuracy"][0])
    assert found[0] > found[1] + 0.1


def test_a_disguise_keeps_the_direction_at_the_given_distance():
    round, forged = played("disguise:of=scale,distance=0.4,scatter=0,tries=1")
    way = 10 * round.own.rows().mean(0) - (mean := round.honest.rows().mean(0))
    assert_close(forged.rows()[0], mean + 0.4 * radius(round) * way / way.norm())


def test_a_veiled_disguise_favours_loud_weights_and_avoids_the_mean_and_the_models_way():
    attack = ATTACKS.build("disguise:of=scale,scatter=0,tries=1,loudness=2,sidestep=true")
    state, (first, second) = {}, (MadeUpRound.draw("image", number) for number in (1, 2))
    first.play(attack, state)
    mean = second.honest.rows().mean(0)
    shift = second.play(attack, state).rows()[0] - mean
    way = (10 * second.own.rows().mean(0) - mean) * second.honest.rows().var(0)
    avoided = torch.linalg.qr(torch.stack([mean, (second.model - first.model)[0]], 1)).Q
    way -= avoided @ (way @ avoided)
    assert_close(shift, 0.7 * radius(second) * way / way.norm(), atol=1e-4, rtol=0)


def test_a_familiar_disguise_is_an_honest_row_outside_a_few_inputs():
    round, attack = MadeUpRound.draw("image"), ATTACKS.build("disguise:of=scale,familiar=5")
    honest, own = (
        Updates.dense(torch.tensor(layered_rows(np.random.default_rng(n), n, triggered)))
        for n, triggered in ((12, 0), (3, 3))
    )
    context = replace(round.context(attack, {}), network=SimpleNamespace(tensors=TENSORS))
    sent = attack.familiarised(own, honest, context).rows()
    inputs, layer = context.state["inputs"], Layer.widest(TENSORS)
    assert_close(layer.of(sent) @ inputs, layer.of(own.values) @ inputs)
    assert torch.equal(sent[:, :7], own.values[:, :7]) and inputs.shape[1] == 5
    gaps = layer.of(sent)[:, None] - layer.of(honest.values)
    assert (gaps - gaps @ inputs @ inputs.T).norm(dim=(2, 3)).amin(1).max() < 1e-9


def test_a_stowaway_matches_a_loop_over_attackers():
    round, forged = played("stowaway:of=flood,aim=signs,load=2,heft=3", "rec")
    cargo = played("flood:aim=signs", "rec")[1]

    def whole(updates, client):
        mine, table = updates.clients == client, torch.zeros_like(round.model)
        table[updates.group_of[mine]] = updates.rows()[mine]
        return table

    owns = {client: whole(round.own, client) for client in np.unique(round.own.clients)}
    length = np.median([own.norm() for own in owns.values()])
    usual = np.median([(own * round.model).sum() / own.norm() for own in owns.values()])
    for client, own in owns.items():
        added = whole(cargo, client)
        upload = own / own.norm() + 2 * added / added.norm()
        places = round.model * own.any(1, keepdim=True)
        upload += (
            places * (usual * upload.norm() - (upload * round.model).sum()) / places.norm() ** 2
        )
        assert_close(whole(forged, client), 3 * length * upload / upload.norm(), atol=1e-4, rtol=0)


def test_shunning_a_client_is_the_opposite_of_leaning_towards_it():
    (round, lean), (_, shun) = (played(f"shift:aim={aim},scatter=0") for aim in ("lean", "shun"))
    assert_close((lean.rows()[0] + shun.rows()[0]) / 2, round.honest.rows().mean(0))
    assert (lean.rows() - shun.rows()).norm(dim=1).min() > radius(round)


@pytest.mark.parametrize(("model", "data", "rounds"), [("mf", SMALL, 40), ("ncf", TINY, 20)])
def test_rank_one_promotion_raises_the_targets_score_for_real_users(model, data, rounds):
    run = simulation(model=model, dataset=data, attack="rank-one-promote", rounds=rounds)
    run.run()
    track = run.track
    table, target = track.model.clone().requires_grad_(), torch.from_numpy(track.targets)
    track.recommender(rounds).score(track.users.vectors, table, target).sum().backward()
    pushes = forged_rows(run, run.step()).means()
    assert torch.cosine_similarity(pushes[target], table.grad[target]) > 0.5
