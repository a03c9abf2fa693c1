"""Defenses on a recommender round whose rows are on a GPU, beside the same machine's CPU."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from benchmarks.gpu import beside_the_cpu, timed_on_gpu
from benchmarks.harness import Row, timed
from benchmarks.rounds import UNDER_O_D, start
from fedsiege.core.options import Scope
from fedsiege.protocol.server import Server
from fedsiege.updates.rows import Updates

DATASETS = "synthetic:users=1000,items=1700", "synthetic:users=6000,items=3700"
RULES: dict[Scope, tuple[str, ...]] = {
    "item": ("mean", "median", "norm", "geometric-median", "multikrum", "nnm+median"),
    "client": ("multikrum", "flame", "tailguard"),
}


def _row(rule: str, scope: Scope, updates: Updates) -> Row:
    assumed, model = updates.population // 20, updates.means()
    cpu, gpu = (Server.build(rule, "rec", scope) for _ in range(2))
    values, far_model = updates.values.cuda(), model.cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    # `replace` drops what a round has cached, such as its norms.
    seconds = timed_on_gpu(
        lambda: gpu.aggregate(replace(updates, values=values, room=None), assumed, 1, far_model),
        0.3,
    )
    extra = (torch.cuda.max_memory_allocated() - before) / 1e9
    on_cpu = timed(lambda: cpu.aggregate(replace(updates), assumed, 1, model))
    cells = {"Defense": f"`{rule}`", "Scope": scope, "Rows": len(updates)}
    memory = {"Extra memory (GB)": f"{extra:.2f}"}
    return Row("speed-gpu-defenses", cells | beside_the_cpu(seconds, on_cpu) | memory)


def measure() -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    for dataset in DATASETS:
        updates = start(dataset, **UNDER_O_D).step().received
        for scope, rules in RULES.items():
            for rule in rules:
                yield _row(rule, scope, updates)
