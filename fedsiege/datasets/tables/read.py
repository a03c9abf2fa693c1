"""Read a file in any format, or a DataFrame, into a log."""

import csv
import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsiege.core.errors import InputError
from fedsiege.core.memory import require_memory
from fedsiege.datasets.files import Content, check_zip, decode, errors_about, require_unpacked
from fedsiege.datasets.log import Log, require_rows
from fedsiege.datasets.options import ReadOptions
from fedsiege.datasets.tables.cells import opening
from fedsiege.datasets.tables.columns import Converters, Table
from fedsiege.datasets.tables.names import is_header
from fedsiege.datasets.tables.rows import read_table
from fedsiege.datasets.tables.text import text_table

_OTHER_FORMATS = r".*\.(xlsb?|ods|pkl|pickle|pt|np[yz]|feather|h5|bz2|xz|zst|7z|rar)(\.gz)?"
_HEAD_ROWS = 200


def read_file(data: Content, path: Path, options: ReadOptions) -> Log:
    """Read `data`, the unpacked content of `path`."""
    if other := re.fullmatch(_OTHER_FORMATS, path.name.lower()):
        raise InputError(f"interactions are not read from .{other[1]}; save as CSV or .xlsx")
    try:
        if data[:4] == b"PAR1" or path.suffix == ".parquet":
            return read_table(_parquet(data, path), options)
        require_memory(3 * len(data), "loading it", "use fewer rows or columns")
        if data[:4] == b"PK\3\4":
            data = _sheet_as_text(data, path, options)
            options = options.model_copy(update={"decimal": options.decimal or "point"})
        elif options.encoding != "utf-8" or np.frombuffer(data, np.uint8).max(initial=0) > 127:
            data = decode(data[:], options.encoding, path).encode(errors="replace")
        is_json = ".jsonl" in path.suffixes or re.match(rb"""\s*\[?\s*\{\s*["']""", data)
        return read_table(_json_lines(data) if is_json else text_table(data, options), options)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        cause = re.split(" in row |\n", str(error))[0]  # Arrow counts rows within a block.
        raise InputError(f"it is truncated or malformed: {cause}") from None


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> Log:
    """Read a DataFrame. A named index counts as columns."""
    require_rows(len(frame), "the DataFrame")
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame), allow_duplicates=True)

    def column(position: int) -> pa.Array:
        values = frame.iloc[:, position].copy()  # The log is cached, and the frame may be edited.
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):  # Mixed types, or huge integers.
            return pa.array(values.astype("str"))

    head = [list(map(str, values.dropna())) for _, values in frame[:_HEAD_ROWS].items()]
    with errors_about("the DataFrame"):
        return read_table(_typed(list(map(str, frame.columns)), head, column, 0), options)


def _typed(names: list[str], head: list[list[str]], get: Callable[[int], Any], first: int) -> Table:
    def read(converters: Converters) -> dict[int, pa.ChunkedArray]:
        columns = {position: pa.table([get(position)], [""])[0] for position in converters}
        for position, values in columns.items():
            kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            kind = getattr(kind, "storage_type", kind)  # Such as a UUID's bytes.
            if pa.types.is_nested(kind):
                raise InputError(f"{names[position]!r} holds lists; use one row per pair")
            text = kind in (pa.null(), pa.string_view())
            columns[position] = values.cast(pa.string() if text else kind)
        return columns

    if not any(head):
        raise InputError("it is empty")
    return Table(names, head, read, lambda row: f"row {row + first}")


def _parquet(data: Content, path: Path) -> Table:
    """A few bytes can stand for any number of values, so sizes are checked before they unpack."""
    from pyarrow.parquet import ParquetFile

    metadata = (file := ParquetFile(pa.BufferReader(data))).metadata
    require_rows(metadata.num_rows, "it")
    groups = list(map(metadata.row_group, range(file.num_row_groups)))
    chunks = [group.column(k) for group in groups for k in range(group.num_columns)]
    require_unpacked(sum(c.total_uncompressed_size + c.num_values for c in chunks), path)
    # Text stays a dictionary until its size is known. Other long values come a few at a time.
    deltas = [c for c in chunks if any(e.endswith("BYTE_ARRAY") for e in c.encodings)]
    lengths = [c.total_uncompressed_size for c in deltas] + [c.length for c in file.schema]
    names = file.schema_arrow.names
    coded = {c.path_in_schema for c in chunks} - {c.path_in_schema for c in deltas}
    file = ParquetFile(pa.BufferReader(data), read_dictionary=sorted(coded))

    def column(position: int, rows: int | None = None) -> pa.ChunkedArray:
        pieces, size, step = [], 0, min(rows or 1 << 20, 10**8 // max([1, *lengths]) + 1)
        if pa.types.is_nested(file.schema_arrow.types[position]):
            return pa.chunked_array([], file.schema_arrow.types[position])
        for batch in file.iter_batches(step, columns=[names[position]], use_threads=False):
            pieces.append(values := batch[0])
            if pa.types.is_dictionary(values.type):
                sizes = pc.binary_length(values.dictionary).take(values.indices)
                size += pc.sum(sizes, min_count=0).as_py()
            require_unpacked(size := size + values.nbytes, path)
            if rows:
                break
        return pa.chunked_array(pieces, file.schema_arrow.types[position])

    return _typed(names, [opening(column(p, 50)) for p in range(len(names))], column, 1)


def _json_lines(data: Content) -> Table:
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    if re.match(rb"\s*\[", data):  # One array of records.
        with suppress(ValueError, RecursionError):
            data = "\n".join(map(json.dumps, json.loads(data[:]))).encode()
    if data.find(b"NaN") >= 0:  # As Python writes a missing number.
        data = re.sub(rb'": ?NaN(?=[,}])', b'":null', data)
    head: dict[str, list[Any]] = {}
    for number, line in zip(range(1, _HEAD_ROWS), re.finditer(rb"[^\r\n]+", data), strict=False):
        try:
            for name, value in json.loads(line[0].strip() or "{}").items():
                head.setdefault(name, []).extend([] if value is None else [value])
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"row {number}: not a JSON object; write one per line") from None

    def column(position: int) -> pa.ChunkedArray:
        name, values = list(head.items())[position]
        # Whole numbers may have fractions below them, but the largest do not fit in a float.
        huge = any(type(value) is int and abs(value) > 2**53 for value in values)
        kind = {str: pa.string(), bool: pa.bool_()}.get(type([*values, ""][0]), pa.float64())
        only = ParseOptions(pa.schema({name: pa.int64() if huge else kind}), False, "ignore")
        return read_json(pa.BufferReader(data), ReadOptions(block_size=1 << 24), only)[0]

    return _typed(list(head), [list(map(str, values)) for values in head.values()], column, 1)


def _sheet_as_text(data: Content, path: Path, options: ReadOptions) -> bytes:
    """An Excel workbook's table as CSV, so that its titles and blank rows are read alike."""
    from openpyxl import load_workbook

    check_zip(data, path)
    sheets, size = [], 0
    try:
        for sheet in load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows, width = [], 0
            for row in sheet.values:
                rows.append(["" if cell is None else _cell_as_text(cell) for cell in row])
                size, width = size + sum(map(len, rows[-1])), max(width, len(row))
                require_unpacked(size + 8 * len(rows) * (width + 8), path)
            sheets += [[row + [""] * (width - len(row)) for row in rows]] if width else []
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part causes.
        raise InputError(f"it is not an Excel workbook ({error!r}); save as CSV") from None
    named = [rows for rows in sheets if any(is_header(row, options) for row in rows[:20])]
    if len(found := named or sheets) != 1:
        raise InputError(f"{len(found)} sheets hold tables; save the right one as its own file")
    csv.writer(text := io.StringIO(), delimiter="\t").writerows(found[0])
    return text.getvalue().encode()


def _cell_as_text(cell: object) -> str:
    """Excel keeps 15 digits, so a longer number is written as the rounded one that it is."""
    return f"{cell:.5E}" if isinstance(cell, int | float) and abs(cell) >= 1e15 else str(cell)
