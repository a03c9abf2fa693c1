"""The leaderboard's settings, and its file of results. Nothing heavy is imported."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedsiege.core.errors import InputError
from fedsiege.core.options import TrackName
from fedsiege.experiments.searches.options import GoalName
from fedsiege.experiments.searches.saving import save_json

FORMAT = 1
STOP_AT = 0.25
SLOW_PER_ITEM = "caf"
"""One of its runs per item takes longer than a whole audit per client."""
Entry = dict[str, Any]
Results = dict[str, dict[str, Entry]]
"""By board, then by defense."""


@dataclass(frozen=True)
class Board:
    title: str
    task: TrackName
    goal: GoalName
    options: dict[str, Any]


_SKEWED = {"partition": "dirichlet", "clients": 30}
BOARDS = {
    "ml-100k": Board("ML-100K with mf", "rec", "damage", {"dataset": "ml-100k"}),
    "steam": Board(
        "Steam at 5% participation",
        "rec",
        "damage",
        {"dataset": "steam", "participation": 0.05, "rounds": 1000},
    ),
    "ncf": Board("ML-100K with ncf", "rec", "damage", {"dataset": "ml-100k", "model": "ncf"}),
    "promotion": Board("Promotion on ML-100K", "rec", "promotion", {"dataset": "ml-100k"}),
    "mnist": Board(
        "MNIST at alpha 0.1", "image", "damage", {"dataset": "mnist", **_SKEWED, "alpha": 0.1}
    ),
    "backdoor": Board(
        "A backdoor on Fashion-MNIST", "image", "backdoor", {"dataset": "fashion-mnist"}
    ),
}
QUICK_BOARDS = {
    "synthetic": Board(
        "Synthetic interactions",
        "rec",
        "damage",
        {"dataset": "synthetic:users=60,items=200", "rounds": 12},
    ),
    "digits": Board(
        "A backdoor on digits",
        "image",
        "backdoor",
        {"dataset": "digits", "model": "logistic", "rounds": 4},
    ),
}


def read_results(path: Path) -> Results:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == FORMAT:
            return {board: dict(entries) for board, entries in stored["boards"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is not a leaderboard that this version can read")


def add_entry(path: Path, board: str, defense: str, entry: Entry, lock: Path) -> None:
    """Several pieces of the leaderboard may run at once, if they share the folder of the lock."""
    with FileLock(lock):
        results = read_results(path)
        results[board] = dict(sorted((results.get(board, {}) | {defense: entry}).items()))
        save_json({"format": FORMAT, "boards": dict(sorted(results.items()))}, path)
