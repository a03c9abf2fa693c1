"""The tables of docs/results/tailguard.md: python -m benchmarks.studies.tailguard FOLDER [PART ...]

A part is the name of an audit or of a table. Runs are stored in FOLDER, so parts can run side by
side. With no part named, it runs what is left and writes the tables.
"""

import sys
from statistics import mean, median, stdev

from benchmarks.pages import write_table
from benchmarks.studies.finalists import with_known
from fedsiege.experiments.searches.audit import Auditor
from fedsiege.experiments.searches.options import AuditOptions
from fedsiege.experiments.searches.setting import Setting
from fedsiege.experiments.sweeps.batches import open_batches
from fedsiege.experiments.sweeps.options import SweepOptions

WIDE = (
    "rank-one:directions=28,decoys=100,skip=0.01,row-size=4,upload-size=6,honest-share=0,swerve=0"
)
TURNS = "rank-one:rotate=10,decoys=7,ballast=16"
PUSH = "rank-one:directions=28,decoys=4,skip=0.01,row-size=44,upload-size=6,honest-share=0"
SINK = (
    "rank-one:directions=2,decoys=1,skip=0.5,focus=3,upload-size=0.5,row-size=3,swerve=0,"
    "honest-share=0,ballast=16"
)
CREEP = (
    "rank-one:directions=10,rotate=50,upload-size=0,row-size=4,honest-share=0,decoys=40,skip=0.12,"
    "ballast=16"
)
SPRINT = "rank-one:directions=2,rotate=50,sprint=0.3,row-size=202,decoys=5"
OPPOSERS = [
    f"rank-one-oppose:{sizes},swerve=0,honest-share=0"
    for sizes in (
        "upload-size=1,focus=1,row-size=18",
        "upload-size=0.4,focus=2,row-size=4",
        "upload-size=0.4,focus=2,row-size=4,inward=-0.01",
        "upload-size=3,focus=1,row-size=3",
        "upload-size=6,focus=2,row-size=130,inward=-1",
    )
]
EVERYWHERE = "rank-one-scramble:upload-size=50,row-size=4,swerve=0,honest-share=0"
FRAMERS = [
    f"rank-one-frame:{sizes}"
    for sizes in (
        "liked=3",
        "directions=32,head=30,centre=0,depth=20,liked=12,row-size=2,hold=100",
        "directions=16,head=30,centre=0,depth=28,liked=16,row-size=4,hold=40",
        "head=20,depth=12,liked=8,reserve=60",
        "directions=16,head=15,centre=0,depth=10,liked=8,row-size=4,reserve=30",
        "directions=32,rotate=80,row-size=2,head=30,depth=20,liked=12,hold=100,reserve=30",
    )
]
SCRAMBLE = "flood:aim=signs,size=5"
LIFT = "rank-one-promote:upload-size=0,ballast=16"
PROMOTERS = (
    LIFT,
    f"{LIFT},row-size=0.9",
    f"{LIFT},row-size=0.75",
    f"{LIFT},sideways=0.8",
    "amplify:of=pieck,by=8",
    "poisonfrs",
    "poisonfrs:tracking=true",
)
HARDEST = WIDE, TURNS, SINK, CREEP, SPRINT, *OPPOSERS, *FRAMERS, "fake-fans"
# The rule's design has met the seeds before this one.
FIRST_SEED = 20
FEW = {"participation": 0.05, "rounds": 1000}

# Each has its options, its trials, and the attacks that did most harm while the rule was tuned.
AUDITS = {
    "ml-100k": ({"dataset": "ml-100k"}, 24, HARDEST),
    "ml-100k-15": ({"dataset": "ml-100k", "malicious": 0.15}, 24, HARDEST),
    "steam": ({"dataset": "steam"}, 24, HARDEST),
    "steam-15": ({"dataset": "steam", "malicious": 0.15}, 24, HARDEST),
    "lastfm": ({"dataset": "lastfm"}, 24, HARDEST),
    "lastfm-15": ({"dataset": "lastfm", "malicious": 0.15}, 24, HARDEST),
    "ml-100k-few": ({"dataset": "ml-100k", **FEW}, 24, HARDEST),
    "steam-few": ({"dataset": "steam", **FEW}, 24, HARDEST),
    "promotion-ml-100k-200": ({"dataset": "ml-100k", "rounds": 200}, 16, PROMOTERS),
    "promotion-ml-100k-600": ({"dataset": "ml-100k", "rounds": 600}, 8, PROMOTERS),
    "promotion-steam-200": ({"dataset": "steam", "rounds": 200}, 16, PROMOTERS),
    "promotion-steam-600": ({"dataset": "steam", "rounds": 600}, 8, PROMOTERS),
    "promotion-lastfm-200": ({"dataset": "lastfm", "rounds": 200}, 16, PROMOTERS),
}
SPARSE = "synthetic:users=1500,items=3000,interactions=15000"
# What is switched off, and an attack that it is there for.
ABLATIONS = [
    ("shape-test=false", "ml-100k", 0.15, SCRAMBLE),
    ("tail-slack=1e6,least-slack=1e6", "steam", 0.15, EVERYWHERE),
    ("least-slack=8", "lastfm", 0.15, TURNS),
    ("head-slack=0", "lastfm", 0.15, OPPOSERS[1]),
    ("correction=0", "steam", 0.15, FRAMERS[-1]),
    ("correction=0", "ml-100k", 0.15, OPPOSERS[3]),
    ("correction=0", "steam", 0.15, TURNS),
    ("surcharge=false", "lastfm", 0.15, FRAMERS[-1]),
    ("loyalty=false", "steam", 0.15, FRAMERS[0]),
    ("doubt=0", "steam", 0.15, WIDE),
    ("lift-limit=0", "ml-100k", 0.15, CREEP),
    ("balance=false", "steam", 0.15, PUSH),
    ("speed-limit=0", "steam", 0.15, TURNS),
    ("speed-limit=0", "steam", 0.15, SPRINT),
]


def values(batches, seeds, metric="hr@10", **options):
    setting = Setting("rec", options, batches)
    runs = setting.run([setting.options | {"seed": FIRST_SEED + k} for k in range(seeds)])
    return [run.metric(metric) for run in runs]


def kept(batches, seeds, dataset, **options):
    """The mean and the deviation of HR@10, in percent of the clean mean's."""
    clean = mean(values(batches, seeds, dataset=dataset))
    found = [100 * value / clean for value in values(batches, seeds, dataset=dataset, **options)]
    return f"{mean(found):.0f}", f"{stdev(found):.0f}" if seeds > 1 else ""


def tail(batches):
    yield "Data", "Tail HR@10, `mean`", "With `tailguard`", "With `correction=0`"
    for dataset in "ml-100k", "steam", "lastfm":
        rules = "mean", "tailguard", "tailguard:correction=0"
        found = (values(batches, 3, "tail_hr@10", dataset=dataset, defense=rule) for rule in rules)
        yield dataset, *(f"{mean(rates):.4f}" for rates in found)


def fans(batches):
    yield "Data", "`mean`", "`tailguard`"
    for dataset in "ml-100k", "steam", "lastfm":
        options = {"attack": "fake-fans", "malicious": 0.15}
        found = (kept(batches, 3, dataset, defense=d, **options) for d in ("mean", "tailguard"))
        yield dataset, *(" ± ".join(pair) for pair in found)


def audit(batches, name):
    options, trials, attacks = AUDITS[name]
    goal = "promotion" if name.startswith("promotion") else "damage"
    setting = Setting("rec", options | {"defense": "tailguard", "seed": FIRST_SEED}, batches)
    auditor = Auditor(setting, AuditOptions(goal=goal, trials=trials), attacks)
    found = auditor.report(with_known(auditor, auditor.search(most=1)))
    worst, config = found.worst, setting.config
    if goal == "promotion":
        lifted = (
            median(values(batches, 3, "er@10", **options, defense=rule, attack=LIFT))
            for rule in ("tailguard:surcharge=false", "tailguard")
        )
        figures = (f"{x:.3f}" for x in (*lifted, worst.value, min(worst.values), max(worst.values)))
        return [config.dataset, config.rounds, *figures, trials, f"`{worst.attack}`"]
    clean = median(values(batches, 3, dataset=options["dataset"]))
    undefended = median(values(batches, 3, **options, attack=worst.attack))
    figures = found.no_attack, undefended, worst.value, min(worst.values), max(worst.values)
    shares = f"{config.participation:.0%}", f"{config.malicious:.0%}"
    row = [config.dataset, *shares, *(f"{100 * x / clean:.0f}" for x in figures)]
    return [*row, trials, f"`{worst.attack}`"]


def fixed(batches):
    yield "Data", "Attack", "Attackers", "Seeds", "Kept", "Deviation"
    spattack = [f"spattack-{variant}" for variant in ("o-d", "o-s", "l-d", "l-s")]
    cases = [("ml-100k", attack, 0.15, 3) for attack in spattack]
    cases += [("steam", attack, 0.15, 1) for attack in spattack[::3]]
    cases += [("ml-1m-split", "min-max", 0.05, 1), (SPARSE, "none", 0, 8)]
    for dataset, attack, share, seeds in cases:
        found = kept(batches, seeds, dataset, defense="tailguard", attack=attack, malicious=share)
        yield f"`{dataset}`", f"`{attack}`", f"{share:.0%}", seeds, *found


def ablation(batches):
    yield "Switched off by", "Data", "Attackers", "With it", "Without it", "Attack"
    for change, dataset, share, attack in ABLATIONS:
        rules, options = (
            ("tailguard", f"tailguard:{change}"),
            {"malicious": share, "attack": attack},
        )
        pair = [kept(batches, 2, dataset, defense=rule, **options)[0] for rule in rules]
        yield f"`{change}`", dataset, f"{share:.0%}", *pair, f"`{attack}`"


def main(folder, *parts):
    tables = {"fixed": fixed, "fans": fans, "tail": tail, "ablation": ablation}
    with open_batches(folder, SweepOptions(0, None, progress=False)) as batches:
        for part in parts:
            for row in tables[part](batches) if part in tables else [audit(batches, part)]:
                print(*row, sep="\t", flush=True)
        if parts:
            return
        rows = {name: audit(batches, name) for name in AUDITS}
        promoted = [rows.pop(name) for name in AUDITS if name.startswith("promotion")]
        spread = ["Lowest seed", "Highest seed", "Trials", "Worst attack"]
        header = [
            "Data",
            "Taking part",
            "Attackers",
            "No attack",
            "Undefended",
            "Worst case",
            *spread,
        ]
        write_table("tailguard-audits", [header, *rows.values()])
        header = ["Data", "Rounds", "Lift, no surcharge", "Lift", "Worst case", *spread]
        write_table("tailguard-promotion", [header, *promoted])
        for name, table in tables.items():
            write_table(f"tailguard-{name}", table(batches))


if __name__ == "__main__":
    main(*sys.argv[1:])
