"""Three ways to run the same local SGD, and the choice between them."""

from typing import Protocol

import torch
from torch import Tensor

from fedsiege.image_fl.batches import Job
from fedsiege.image_fl.devices import chunk_bytes
from fedsiege.image_fl.network import Network
from fedsiege.image_fl.trainers.autograd import AutogradTrainer
from fedsiege.image_fl.trainers.compiled import CompiledTrainer
from fedsiege.image_fl.trainers.planning import training_plan
from fedsiege.image_fl.trainers.sgd import Sgd
from fedsiege.image_fl.trainers.stack_check import stacks_exactly
from fedsiege.image_fl.trainers.stacked import StackedTrainer


class Trainer(Protocol):
    def train(self, weights: Tensor, job: Job, sgd: Sgd, out: Tensor) -> None:
        """Train each client from `weights`, and put local minus global weights in its row."""


def choose_trainer(network: Network, device: torch.device, batch: int) -> Trainer:
    """The fastest that trains this model there as plain torch does, on such batches."""
    on_cpu = device.type == "cpu"
    if on_cpu and (plan := training_plan(network, batch)):
        return CompiledTrainer(plan)
    # On a CPU, stacking pays only while several clients fit in the cache together.
    worth_stacking = not on_cpu or 4 * network.training_bytes(batch) <= chunk_bytes(device)
    if worth_stacking and stacks_exactly(network, device):
        return StackedTrainer(network, device)
    return AutogradTrainer(network, device)
