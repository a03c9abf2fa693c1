"""Work out what a name, a path or an object in memory refers to, and fingerprint its content."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.paths import user_path
from fedsiege.datasets.cache import find_file
from fedsiege.datasets.catalogue import CATALOGUE, CIFAR_FILES, IDX_FILES, SPLIT_FILES
from fedsiege.datasets.download import named_files
from fedsiege.datasets.files import reading
from fedsiege.datasets.folders import FORM_OF_FILES, files_in, split_files
from fedsiege.datasets.image_arrays import name_arrays
from fedsiege.datasets.image_folders import class_images, folder_digest
from fedsiege.datasets.synthetic import Synthetic
from fedsiege.datasets.versions import file_version, once_per_version

IMAGE_FORMS = ("digits", "idx", "cifar", "npz", "arrays", "folders")


@dataclass(frozen=True)
class Source:
    """Data that has been found but not read. Equal sources have the same name and content."""

    name: str
    form: str
    """Which reader takes it."""
    identity: str | tuple[object, ...]
    """A hash of the content or, because they are cheaper, the versions of its files."""
    content: Any = field(compare=False)
    """The files, the generator's settings, or the object in memory."""

    @property
    def kind(self) -> str:
        return "images" if self.form in IMAGE_FORMS else "interactions"

    @property
    def fingerprint(self) -> str:
        if isinstance(self.identity, str):
            return self.identity
        return _digest(once_per_version(_file_hash, path) for path in self.content)


def locate(source: Any, kind: str | None = None) -> Source:
    """Resolve `source`, downloading it if need be. With `kind`, refuse data of the other kind."""
    if not isinstance(source, str | os.PathLike):
        found = _in_memory(source)
    elif isinstance(source, str) and source.partition(":")[0] in CATALOGUE:
        _require_kind(source, CATALOGUE[source.partition(":")[0]].kind, kind)
        found = _named(source)
    else:
        found = _on_disk(source, kind)
    _require_kind(found.name, found.kind, kind)
    return found


def _require_kind(name: str, actual: str, wanted: str | None) -> None:
    if wanted not in (None, actual):
        command = "image" if actual == "images" else "rec"
        raise InputError(f"{name} holds {actual}, not {wanted}; it is for `fedsiege {command}`")


def _named(source: str) -> Source:
    name, _, parameters = source.partition(":")
    if name == "synthetic":
        settings = Synthetic.from_text(parameters)
        return Source(name, name, _digest([repr(settings).encode()]), settings)
    if parameters:
        raise InputError(f"data set {name!r} takes no parameters")
    if name == "digits":
        return Source(name, name, _digest([b"digits"]), None)
    expected = tuple(file for download in CATALOGUE[name].downloads for file in download.files)
    return _from_files(name, FORM_OF_FILES.get(expected, "table"), named_files(name))


def _on_disk(source: Any, kind: str | None) -> Source:
    path = user_path(source)
    with reading(path):
        if not path.exists() and (train := Path(f"{path}.train.rating")).is_file():
            return _from_files(path.name, "split", split_files(train))
        if source == "" or not path.exists():
            if isinstance(source, str) and not set(source.partition(":")[0]) & set("./\\"):
                known = [name for name, entry in CATALOGUE.items() if kind in (None, entry.kind)]
                raise unknown_name("data set", source.partition(":")[0], known)
            raise InputError(f"no such file or folder: {path}")
        if path.is_dir():
            return _folder(path, kind)
        if not path.is_file():
            raise InputError(f"{path} is not a regular file; save the data to one")
    if path.name.removesuffix(".gz") in (*IDX_FILES, *CIFAR_FILES) or (
        path.name in SPLIT_FILES and all(path.with_name(name).exists() for name in SPLIT_FILES)
    ):
        raise InputError(f"{path} is one part of a data set; give its folder, {path.parent}")
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        raise InputError(f"{path} is a tar archive; unpack it and give the folder")
    images = kind == "images" if kind else path.suffix.lower() == ".npz"
    return _from_files(path.name, "npz" if images else "table", [path])


def _folder(folder: Path, kind: str | None) -> Source:
    name = Path(os.path.normpath(folder.absolute())).name
    is_published = any(find_file(folder, files[0]) for files in (IDX_FILES, CIFAR_FILES))
    if kind == "interactions" or is_published or not (images := class_images(folder)):
        return _from_files(name, *files_in(folder, kind))
    digests = [folder_digest(images)]
    if kind is None:  # Either track may read it, so its tables are part of what it is.
        with suppress(InputError):
            digests.append(_folder(folder, "interactions").fingerprint)
    return Source(name, "folders", "+".join(digests), images)


def _from_files(name: str, form: str, files: list[Path]) -> Source:
    return Source(name, form, tuple(map(file_version, files)), files)


def _file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _in_memory(source: Any) -> Source:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return Source("DataFrame", "frame", _digest(_frame_parts(source)), source)
    if hasattr(source, "tocoo"):
        matrix = source.tocoo()
        parts = _array_parts([*matrix.coords, matrix.data])
        return Source("sparse matrix", "matrix", _digest(parts), matrix)
    if isinstance(source, Mapping | tuple | list):
        arrays = name_arrays(source, "the arrays")
        parts = _array_parts(arrays[key] for key in sorted(arrays))
        return Source("arrays", "arrays", _digest(parts), arrays)
    raise InputError(
        f"cannot read data from a {type(source).__name__}; give a name, a path, a DataFrame, "
        "a sparse matrix, or (images, labels)"
    )


def _frame_parts(frame: Any) -> Iterator[Any]:
    from pandas.util import hash_pandas_object

    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    for name, column in frame.items():
        yield f"{name!r} {column.dtype}".encode()
        text_or_typed = column.astype("str") if column.dtype == object else column
        yield hash_pandas_object(text_or_typed, index=False).to_numpy()


def _array_parts(arrays: Iterable[np.ndarray]) -> Iterator[Any]:
    for array in arrays:
        yield f"{array.dtype} {array.shape}".encode()
        yield np.ascontiguousarray(array)


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
