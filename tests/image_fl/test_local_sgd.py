"""Momentum, weight decay, FedProx and the client hooks, against a loop on torch's optimiser."""

from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from fedsiege.core.errors import InputError
from fedsiege.image_fl.trainers.autograd import AutogradTrainer
from fedsiege.image_fl.trainers.compiled import CompiledTrainer
from fedsiege.image_fl.trainers.stacked import StackedTrainer
from fedsiege.protocol.client_hooks import LocalTraining, TrainingAttack
from tests.image_fl.helpers import Awkward, simulation, with_batch_norm, with_dropout

EVERYTHING = {"local_momentum": 0.8, "weight_decay": 0.3, "proximal": 2.0}


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def plain_update(track, number, client, plan):
    """Where the plan leaves a setting out, it is the run's."""
    options, module = track.options, deepcopy(track.network.module)
    trained, start = [p for p in module.parameters() if p.requires_grad], track.model[0].clone()
    nn.utils.vector_to_parameters(start.clone(), trained)
    momentum = options.local_momentum if plan.momentum is None else plan.momentum
    sgd = torch.optim.SGD(trained, options.client_rate, momentum, weight_decay=options.weight_decay)
    images, labels = plan.data or map(torch.tensor, (track.data.train_x, track.data.train_y))
    share = np.arange(len(labels)) if plan.data else track.shares[client]
    schedule = replace(track.schedule, steps=plan.steps or track.schedule.steps)
    samples, bounds, _ = schedule.batches(number, [client], [share])(0)
    for step, (first, last) in enumerate(pairwise(bounds)):
        batch = images[samples[first:last]], labels[samples[first:last]]
        batch = plan.each_batch(*batch) if plan.each_batch else batch
        loss = nn.functional.cross_entropy(module(batch[0]), batch[1])
        loss = plan.loss(loss, flat(trained)) if plan.loss else loss
        if options.proximal:
            loss = loss + options.proximal / 2 * (flat(trained) - start).square().sum()
        sgd.zero_grad()
        loss.backward()
        if plan.gradient:
            gradients = [p.grad for p in trained]
            nn.utils.vector_to_parameters(plan.gradient(flat(gradients)), gradients)
        if plan.rate:
            sgd.param_groups[0]["lr"] = plan.rate(step) if callable(plan.rate) else plan.rate
        sgd.step()
        if plan.after_step:
            nn.utils.vector_to_parameters(plan.after_step(flat(trained).detach()), trained)
    return flat(trained).detach() - start


def assert_near(found, expected):
    assert (found - expected).norm() < 2e-4 * expected.norm()


@pytest.mark.parametrize(
    "terms", [*({key: value} for key, value in EVERYTHING.items()), EVERYTHING]
)
@pytest.mark.parametrize(
    ("model", "trainer"),
    [
        ("mlp", CompiledTrainer),
        ("lenet", CompiledTrainer),
        (with_batch_norm, CompiledTrainer),
        (with_batch_norm, StackedTrainer),
        (with_batch_norm, AutogradTrainer),
    ],
)
def test_every_trainer_takes_torch_s_steps(model, trainer, terms):
    options = {"local_steps": None, "local_epochs": 1, "batch_size": 100, "clients": 4}
    track = simulation(model=model, partition="dirichlet", **options, **terms).track
    if trainer is not CompiledTrainer:
        track.learner.trainer = trainer(track.network, track.device)
    assert isinstance(track.learner.trainer, trainer)
    for number in (1, 2):
        rows = track.train(number, np.arange(3)).rows()
        for client, row in enumerate(rows):
            assert_near(row, plain_update(track, number, client, LocalTraining()))
        track.model.add_(rows.mean(0))


def test_weight_decay_spares_an_unused_parameter_as_torch_does():
    track = simulation(model=Awkward, weight_decay=0.3, local_momentum=0.5).track
    [row] = track.train(1, np.arange(1)).rows()
    assert_near(row, plain_update(track, 1, 0, LocalTraining()))
    assert not track.network.split(row)["unused"].any()


def planning(plan):
    class Planned(TrainingAttack):
        def local_training(self, client, context):
            return plan(client, context) if callable(plan) else plan

    return Planned()


NOISE = torch.tensor(np.random.default_rng(0).normal(size=(20, 1, 8, 8)), dtype=torch.float32)
PLANS = {
    "nothing": {},
    "data": {"data": (NOISE, torch.arange(20) % 10)},
    "numbers": {"steps": 7, "rate": 0.2, "momentum": 0.5},
    "rate": {"rate": lambda step: 0.1 / (1 + step), "momentum": 0.5},
    "each_batch": {"each_batch": lambda images, classes: (images.flip(3)[2:], classes[2:] // 2)},
    "loss": {"loss": lambda loss, weights: 0.5 * loss + 0.01 * weights.abs().sum()},
    "gradient": {"gradient": lambda gradient: gradient.clamp(-0.01, 0.02), "momentum": 0.5},
    "after_step": {"after_step": lambda weights: weights.clamp(-0.1, 0.1)},
}


@pytest.mark.parametrize("model", ["lenet", with_batch_norm])
@pytest.mark.parametrize("kind", PLANS)
def test_a_hook_changes_its_own_clients_alone(kind, model):
    plan, options = LocalTraining(**PLANS[kind]), {"model": model, "weight_decay": 0.1}
    run, before = simulation(attack=planning(plan), malicious=0.4, **options), simulation(**options)
    received, learner = run.step().received, run.track.learner
    for client, row in zip(received.clients, received.rows(), strict=True):
        own = plan if client in run.track.roster.attackers else LocalTraining()
        assert_near(row, plain_update(before.track, 1, client, own))
    assert ("plain_trainer" in vars(learner)) == (kind not in ("nothing", "data", "numbers"))


def test_a_client_knows_its_data_and_can_try_the_model():
    seen = []

    def look(client, context):
        module, (images, classes) = run.track.network.module, client.data
        own = run.track.shares[client.id]
        assert np.array_equal(images, run.track.data.train_x[own])
        scores = module(images.requires_grad_())
        loss = nn.functional.cross_entropy(scores, classes)
        *weights, pixels = torch.autograd.grad(loss, [*module.parameters(), images])
        found = client.gradients_at(context.model[0])(images, classes)
        torch.testing.assert_close(tuple(found), (flat(weights), pixels))
        right = (scores.argmax(1) == classes).double().mean()
        assert client.accuracy(context.model[0], images, classes) == right
        tried = client.train(LocalTraining(steps=2)) - context.model[0]
        assert_near(tried, plain_update(run.track, 1, client.id, LocalTraining(steps=2)))
        seen.append((client.place, client.id))
        return LocalTraining()

    run = simulation(attack=planning(look), malicious=0.4)
    run.step()
    assert seen == list(enumerate(run.track.roster.attackers))


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (None, "must return a LocalTraining"),
        (LocalTraining(steps=0), "1 to 10,000,000 steps"),
        (LocalTraining(momentum="high"), "momentum must be a finite number"),
        (LocalTraining(data=(NOISE, torch.arange(20))), "labels outside 0 to 9"),
        (LocalTraining(each_batch=lambda images, classes: images), "two tensors"),
        (LocalTraining(loss=lambda loss, weights: loss.item()), "one number with a gradient"),
        (LocalTraining(after_step=lambda weights: None), "after_step must return a vector"),
    ],
)
def test_a_wrong_hook_is_named(plan, message):
    with pytest.raises(InputError, match=message):
        simulation(attack=planning(plan)).step()


def test_a_misspelt_hook_is_noticed():
    class Misspelt(TrainingAttack):
        def local_train(self, client, context): ...

    with pytest.raises(InputError, match="is `local_train` a misspelling"):
        simulation(attack=Misspelt())


@pytest.mark.parametrize("model", ["lenet", with_dropout])
def test_a_defense_sees_the_layout_and_can_run_any_weights(model):
    run = simulation(model=model)
    view, module = run.server.network, deepcopy(run.track.network.module).eval()
    assert list(view.tensors.items()) == [(n, tuple(p.shape)) for n, p in module.named_parameters()]
    nn.utils.vector_to_parameters(weights := 1.5 * run.track.model[0], module.parameters())
    images = NOISE.repeat(30, 1, 1, 1) * torch.linspace(0, 1, 600).view(-1, 1, 1, 1)
    assert view.image_shape == images.shape[1:]
    torch.testing.assert_close(view.logits(weights, images), module(images), atol=1e-4, rtol=1e-4)


def test_samples_weigh_each_client_by_its_images():
    run = simulation(weighting="samples", partition="dirichlet")
    before, sizes = run.track.model.clone(), torch.tensor(list(map(len, run.track.shares)))
    rows = run.step().received.rows()
    torch.testing.assert_close(run.track.model[0] - before[0], sizes / sizes.sum() @ rows)
    assert simulation().track.sample_counts is None and len(sizes.unique()) > 1


def test_validation_takes_the_place_of_the_test_set():
    facts = simulation(holdout="validation").track.describe()
    assert (facts["train"], facts["validation"], "test" in facts) == (1151, 287, False)
