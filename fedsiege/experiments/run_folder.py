"""The folder that `--out` names for one run. docs/reference/stored-formats.md describes it."""

import json
import platform
from hashlib import file_digest, sha256
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd

from fedsiege import __version__
from fedsiege.core.errors import InputError
from fedsiege.core.parallel import repeatable
from fedsiege.core.paths import user_path
from fedsiege.core.settings import hyphenated
from fedsiege.experiments.config import Config
from fedsiege.experiments.reports.escaping import to_csv
from fedsiege.experiments.reports.metrics import (
    BASELINES,
    attack_label,
    caveats,
    data_label,
    headline_metrics,
)
from fedsiege.experiments.reports.paths import method_without_paths
from fedsiege.experiments.resolve import describe
from fedsiege.experiments.result import Result
from fedsiege.experiments.saved.contents import MODEL_FILE
from fedsiege.experiments.sweeps.atomic import write_atomically
from fedsiege.experiments.sweeps.identity import identity_of
from fedsiege.plugins.isolation import current
from fedsiege.plugins.reads import first_changed

FORMAT = 1
_RESULT_FILES = ("metrics.csv", "clients.csv", "roc.csv", "curve.png", "curve.pdf")
_LIBRARIES = ("torch", "numpy", "numba", "scipy", "pandas", "scikit-learn")
_ADVICE = "choose another folder, or delete this one"
_SOURCES = {
    "code": "of another version of fedsiege",
    "data_fingerprint": "on other data",
    "plugins": "of another version of your plug-in",
}


def writable_folder(out: str | PathLike[str]) -> Path:
    """Make the folder, or say why nothing could be saved in it."""
    if out == "":
        raise InputError("--out is empty; name a folder")
    folder = user_path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {cause}") from None
    return folder


def library_versions() -> dict[str, str]:
    versions = {"fedsiege": __version__, "python": platform.python_version()}
    return versions | {name: version(name) for name in _LIBRARIES}


def sources_of(*configs: Config) -> dict[str, Any]:
    """The hashes of the data and code behind runs on one data set."""
    first, *others = map(identity_of, configs)
    plugins = dict(first["plugins"])
    for number, other in enumerate(others, 2):
        plugins |= {f"{key} {number}": digest for key, digest in other["plugins"].items()}
    return {"data_fingerprint": first["data"], "plugins": plugins, "code": first["code"]}


def other_source(earlier: dict[str, Any], sources: dict[str, Any]) -> str | None:
    """How a stored record's data, code or files differ from today's, as words after its noun."""
    for key, difference in _SOURCES.items():
        if earlier.get(key) != sources[key]:
            return difference
    changed = first_changed(earlier.get("files", {}), current().places)
    return changed and f"whose plug-in read another version of {changed}"


def prepare_folder(out: str | PathLike[str], config: Config) -> Path:
    """Make the folder, or refuse one where saving would fail or destroy something."""
    folder = writable_folder(out)
    options, sources = describe(config), sources_of(config)
    earlier = _earlier_run(folder)
    if "metrics" not in earlier:
        _write_record(folder, sources, {"config": options, "status": "started"})
        return folder
    _require_same(folder, earlier, options, extendable=config.extendable)
    if difference := other_source(earlier, sources):
        raise InputError(f"{folder} holds a run {difference}; {_ADVICE}")
    return folder


def save_run(result: Result, folder: Path) -> None:
    """Save into a folder from `prepare_folder`."""
    # Another run may have finished in this folder while this one trained.
    if "metrics" in (earlier := _earlier_run(folder)):
        _require_same(folder, earlier, result.config, extendable=True)
    # In this order, a kill at any point leaves no model that run.json does not vouch for.
    (folder / MODEL_FILE).unlink(missing_ok=True)
    _write_record(folder, earlier, summary := result.summary() | {"files": current().files})
    tables = {
        "metrics": marked(result.history, result.config),
        "clients": result.clients,
        "roc": result.roc,
    }
    for name, table in tables.items():
        if not table.empty:
            write_atomically(folder / f"{name}.csv", to_csv(table).encode())
    model = _packed_model(result)
    _write_record(folder, earlier, summary | {"model_sha256": sha256(model).hexdigest()})
    write_atomically(folder / MODEL_FILE, model)
    _save_curve(result, folder / "curve")


def marked(table: pd.DataFrame, config: dict[str, Any]) -> pd.DataFrame:
    """With a column that says so, where its metrics are on validation data or leak."""
    return table.assign(**caveats(config))


def _earlier_run(folder: Path) -> dict[str, Any]:
    """What run.json holds. Without a finished run, no file of the user's may be in the way."""
    path = folder / "run.json"
    earlier = read_record(path) if path.exists() else {}
    names = [] if "metrics" in earlier else [*_RESULT_FILES]
    if not _has_digest(folder / MODEL_FILE, earlier.get("model_sha256")):
        names.append(MODEL_FILE)
    for name in names:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} would be overwritten; move it, or choose another folder"
            )
    return earlier


def _has_digest(path: Path, digest: str | None) -> bool:
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False


@repeatable()
def _packed_model(result: Result) -> bytes:
    # A run imports only its own track.
    if result.config["task"] == "rec":
        from fedsiege.experiments.saved.recommender import pack
    else:
        from fedsiege.experiments.saved.classifier import pack  # type: ignore[assignment]
    return pack(result.trained()).to_bytes()  # type: ignore[arg-type]


def _require_same(
    folder: Path, earlier: dict[str, Any], options: dict[str, Any], *, extendable: bool
) -> None:
    stored = earlier["config"]
    for name in [*(name for name in options if name in stored), "trigger"]:
        was, value = stored.get(name), options.get(name)
        if was != value and not (name == "rounds" and extendable and was < value):
            raise InputError(
                f"{folder} holds a run with {hyphenated(name)} {was!r}, not {value!r}; {_ADVICE}"
            )


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        ours = record["format"] == FORMAT and {"config", "data_fingerprint"} <= record.keys()
    except (OSError, ValueError, LookupError, TypeError):
        ours = False
    if not ours:
        raise InputError(f"{path} is not a run of format {FORMAT}; choose another folder")
    return record


def _write_record(folder: Path, sources: dict[str, Any], summary: dict[str, Any]) -> None:
    kept = {key: sources.get(key) for key in _SOURCES}
    record = {"format": FORMAT, **summary, **kept, "versions": library_versions()}
    write_atomically(folder / "run.json", f"{json.dumps(record, indent=2)}\n".encode())


def _save_curve(result: Result, stem: Path) -> None:
    # Loading a run needs no matplotlib.
    from fedsiege.experiments.reports.style import POPULAR, legend, new_figure, save_figure, series

    config, history = result.config, result.history
    metrics = headline_metrics(result.metrics)
    figure, panels = new_figure(1, len(metrics), width=max(4.2, 6.5 / len(metrics)), height=3.3)
    for axes, metric in zip(panels, metrics, strict=True):
        curve = history.dropna(subset=metric.key)
        axes.plot(curve["round"], curve[metric.key], label="model", **series(0))
        if metric.key in result.baseline:
            axes.axhline(result.baseline[metric.key], label=BASELINES[config["task"]], **POPULAR)
        axes.set(xlabel="round", ylabel=metric.label, xlim=(0, None), ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    title = data_label(result.data["name"], config)
    title += f"\nattack: {attack_label(config)}, defense: {method_without_paths(config['defense'])}"
    if result.status == "diverged":
        title += f"\ndiverged in round {len(history)}"
    figure.suptitle(title, fontsize=10)
    legend(figure)
    save_figure(figure, stem)
