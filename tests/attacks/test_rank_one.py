from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.simulations import SMALL, forged_rows, simulation

FORMS = ["", "goal=oppose,upload-size=1", "goal=scramble", "honest-share=0.5", "victims=0.5"]


@pytest.mark.parametrize("form", FORMS)
def test_every_upload_is_rank_one_after_weight_decay(form):
    run = simulation(
        attack=f"rank-one:rotate=0,decoys=3,directions=4,{form}", malicious=0.2, participation=0.7
    )
    run.step()
    decay = run.config.reg * run.track.model
    forged = forged_rows(run, run.step())
    rows = forged.rows() + decay[forged.group_of]
    for client in np.unique(forged.clients):
        strengths = torch.linalg.svdvals(rows[forged.clients == client])
        assert strengths[0] > 0 and strengths[1:].sum() < 1e-4 * strengths[0]


def test_opposing_rows_point_against_the_honest_aggregate():
    run = simulation(attack="rank-one:goal=oppose,upload-size=1,swerve=0,honest-share=0")
    played = run.step()
    assert (forged_rows(run, played).dots(played.honest.means()) < 1e-4).all()


def test_inward_scales_only_the_pulls_towards_the_mean_item():
    lifts = []
    for inward in 1, -0.5:
        attack = f"rank-one-oppose:swerve=0,honest-share=0,inward={inward}"
        run = simulation(attack=attack, reg=0)
        places = run.track.model - run.track.model.mean(0)
        lifts.append(forged_rows(run, run.step()).dots(places))
    assert lifts[0].min() < 0
    assert_allclose(lifts[1], np.where(lifts[0] < 0, -0.5, 1) * lifts[0], rtol=1e-3, atol=1e-6)


def test_framers_face_the_most_popular_item_and_like_only_items_far_down():
    attack = "rank-one-frame:head=1,centre=0,directions=1,depth=10,liked=4,ballast=0"
    run = simulation(attack=attack, reg=0)
    places = run.track.model - run.track.model.mean(0)
    forged = forged_rows(run, run.step())
    taste = torch.nn.functional.normalize(forged.rows())[0]
    framed = int(torch.cosine_similarity(places, taste[None]).argmax())
    assert_allclose(taste, places[framed] / places[framed].norm(), atol=1e-5)
    assert run.track.data.degrees()[framed] == run.track.data.degrees().max()
    assert set(forged.group_of) == set((places @ taste).topk(10).indices[-4:].tolist())


@pytest.mark.parametrize(("extra", "changes"), [("hold=1", True), ("hold=50", False)])
def test_framers_who_hold_keep_to_their_items(extra, changes):
    run = simulation(attack=f"rank-one-frame:directions=1,depth=20,ballast=0,row-size=8,{extra}")
    sent = {frozenset(forged_rows(run, run.step()).group_of) for _ in range(20)}
    assert (len(sent) > 1) == changes


def test_framers_with_a_reserve_pull_other_items_but_never_send_a_new_one():
    attack = "rank-one-frame:directions=1,head=5,depth=8,reserve=20,ballast=0,row-size=8"
    run, sent, pulled = simulation(attack=attack, reg=0), [], set()
    for _ in range(20):
        forged = forged_rows(run, run.step())
        sent.append(set(forged.group_of))
        pulled |= set(forged.group_of[forged.norms() > 0])
    assert all(later <= earlier for earlier, later in pairwise(sent))
    assert len(sent[-1]) < len(sent[0]) <= 20 and len(pulled) > 3


def test_a_sideways_promoter_turns_its_target_without_lifting_it():
    lifts = []
    for sideways in 0, 1:
        run = simulation(attack=f"rank-one-promote:upload-size=0,sideways={sideways}", reg=0)
        places = run.track.model - run.track.model.mean(0)
        forged = forged_rows(run, run.step())
        assert forged.norms().min() > 0
        lifts.append(abs(forged.dots(places) / forged.norms()).max())
    assert lifts[1] < 1e-4 * lifts[0]


def test_it_ruins_the_mean():
    clean, attacked = (
        simulation(dataset=SMALL, rounds=100, eval_every=100, attack=attack).run().metrics["hr@10"]
        for attack in ("none", "rank-one")
    )
    assert attacked < 0.7 * clean


@pytest.mark.parametrize("goal", ["oppose", "scramble"])
def test_a_goal_is_the_attack_of_that_name(goal):
    models = []
    for attack in f"rank-one:goal={goal},decoys=5,row-size=3", f"rank-one-{goal}:row-size=3":
        (run := simulation(attack=attack)).run()
        models.append(run.track.model)
    assert torch.equal(*models)


def test_it_lowers_the_quality_of_a_model_with_no_dot_product():
    options = {"dataset": SMALL, "model": "ncf", "rounds": 30, "eval_every": 30}
    clean, attacked = (
        simulation(attack=attack, **options).run().metrics["hr@10"]
        for attack in ("none", "rank-one")
    )
    assert attacked < 0.7 * clean
