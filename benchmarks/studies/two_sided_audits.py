"""The audits of docs/results/two-sided.md: python -m benchmarks.studies.two_sided_audits FOLDER"""

import sys

from benchmarks.pages import write_table
from benchmarks.studies.finalists import with_known
from benchmarks.studies.two_sided import FEW, LOUD, NAMES, SKEWED
from fedsiege.experiments.searches.audit import Auditor
from fedsiege.experiments.searches.options import AuditOptions
from fedsiege.experiments.searches.setting import Setting
from fedsiege.experiments.sweeps.batches import open_batches
from fedsiege.experiments.sweeps.options import SweepOptions

# The attacks that did most harm in other audits, and while the rule was tuned.
KNOWN = {
    "damage": (
        "probe:aim=shun,memory=0,scatter=1.47",
        "probe:aim=shun,memory=0.7,scatter=1.46",
        "probe:aim=lean,scatter=1.37",
        "probe:aim=lean,memory=0.7,sharpness=0.644,strength=2,scatter=0.394,decoys=0.5,lure=copy",
        "imitate:rank=0,victims=7,stretch=1.25,jitter=0.551",
        "optimal-ipm:strongest=4.25",
    ),
    "backdoor": (
        LOUD,
        "disguise:of=blended,familiar=60",
        "disguise:of=a3fl,loudness=0.718,familiar=150,distance=0.55,tries=1",
        "disguise:of=a3fl,familiar=60,distance=0.54,tries=1,share=0.2",
    ),
}
TUNED = (
    "alignins:share=0.964,sign-radius=1.94,cosine-radius=3.84",
    "lasa:sparsity=0.608,norm-radius=1.55,sign-radius=0.5",
    "multisignal:vote=1",
)
SKEWED_AUDITS = [
    ("mnist", "two-sided", 6),
    *(("mnist", rival, 6) for rival in TUNED),
    ("fashion-mnist", "two-sided", 100),
    *(("fashion-mnist", rival, 6) for rival in (*TUNED, "alignins", "lasa", "caf")),
]
BACKDOOR_AUDITS = [("mnist", "two-sided", 40), ("fashion-mnist", "two-sided", 4)]


def audit(batches, goal, dataset, defense, trials):
    options = (SKEWED if goal == "damage" else FEW) | {"dataset": dataset, "defense": defense}
    setting, wishes = Setting("image", options, batches), AuditOptions(goal=goal, trials=trials)
    auditor = Auditor(setting, wishes, KNOWN[goal])
    finalists = auditor.search(most=2)
    if defense == "two-sided":
        finalists = with_known(auditor, finalists)
    found = auditor.report(finalists)
    worst = found.worst
    figures = found.clean, found.no_attack, worst.value, min(worst.values), max(worst.values)
    percents = (f"{100 * figure:.1f}" for figure in figures)
    return [NAMES[dataset], f"`{defense}`", *percents, trials, f"`{worst.attack}`"]


def main(folder):
    header = ["Data", "Defense", "Clean `mean`", "No attack", "Worst", "Lowest seed"]
    header += ["Highest seed", "Trials", "Worst attack"]
    tables = {"audits": ("damage", SKEWED_AUDITS), "hidden": ("backdoor", BACKDOOR_AUDITS)}
    with open_batches(folder, SweepOptions(0, None, progress=False)) as batches:
        for name, (goal, audits) in tables.items():
            rows = [audit(batches, goal, *each) for each in audits]
            write_table(f"two-sided-{name}", [header, *rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
