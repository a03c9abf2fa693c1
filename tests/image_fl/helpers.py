"""Small runs, users' models, and the slow, obvious local training that fast paths must match."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation
from fedsiege.image_fl.batches import Job, Schedule
from fedsiege.image_fl.trainers.dropout import CompiledDropout
from fedsiege.image_fl.trainers.sgd import Sgd

SMALL = {"clients": 5, "local_steps": 3, "batch_size": 8, "rounds": 2, "device": "cpu"}


def simulation(**options):
    return Simulation(make_config("image", SMALL | options))


def random_job(shape, classes, sizes, schedule=None):
    """Noise images, dealt to clients that hold `sizes` of them."""
    rng = np.random.default_rng(0)
    images = rng.standard_normal((sum(sizes), *shape), np.float32)
    labels = rng.integers(classes, size=sum(sizes))
    images.flags.writeable = labels.flags.writeable = False
    shares = np.split(rng.permutation(sum(sizes)), np.cumsum(sizes)[:-1])
    schedule = schedule or Schedule(seed=0, batch_size=6, steps=2, epochs=None)
    return Job(images, labels, schedule.batches(1, np.arange(len(sizes)), shares))


def oracle_update(module, job, client, rate, logits=lambda scores: scores):
    """Textbook SGD on a copy of the module, in float64, with the kernels' dropout masks."""
    local = deepcopy(module).double().train()
    trained = [p for p in local.parameters() if p.requires_grad]
    before = nn.utils.parameters_to_vector(trained).detach()
    samples, bounds, seed = job.batches(client)
    for step, (start, stop) in enumerate(pairwise(bounds)):
        batch = samples[start:stop]
        local.zero_grad()
        with CompiledDropout(seed + step):
            scores = logits(local(torch.tensor(job.images[batch]).double()))
        nn.CrossEntropyLoss()(scores, torch.tensor(job.labels[batch])).backward()
        for p in trained:
            if p.grad is not None:
                p.data -= rate * p.grad
    return nn.utils.parameters_to_vector(trained).detach() - before


def assert_matches_oracle(trainer, network, job, clients, device="cpu", rate=0.05):
    weights = network.initial_weights().to(device)
    out = weights.new_full((clients, network.size), torch.nan)
    trainer.train(weights, job, Sgd(rate), out)
    tolerance = 1e-9 if out.dtype == torch.float64 else 1e-3
    for client, row in enumerate(out.cpu()):
        expected = oracle_update(network.module, job, client, rate, network.readings[True])
        assert expected.norm() > 0
        assert (row - expected).norm() < tolerance * expected.norm()


def with_batch_norm(shape, classes):
    block = nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*block, nn.Flatten(), nn.LazyLinear(classes))


def with_dropout(classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.LazyLinear(classes))


class Awkward(nn.Module):
    """It calls `view`, and has frozen, unused and tied parameters."""

    def __init__(self, shape, classes):
        super().__init__()
        self.frozen = nn.Conv2d(shape[0], 2, 3).requires_grad_(False)
        self.convolution = nn.Conv2d(2, 3, 3, stride=2)
        self.unused = nn.Parameter(torch.ones(3))
        self.head = nn.LazyLinear(classes)
        self.first, self.second = nn.Linear(classes, classes), nn.Linear(classes, classes)
        self.second.weight = self.first.weight

    def forward(self, images):
        features = self.convolution(self.frozen(images)).tanh()
        return self.second(self.first(self.head(features.view(len(images), -1))).tanh())
