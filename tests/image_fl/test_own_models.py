from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fedsiege.attacks.untargeted.own_update import Scale
from fedsiege.core.errors import InputError
from fedsiege.image_fl.models import MODELS
from fedsiege.image_fl.network import Network
from tests.image_fl.helpers import Awkward, simulation, with_batch_norm, with_dropout
from tests.image_fl.unusual import Model, around, mlp

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"
LONGER = {"rounds": 5, "local_steps": 10, "batch_size": 32}


def test_the_built_in_models_have_their_documented_sizes():
    sizes = [Network(name, (1, 28, 28), 10, seed=0).size for name in MODELS]
    assert sizes == [7850, 79_510, 61_706, 431_080, 272_186]


def test_a_built_in_model_that_cannot_fit_is_refused_before_it_is_made():
    with pytest.raises(InputError, match="use smaller images"):
        Network("cnn", (3, 50_000, 50_000), 10, seed=0)


def test_a_model_comes_from_a_file():
    assert simulation(model=f"{EXAMPLE}:build", **LONGER).run().metrics["accuracy"] > 0.9


def test_a_module_keeps_its_weights_and_is_left_unchanged():
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).double()
    before = nn.utils.parameters_to_vector(module.parameters()).detach()
    run = simulation(model=lambda: module)
    assert torch.equal(run.track.model[0], before.float())
    run.run()
    assert torch.equal(nn.utils.parameters_to_vector(module.parameters()), before)


def test_updates_hold_trainable_parameters_only():
    assert simulation(model=with_batch_norm).step().honest.width == 40 + 8 + 1450
    assert simulation(model=Awkward).step().honest.width == 57 + 3 + 130 + 110 + 10


def huge_buffers(shape, classes):
    model = with_batch_norm(shape, classes)
    model[1].running_mean.fill_(1e30)
    model[1].running_var.fill_(1e30)
    return model


def test_buffers_change_neither_the_defense_nor_the_evaluation():
    options = {"attack": "sign-flip", "defense": "multikrum"} | LONGER
    plain, huge = (simulation(model=model, **options) for model in (with_batch_norm, huge_buffers))
    metrics = plain.run().metrics
    assert metrics == huge.run().metrics and torch.equal(plain.track.model, huge.track.model)
    assert metrics["accuracy"] > 0.9 and metrics["detection_recall"] == 1


def test_a_rejected_attacker_leaves_no_trace_in_the_running_statistics():
    class Glare(Scale):
        def poison_images(self, images, labels, classes, brightest):
            return 1e6 * (images + 5), labels

    runs = [
        simulation(model=with_batch_norm, attack=attack, defense="multikrum").run().metrics
        for attack in (Glare(factor=100), Scale(factor=100))
    ]
    assert runs[0] == runs[1] and runs[0]["detection_recall"] == 1


def test_batch_norm_is_evaluated_with_the_statistics_of_the_data():
    def shifted(classes):
        first = nn.Linear(64, 32)
        nn.init.constant_(first.bias, 50)
        return nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(32), nn.Linear(32, classes))

    assert simulation(model=shifted, **LONGER).run().metrics["accuracy"] > 0.85


def test_batches_of_one_are_refused_only_where_nothing_can_be_learnt_from_them():
    normed = mlp(nn.BatchNorm1d(12))
    for options in ({"batch_size": 1}, {"clients": 1400}):
        with pytest.raises(InputError, match="batches of one"):
            simulation(model=normed, **options)
    run = simulation(model=normed, clients=30, partition="dirichlet", alpha=0.01)
    assert min(map(len, run.track.shares)) == 1 and run.run().status == "ok"
    for model in (with_batch_norm, around(lambda m, x: m.body(x).squeeze())):
        assert simulation(model=model, batch_size=1).run().status == "ok"


def test_a_trained_model_s_scores_keep_their_labels():
    teacher = simulation(model="logistic", **LONGER)
    teacher.run()
    data, module = teacher.track.data, teacher.track.network.module
    nn.utils.vector_to_parameters(teacher.track.model[0], module.parameters())
    kept = (data.train_y > 0) & (data.train_y != 4)
    dataset = data.train_x[kept], data.train_y[kept]
    run = simulation(model=module, dataset=dataset)
    assert run.track.evaluate()["accuracy"] > 0.85 and run.run().metrics["accuracy"] > 0.85
    flipped = simulation(model=module, dataset=dataset, attack="label-flip").track
    _, _, outputs, _ = flipped.attackers.poisoned
    own = flipped.data.train_y[flipped.shares[flipped.roster.attackers[0]]]
    assert outputs.tolist() == np.array([9, 8, 7, 6, 5, 3, 2, 1])[own].tolist()
    with pytest.raises(InputError, match="10 scores, for 8 labels from 2 to 10"):
        simulation(model=module, dataset=(dataset[0], dataset[1] + 1))


def test_a_lazy_norm_gets_its_buffers():
    lazy, sized = (
        simulation(model=lambda norm=norm: mlp(norm)).step().honest.rows()
        for norm in (nn.LazyBatchNorm1d(), nn.BatchNorm1d(12))
    )
    assert torch.equal(lazy, sized)


def test_a_model_that_ends_in_softmax_learns_as_well_as_its_logits():
    run = simulation(model=mlp().append(nn.Softmax(1)), client_rate=0.2, **LONGER)
    assert run.run().metrics["accuracy"] > 0.8


def test_checkpointed_dropout_trains_as_plain_dropout_does():
    body = mlp(nn.Dropout(0.5))
    again = Model(lambda m, x: checkpoint(m.body, x, use_reentrant=False), body=body)
    # Its further draw keeps it on torch's own dropout.
    once = Model(lambda m, x: m.body(x) + 0 * torch.rand(()), body=body)
    runs = [simulation(model=model) for model in (once, again)]
    assert [run.track.network.draws_backward for run in runs] == [False, True]
    assert torch.equal(*(run.step().honest.rows() for run in runs))


def test_dropout_is_on_in_training_and_spares_the_global_generator():
    def without(classes):
        return with_dropout(classes).apply(lambda layer: setattr(layer, "p", 0.0))

    state = torch.get_rng_state()
    dropped, again, kept = (simulation(model=m) for m in (with_dropout, with_dropout, without))
    assert dropped.track.evaluate() == kept.track.evaluate()
    rows = [run.step().honest.rows() for run in (dropped, again, kept)]
    assert torch.equal(rows[0], rows[1]) and not torch.allclose(rows[0], rows[2])
    assert torch.equal(state, torch.get_rng_state())


def test_dropout_masks_differ_between_clients_and_steps():
    masks = []
    model = with_dropout(10)
    model[1].register_forward_hook(
        lambda _, __, out: masks.append(tuple((out == 0).view(-1).tolist()))
    )
    run = simulation(model=model)
    run.step()
    masks.clear()
    run.step()
    assert len(set(masks)) == len(masks) == 15


def test_a_run_trains_inside_a_caller_s_no_grad():
    expected = simulation(model=with_batch_norm).run().metrics
    with torch.no_grad():
        assert simulation(model=with_batch_norm).run().metrics == expected


def sharing_memory():
    model = mlp(nn.Linear(12, 12), nn.Linear(12, 12))
    model[3].weight = nn.Parameter(model[2].weight.T)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mpl", "mlp"),
        ("missing.py:build", "no file missing.py"),
        (3, "torch.nn.Module"),
        (lambda: None, "torch.nn.Module"),
        (lambda width: None, "width"),
        (nn.Flatten(), "no trainable parameters"),
        (nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), "cannot take images of 1 x 8 x 8"),
        (nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), "3 scores, and the data has 10"),
        (nn.BatchNorm1d(64), "cannot take images of 1 x 8 x 8: expected 2D or 3D"),
        (nn.Linear(8, 10), "a row of scores per image"),
        (around(lambda m, x: m.body({224: x}[x.shape[-1]])), "1 x 8 x 8: KeyError 8$"),
        (around(lambda m, x: (m.body(x), -m.body(x))), "could be its logits"),
        (around(lambda m, x: m.body(x).detach()), "has no gradient"),
        (around(lambda m, x: m.body(x).sigmoid().mul_(2)), "has no gradient"),
        (sharing_memory, "2.weight and 3.weight are two parameters in the same memory"),
        (lambda: nn.Linear(8, 8, dtype=torch.cfloat), "is complex"),
    ],
)
def test_a_model_that_cannot_work_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        simulation(model=deepcopy(model))


def test_an_error_in_the_user_s_code_stays_the_user_s():
    with pytest.raises(ZeroDivisionError):
        simulation(model=lambda: 1 / 0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_old_weight_norm_trains_as_the_new_one_does():
    def rows(norm):
        run = simulation(model=lambda: nn.Sequential(nn.Flatten(), norm(nn.Linear(64, 10))))
        return run.step().honest.rows()

    old, new = rows(nn.utils.weight_norm), rows(nn.utils.parametrizations.weight_norm)
    assert torch.allclose(old, new, atol=1e-6)
