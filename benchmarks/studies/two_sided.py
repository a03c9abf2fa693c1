"""Measure the named tables of docs/results/two-sided.md, or all but its audits."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean
from typing import Any
from unittest.mock import patch

import click
import numpy as np

import fedsiege
from benchmarks.pages import write_table
from fedsiege.attacks.catalogue import STANDARD_SUITE
from fedsiege.defenses import two_sided
from fedsiege.defenses.two_sided.evidence import SIGNALS
from fedsiege.updates.likeness import Likeness

Table = Iterator[list[object]]
SKEWED = {"partition": "dirichlet", "alpha": 0.1, "clients": 30}
FEW = {"partition": "dirichlet", "clients": 15}
NAMES = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST"}
LOUD = "disguise:of=blended,loudness=0.5,share=0.862,scale=4.42"


def measure(metric: str, seeds: Any, **options: Any) -> list[float]:
    """In percent, for each seed."""
    options = {"dataset": "mnist", "defense": "two-sided", "assumed_malicious": 0.2} | options
    runs = (fedsiege.run("image", seed=seed, eval_every=1000, **options) for seed in seeds)
    return [100 * run.metrics[metric] for run in runs]


def without(part: str) -> AbstractContextManager[Any]:
    if part in SIGNALS:
        rest = {name: signal for name, signal in SIGNALS.items() if name != part}
        return patch.object(two_sided.TwoSided, "signals", rest)
    if part == "shared votes":
        return patch.object(
            Likeness, "votes", lambda _, ones, *__: (np.ones(len(ones)), np.ones(len(ones), bool))
        )
    if part == "clumping":
        return patch.object(two_sided, "_clumping", lambda *_: 1.0)
    return nullcontext()


def ablation() -> Table:
    shun, corner = "probe:aim=shun", "disguise:of=backdoor,familiar=15"
    success = "backdoor_success"
    columns: dict[str, tuple[str, dict[str, Any]]] = {
        "One class each": ("accuracy", {"partition": "one-class", "clients": 30}),
        "Shun": ("accuracy", SKEWED | {"attack": shun}),
        "Flipped labels": ("accuracy", SKEWED | {"attack": "disguise:of=label-flip"}),
        "Flipped signs": ("accuracy", SKEWED | {"attack": "sign-flip"}),
        "Loud blend": (success, FEW | {"attack": LOUD}),
        "Hidden blend": (success, FEW | {"attack": "disguise:of=blended,familiar=60"}),
        "Blend": (success, FEW | {"attack": "blended", "dataset": "fashion-mnist"}),
        "Hidden patch": (success, FEW | {"attack": corner, "dataset": "digits"}),
        "`sign-flip` recall": ("detection_recall", FEW | {"attack": "sign-flip", "rounds": 3}),
    }
    for attack in "lie", "min-max", "noisy-alie":
        columns[f"`{attack}` recall"] = "detection_recall", {"attack": attack, "rounds": 10}
    settings = {"memory": "two-sided:memory=0", "clipping": "two-sided:clip=1e6"}
    yield ["Without", *columns]
    for part in "nothing", *SIGNALS, "memory", "shared votes", "clumping", "clipping":
        common = {"defense": settings.get(part, "two-sided"), "holdout": "validation"}
        with without(part):
            found = [measure(key, (100, 101), **common, **rest) for key, rest in columns.values()]
        yield [f"`{part}`" if part in SIGNALS else part, *(f"{fmean(x):.1f}" for x in found)]


def backdoor() -> Table:
    yield ["Data", "Mean success", "Highest success"]
    for dataset, name in ({"digits": "digits"} | NAMES).items():
        found = measure("backdoor_success", range(20), dataset=dataset, attack="backdoor", **FEW)
        yield [name, f"{fmean(found):.1f}", f"{max(found):.1f}"]


def participation() -> Table:
    attacks = "none", "sign-flip", "drift:strength=3", "probe:aim=shun"
    rare = SKEWED | {"clients": 200, "participation": 0.1}
    yield ["Defense", *(f"`{attack}`" for attack in attacks)]
    for defense in "mean", "multisignal", "two-sided":
        found = [measure("accuracy", range(3), defense=defense, attack=a, **rare) for a in attacks]
        yield [f"`{defense}`", *(f"{fmean(values):.1f}" for values in found)]


def unseen() -> Table:
    yield ["Defense", "No attack", "Shun", "Backdoor success"]
    for defense in "mean", "two-sided":
        options = {"dataset": "cifar10", "defense": defense}
        found = [
            measure("accuracy", [0], **options, **SKEWED),
            measure("accuracy", [0], attack="probe:aim=shun", **options, **SKEWED),
            measure("backdoor_success", [0], attack="backdoor", **options, **FEW),
        ]
        yield [f"`{defense}`", *(f"{x:.1f}" for (x,) in found)]


def detection() -> Table:
    yield [
        "Partition",
        "Defense",
        "Detection accuracy",
        "Recall",
        "False positives",
        "With no attack",
    ]
    for partition, defense in (
        ("iid", "two-sided:estimate-f=true"),
        ("dirichlet", "two-sided"),
    ):
        options = {"dataset": "mnist", "clients": 100, "rounds": 10, "assumed_malicious": 0.2}
        clean, *attacked = (
            fedsiege.run("image", partition=partition, defense=defense, attack=a, **options).metrics
            for a in ("none", *STANDARD_SUITE)
        )
        keys = "detection_accuracy", "detection_recall", "false_positive_rate"
        rates = [*(fmean(run[key] for run in attacked) for key in keys), clean[keys[-1]]]
        yield [partition, f"`{defense}`", *(f"{100 * rate:.1f}" for rate in rates)]


TABLES: dict[str, Callable[[], Table]] = {
    table.__name__: table for table in (unseen, ablation, backdoor, participation, detection)
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(TABLES))
def main(names: tuple[str, ...]) -> None:
    for name in names or TABLES:
        write_table(f"two-sided-{name}", list(TABLES[name]()))


if __name__ == "__main__":
    main()
