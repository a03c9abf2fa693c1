"""Users' modules on the kernels, against plain torch, and the ones that must stay off them."""

import random
import time
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fedsiege.core.devices import CPU
from fedsiege.image_fl.batches import Schedule
from fedsiege.image_fl.evaluation import ModuleScorer, choose_scorer
from fedsiege.image_fl.network import Network
from fedsiege.image_fl.stages import pointwise
from fedsiege.image_fl.trainers import choose_trainer
from fedsiege.image_fl.trainers.autograd import AutogradTrainer
from fedsiege.image_fl.trainers.compiled import CompiledScorer, CompiledTrainer
from fedsiege.image_fl.trainers.planning import scoring_plan, training_plan
from fedsiege.image_fl.trainers.sgd import Sgd
from tests.image_fl.helpers import assert_matches_oracle, oracle_update, random_job
from tests.image_fl.typical import TYPICAL, Tutorial, dropped, twin_of
from tests.image_fl.unusual import around, mlp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DIGITS = 1, 8, 8


def assert_compiled_as_torch_runs_it(network, batch):
    trainer = choose_trainer(network, CPU, 32)
    assert isinstance(trainer, CompiledTrainer)
    # The second client's batches are shorter, so it finds the first one's numbers in its gaps.
    job = random_job(network.shape, network.classes, [batch + 5, 7], Schedule(1, batch, None, 1))
    assert_matches_oracle(trainer, network, job, 2, rate=0.01)
    weights, chosen = network.nearby_weights(1)[0], np.arange(batch + 12)[::-1].copy()
    ours, torchs = (make(network, weights, job.images, 0) for make in (choose_scorer, ModuleScorer))
    assert isinstance(ours, CompiledScorer)
    found, expected = (scorer.scores(job.images, chosen) for scorer in (ours, torchs))
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("model", TYPICAL)
def test_typical_networks_are_compiled(model):
    assert_compiled_as_torch_runs_it(Network(model, (2, 11, 14), 4, seed=0), batch=21)


def test_a_class_takes_the_very_steps_of_its_sequential_twin():
    own = Network(Tutorial, DIGITS, 3, seed=0)
    changes = []
    for network in own, Network(twin_of(own.module), DIGITS, 3, seed=0):
        trainer, out = choose_trainer(network, CPU, 6), torch.empty(1, network.size)
        trainer.train(network.initial_weights(), random_job(DIGITS, 3, [9]), Sgd(0.1), out)
        changes.append(out[0].sort().values)
    assert torch.equal(*changes) and changes[0].any()


ACTIVATIONS = [
    *(nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.GELU()),
    *(nn.GELU("tanh"), nn.LeakyReLU(0.3, inplace=True), nn.ELU(0.7), nn.SELU(), nn.ReLU6()),
    *(nn.Softplus(2, 1), nn.Hardtanh(-0.2, 0.4), nn.Dropout(0.2, inplace=True), nn.Identity()),
]


def random_layers(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def pair(*choices):
        return pick(*choices), pick(*choices)

    layers, either = [], (True, False)
    for _ in range(pick(1, 2)):
        width, size, stride = pick(2, 6, 8), pair(1, 2, 3), pair(1, 1, 2)
        padding = pick("same", "valid") if stride == (1, 1) else pair(0, 1, 2)
        layers.append(nn.LazyConv2d(width, size, stride, padding, pair(1, 2), bias=pick(*either)))
        affine, window = {"affine": pick(*either)}, (pair(2, 3), pair(1, 2), pair(0, 1))
        norms = nn.BatchNorm2d(width, **affine), nn.InstanceNorm2d(width, **affine)
        after = [
            pick(*norms, nn.GroupNorm(2, width, **affine), nn.Dropout2d(0.3)),
            pick(*ACTIVATIONS[:1], ACTIVATIONS[seed % len(ACTIVATIONS)]),
            pick(
                nn.MaxPool2d(*window, ceil_mode=pick(*either)),
                nn.AvgPool2d(*window, ceil_mode=pick(*either), count_include_pad=pick(*either)),
                nn.MaxPool2d(2),
            ),
        ]
        layers += [after[k] for k in rng.permutation(3)]
    layers.append(pick(nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)((2, 3)))
    layers += [pick(nn.LayerNorm((2, 3)), nn.Identity()), nn.Flatten()]
    width = pick(5, 16, 33)
    layers += [nn.LazyLinear(width, bias=pick(*either)), ACTIVATIONS[seed % len(ACTIVATIONS)]]
    layers.append(pick(nn.BatchNorm1d(width), nn.LayerNorm(width, bias=False), nn.Identity()))
    return nn.Sequential(*layers, nn.Linear(width, 3, bias=pick(*either)))


@pytest.mark.parametrize("seed", range(24))
def test_any_stack_of_known_layers_matches_torch(seed):
    network = Network(lambda: random_layers(seed), (2, 37, 34), 3, seed)
    assert_compiled_as_torch_runs_it(network, batch=7 + seed)


CALLS, TICKS, DRAWS, LOG = 0, count(), np.random.default_rng(0), []


def late_change(model, images):
    global CALLS
    CALLS += 1
    return model.body(images if CALLS < 10**6 else -images)


def logging(model, images):
    LOG.append(len(images))
    return model.body(images)


def partly_untrained(model, images):
    with torch.no_grad():
        hidden = model.body[:2](images)
    return model.body[2:](hidden)


def catching(model, images):
    try:
        return model.body(images.clamp(-1e6, 1e6))
    except Exception:
        return model.body(images)


class RarelyClipped(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return values

    @staticmethod
    def backward(_, gradient):
        return gradient.clamp(-100, 100)


def rarely(chance):
    return lambda m, x: m.body(-x if chance() < 1e-9 else x)


# All but the last few give the numbers of the plain model in any short trial.
UNTRACEABLE = {
    "global counter": late_change,
    "iterator": lambda m, x: m.body(x if next(TICKS) < 10**6 else -x),
    "log": logging,
    "clock": rarely(time.time),
    "Python's draws": rarely(random.random),
    "NumPy's draws": lambda m, x: m.body(-x if np.random.rand() < 1e-9 else x),
    "a generator's draws": rarely(DRAWS.random),
    "torch's draws": rarely(lambda: torch.rand(())),
    "rare branch": lambda m, x: m.body(-x if x.max() > 1e6 else x),
    "rare clamp": catching,
    "own backward": lambda m, x: RarelyClipped.apply(m.body(x)),
    "large batches": lambda m, x: m.body(-x if len(x) > 20 else x),
    "lone images": lambda m, x: m.body(-x if len(x) == 1 else x),
    "no gradient": partly_untrained,
    "mixed images": lambda m, x: m.body(x.view(1, -1).relu().view_as(x).flip(0)),
    "softmax over images": lambda m, x: m.body(x).log_softmax(0),
    "softmax inside": lambda m, x: m.body[2:](m.body[:2](x).softmax(1)),
    "scaled sum": lambda m, x: m.body(torch.add(x, x, alpha=1.0001)),
}


@pytest.mark.parametrize("kind", UNTRACEABLE)
def test_what_a_trace_would_miss_is_not_compiled(kind):
    assert training_plan(Network(around(UNTRACEABLE[kind]), DIGITS, 10, seed=0), 32) is None


def test_each_mode_has_its_own_trace():
    network = Network(around(lambda m, x: m.body(x if m.training else -x)), DIGITS, 10, seed=0)
    assert_compiled_as_torch_runs_it(network, batch=9)
    always = around(lambda m, x: m.body(functional.dropout(x)))
    for model in always, mlp(nn.BatchNorm1d(12, track_running_stats=False)):
        network = Network(model, DIGITS, 10, seed=0)
        assert training_plan(network, 32) and not scoring_plan(network)


def test_a_stage_that_differs_from_torch_is_not_relied_on(monkeypatch):
    monkeypatch.setitem(pointwise.ACTIVATIONS, "tanh", pointwise.ACTIVATIONS["sigmoid"])
    network = Network(mlp(nn.Tanh()), DIGITS, 10, seed=0)
    assert not training_plan(network, 32) and not scoring_plan(network)


def test_autograd_drops_what_the_kernels_drop():
    network = Network(dropped, DIGITS, 3, seed=0)
    assert_matches_oracle(AutogradTrainer(network, CPU), network, random_job(DIGITS, 3, [9]), 1)


def test_a_lone_image_is_taken_twice_where_the_model_needs_two():
    # Equal values are normalised to 0, where rounding alone would open or shut a ReLU.
    network = Network(mlp(nn.Dropout(0.5), nn.BatchNorm1d(12), nn.Sigmoid()), DIGITS, 3, seed=0)
    lone, out = random_job(DIGITS, 3, [1], Schedule(0, 1, 1, None)), torch.empty(1, network.size)
    CompiledTrainer(training_plan(network, 1)).train(network.initial_weights(), lone, Sgd(1.0), out)
    samples, bounds, seed = lone.batches(0)
    twice = lone._replace(batches=lambda _: (samples.repeat(2), 2 * bounds, seed))
    expected = oracle_update(network.module, twice, 0, 1.0)
    assert (out[0] - expected).norm() < 1e-3 * expected.norm()


def test_wide_convolutions_on_a_few_images_stay_on_torch():
    layers = nn.Conv2d(1, 64, 1), nn.Conv2d(64, 64, 7, padding=3), nn.Flatten(), nn.LazyLinear(3)
    network = Network(nn.Sequential(*layers), DIGITS, 3, seed=0)
    assert training_plan(network, 16) and not training_plan(network, 2)


def test_the_built_in_resnet_stays_on_torch():
    network = Network("resnet", DIGITS, 10, seed=0)
    assert not training_plan(network, 32) and not scoring_plan(network)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8])
def test_dropout_is_unbiased_and_independent_across_steps_layers_and_places(share):
    keys = [(seed, layer) for seed in (0, 1, 2, 2**31 - 1) for layer in (0, 1)]
    lines = np.array([pointwise.dropout_factors(2, 3125, *key, share).ravel() for key in keys])
    np.testing.assert_allclose(np.unique(lines), [0, 1 / (1 - share)], rtol=1e-6)
    np.testing.assert_allclose((lines == 0).mean(1), share, atol=0.006)
    shifted = [np.roll(lines[0], lag) for lag in (1, 2, 16, 256)]
    assert np.abs(np.corrcoef([*lines, *shifted]) - np.eye(12)).max() < 0.015


@pytest.mark.parametrize("model", TYPICAL)
def test_a_client_that_overflows_leaves_nothing_for_the_next(model):
    network = Network(model, DIGITS, 3, seed=0)
    trainer, out = choose_trainer(network, CPU, 32), torch.empty(1, network.size)
    job = random_job(DIGITS, 3, [20], Schedule(0, 20, 2, None))
    trainer.train(network.initial_weights() * torch.inf, job, Sgd(0.1), out)
    assert not out.isfinite().all()
    assert_matches_oracle(trainer, network, random_job(DIGITS, 3, [5]), 1, rate=0.01)
