"""Image rounds and dense rules on a GPU, beside the same machine's CPU.

The cases are those of `image` and `dense`, and a rule's rows are already on its device. A round's
limit is its arithmetic at the GPU's float32 peak. A rule stands beside torch's sum of the rows or,
if it compares all pairs, their float32 Gram matrix.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor, nn

import fedsiege
from benchmarks.harness import OfLimit, Row, ms, ratio, timed
from benchmarks.image import Case, described, operations, own_model, simulation_of


class OwnClass(nn.Module):
    """Its `forward` is the user's code, so its steps are launched and not replayed."""

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        self.layers = own_model(shape, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


ROUNDS = [
    Case(model, clients)
    for model in ("mlp", "lenet", "cnn", "resnet")
    for clients in (15, 100, 1000)
] + [Case(own_model, 15), Case(OwnClass, 15)]
UNEVEN = {"partition": "dirichlet", "local_steps": None, "local_epochs": 1}
# A round of more operations would keep a CPU busy for minutes.
MOST_ON_THE_CPU = 1e13

SHAPES = [(15, 60_000), (100, 100_000), (100, 1_000_000), (1_000, 10_000)]
IN_PASSES = (
    *("mean", "median", "trimmed-mean", "norm", "fltrust"),
    *("centered-clipping", "geometric-median", "signguard"),
)
ON_PAIRS = ("multikrum", "bulyan", "nnm+median", "foolsgold", "flame", "two-sided", "multisignal")


def measure() -> Iterator[Row]:
    if torch.cuda.is_available():
        yield from measure_rounds()
        yield from measure_rules()


def beside_the_cpu(gpu: float, cpu: float | None) -> dict[str, object]:
    return {"GPU (ms)": ms(gpu), "CPU (ms)": cpu and ms(cpu), "Speed-up": cpu and ratio(cpu, gpu)}


def measure_rounds() -> Iterator[Row]:
    for case in ROUNDS:
        gpu, cpu = (simulation_of(case, device=device) for device in ("cuda", "cpu"))
        work, seconds = operations(cpu, case), timed_on_gpu(gpu.step, 0.5)
        times = beside_the_cpu(seconds, timed(cpu.step, 0.5) if work < MOST_ON_THE_CPU else None)
        limit = {"Times the limit": OfLimit(seconds, work / _peak_operations_per_second())}
        cells = {"Model": described(case)["Model"], "Clients": case.clients}
        yield Row("speed-gpu-rounds", cells | times | limit)
    for model in "mlp", "cnn":
        gpu, cpu = (simulation_of(Case(model, 100), device=d, **UNEVEN) for d in ("cuda", "cpu"))
        # Steps that come once a round are replayed from the third.
        gpu.step(), gpu.step()
        cells = {"Model": f"`{model}`, an epoch on Dirichlet shares", "Clients": 100}
        times = beside_the_cpu(timed_on_gpu(gpu.step, 0.5), timed(cpu.step, 0.5))
        yield Row("speed-gpu-rounds", cells | times)


def measure_rules() -> Iterator[Row]:
    cells = defaultdict(dict)
    for count, width in SHAPES:
        on_cpu = torch.randn(count, width, generator=torch.Generator().manual_seed(0))
        on_cpu[: count // 5] += 1
        rows, shape, f = on_cpu.cuda(), f"{count:,} x {width:,}", count // 5
        one_pass, gram = timed_on_gpu(rows.sum), timed_on_gpu(partial(torch.mm, rows, rows.T))
        for rule in IN_PASSES + ON_PAIRS:
            gpu, cpu = (
                partial(fedsiege.aggregate, x, rule, f, x[-1] if rule == "fltrust" else None)
                for x in (rows, on_cpu)
            )
            seconds, plain = timed_on_gpu(gpu), gram if rule in ON_PAIRS else one_pass
            cells["speed-gpu-rules", rule][shape] = ms(seconds)
            cells["speed-gpu-rules-cpu", rule][shape] = ratio(timed(cpu, 0.1), seconds)
            cells["speed-gpu-rules-torch", rule][shape] = round(seconds / plain)
    for (table, rule), found in cells.items():
        yield Row(table, {"Rule": f"`{rule}`"} | found)


def timed_on_gpu(work: Callable[[], object], budget: float = 0.1) -> float:
    """`timed`, up to the moment when the GPU has finished."""
    return timed(lambda: (work(), torch.cuda.synchronize()), budget)


@cache
def _peak_operations_per_second() -> float:
    square = torch.randn(8192, 8192, device="cuda")
    return 2 * len(square) ** 3 / timed_on_gpu(lambda: square @ square)
