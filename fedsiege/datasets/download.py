"""Fetch and unpack a published file. Nothing gets its final name until it is whole and checked."""

import filecmp
import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from fedsiege.core.errors import InputError
from fedsiege.datasets.cache import cache_folder, cached_files, find_file, matches
from fedsiege.datasets.catalogue import CATALOGUE, Download

MAX_DOWNLOAD_BYTES = 500 * 10**6
"""CIFAR-10, the largest, is 170 MB."""
_TIMEOUT_SECONDS = 20


class _Received(io.BytesIO):
    def write(self, block: Any) -> int:
        if self.tell() + len(block) > MAX_DOWNLOAD_BYTES:
            raise InputError(f"the server sent more than {MAX_DOWNLOAD_BYTES / 1e6:g} MB")
        return super().write(block)


def named_files(name: str) -> list[Path]:
    """The plain files of a named data set, fetched first if need be."""
    folder, downloads = cache_folder() / name, CATALOGUE[name].downloads
    return [path for each in downloads for path in cached_files(folder, each) or fetch(name, each)]


def fetch(name: str, download: Download) -> list[Path]:
    """Put the plain files of `download` in the cache, from a copy that is there or its address."""
    folder = cache_folder() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The workers of a sweep all ask at once; one fetches, and the rest find its files.
        with FileLock(folder / ".lock"):
            return cached_files(folder, download) or _store(name, download, folder)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}; set FEDSIEGE_DATA to another folder"
        ) from None


def _store(name: str, download: Download, folder: Path) -> list[Path]:
    with TemporaryDirectory(prefix=".", dir=folder.absolute()) as scratch:
        published = folder / download.name
        if not (published.is_file() and matches(published.read_bytes(), download.checksum)):
            published = Path(scratch, download.name)
            try:
                published.write_bytes(_receive(download))
            except InputError as error:
                raise InputError(_advice(name, download, folder, str(error))) from None
        files = _unpack(published, download, scratch)
        for file in files:
            target = folder / file.name
            if target.exists() and not filecmp.cmp(target, file, shallow=False):
                target.replace(f"{target}.rejected")  # It may be the user's own edit.
        return [file.replace(folder / file.name) for file in files]


def _receive(download: Download) -> bytes:
    """`pooch.retrieve` would take any amount, and cannot check a git blob id."""
    import pooch

    received = _Received()
    if sys.stderr.isatty():
        print(f"Downloading {download.url}", file=sys.stderr)
    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=1 << 20)
        downloader(download.url, received, None)
    except OSError as error:  # The base of every error in `requests`. Its text can hold a proxy's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        lapsed = cause == "SSLError"  # GroupLens has let its certificate lapse more than once.
        raise InputError(
            "no secure connection; its certificate may have lapsed" if lapsed else cause
        ) from None
    if not matches(received.getvalue(), download.checksum):
        raise InputError("what arrived has the wrong checksum")
    return received.getvalue()


def _unpack(published: Path, download: Download, into: str) -> list[Path]:
    """The wanted members of an archive, or else the file itself."""
    import pooch

    if not published.name.endswith((".zip", ".tar.gz")):
        return [published]
    pooch.get_logger().setLevel("WARNING")
    members = [download.inside + file for file in download.files]
    unpacker = pooch.Unzip if published.suffix == ".zip" else pooch.Untar
    unpacker(members, extract_dir=into)(str(published), "download", None)
    return [Path(into, member) for member in members]


def _advice(name: str, download: Download, folder: Path, cause: str) -> str:
    missing = [part for part in CATALOGUE[name].downloads if not cached_files(folder, part)]
    damaged = find_file(folder, download.name) or [
        path
        for file, checksum in download.files.items()
        if checksum
        for path in find_file(folder, file)
    ]
    found = f"{damaged[0]} is damaged or not the published file, and " if damaged else ""
    plain = [file for part in missing for file in part.files if file != part.name]
    unpacked = f" (or, unpacked, {', '.join(plain)})" if plain else ""
    other = CATALOGUE[name].elsewhere
    instead = f"; {other} has the same ratings from another host, split otherwise" if other else ""
    return (
        f"{found}{name} could not be downloaded ({cause}); "
        f"put {' and '.join(part.url for part in missing)}{unpacked} in {folder}{instead}"
    )
