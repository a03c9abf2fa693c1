"""Whole rounds of each recommender model, beside a per-client autograd loop."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch

from benchmarks.harness import ROOT, Row, ms, ratio, timed
from benchmarks.rounds import ML_100K, STEAM, next_round_seconds, start
from fedsiege import History
from fedsiege.core.parallel import repeatable

MODELS = {
    "`ncf`": "ncf",
    "`pfedrec`": "pfedrec",
    "LightGCN": f"{ROOT}/examples/own_recommender.py:LightGCN",
}


def loop_seconds(dataset: str, model: str) -> float:
    """The clients' half of a round. Each client differentiates only the rows that it touches."""
    track, rng = start(dataset, model=model).track, np.random.default_rng(0)
    data, network, options = track.data, track.network, track.options
    module, (table,) = deepcopy(network.module), network.table.shapes
    rows = module.get_parameter(table)
    private = [module.get_parameter(name) for name in network.private.shapes]
    shared = [module.get_parameter(name) for name in network.shared.shapes]
    own = [list(network.private.views(line).values()) for line in track.users.vectors]
    clients = []
    for mine in np.split(data.train, data.offsets[1:-1]):
        drawn = np.concatenate([mine, rng.integers(data.items, size=len(mine))])
        touched, items = map(torch.tensor, np.unique(drawn, return_inverse=True))
        clients.append((touched, items, History(items[: len(mine)], torch.ones(len(mine)))))

    def gradients(items: torch.Tensor, history: History, of: list) -> tuple[torch.Tensor, ...]:
        liked, drawn = module.score(items, history).chunk(2)
        return torch.autograd.grad(module.loss(liked, drawn[:, None], options.loss).sum(), of)

    def one_round() -> list:
        uploads = []
        for values, (touched, items, history) in zip(own, clients, strict=True):
            # A fresh parameter, since autograd remembers the shape of an old one.
            owner, _, name = table.rpartition(".")
            local = torch.nn.Parameter(track.model[touched].view(-1, *rows.shape[1:]))
            setattr(module.get_submodule(owner), name, local)
            for parameter, value in zip(private, values, strict=True):
                parameter.data = value
            found = gradients(items, history, private + [local, *shared] * (not module.alternates))
            for value, gradient in zip(values, found, strict=False):
                value.sub_(gradient, alpha=1e-3 / len(items))
            uploads.append(gradients(items, history, [local]) if module.alternates else found)
        return uploads

    return timed(one_round, 0.4)


def measure() -> Iterator[Row]:
    for name, dataset in ("ML-100K", ML_100K), ("Steam", STEAM):
        for label, model in MODELS.items():
            run = start(dataset, model=model)
            run.step()
            ours = next_round_seconds(run, 0.5)
            with repeatable():
                evaluation = timed(run.track.evaluate)
            cells = {
                "Data": name,
                "Model": label,
                "Round (ms)": ms(ours),
                "Speed-up over the loop": ratio(loop_seconds(dataset, model), ours),
                "Evaluation (ms)": ms(evaluation),
            }
            yield Row("speed-models", cells)
