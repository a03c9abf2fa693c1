"""The tables of docs/results/tailguard.md: python -m benchmarks.studies.tailguard FOLDER [PART ...]

A part is the name of an audit or of a table. Runs are stored in FOLDER, so parts can run side by
side. With no part named, it runs what is left and writes the tables.
"""

import sys
from statistics import mean, median, stdev

from benchmarks.pages import write_table
from fedsiege.experiments.searches.audit import Auditor
from fedsiege.experiments.searches.options import AuditOptions
from fedsiege.experiments.searches.setting import Setting
from fedsiege.experiments.sweeps.batches import open_batches
from fedsiege.experiments.sweeps.options import SweepOptions

WIDE = "rank-one:directions=16,decoys=40,skip=0.01,row-size=2,upload-size=6,honest-share=0"
SPRINT = (
    "rank-one:directions=8,decoys=10,skip=0.01,rotate=10,sprint=0.3,row-size=30,upload-size=0,"
    "swerve=0,honest-share=0"
)
PUSH = "rank-one:directions=28,decoys=4,skip=0.01,row-size=44,upload-size=6,honest-share=0"
SINK = "eclipse:lifts=0,sinks=1,head=40,turn=0.5,row-size=15"
CREEP = (
    "rank-one:directions=10,rotate=50,upload-size=0,row-size=4,honest-share=0,decoys=40,skip=0.12"
)
SCRAMBLE = "flood:aim=signs,size=5"
PROMOTERS = (
    "rank-one-promote",
    "amplify:of=pieck,by=8",
    "amplify:of=pieck,by=182,margin=2,items=21",
    "poisonfrs",
    "poisonfrs:tracking=true",
)
HARDEST = WIDE, "rank-one:rotate=10,decoys=7", SPRINT, PUSH, SINK
FEW = {"participation": 0.05, "rounds": 1000}

# Each has its options, its trials, and the attacks that did most harm while the rule was tuned.
AUDITS = {
    "steam": ({"dataset": "steam"}, 9, HARDEST),
    "steam-15": ({"dataset": "steam", "malicious": 0.15}, 9, HARDEST),
    "lastfm": ({"dataset": "lastfm"}, 8, HARDEST),
    "lastfm-15": ({"dataset": "lastfm", "malicious": 0.15}, 8, HARDEST),
    "ml-100k-few": ({"dataset": "ml-100k", **FEW}, 7, HARDEST),
    "steam-few": ({"dataset": "steam", **FEW}, 5, (PUSH, SINK, "rank-one")),
    "promotion": ({"dataset": "ml-100k"}, 15, PROMOTERS),
    "promotion-600": ({"dataset": "ml-100k", "rounds": 600}, 4, PROMOTERS[:4]),
}
SPARSE = "synthetic:users=1500,items=3000,interactions=15000"
# What is switched off, and an attack that it is there for.
ABLATIONS = [
    ("shape-test=false", "ml-100k", 0.15, SCRAMBLE),
    ("tail-slack=1e6", "steam", 0.05, PUSH),
    ("head-slack=1e6", "steam", 0.15, SINK),
    ("doubt=0", "steam", 0.15, WIDE),
    ("speed-limit=0", "ml-100k", 0.05, SPRINT),
    ("lift-limit=0", "ml-100k", 0.05, "rank-one-promote"),
]


def values(batches, seeds, metric="hr@10", **options):
    setting = Setting("rec", options, batches)
    runs = setting.run([setting.options | {"seed": seed} for seed in range(seeds)])
    return [run.metric(metric) for run in runs]


def kept(batches, seeds, dataset, **options):
    """The mean and the deviation of HR@10, in percent of the clean mean's."""
    clean = mean(values(batches, seeds, dataset=dataset))
    found = [100 * value / clean for value in values(batches, seeds, dataset=dataset, **options)]
    return f"{mean(found):.0f}", f"{stdev(found):.0f}" if seeds > 1 else ""


def audit(batches, name):
    options, trials, attacks = AUDITS[name]
    goal = "promotion" if name.startswith("promotion") else "damage"
    setting = Setting("rec", options | {"defense": "tailguard"}, batches)
    auditor = Auditor(setting, AuditOptions(goal=goal, trials=trials), attacks)
    found = auditor.report(auditor.search(most=1))
    worst, config = found.worst, setting.config
    if goal == "promotion":
        figures = [f"{x:.3f}" for x in (worst.value, min(worst.values), max(worst.values))]
        return [config.rounds, *figures, trials, f"`{worst.attack}`"]
    clean = median(values(batches, 3, dataset=options["dataset"]))
    figures = found.no_attack, worst.value, min(worst.values), max(worst.values)
    shares = f"{config.participation:.0%}", f"{config.malicious:.0%}"
    row = [config.dataset, *shares, *(f"{100 * x / clean:.0f}" for x in figures)]
    return [*row, trials, f"`{worst.attack}`"]


def fixed(batches):
    yield "Data", "Attack", "Attackers", "Seeds", "Kept", "Deviation"
    spattack = [f"spattack-{variant}" for variant in ("o-d", "o-s", "l-d", "l-s")]
    cases = [("ml-100k", attack, 0.15, 3) for attack in spattack]
    cases += [("steam", attack, 0.15, 1) for attack in spattack[::3]]
    cases += [("ml-1m-split", "min-max", 0.05, 1), (SPARSE, "none", 0, 8)]
    cases += [("steam", CREEP, 0.05, 3), ("lastfm", CREEP, 0.05, 3), ("ml-100k", CREEP, 0.15, 3)]
    for dataset, attack, share, seeds in cases:
        found = kept(batches, seeds, dataset, defense="tailguard", attack=attack, malicious=share)
        yield f"`{dataset}`", f"`{attack}`", f"{share:.0%}", seeds, *found


def ablation(batches):
    yield "Switched off by", "Data", "Attackers", "Figure", "With it", "Without it", "Attack"
    for change, dataset, share, attack in ABLATIONS:
        options = {"dataset": dataset, "malicious": share, "attack": attack}
        rules, promotes = ("tailguard", f"tailguard:{change}"), attack in PROMOTERS
        if promotes:
            pair = [f"{mean(values(batches, 2, 'er@10', defense=d, **options)):.3f}" for d in rules]
        else:
            pair = [kept(batches, 2, defense=rule, **options)[0] for rule in rules]
        figure = "ER@10" if promotes else "Kept"
        yield f"`{change}`", dataset, f"{share:.0%}", figure, *pair, f"`{attack}`"


def main(folder, *parts):
    tables = {"fixed": fixed, "ablation": ablation}
    with open_batches(folder, SweepOptions(0, None, progress=False)) as batches:
        for part in parts:
            for row in tables[part](batches) if part in tables else [audit(batches, part)]:
                print(*row, sep="\t", flush=True)
        if parts:
            return
        *damage, early, late = (audit(batches, name) for name in AUDITS)
        spread = ["Lowest seed", "Highest seed", "Trials", "Worst attack"]
        header = ["Data", "Taking part", "Attackers", "No attack", "Worst case", *spread]
        write_table("tailguard-audits", [header, *damage])
        write_table("tailguard-promotion", [["Rounds", "ER@10", *spread], early, late])
        for name, table in tables.items():
            write_table(f"tailguard-{name}", table(batches))


if __name__ == "__main__":
    main(*sys.argv[1:])
