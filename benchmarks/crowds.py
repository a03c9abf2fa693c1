"""Many users: rules per client, what a round pays for those who are not in it, and a million."""

import json
from collections.abc import Iterator

from benchmarks.harness import Row, ms, python, ratio
from benchmarks.rounds import STEAM, round_seconds

MILLION = "synthetic:users=1000000,items=100000,interactions=20000000"
_UNDER_O_S = {"attack": "spattack-o-s", "malicious": 0.01}
_PARTICIPANTS, _CROWDS = 2000, (20_000, 400_000)
_AMONG_MANY: list[dict[str, object]] = [
    {"defense": "mean"},
    {"defense": "mean", "model": "ncf"},
    {"defense": "mean", "model": "pfedrec"},
    {"defense": "median", "attack": "alie", "malicious": 0.01},
    {"defense": "multikrum", **_UNDER_O_S},
    {"defense": "dnc", "scope": "client", **_UNDER_O_S},
    {"defense": "tailguard", **_UNDER_O_S},
]


def measure() -> Iterator[Row]:
    for part in per_client_rules, few_among_many, a_million_users:
        yield from part()


def per_client_rules() -> Iterator[Row]:
    """Rules that need no matrix of distances, beside one that does."""
    told = {"scope": "client", "assumed_malicious": 0.05}
    mean = round_seconds(STEAM, 1, defense="mean")
    for defense in "dnc", "signguard", "union", "alignins", "lasa", "multikrum":
        seconds = round_seconds(STEAM, 1, defense=defense, **told)
        cells = {"Defense": f"`{defense}`", "Round (ms)": ms(seconds)}
        yield Row("speed-per-client", cells | {"Against a `mean` round": ratio(seconds, mean)})


def few_among_many() -> Iterator[Row]:
    for case in _AMONG_MANY:
        few, many = (
            round_seconds(
                f"synthetic:users={users},items=5000,interactions={20 * users}",
                1,
                participation=_PARTICIPANTS / users,
                **case,
            )
            for users in _CROWDS
        )
        names = {"model": "mf", "attack": "none", "defense": "mean"}
        cells: dict[str, object] = {k.title(): f"`{case.get(k, v)}`" for k, v in names.items()}
        for users, seconds in zip(_CROWDS, (few, many), strict=True):
            cells[f"Round among {users:,} users (ms)"] = ms(seconds)
        yield Row("speed-participants", cells | {"Ratio": ratio(many, few)})


def a_million_users(rounds: int = 1000) -> Iterator[Row]:
    """A whole run in a new process: imports, loading, training and evaluation."""
    script = (
        "import json, re, sys, fedsiege\n"
        "result = fedsiege.run('rec', **json.loads(sys.argv[1]))\n"
        "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
        "print(json.dumps(result.summary() | {'kilobytes': int(peak)}))"
    )
    options = {"dataset": MILLION, "participation": 0.01, "defense": "tailguard", "rounds": rounds}
    seconds, printed = python("-c", script, json.dumps(options | _UNDER_O_S))
    found = json.loads(printed)
    cells = {
        "Rounds": found["rounds_run"],
        "Whole run (s)": f"{seconds:.0f}",
        "Round (ms)": ms(found["seconds_per_round"]),
        "Peak memory (GB)": f"{found['kilobytes'] * 1024 / 1e9:.1f}",
        "Users evaluated": f"{found['data']['user_sample']:,}",
    }
    yield Row("speed-million", cells)
