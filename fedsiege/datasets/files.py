"""Read a file, plain or packed, within the limits on its size."""

import bz2
import copy
import gzip
import io
import lzma
import mmap
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO

from fedsiege.core.errors import InputError
from fedsiege.core.memory import require_memory

MAX_BYTES = 8 * 10**9
"""The most that one file may hold once unpacked. 100 million ratings take about 2.5 GB."""
MAX_EXPANSION = 200
"""How many times its own size an archive may unpack to, once past 100 MB. Tables reach about 10."""
_SMALL_BYTES = 10**8

PUBLISHED_TABLES = ("u.data", "ratings.dat", "ratings.csv", "user_artists.dat")
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".parquet", ".xlsx"}
_TABLE_SUFFIXES |= {".jsonl", ".ndjson"}
_OPENING_BYTES = 100_000
_BLOCK = 1 << 24
_LZMA_BLOCK = 1 << 12
"""This much LZMA unpacks to at most about 30 MB."""

Content = bytes | mmap.mmap


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or unpack `path` into a one-line error."""
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def require_size(size: int, what: object) -> None:
    """Refuse a file, or the content of an archive, past `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{what} holds more than the limit of {MAX_BYTES / 1e9:g} GB")


def require_unpacked(size: int, path: Path) -> None:
    """Refuse to unpack `path` to `size` bytes, if that is past a limit."""
    require_size(size, path)
    if size > _SMALL_BYTES:
        if size > MAX_EXPANSION * path.stat().st_size:
            raise InputError(f"{path} unpacks past the limit of {MAX_EXPANSION} times its size")
        require_memory(2 * size, f"unpacking {path}", "use a smaller file")


@contextmanager
def errors_about(source: object) -> Iterator[None]:
    """Begin each error with the name of `source`."""
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        mark = "," if re.match(r"(line|row) \d+:", str(error)) else ":"
        raise InputError(f"{source}{mark} {error}") from None


def read_bytes(path: Path) -> bytes:
    """The content of a plain file, of a `.gz`, or of the one table in a `.zip`."""
    with reading(path):
        require_size(path.stat().st_size, path)
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:
                return _read_bounded(stream, path, _BLOCK)
        if path.suffix.lower() == ".zip":
            return _read_zipped_table(path)
        require_memory(path.stat().st_size, f"reading {path}", "use a smaller file")
        return path.read_bytes()


def view_bytes(path: Path) -> Content:
    """As `read_bytes`, but a large plain file is mapped, not copied."""
    with reading(path):
        if path.suffix.lower() in (".gz", ".zip") or path.stat().st_size < _BLOCK:
            return read_bytes(path)
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def decode(data: bytes, encoding: str, path: Path) -> str:
    """The text of a file, without a byte-order mark."""
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line}: not {encoding} text; save the file as UTF-8, "
            "or give --encoding (such as cp1252 or utf-16)"
        ) from None


def opening_lines(data: Content, encoding: str = "utf-8", most: int = 200) -> list[str]:
    """The first whole lines, as far as they are text."""
    try:
        text = data[:_OPENING_BYTES].decode(encoding, "ignore").removeprefix("\ufeff")
    except (LookupError, UnicodeError):
        raise InputError(f"unknown encoding {encoding!r}") from None
    lines = re.split(r"\r\n?|\n", text, maxsplit=most)
    is_cut = len(lines) > most or (len(data) > _OPENING_BYTES and len(lines) > 1)
    return lines[:-1] if is_cut else lines


def check_zip(data: Content, path: Path) -> None:
    """Refuse a zip, such as a workbook, that is past a limit, before a library unpacks it."""
    with reading(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        require_unpacked(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            _read_member(archive, member, path)


def pick_table(names: Iterable[str], container: Path) -> str:
    """Which of the files in a folder or zip holds the interactions."""
    visible = {name: PurePosixPath(name.lower().removesuffix(".gz")) for name in sorted(names)}
    visible = {n: p for n, p in visible.items() if not p.name.startswith((".", "~$", "readme"))}
    found = (
        [name for name, path in visible.items() if path.name in PUBLISHED_TABLES]
        or [name for name, path in visible.items() if path.suffix == ".inter"]
        or [name for name, path in visible.items() if path.suffix in _TABLE_SUFFIXES]
        or [name for name, path in visible.items() if path.suffix == ".json"]
    )
    if not found:
        raise InputError(f"{container} holds no data file that fedsiege reads")
    if len(found) > 1:
        listed = ", ".join(found[:4]) + (", ..." if len(found) > 4 else "")
        raise InputError(f"{container} holds several tables ({listed}); give the path of one")
    return found[0]


def _read_zipped_table(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return _read_member(archive, archive.getinfo(pick_table(archive.namelist(), path)), path)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> bytes:
    """The stated size may be false, and zipfile bounds only what deflate gives in one step."""
    require_unpacked(member.file_size, path)
    try:
        if member.compress_type == zipfile.ZIP_BZIP2:
            raw = copy.copy(member)
            raw.compress_type, raw.file_size = zipfile.ZIP_STORED, member.compress_size
            del raw.CRC  # It is of the unpacked bytes, which bzip2 checks itself.
            with archive.open(raw) as stream, bz2.open(stream) as unpacked:
                return _read_bounded(unpacked, path, _BLOCK)
        with archive.open(member) as stream:
            is_lzma = member.compress_type == zipfile.ZIP_LZMA
            return _read_bounded(stream, path, _LZMA_BLOCK if is_lzma else _BLOCK)
    except RuntimeError as error:  # A password, or a compression that zipfile lacks.
        raise InputError(f"cannot unpack {path}: {error}") from None


def _read_bounded(stream: IO[bytes] | BufferedIOBase, path: Path, step: int) -> bytes:
    blocks, size = [], 0
    while block := stream.read(step):
        require_unpacked(size := size + len(block), path)
        blocks.append(block)
    return b"".join(blocks)
