"""The folder that holds named data sets. A file in it is used only if it passes its check."""

import hashlib
import os
from pathlib import Path

from fedsiege.core.paths import user_path
from fedsiege.datasets.catalogue import CATALOGUE, Download
from fedsiege.datasets.files import read_bytes
from fedsiege.datasets.versions import once_per_version

_CHECKSUMS = {
    "md5": lambda data: hashlib.md5(data, usedforsecurity=False).hexdigest(),
    "sha256": lambda data: hashlib.sha256(data).hexdigest(),
    "git": lambda data: hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest(),
    "words": lambda data: str(len(data.split())),
}


def cache_folder() -> Path:
    """`FEDSIEGE_DATA`, or `fedsiege` in the user's cache."""
    moved = os.environ.get("FEDSIEGE_DATA")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fedsiege")
    return user_path(moved or default)


def matches(data: bytes, checksum: str) -> bool:
    """Whether `data` has a checksum written as `kind:value`."""
    kind, _, value = checksum.partition(":")
    return _CHECKSUMS[kind](data) == value


def find_file(folder: Path, name: str) -> list[Path]:
    """Copies of a published file in `folder`, plain or gzipped, as archives and tools nest it."""
    spellings = dict.fromkeys((name, name.replace("-idx", ".idx")))
    patterns = [spelling + suffix for suffix in ("", ".gz") for spelling in spellings]
    # A hidden folder holds an editor's copies, or a download that is under way.
    for depth in ("", "[!.]*/", "[!.]*/[!.]*/"):
        found = [path for pattern in patterns for path in sorted(folder.glob(depth + pattern))]
        if files := [path for path in found if path.is_file()]:
            return files
    return []


def cached_files(folder: Path, download: Download) -> list[Path] | None:
    """The plain files of a download, if all of them are there and intact."""
    files = []
    for name, checksum in download.files.items():
        intact = (
            path
            for path in find_file(folder, name)
            if checksum is None or once_per_version(_intact, path, download.checksum, checksum)
        )
        if (path := next(intact, None)) is None:
            return None
        files.append(path)
    return files


def is_cached(name: str) -> bool:
    """Whether a named data set's files are in place, so that it needs no network."""
    folder = cache_folder() / name
    return all(cached_files(folder, download) for download in CATALOGUE[name].downloads)


def _intact(path: Path, published: str, plain: str) -> bool:
    if matches(path.read_bytes(), published):
        return True
    try:
        return matches(read_bytes(path), plain)
    except ValueError:  # A gzip that was cut short.
        return False
