"""Read one file of interactions, or the training and test files of a published split."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np

from fedsiege.core.errors import InputError
from fedsiege.core.memory import require_memory
from fedsiege.datasets.files import Content, decode, errors_about, read_bytes, view_bytes
from fedsiege.datasets.lists import are_numbers, has_a_user_twice, opening_lists, read_lists
from fedsiege.datasets.log import Ids, Log
from fedsiege.datasets.options import ROW_ORDER, ReadOptions

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_U_DATA = re.compile(rb"(?:[1-9]\d{0,8}\t[1-9]\d{0,8}\t[1-5]\t(?:[789]|1\d)\d{8}\n){1,200000}+")


def read_single(files: list[Path], options: ReadOptions) -> Log:
    """A table, or a list per line. As a table, such lists would give no user a second item."""
    data = view_bytes(files[0])
    lists = opening_lists(data, options.encoding)
    uneven = len(set(map(len, lists))) > 1 and not has_a_user_twice(lists) and are_numbers(lists)
    is_lists = options.layout == "lists" if options.layout else uneven and not options.user_column
    return _read(data, files[0], options, is_lists=is_lists)


def read_split(files: list[Path], options: ReadOptions) -> Log:
    """A training file, a test file and perhaps NCF's file of sampled negatives."""
    contents = [view_bytes(path) for path in files[:2]]
    is_lists = _are_lists(contents, files[0], options)
    if not (is_lists or options.header) and {".txt", ".rating"} & set(files[0].suffixes):
        numbers = are_numbers(opening_lists(contents[0], options.encoding))
        options = options.model_copy(update={"header": "no" if numbers else None})
    untimed = options.model_copy(update={"time_column": "none", "time_format": None})
    train = _read(contents[0], files[0], options, is_lists=is_lists)
    test = _read(contents[1], files[1], untimed, is_lists=is_lists)
    tuning = is_lists and options.holdout == "validation" and not options.time_column
    if tuning and _seems_in_time_order(train, test):
        ordered = options.model_copy(update={"time_column": ROW_ORDER})
        train = read_lists(contents[0], files[0], ordered)
    users = Ids.joined(train.users, test.users)
    negatives = _read_negatives(files[2], test, options.encoding) if files[2:] else {}
    listed = [negatives.get(user, []) for user in users.labels]
    items = _with_unused_numbers(Ids.joined(train.items, test.items, Ids.of([*chain(*listed)])))
    rows, held = len(users.codes), len(test.users.codes)
    ratings = [log.ratings for log in (train, test) if log.ratings is not None]
    return Log(
        users,
        Ids(items.codes[:rows], items.labels),
        times=None if train.times is None else np.pad(train.times, (0, held), "edge"),
        ratings=np.concatenate(ratings) if len(ratings) == 2 else None,
        columns=train.columns,
        notes=Counter(train.notes) + Counter(test.notes),
        is_test=np.repeat([False, True], [rows - held, held]),
        rivals=_padded(items.codes[rows:], np.array([*map(len, listed)])) if negatives else None,
    )


def _read(data: Content, path: Path, options: ReadOptions, *, is_lists: bool) -> Log:
    if is_lists:
        options.refuse_table_options(f"{path} has a list on each line", ordered=True)
        return read_lists(data, path, options)
    if not options.table_options() and _U_DATA.fullmatch(data):
        return _read_movielens(data)
    from fedsiege.datasets.tables.read import read_file

    with errors_about(path):
        return read_file(data, path, options)


def _read_movielens(data: Content) -> Log:
    """Most runs start from `u.data`, so it is read without importing pandas."""
    users, items, ratings, times = np.fromstring(data[:], np.int64, sep=" ").reshape(-1, 4).T
    roles = ("user", "item", "rating", "time")
    columns = {role: f"column {position}" for position, role in enumerate(roles, 1)}
    return Log(Ids.of_numbers(users), Ids.of_numbers(items), times, ratings, columns)


def _are_lists(contents: list[Content], train: Path, options: ReadOptions) -> bool:
    """`0 1 5` is a user with two items, or a user, an item and a rating."""
    if options.layout or ".txt" not in train.suffixes:
        return options.layout == "lists"
    first = opening_lists(contents[0], options.encoding, 10_000)  # Shuffled users repeat late.
    second = opening_lists(contents[1], options.encoding)
    widths, test_widths = (set(map(len, lists)) for lists in (first, second))
    are_rows = len(widths) == 1 and widths != {2} and has_a_user_twice(first)
    if are_rows or not are_numbers(first[:1]) or options.table_options() - {"time_column"}:
        return False
    if test_widths in ({3}, {4}) and widths in (test_widths, {2}):
        raise InputError(
            f"{train.parent}: a line such as {' '.join(second[0])!r} could be a user's items, "
            "or a user, an item and a rating; give --layout lists or rows"
        )
    return True


def _seems_in_time_order(train: Log, test: Log) -> bool:
    """Lists that are not sorted by id tend to be in time order, if one test item follows each."""
    rises = np.diff(train.items.codes)[np.diff(train.users.codes) == 0] > 0
    one_each = len(test.users.codes) == len(test.users.labels)
    return one_each and 0.05 * len(rises) < int(rises.sum()) < 0.95 * len(rises)


def _with_unused_numbers(items: Ids) -> Ids:
    """Items numbered from 0 fill a catalogue up to the highest, as in the papers' code."""
    if "0" in items.labels[:1] and all(map(_INDEX.fullmatch, items.labels)):
        numbers = items.labels.astype(np.int32)
        if numbers[-1] < 2 * len(numbers):
            return Ids.numbered(numbers[items.codes], numbers[-1] + 1)
    return items


def _read_negatives(path: Path, test: Log, encoding: str) -> dict[str, list[str]]:
    """Each user's sampled negatives. A line is `(user,item)` of a test pair, and then items."""
    text = decode(read_bytes(path), encoding, path)
    lines = [words for line in text.splitlines() if (words := re.findall(r"[^\s(),]+", line))]
    tested = zip(*(ids.labels[ids.codes] for ids in (test.users, test.items)), strict=True)
    if unmatched := set(tested) ^ {tuple(words[:2]) for words in lines}:
        raise InputError(f"{path} and its test file differ in the pair {min(unmatched)}")
    if len(lines) > len(test.users.labels):
        raise InputError(f"{path} has several lines for one user; remove it to draw negatives")
    return {user: [other for other in others if other != item] for user, item, *others in lines}


def _padded(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    require_memory(5 * len(counts) * counts.max(), "loading the negatives", "list fewer")
    lines = np.full((len(counts), counts.max()), -1, np.int32)
    lines[np.arange(counts.max()) < counts[:, None]] = values
    return lines
