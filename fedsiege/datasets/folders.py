"""Recognise the files of a data set in a folder: a split, a publisher's images, or one table."""

import re
from pathlib import Path

from fedsiege.core.errors import InputError
from fedsiege.datasets.cache import find_file
from fedsiege.datasets.catalogue import CIFAR_FILES, IDX_FILES, SPLIT_FILES
from fedsiege.datasets.files import PUBLISHED_TABLES, pick_table

FORM_OF_FILES = {SPLIT_FILES: "split", IDX_FILES: "idx", CIFAR_FILES: "cifar"}
_TRAINING_FILE = re.compile(
    r"(.*[._-])?train(_data|_set)?\.(txt|rating|csv|tsv|dat|inter|parquet|jsonl?|ndjson)(\.gz)?"
)


def files_in(folder: Path, kind: str | None) -> tuple[str, list[Path]]:
    """The form, which says what reader takes them, and the files."""
    if any((folder / name).is_file() for name in SPLIT_FILES):
        return "split", _complete(folder, SPLIT_FILES)
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    trains = [folder / name for name in names if _TRAINING_FILE.fullmatch(name)]
    trains = [train for train in trains if _partner(train).is_file() or ".rating" in train.suffixes]
    if trains and kind != "images" and not set(names) & set(PUBLISHED_TABLES):
        if trains[1:]:
            example = trains[0].with_name(trains[0].name.removesuffix(".train.rating"))
            remedy = f"name one, as in {example}" if example != trains[0] else "keep one in it"
            raise InputError(f"{folder} holds several splits; {remedy}")
        return "split", split_files(trains[0])
    for expected in (IDX_FILES, CIFAR_FILES):
        if any(find_file(folder, name) for name in expected):
            return FORM_OF_FILES[expected], _complete(folder, expected)
    if find_file(folder, "data_batch_1"):
        raise InputError(
            f"{folder} holds CIFAR's pickled Python version, which is unsafe to open; "
            "use the binary version, cifar-10-binary.tar.gz"
        )
    if kind == "images":
        raise InputError(
            f"{folder} holds neither IDX files ({IDX_FILES[0]}, ...) "
            f"nor CIFAR-10's binary batches ({CIFAR_FILES[0]}, ...) "
            "nor a folder of images per class"
        )
    return "table", [folder / pick_table(names, folder)]


def _partner(train: Path) -> Path:
    return train.with_name("test".join(train.name.rsplit("train", 1)))


def split_files(train: Path) -> list[Path]:
    """The training file, the test file and, if it is there, NCF's file of sampled negatives."""
    if not (test := _partner(train)).is_file():
        raise InputError(f"{train.parent} lacks {test.name}")
    negatives = test.with_name("negative".join(test.name.rsplit("rating", 1)))
    has_negatives = ".rating" in test.suffixes and negatives.is_file()
    return [train, test, negatives] if has_negatives else [train, test]


def _complete(folder: Path, names: tuple[str, ...]) -> list[Path]:
    copies = {name: find_file(folder, name) for name in names}
    if missing := [name for name in names if not copies[name]]:
        raise InputError(f"{folder} lacks {', '.join(missing)}")
    # Some archives wrap each file in a folder of its own name.
    homes = {
        path.parent.parent if path.parent.name.replace(".", "-") == name else path.parent
        for name in names
        for path in copies[name]
    }
    if len(homes) > 1:
        first, second, *_ = sorted(homes)
        raise InputError(f"{folder} holds several data sets ({first}, {second}); give one of them")
    return [copies[name][0] for name in names]
