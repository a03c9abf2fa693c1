"""Whole rounds against plain torch, which builds each client's model anew and copies nothing."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from fedsiege.core.devices import CPU
from fedsiege.image_fl.evaluation import choose_scorer
from fedsiege.image_fl.trainers import stack_check
from fedsiege.image_fl.trainers.autograd import AutogradTrainer
from fedsiege.image_fl.trainers.compiled import CompiledTrainer
from fedsiege.image_fl.trainers.planning import training_plan
from fedsiege.image_fl.trainers.stacked import StackedTrainer
from tests.image_fl.helpers import simulation
from tests.image_fl.unusual import ALONE, COMPILED, STACKS, UNUSUAL, same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
CLIENTS = np.arange(3)


def built(factory, weights=None):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = factory()
    module.train()
    trained = [p for p in module.parameters() if p.requires_grad]
    if weights is not None:
        nn.utils.vector_to_parameters(weights.clone(), trained)
    return module, trained


def plain_round(factory, logits, track, number, weights):
    rows, data = [], track.data
    for client in CLIENTS:
        module, trained = built(factory, weights)
        samples, bounds, _ = track.schedule.batches(number, CLIENTS, track.shares)(client)
        for start, stop in pairwise(bounds):
            images, labels = (
                torch.tensor(a[samples[start:stop]]) for a in (data.train_x, data.train_y)
            )
            module.zero_grad()
            nn.functional.cross_entropy(logits(module(images)), labels).backward()
            for p in trained:
                if p.grad is not None:
                    p.data.add_(p.grad, alpha=-0.1)
        rows.append(nn.utils.parameters_to_vector(trained).detach() - weights)
    return torch.stack(rows)


@pytest.mark.parametrize("kind", UNUSUAL)
def test_two_rounds_match_plain_torch_on_every_trainer_that_accepts_the_model(kind):
    factory, fastest, logits, *_ = *UNUSUAL[kind], same
    track = simulation(model=lambda: built(factory)[0], clients=3, client_rate=0.1).track
    network, trainers = track.network, {ALONE: AutogradTrainer(track.network, CPU)}
    if stack_check.stacks_exactly(network, CPU):
        trainers[STACKS] = StackedTrainer(network, CPU)
    if plan := training_plan(network, 8):
        trainers[COMPILED] = CompiledTrainer(plan)
    assert list(trainers)[-1] == fastest
    weights = nn.utils.parameters_to_vector(built(factory)[1]).detach()
    assert torch.equal(track.model[0], weights)
    for number in (1, 2):
        expected = plain_round(factory, logits, track, number, weights)
        for track.learner.trainer in trainers.values():
            errors = track.train(number, CLIENTS).rows() - expected
            assert (errors.norm(dim=1) < 1e-4 * expected.norm(dim=1)).all()
        weights = weights + expected.mean(0)
        track.model[0] = weights

    module, _ = built(factory, weights)
    # Buffers are measured anew for evaluation, which has its own tests.
    if not any(layer.training and list(layer.buffers(False)) for layer in module.modules()):
        module.eval()
        images = track.data.test_x
        found = choose_scorer(network, weights, images, 0).scores(images, np.arange(20))
        expected = logits(module(torch.tensor(images[:20]))).detach()
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_comparison_alone_notices_what_vmap_gets_wrong(monkeypatch):
    monkeypatch.setattr(stack_check, "_RefuseWhatMayHide", torch.enable_grad)
    kinds = "embedding", "padding row", "hook on a tensor"
    networks = (simulation(model=UNUSUAL[kind][0]).track.network for kind in kinds)
    assert [stack_check.stacks_exactly(n, CPU) for n in networks] == [True, False, False]
