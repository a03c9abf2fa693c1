"""Print the detection tables of docs/results/annealing.md from a sweep's folder."""

import math
import sys

import pandas as pd

from fedsiege.attacks.catalogue import STANDARD_SUITE
from fedsiege.experiments.reports.escaping import to_markdown
from fedsiege.experiments.sweeps.frame import results

SETTING = ["dataset", "partition", "clients", "malicious", "rounds"]
METRICS = {
    "detection_accuracy": "detection",
    "detection_recall": "recall",
    "false_positive_rate": "false positives",
    "accuracy": "model",
    "backdoor_success": "backdoor",
}


def _mean_and_range(per_seed: pd.Series) -> str:
    if per_seed.isna().all():
        return ""
    half = (per_seed.max() - per_seed.min()) / 2
    return f"{per_seed.mean():.1f}" + (f" ± {half:.1f}" if len(per_seed) > 1 else "")


def summary(cells: pd.DataFrame) -> pd.DataFrame:
    """Means and half-ranges over seeds. A whole standard suite becomes one row."""
    runs = cells.groupby([*SETTING, "defense", "seed"])["attack"]
    whole = runs.transform(lambda attacks: set(STANDARD_SUITE) <= set(attacks)).astype(bool)
    attacks = cells.attack.mask(whole & cells.attack.isin(STANDARD_SUITE), "standard suite")
    keys = ["attack", *SETTING, "defense"]
    per_seed = cells.assign(attack=attacks).groupby([*keys, "seed"])[[*METRICS.values()]].mean()
    return per_seed.groupby(keys).agg(_mean_and_range).reset_index()


def by_attack(cells: pd.DataFrame) -> pd.DataFrame:
    """Detection / recall / model accuracy for each attack of the suite and each defense."""
    means = cells.groupby(["attack", "defense"], sort=False)[
        ["detection", "recall", "model"]
    ].mean()
    texts = means.apply(lambda row: "{:.1f} / {:.0f} / {:.1f}".format(*row), axis=1)
    return texts.unstack(sort=False).reindex(STANDARD_SUITE).dropna(how="all").reset_index()


def main(folder: str) -> None:
    cells = results(folder).query("status in ['ok', 'diverged']")
    cells = cells.assign(
        **{name: 100 * cells.get(metric, math.nan) for metric, name in METRICS.items()}
    )
    print(to_markdown(summary(cells), digits=1))
    for setting, part in cells[cells.attack.isin(STANDARD_SUITE)].groupby(SETTING):
        print(to_markdown(by_attack(part), ", ".join(map(str, setting))))


if __name__ == "__main__":
    main(*sys.argv[1:])
