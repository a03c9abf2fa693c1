"""Open a run's folder again."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fedsiege.core.errors import InputError
from fedsiege.core.parallel import repeatable
from fedsiege.core.paths import user_path
from fedsiege.experiments.result import Result, Trained
from fedsiege.experiments.run_folder import read_record
from fedsiege.experiments.saved import recommender
from fedsiege.experiments.saved.classifier import SavedClassifier
from fedsiege.experiments.saved.contents import MODEL_FILE, Contents
from fedsiege.experiments.saved.tables import read_records, read_verdicts
from fedsiege.fedrec.models.loading import MODELS as RECOMMENDERS
from fedsiege.fedrec.options import RecOptions
from fedsiege.image_fl.models import MODELS as CLASSIFIERS
from fedsiege.image_fl.options import ImageOptions
from fedsiege.plugins import fresh

_MISREADINGS = (ValueError, LookupError, TypeError, AttributeError, csv.Error, SafetensorError)


def load(
    folder: str | PathLike[str], *, model: Any = None, attack: Any = None, dataset: Any = None
) -> Result:
    """The result that `out` saved in this folder, with its trained model.

    Nothing that the folder names is run, so pass your own `model` again, and your own backdoor
    `attack` to measure it. `dataset` stands for an image run's images, if they were arrays or have
    moved.
    """
    folder = user_path(folder)
    if not (folder / "run.json").is_file():
        raise InputError(
            f"{folder} has no run.json; give a folder that one run's --out wrote, "
            "or read a sweep with fedsiege.results"
        )
    record = read_record(folder / "run.json")
    if "metrics" not in record:
        raise InputError(f"the run in {folder} has not finished; its command resumes it")
    with _reading(folder / "metrics.csv") as path:
        records = read_records(path)
        if [each["round"] for each in records] != list(range(1, record["rounds_run"] + 1)):
            raise ValueError("its rounds are not those of run.json")
    with _reading(folder / "clients.csv") as path:
        verdicts = read_verdicts(path)
    with _reading(folder / "run.json"):
        stored: dict[str, Any] = record | {"records": records, "verdicts": verdicts}
        result = Result(**{field.name: stored[field.name] for field in fields(Result)})
    with _reading(folder / MODEL_FILE) as path, fresh(model), repeatable():
        return result.holding(_trained(path, record, model, dataset, attack))


def _trained(
    path: Path, record: dict[str, Any], model: Any, dataset: Any, attack: Any
) -> Trained | str:
    """The model, or why there is none."""
    if "model_sha256" not in record:
        return f"the run in {path.parent} was saved without its model; repeat it with a new --out"
    if not path.exists():
        return f"{path} is missing; the run's own command writes it again"
    content, config = path.read_bytes(), record["config"]
    if sha256(content).hexdigest() != record["model_sha256"]:
        raise InputError(
            f"{path} is damaged, or from another run; delete it, and repeat the run's command"
        )
    on_rec = config["task"] == "rec"
    if model is None and (model := config["model"]) not in (
        RECOMMENDERS if on_rec else CLASSIFIERS
    ):
        raise InputError(
            f"the run in {path.parent} has your own model, {model!r}, and a folder's code is never "
            "run; pass it again, as in fedsiege.load(..., model=...) or --model"
        )
    settings = RecOptions if on_rec else ImageOptions
    values = {name: config[name] for name in settings.model_fields if name in config}
    if on_rec:
        # A run that is older than the option ranked everyone.
        values["eval_users"] = record["data"].get("user_sample", "all")
    options = settings.parse(values | {"model": model, "attack": "none", "defense": "mean"})
    if isinstance(options, ImageOptions):
        return SavedClassifier(
            Contents.of(content), options, record["data_fingerprint"], dataset, attack
        )
    if dataset is not None:
        raise InputError("a saved recommender holds its own data, so it takes no dataset")
    return recommender.unpack(Contents.of(content), options)


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _MISREADINGS as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot use {path}: {type(error).__name__} {cause}") from error
