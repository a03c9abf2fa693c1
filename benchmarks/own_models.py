"""Users' own models: a class beside its twin, and typical networks beside a per-client loop.

Image rounds have 15 clients, who take 10 steps of 32 images. The server takes the mean.
"""

from collections.abc import Iterator
from copy import deepcopy
from runpy import run_path

import torch
from torch import nn
from torch.nn import functional

import fedsiege
from benchmarks.harness import ROOT, Row, ms, ratio, timed
from benchmarks.image import MNIST, Case, simulation_of
from benchmarks.rounds import ML_100K, round_seconds
from fedsiege.experiments.simulation import Simulation

DIGITS, CIFAR = (1, 8, 8), (3, 32, 32)


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = nn.Linear(784, 100), nn.Linear(100, 10)

    def forward(self, x):
        return self.last(functional.relu(self.hidden(x.view(len(x), -1))))

    def twin(self):
        return nn.Sequential(nn.Flatten(), self.hidden, nn.ReLU(), self.last)


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5)
        self.hidden, self.last = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, x):
        for convolution in self.first, self.second:
            x = functional.max_pool2d(functional.relu(convolution(x)), 2)
        return functional.log_softmax(self.last(self.hidden(torch.flatten(x, 1)).relu()), 1)

    def twin(self):
        pooled = nn.MaxPool2d(2), nn.ReLU()
        body = self.first, *pooled, self.second, *pooled
        return nn.Sequential(*body, nn.Flatten(), self.hidden, nn.ReLU(), self.last)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.entry, self.head = _normed(3, 16, stride=2), nn.Linear(16, 10)
        self.body = nn.Sequential(_normed(16, 16), nn.ReLU(), _normed(16, 16))

    def forward(self, x):
        x = self.entry(x).relu()
        return self.head((x + self.body(x)).relu().mean((2, 3)))


def _normed(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs))


def _normed_perceptron():
    hidden = nn.Linear(784, 200), nn.BatchNorm1d(200), nn.GELU(), nn.Dropout(0.2)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))


def _first_lenet():
    pooled = nn.Tanh(), nn.AvgPool2d(2)
    body = nn.Conv2d(1, 6, 5, padding=2), *pooled, nn.Conv2d(6, 16, 5), *pooled
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(400, 84), nn.Tanh(), nn.Linear(84, 10))


class Factors(fedsiege.Recommender):
    private, per_item, draws_vectors = ("user",), ("table",), True

    def __init__(self, items, dimension):
        super().__init__()
        self.user = nn.Parameter(torch.empty(dimension))
        self.table = nn.Embedding(items, dimension)

    def score(self, items, history):
        return (self.table(items) * self.user).sum(-1)


class Tower(Factors):
    shared = ("layers",)

    def __init__(self, items, dimension):
        super().__init__(items, dimension)
        hidden = nn.Linear(2 * dimension, 64), nn.ReLU(), nn.Linear(64, 16), nn.ReLU()
        self.layers = nn.Sequential(*hidden, nn.Linear(16, 1))

    def score(self, items, history):
        return self.layers(torch.cat([self.user.expand(len(items), -1), self.table(items)], 1))[
            :, 0
        ]


def measure() -> Iterator[Row]:
    for own in Perceptron(), ConvNet():
        times = [timed(_simulation(model, MNIST).step, 0.5) for model in (own, own.twin())]
        yield _beside_twin(type(own).__name__, "`nn.Sequential`", *times)
    for own, name in (Factors, "mf"), (Tower, "ncf"):
        times = [round_seconds(ML_100K, 0.5, model=model) for model in (own, name)]
        yield _beside_twin(own.__name__, f"`{name}`", *times)

    example = run_path(str(ROOT / "examples" / "own_model.py"))["build"]
    for label, model, shape in (
        ("`own_model.py`", example, DIGITS),
        ("`own_model.py`", example, MNIST),
        ("Dense, with batch norm, GELU and dropout", _normed_perceptron, MNIST),
        ("LeNet, with tanh and average pooling", _first_lenet, MNIST),
        ("Residual, with group norm", Residual, CIFAR),
    ):
        simulation = _simulation(model, shape)
        ours, loop = timed(simulation.step, 0.5), loop_seconds(simulation)
        cells = {"Model": label, "Images": " x ".join(map(str, shape)), "Round (ms)": ms(ours)}
        beside = {"Loop (ms)": ms(loop), "Speed-up": ratio(loop, ours)}
        yield Row("speed-own-models", cells | beside)


def loop_seconds(simulation: Simulation) -> float:
    """The clients' half of a round in plain torch, with one module that each client reloads."""
    track = simulation.track
    module, options = deepcopy(track.network.module), track.options
    images, labels = torch.tensor(track.data.train_x), torch.tensor(track.data.train_y)
    sent = deepcopy(module.state_dict())
    optimiser = torch.optim.SGD(module.parameters(), options.client_rate)

    def one_round() -> list:
        uploads = []
        for share in map(torch.tensor, track.shares):
            module.load_state_dict(sent)
            drawn = torch.randint(len(share), (options.local_steps, options.batch_size))
            for batch in share[drawn]:
                optimiser.zero_grad()
                functional.cross_entropy(module(images[batch]), labels[batch]).backward()
                optimiser.step()
            uploads.append(nn.utils.parameters_to_vector(module.parameters()).detach())
        return uploads

    return timed(one_round, 0.5)


def _simulation(model: object, shape: tuple[int, int, int]) -> Simulation:
    return simulation_of(Case(model, 15, shape=shape, defense="mean"), attack="none")


def _beside_twin(name: str, twin: str, ours: float, theirs: float) -> Row:
    cells = {"Class": name, "Twin": twin, "Round (ms)": ms(ours), "Twin's round (ms)": ms(theirs)}
    return Row("speed-own-classes", cells | {"Ratio": ratio(ours, theirs)})
