"""Whole recommender rounds on a GPU, beside the same machine's CPU."""

from collections.abc import Iterator

import torch

from benchmarks.gpu import beside_the_cpu
from benchmarks.harness import Row
from benchmarks.models import MODELS
from benchmarks.rounds import round_seconds

_ML_1M_SIZED = "synthetic:users=6000,items=3700,interactions=1000000"


def measure() -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    for label, model in ({"`mf`": "mf"} | MODELS).items():
        for defense in "mean", "median":
            options = {"model": model, "defense": defense, "attack": "spattack-o-d"}
            gpu, cpu = (
                round_seconds(_ML_1M_SIZED, 1, device=d, **options) for d in ("cuda", "cpu")
            )
            cells = {"Model": label, "Defense": f"`{defense}`"}
            yield Row("speed-gpu-rec", cells | beside_the_cpu(gpu, cpu))
