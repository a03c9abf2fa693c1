import numpy as np
import pytest
import torch
from torch import nn

from fedsiege.core.devices import CPU
from fedsiege.image_fl.batches import Schedule, at_least
from fedsiege.image_fl.evaluation import choose_scorer
from fedsiege.image_fl.network import Network
from fedsiege.image_fl.trainers import choose_trainer, stacked
from fedsiege.image_fl.trainers.autograd import AutogradTrainer
from fedsiege.image_fl.trainers.compiled import CompiledTrainer
from fedsiege.image_fl.trainers.rewrites import Rewrites
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.image_fl.trainers.stack_check import stacks_exactly
from fedsiege.image_fl.trainers.stacked import StackedTrainer
from tests.image_fl.helpers import (
    Awkward,
    assert_matches_oracle,
    random_job,
    with_batch_norm,
    with_dropout,
)

UNEVEN = Schedule(seed=1, batch_size=19, steps=None, epochs=1)


@pytest.mark.parametrize("model", ["logistic", "mlp", "lenet", "cnn"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 35)])
def test_built_in_models_are_compiled_and_match_the_oracle(model, shape):
    network = Network(model, shape, 10, seed=0)
    trainer = choose_trainer(network, CPU, 32)
    assert isinstance(trainer, CompiledTrainer)
    assert_matches_oracle(trainer, network, random_job(shape, 10, [3, 21, 1], UNEVEN), 3)


@pytest.mark.parametrize("seed", range(20))
def test_any_plain_model_matches_the_oracle(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return int(rng.integers(low, high + 1))

    shape, classes, layers = (between(1, 3), between(14, 19), between(14, 19)), between(2, 18), []
    for _ in range(between(0, 2)):
        size, padding = (between(1, 4), between(1, 4)), (between(0, 2), between(0, 2))
        after = [nn.MaxPool2d(2), nn.ReLU()][:: rng.choice([1, -1])]
        layers += [nn.LazyConv2d(between(2, 9), size, padding=padding), *after]
    layers.append(nn.Flatten())
    for _ in range(between(0, 2)):
        layers += [nn.LazyLinear(int(rng.choice([7, 15, 16, 17, 63, 64, 70]))), nn.ReLU()]
    network = Network(nn.Sequential(*layers, nn.LazyLinear(classes)), shape, classes, seed)
    trainer = choose_trainer(network, CPU, 32)
    assert isinstance(trainer, CompiledTrainer)
    schedule = Schedule(seed, between(1, 35), steps=None, epochs=1)
    sizes = [between(1, 40) for _ in range(3)]
    job = random_job(shape, classes, sizes, schedule)
    assert_matches_oracle(trainer, network, job, 3)
    scorer = choose_scorer(network, network.initial_weights(), job.images, seed)
    chosen = rng.permutation(sum(sizes))
    expected = network.module(torch.tensor(job.images[chosen])).detach()
    np.testing.assert_allclose(scorer.scores(job.images, chosen), expected, atol=1e-5)


def _hooked():
    layer = nn.LazyLinear(3)
    layer.register_forward_hook(lambda _, __, scores: 2 * scores)
    return [nn.Flatten(), layer]


def _repeated():
    layer = nn.Linear(4, 4)
    return [nn.Flatten(), nn.LazyLinear(4), nn.ReLU(), layer, nn.ReLU(), layer]


def _pooled(convolution, pool):
    return [convolution, pool, nn.ReLU(), nn.Flatten(), nn.LazyLinear(3)]


NEARLY_PLAIN = {
    "hook": _hooked,
    "repeated layer": _repeated,
    "no bias": lambda: [nn.Flatten(), nn.Linear(162, 3, bias=False)],
    "frozen": lambda: _pooled(nn.Conv2d(2, 4, 3).requires_grad_(False), nn.MaxPool2d(2)),
    "last ReLU": lambda: [nn.Flatten(), nn.LazyLinear(3), nn.ReLU()],
    "no ReLU": lambda: [nn.Flatten(), nn.LazyLinear(5), nn.LazyLinear(3)],
    "stride": lambda: _pooled(nn.Conv2d(2, 4, 3, stride=2), nn.MaxPool2d(2)),
    "dilation": lambda: _pooled(nn.Conv2d(2, 4, 3, dilation=2), nn.MaxPool2d(2)),
    "groups": lambda: _pooled(nn.Conv2d(2, 4, 3, groups=2), nn.MaxPool2d(2)),
    "same": lambda: _pooled(nn.Conv2d(2, 4, 3, padding="same"), nn.MaxPool2d(2)),
    "reflect": lambda: _pooled(nn.Conv2d(2, 4, 3, 1, 1, padding_mode="reflect"), nn.MaxPool2d(2)),
    "wide pool": lambda: _pooled(nn.Conv2d(2, 4, 3), nn.MaxPool2d(3, 2)),
    "dense pool": lambda: _pooled(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2, 1)),
    "padded pool": lambda: _pooled(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2, padding=1)),
    "ceiling": lambda: _pooled(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2, ceil_mode=True)),
    "average": lambda: _pooled(nn.Conv2d(2, 4, 3), nn.AvgPool2d(2)),
}


@pytest.mark.parametrize("kind", NEARLY_PLAIN)
def test_a_nearly_plain_model_is_trained_as_it_is_written(kind):
    network = Network(lambda: nn.Sequential(*NEARLY_PLAIN[kind]()), (2, 9, 9), 3, seed=0)
    assert_matches_oracle(
        choose_trainer(network, CPU, 32), network, random_job((2, 9, 9), 3, [9]), 1
    )


@pytest.mark.parametrize("trainer", [AutogradTrainer, StackedTrainer])
@pytest.mark.parametrize("model", ["cnn", "resnet", with_batch_norm, Awkward])
def test_general_trainers_match_the_oracle(trainer, model):
    network = Network(model, (3, 8, 8), 4, seed=0)
    job = random_job((3, 8, 8), 4, [9, 4, 9])
    assert_matches_oracle(trainer(network, CPU), network, job, 3, rate=0.01)


def test_stacking_in_chunks_matches_the_oracle(monkeypatch):
    network = Network("mlp", (1, 4, 4), 3, seed=0)
    monkeypatch.setattr(stacked, "chunk_bytes", lambda _: 2 * network.training_bytes(19))
    job = random_job((1, 4, 4), 3, [20, 20, 1, 20, 20, 20], UNEVEN)
    assert_matches_oracle(StackedTrainer(network, CPU), network, job, 6)


@pytest.mark.parametrize("epochs", [1, 3])
def test_uneven_clients_share_their_steps_and_keep_their_order(epochs):
    sizes = [50, 48, 35, 34, 19, 16, 3, 1]
    job = random_job((1, 4, 4), 3, sizes, Schedule(0, 16, None, epochs))
    drawn = [job.batches(k) for k in range(len(sizes))]
    tables = stacked.in_lockstep(drawn, 2)
    assert len(tables) < sum(len(batches.bounds) - 1 for batches in drawn) / 2
    for k, (samples, bounds, seed) in enumerate(drawn):
        own = [line[1:].tolist() for table in tables for line in table if line[0] == k]
        batches = enumerate(np.split(samples, bounds[1:-1]))
        assert own == [[seed + step, *at_least(2, batch)] for step, batch in batches]
    network = Network(with_batch_norm, (1, 4, 4), 3, seed=0)
    assert_matches_oracle(StackedTrainer(network, CPU), network, job, len(sizes), rate=0.01)


class Branching(nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1) * (2 if images.sum() > 0 else 1))


@pytest.mark.parametrize(
    ("model", "stacks"),
    [("resnet", True), (with_batch_norm, True), (with_dropout, False), (Branching(64, 3), False)],
)
def test_only_models_that_vmap_runs_alike_are_stacked(model, stacks):
    assert stacks_exactly(Network(model, (1, 8, 8), 3, seed=0), CPU) == stacks


@pytest.mark.parametrize("model", ["lenet", "resnet", with_dropout])
def test_the_layers_that_a_gpu_stacks_pass_the_check(model, monkeypatch):
    for home in ("mapped", "stack_check"):
        monkeypatch.setattr(
            f"fedsiege.image_fl.trainers.{home}.as_stacked", lambda _, s: Rewrites(s)
        )
    assert stacks_exactly(Network(model, (3, 9, 12), 3, seed=0), CPU)


def test_the_cpu_stacks_small_models_only():
    small, large = (Network(Awkward, (1, side, side), 3, seed=0) for side in (8, 48))
    assert isinstance(choose_trainer(small, CPU, 32), StackedTrainer)
    assert isinstance(choose_trainer(large, CPU, 32), AutogradTrainer)


@pytest.mark.parametrize("trainer", [AutogradTrainer, StackedTrainer])
def test_every_tensor_reaches_the_device(trainer):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    network, meta = Network(with_batch_norm, (1, 8, 8), 3, seed=0), torch.device("meta")
    seen = []
    network.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].device))
    built, out = trainer(network, meta), torch.empty(2, network.size, device=meta)
    built.train(network.initial_weights().to(meta), random_job((1, 8, 8), 3, [7, 7]), Sgd(0.1), out)
    assert seen[-1] == meta


def test_a_client_that_overflows_leaves_nothing_for_the_next():
    network, job = Network("lenet", (1, 8, 8), 3, seed=0), random_job((1, 8, 8), 3, [20], UNEVEN)
    trainer, out = choose_trainer(network, CPU, 32), torch.empty(1, network.size)
    trainer.train(network.initial_weights() * 1e20, job, Sgd(0.1), out)
    assert not out.isfinite().all()
    assert_matches_oracle(trainer, network, random_job((1, 8, 8), 3, [5]), 1)
