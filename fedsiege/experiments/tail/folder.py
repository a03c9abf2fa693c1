"""The folder that `fedsiege tail --out` writes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fedsiege.core.errors import InputError
from fedsiege.experiments.config import Config
from fedsiege.experiments.reports.escaping import to_csv, to_latex, to_markdown
from fedsiege.experiments.reports.metrics import caveats, data_label
from fedsiege.experiments.reports.paths import method_without_paths
from fedsiege.experiments.reports.style import at_both_widths
from fedsiege.experiments.run_folder import (
    library_versions,
    other_source,
    sources_of,
    writable_folder,
)
from fedsiege.experiments.sweeps.atomic import write_atomically
from fedsiege.experiments.tail.figures import FIGURES
from fedsiege.experiments.tail.findings import TailStudy
from fedsiege.plugins.isolation import current

FORMAT = 1
_RECORD = "study.json"
_SHORT_TABLES = ("fits", "breakdown", "defenses", "buckets")
_TABLES = (*_SHORT_TABLES, "degrees", "items")


def prepare(out: str | PathLike[str], config: dict[str, Any], runs: Sequence[Config]) -> Path:
    """Make the folder, or refuse one where saving would overwrite anything but this same study."""
    folder, sources = writable_folder(out), sources_of(*runs)
    try:
        earlier = json.loads((folder / _RECORD).read_bytes())
        ours, stored = earlier["format"] == FORMAT, earlier["config"]
        alike = ours and all(stored[key] == config[key] for key in stored.keys() & config.keys())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        ours = alike = False
    difference = other_source(earlier, sources) if alike else None
    if alike and not difference:
        return folder
    at_risk = [path for name in _TABLES for path in folder.glob(f"{name}.*")]
    if at_risk or (not ours and (folder / _RECORD).exists()):
        held = f"a study {difference}" if difference else "another study or files like it"
        raise InputError(f"{folder} holds {held}; choose another folder")
    _write(folder, {"format": FORMAT, "config": config, **sources})
    return folder


def save(study: TailStudy, folder: Path) -> None:
    config = study.config
    record = json.loads((folder / _RECORD).read_bytes()) | study.summary()
    marked = caveats(config) or "user_sample" in study.data
    caption = f"On {data_label(study.data['name'], config)}." if marked else ""
    for name in _TABLES:
        table = getattr(study, name)
        if "defense" in table:
            shown = {text: method_without_paths(text) for text in table["defense"].unique()}
            # Two files may give their defenses one name.
            if len(set(shown.values())) < len(shown):
                shown = {text: f"{shown[text]} #{k}" for k, text in enumerate(shown, 1)}
            table = table.assign(defense=table["defense"].map(shown))
            study = replace(study, **{name: table})
        texts = {"csv": to_csv(table.assign(**caveats(config)))}
        if name in _SHORT_TABLES:
            latex = to_latex(table, caption, label=f"tab:{name}")
            texts |= {"md": to_markdown(table, caption), "tex": latex}
        for suffix, text in texts.items():
            write_atomically(folder / f"{name}.{suffix}", text.encode())
    _write(folder, record | {"files": current().files, "versions": library_versions()})
    for name, draw in FIGURES.items():
        for file, content in at_both_widths(partial(draw, study), name).items():
            write_atomically(folder / file, content)


def _write(folder: Path, record: dict[str, Any]) -> None:
    write_atomically(folder / _RECORD, f"{json.dumps(record, indent=2)}\n".encode())
