"""One user's recommendations, with and without an attack."""

from math import isfinite, nan
from typing import Any

from fedsiege.core.errors import InputError
from fedsiege.datasets.load import load_interactions
from fedsiege.experiments.config import RecConfig
from fedsiege.experiments.resolve import build_attack, clean_options
from fedsiege.experiments.result import Result
from fedsiege.experiments.run import run
from fedsiege.experiments.run_folder import writable_folder
from fedsiege.fedrec.ids import IdIndex
from fedsiege.fedrec.trained import TrainedRecommender


def clean_and_attacked(user: str, options: dict[str, Any], out: str | None) -> dict[str, Result]:
    """The run that `options` describe, after its twin without the attackers."""
    config = RecConfig.parse(options)
    IdIndex("user", load_interactions(config.dataset, config, config.seed).user_ids).place(user)
    runs = {"clean": options}
    if build_attack(config):
        clean = clean_options(config, options, config.malicious)
        clean |= {name: options[name] for name in ("targets", "target_count") if name in options}
        # The attacked run goes first, since it has more options that could be refused.
        runs = {"attacked": options, "clean": clean}
    folder = None if out is None else writable_folder(out)
    results = {
        name: run("rec", out=folder and folder / name, progress=True, **given)
        for name, given in runs.items()
    }
    return dict(reversed(results.items()))


def top_items(result: Result, user_id: str, k: int) -> dict[str, Any]:
    """The user's top `k`, and what is needed to read them, as JSON values."""
    trained = result.trained()
    if not isinstance(trained, TrainedRecommender):
        raise InputError("only a rec run can recommend, and this is an image run")
    columns = trained.users(only=(user := trained.user_index.place(user_id)))
    ranks = {key: columns[key][0] if key in columns else nan for key in ("rank", "target_rank")}
    return {
        "attack": result.config["attack"],
        "defense": result.config["defense"],
        "status": result.status,
        "items": result.recommend(user_id, k),
        "held_out": trained.data.item_ids[trained.held_out(user)].tolist(),
        "targets": result.data.get("targets", []),
        "malicious": bool(columns["malicious"][0]),
    } | {key: int(rank) if isfinite(rank) else None for key, rank in ranks.items()}
