"""Image rounds on synthetic pixels, beside ByzFL and beside the least arithmetic they need.

A fifth of the clients send `ipm`, and the server runs `multikrum` unless a case says otherwise.
"""

import json
from collections.abc import Iterator
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from benchmarks.harness import OfLimit, Row, ask_peers, ms, ratio, timed
from benchmarks.limits import arithmetic_seconds
from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation

MNIST = 1, 28, 28


class Case(NamedTuple):
    model: object
    clients: int
    steps: int = 10
    batch: int = 32
    shape: tuple[int, int, int] = MNIST
    defense: str = "multikrum"
    in_byzfl: bool = False


def own_model(shape, classes):
    """A user's model, with batch norm and dropout."""
    block = nn.Conv2d(shape[0], 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*block, nn.Flatten(), nn.Dropout(0.25), nn.LazyLinear(classes))


def own_small_model(classes):
    """So small that fixed costs show."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(32), nn.Tanh(), nn.Linear(32, classes))


CASES = (
    Case("logistic", 100, in_byzfl=True),
    Case("mlp", 15, in_byzfl=True),
    Case("mlp", 100, in_byzfl=True),
    Case("mlp", 100, steps=1, in_byzfl=True),
    Case("mlp", 37, steps=7, batch=10, in_byzfl=True),
    Case("mlp", 1000),
    Case("mlp", 100, defense="mean"),
    Case("mlp", 1000, defense="mean"),
    Case("mlp", 15, steps=1, batch=4000),
    Case("cnn", 100, in_byzfl=True),
    Case("lenet", 100),
    Case("lenet", 23, steps=3, batch=50, shape=(3, 41, 35)),
    Case("resnet", 5, steps=1, shape=(3, 32, 32)),
    Case(own_model, 15),
    Case(own_small_model, 100, shape=(1, 8, 8)),
)


def measure() -> Iterator[Row]:
    shared = [case for case in CASES if case.in_byzfl]
    asked = [(c.model, c.clients, c.clients // 5, c.steps, c.batch) for c in shared]
    peers = dict(zip(shared, ask_peers("image.py", json.dumps(asked)) or (), strict=False))
    evaluated = set()
    for case in CASES:
        simulation = simulation_of(case)
        seconds = timed(simulation.step, budget=0.5)
        limit = arithmetic_seconds(operations(simulation, case))
        cells = described(case) | {"Round (ms)": ms(seconds)}
        yield Row("speed-image", cells | {"Times the limit": OfLimit(seconds, limit)})
        if peer := peers.get(case):
            beside = {"ByzFL (ms)": ms(peer), "Speed-up": ratio(peer, seconds)}
            yield Row("speed-image-peers", cells | beside)
        if case.model in ("mlp", "lenet", "cnn") and case.model not in evaluated:
            evaluated.add(case.model)
            evaluation = {"10,000 images (ms)": ms(timed(simulation.track.evaluate))}
            yield Row("speed-image-evaluation", {"Model": cells["Model"]} | evaluation)


def described(case: Case) -> dict[str, object]:
    name = f"`{getattr(case.model, '__name__', case.model)}`"
    size = "" if case.shape == MNIST else f" on {' x '.join(map(str, case.shape))}"
    work = {"Clients": case.clients, "Steps": case.steps, "Batch": case.batch}
    return {"Model": name + size} | work | {"Defense": f"`{case.defense}`"}


def simulation_of(case: Case, **changes: object) -> Simulation:
    options = {
        "dataset": _pixels(case.shape),
        "model": case.model,
        "clients": case.clients,
        "local_steps": case.steps,
        "batch_size": case.batch,
        # Noise has nothing to learn, and must not drive the weights anywhere unusual.
        "client_rate": 0.001,
        "attack": "ipm",
        "defense": case.defense,
        "eval_every": 1_000_000,
        "device": "cpu",
    }
    return Simulation(make_config("image", options | changes))


@cache
def _pixels(shape: tuple[int, int, int]) -> dict[str, np.ndarray]:
    """As many images or numbers as MNIST has, so that batches come from main memory."""
    rng, arrays = np.random.default_rng(0), {}
    for part, count in (("train", 60_000), ("test", 10_000)):
        count = min(count, count * prod(MNIST) // prod(shape))
        arrays[f"{part}_x"] = rng.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"{part}_y"] = rng.integers(10, size=count)
    return arrays


def operations(simulation: Simulation, case: Case) -> float:
    """In the honest clients' dense layers and convolutions, and in one product for each pair."""
    network, honest = simulation.track.network, len(simulation.track.roster.honest)
    each = operations_per_image(network.copy(torch.device("cpu")), case.shape)
    pairs = (case.defense == "multikrum") * honest * (honest - 1) // 2
    return each * case.batch * case.steps * honest + 2 * pairs * network.size


def operations_per_image(module: nn.Module, shape: tuple[int, int, int]) -> float:
    """Forward and backward. No gradient is owed to the pixels, or to what loses a max pooling."""
    forward, gradients = [], []

    def count(layer: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            forward.append(2 * output.numel() * layer.weight[0].numel())
            gradients.append(forward[-1] * (1 + inputs[0].requires_grad))
        elif isinstance(layer, nn.MaxPool2d):
            gradients[-1] *= output.numel() / inputs[0].numel()

    for layer in module.modules():
        layer.register_forward_hook(count)
    module(torch.zeros(1, *shape))
    return sum(forward) + sum(gradients)
