"""Timing of recommender rounds, and the plain loop that they are compared with."""

import json
from functools import cache
from statistics import fmean

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from benchmarks.harness import python, settled, timed
from fedsiege.datasets.load import load_interactions
from fedsiege.datasets.options import ReadOptions
from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation

ML_100K, ML_1M, STEAM = "ml-100k-split", "ml-1m-split", "steam"
UNDER_O_D = {"attack": "spattack-o-d", "malicious": 0.05}


def start(dataset: str, **options: object) -> Simulation:
    return Simulation(make_config("rec", {"dataset": dataset, "eval_every": 10**6} | options))


def round_seconds(dataset: str, budget: float = 0.3, **options: object) -> float:
    """The time of a whole round, after one to warm up."""
    run = start(dataset, **options)
    run.step()
    return next_round_seconds(run, budget)


def next_round_seconds(run: Simulation, budget: float) -> float:
    """Blocks of four rounds keep periodic work in, and their median keeps a stray pause out."""

    def block() -> float:
        times: list[float] = []
        while len(times) < 4 and sum(times) < budget:
            run.step()
            times.append(run.records[-1]["seconds"])
        return 4 * fmean(times)

    return settled(block, budget) / 4


@cache
def loop_seconds(dataset: str) -> float:
    """The clients' half of a round as scripts write it: one autograd call per client."""
    data, rng = load_interactions(dataset, ReadOptions(), 0), np.random.default_rng(0)
    items = 0.01 * torch.randn(data.items, 32)
    users = [(0.01 * torch.randn(32)).requires_grad_() for _ in range(data.users)]
    touched = [
        torch.tensor(np.concatenate([mine, rng.integers(data.items, size=len(mine))]))
        for mine in np.split(data.train, data.offsets[1:-1])
    ]

    def one_round() -> list[torch.Tensor]:
        uploads = []
        for user, rows in zip(users, touched, strict=True):
            local = items[rows].requires_grad_()
            liked, drawn = (local @ user).chunk(2)
            penalty = 0.05 * (user.square().sum() + local.square().sum())
            (penalty - logsigmoid(liked - drawn).sum()).backward()
            with torch.no_grad():
                user -= 0.01 * user.grad
            user.grad = None
            uploads.append(local.grad)
        return uploads

    return timed(one_round, 0.6)


def in_new_process(dataset: str, **options: object) -> tuple[float, float]:
    """A short run's seconds per round, and the peak gigabytes of the process that made it."""
    script = (
        "import json, re, sys, fedsiege\n"
        "seconds = fedsiege.run('rec', **json.loads(sys.argv[1])).seconds_per_round\n"
        "print(seconds, re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    _, printed = python("-c", script, json.dumps({"dataset": dataset, "rounds": 3} | options))
    seconds, kilobytes = printed.split()
    return float(seconds), int(kilobytes) * 1024 / 1e9
