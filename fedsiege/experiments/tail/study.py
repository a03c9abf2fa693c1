"""Run a setting and its clean twin under several defenses, and see what happens to the tail."""

import re
from collections.abc import Callable
from os import PathLike
from typing import Any

import pandas as pd

from fedsiege.core.errors import InputError
from fedsiege.core.seeds import generator
from fedsiege.experiments.config import Config, make_config
from fedsiege.experiments.resolve import clean_options, describe, plugin_options
from fedsiege.experiments.run import progress_bar
from fedsiege.experiments.simulation import Simulation
from fedsiege.experiments.tail.findings import TailStudy
from fedsiege.experiments.tail.tables import compare
from fedsiege.experiments.tail.watch import Watched, watch
from fedsiege.fedrec import power_law
from fedsiege.fedrec.breakdown import breakdown_table, degree_table
from fedsiege.fedrec.track import RecTrack
from fedsiege.plugins import fresh
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.defense import Defense

_SHARES = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2)


def tail(
    *,
    defense: Any = "mean",
    breakdown_point: float = 0.5,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> TailStudy:
    """The long-tail study. `options` are those of `fedsiege rec`, and `defense` may be a list."""
    if not 0 < breakdown_point < 1:
        raise InputError(f"the breakdown point must be between 0 and 1, not {breakdown_point}")
    with fresh():
        return _study(defense, breakdown_point, out, progress, options)


def _study(
    defense: Any,
    breakdown_point: float,
    out: str | PathLike[str] | None,
    progress: bool,
    options: dict[str, Any],
) -> TailStudy:
    configs = [make_config("rec", options | {"defense": each}) for each in _listed(defense)]
    configs = list({describe(config)["defense"]: config for config in configs}.values())
    twins = [_clean_twin(config) for config in configs]
    # Building a simulation checks its config, so every defense is checked before any training.
    with fresh(*(each for run in configs for each in plugin_options(run).values()), keep=False):
        track, *_ = (Simulation(config).track for config in (*configs, *twins))
    assert isinstance(track, RecTrack)
    first, data, attacked = configs[0], track.data, len(track.roster.attackers) > 0
    described = describe(first) | {"defense": [describe(each)["defense"] for each in configs]}
    described |= {"scope": options.get("scope"), "breakdown_point": breakdown_point}
    if out is not None:
        from fedsiege.experiments.tail.folder import prepare, save

        folder = prepare(out, described, configs)

    items, buckets, overall, results = [], [], [], {}
    with progress_bar(
        "Training", first.rounds * len(configs) * (1 + attacked), show=progress
    ) as tick:
        for config, twin in zip(configs, twins, strict=True):
            clean = _alone(twin, tick)
            run = _alone(config, tick) if attacked else clean
            per_item, per_bucket = compare(data, run, clean)
            items.append(per_item)
            buckets.append(per_bucket)
            results[run.result.config["defense"]] = run.result
            whole = per_bucket.iloc[-1].drop(["bucket", "items", "exposure", "clean_exposure"])
            outvoted = (per_item["attacker_share"] >= breakdown_point).mean()
            overall.append({**whole, "items_outvoted": outvoted, "status": run.result.status})

    degrees, rng = data.degrees(), generator(first.seed, "power law")
    laws = {"all items": power_law.fit(degrees, 1), "best tail": power_law.best_fit(degrees)}
    fits = [
        {"fit": k, **law._asdict(), "p": power_law.p_value(law, rng)} for k, law in laws.items()
    ]
    breakdown = breakdown_table(
        sorted({*_SHARES, first.malicious} - {0}),
        data.users,
        degrees,
        clean.items["honest_rows"].to_numpy(),
        laws["all items"],
        breakdown_point,
        first.participation,
        added=track.options.attackers == "added",
    )
    facts = {"share_below_200": float((degrees < 200).mean()), "most_popular": run.result.baseline}
    study = TailStudy(
        config=described,
        data=run.result.data | facts,
        degrees=pd.DataFrame(degree_table(degrees)),
        fits=pd.DataFrame(fits),
        breakdown=pd.DataFrame(breakdown),
        defenses=pd.DataFrame(overall),
        buckets=pd.concat(buckets, ignore_index=True),
        items=pd.concat(items, ignore_index=True),
        results=results,
    )
    if out is not None:
        save(study, folder)
    return study


def _clean_twin(config: Config) -> Config:
    given = {name: getattr(config, name) for name in config.model_fields_set}
    share = describe(config)["malicious"]
    return make_config("rec", clean_options(config, given, share))


def _alone(config: Config, advance: Callable[[], None]) -> Watched:
    with fresh(*plugin_options(config).values()):
        return watch(Simulation(config), advance)


def _listed(defense: Any) -> list[Any]:
    """A list, or names with commas between. A comma before `key=` belongs to the parameters."""
    if isinstance(defense, tuple):
        if any(isinstance(stage, Defense) for stage in DEFENSES.build_chain(defense)[:-1]):
            raise InputError("a tuple is one chain; to compare defenses, give them as a list")
    elif isinstance(defense, list):
        if not defense:
            raise InputError("the list of defenses is empty")
        return [each for entry in defense for each in _listed(entry)]
    return re.split(r",(?![^,:]*=)", defense) if isinstance(defense, str) else [defense]
