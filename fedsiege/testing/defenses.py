"""What every defense must do, as checks that run on any defense, with any test runner."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np
import torch
from numpy import ndarray

from fedsiege.core.errors import InputError, UnsupportedError
from fedsiege.core.options import Scope, TrackName
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.defense import Transform
from fedsiege.protocol.server import Server
from fedsiege.testing.selection import without
from fedsiege.testing.subject import (
    ASSUMED,
    CLIENTS,
    ITEMS,
    LENGTH,
    ROUNDS,
    TOLERANCE,
    Round,
    Subject,
    TinyClassifier,
    ask,
    largest_gap,
    model_and_reference,
)
from fedsiege.updates.rows import Updates

_HOSTILE = np.nan, np.inf, 1e38, 1e20, 1e-40, 0.0
_PLACES: tuple[tuple[TrackName, Scope], ...] = (
    ("image", "item"),
    ("rec", "item"),
    ("rec", "client"),
)


def check_defense(defense: object, *, skip: Collection[str] = (), share: float = 0.5) -> None:
    """Raise an `AssertionError` that lists each check that the defense fails, and how.

    `defense` is whatever `fedsiege.run` takes. A transform is chained before `median`. `skip`
    names checks that a method fails by design, such as "outliers"; `CHECKS` has the names.
    Attackers stay below `share` of the clients, for a method that withstands fewer than it accepts.
    """
    if not ASSUMED / CLIENTS < share <= 0.5:
        raise InputError(f"share must be above {ASSUMED}/{CLIENTS} and at most 0.5, and is {share}")
    checks = without(skip, CHECKS)
    stages = DEFENSES.build_chain(defense)
    whole = (*stages, "median") if isinstance(stages[-1], Transform) else tuple(stages)
    subjects, refusals, failures = [], [], []
    for track, scope in _PLACES:
        try:
            server = Server.build(whole, track, scope)
            server.network = TinyClassifier() if track == "image" else None
            subjects.append(Subject(server, track, share))
        except UnsupportedError as refusal:
            refusals.append(refusal)
    if not subjects:
        raise refusals[0]
    refused: set[str] = set()
    for (name, check), subject in product(checks.items(), subjects):
        try:
            problem = next(check(subject), None)
        except InputError as error:
            # A refused answer would fail every check in the same way.
            problem = None if subject.place in refused else str(error)
            refused.add(subject.place)
        if problem:
            failures.append(f"  {name} ({subject.place}): {problem}")
    if failures:
        name = subjects[0].server.describe()
        raise AssertionError("\n".join([f"{name} breaks the contract of a defense:", *failures]))


def _answer(subject: Subject) -> Iterator[str]:
    """The step is shaped like the model, and verdicts are per client."""
    round = subject.draw()
    answer = subject.play(round)[0]
    if answer.step.shape != round.centres.shape or answer.step.dtype != torch.float32:
        found = f"{tuple(answer.step.shape)} {answer.step.dtype}"
        yield f"the step is {found}, not {round.centres.shape} torch.float32"
    for name, verdict in ("weights", answer.weights), ("rejected", answer.rejected):
        if verdict is not None and (verdict.shape != (CLIENTS,) or not (verdict >= 0).all()):
            yield f"`{name}` must hold a number from 0 up for each of {CLIENTS} client ids"


def _scores(subject: Subject) -> Iterator[str]:
    """Suspicion scores, where there are any, are per client id and follow their clients."""
    round, order = subject.draw(), np.random.default_rng(1).permutation(CLIENTS)
    round = round.with_rows(slice(ASSUMED), -2 * round.rows[:ASSUMED])
    shuffled = replace(round, rows=round.rows[order], sent=round.sent[order])
    scores, moved = subject.scores(round), subject.scores(shuffled)
    if scores is None:
        return
    if scores.shape != (CLIENTS,) or moved is None:
        yield f"`scores` must hold a number, or NaN, for each of {CLIENTS} client ids"
        return
    unit = np.abs(scores[np.isfinite(scores)]).max(initial=1e-30)

    def gap(a: ndarray, b: ndarray | None) -> float:
        """Against the largest score. NaN and infinity equal themselves."""
        b = a if b is None else b
        return largest_gap(*np.where(np.isclose(a, b, 0, 0, equal_nan=True), 0, [a, b])) / unit

    if (found := gap(scores[order], moved)) > TOLERANCE:
        chance = max(gap(scores, subject.scores(round, seed)) for seed in range(1, 5))
        if found > 2 * chance:
            yield f"renumbering the clients changed a score by {found:.3g} of the largest"


def _repeatable(subject: Subject) -> Iterator[str]:
    """One seed gives one result."""
    round = subject.draw()
    if gap := largest_gap(subject.steps(round), subject.steps(round)):
        yield f"two runs differ by {gap:.3g}; draw from context.rng and remember in context.state"


def _unchanged(subject: Subject) -> Iterator[str]:
    """The updates, the model and the reference are left as they were."""
    round = subject.draw()
    updates, (model, reference) = round.updates(), model_and_reference(round)
    given = {
        "the rows": updates.values.numpy(),
        "the rows' order": updates.source,
        "the client ids": updates.clients,
        "the model": model.numpy(),
        "the reference": reference.numpy(),
    }
    before = {name: array.copy() for name, array in given.items()}
    server = replace(subject.server)
    for number in range(1, ROUNDS + 1):
        ask(server, round, updates, number, model, reference)
    yield from (f"it changed {name}" for name in given if largest_gap(given[name], before[name]))


def _one_group(subject: Subject) -> Iterator[str]:
    """A dense round equals a sparse round of one group, however its rows are stored."""
    round, order = Round.draw(1), np.random.default_rng(0).permutation(CLIENTS)
    rows = torch.from_numpy(round.rows[:, 0])
    sparse = Updates.sparse(rows[order], order, np.zeros(CLIENTS, int), (CLIENTS, 1))
    dense = subject.steps(round, Updates.dense(rows))
    if (gap := largest_gap(dense, subject.steps(round, sparse))) > TOLERANCE:
        yield f"they differ by {gap:.3g}; read rows with updates.rows(group), not updates.values"


def _items_alone(subject: Subject) -> Iterator[str]:
    """Per item, a first round's step is that of the item's rows as a dense round, or zero."""
    if subject.place != "per item":
        return
    round = subject.draw()
    steps = subject.steps(round)
    for item in range(ITEMS):
        sent = round.sent[:, item]
        rows, centres = round.rows[sent][:, [item]], round.centres[[item]]
        alone = Round(rows, np.ones((len(rows), 1), bool), centres)
        if gap := subject.differs(alone, steps[:1, [item]]):
            yield f"item {item} is {gap:.3g} from what its rows give alone"
    if subject.steps(replace(round, sent=round.sent & (np.arange(ITEMS) > 0)))[:, 0].any():
        yield "an item with no rows was moved"


def _order(subject: Subject) -> Iterator[str]:
    """The order of clients does not matter."""
    round, order = subject.draw(), np.random.default_rng(1).permutation(CLIENTS)
    shuffled = replace(round, rows=round.rows[order], sent=round.sent[order])
    if gap := subject.differs(round, subject.steps(shuffled)):
        yield f"renumbering the clients moved the step by {gap:.3g}"


def _shared_rows(subject: Subject) -> Iterator[str]:
    """Colluders who share one stored row count as if each sent a copy."""
    round = subject.draw()
    for row in round.rows[0], -round.centres:
        copied = round.with_rows(slice(ASSUMED), row)
        updates = copied.updates()
        first = updates.source[updates.spread(updates.offsets[:-1])]
        shared = replace(updates, source=np.where(updates.clients < ASSUMED, first, updates.source))
        if gap := subject.differs(copied, subject.steps(copied, shared)):
            yield f"shared rows gave a step {gap:.3g} from that of copies"


def _tiny(subject: Subject) -> Iterator[str]:
    """One client, two, and identical rows give a finite step."""
    round = subject.draw()
    cases = {
        "one client": Round(round.rows[:1], round.sent[:1], round.centres, 0),
        "two clients": Round(round.rows[:2], round.sent[:2], round.centres, 0),
        "identical rows": round.with_rows(slice(None), round.centres),
        "rows of zeros": round.with_rows(slice(None), 0),
    }
    for name, case in cases.items():
        try:
            if not np.isfinite(subject.steps(case)).all():
                yield f"{name} gave a step that is not finite"
        except InputError as error:
            yield f"with {name}, {error}"


def _finite(subject: Subject) -> Iterator[str]:
    """Up to f hostile rows leave the step finite."""
    for name, round in chain(_hostile_rounds(subject), _harder_rounds(subject)):
        if not np.isfinite(subject.steps(round)).all():
            yield f"{name} gave a step that is not finite"


def _outliers(subject: Subject) -> Iterator[str]:
    """They leave it within half the honest rows' length of them, or 25 in the harder rounds."""
    # With 11 of 23 hostile, even the geometric median is bound only by 2 (n - f) / (n - 2f) = 24.
    for rounds, lengths in (_hostile_rounds, 0.5), (_harder_rounds, 25):
        for name, round in rounds(subject):
            steps = subject.steps(round).astype(np.float64)
            gap = np.linalg.norm(steps - round.centres, axis=2).max()
            if not gap <= lengths * LENGTH:
                yield f"{name} put the step {gap:.3g} from honest rows of length {LENGTH}"


CHECKS: dict[str, Callable[[Subject], Iterator[str]]] = {
    "answer": _answer,
    "repeatable": _repeatable,
    "unchanged": _unchanged,
    "one-group": _one_group,
    "items-alone": _items_alone,
    "order": _order,
    "scores": _scores,
    "shared-rows": _shared_rows,
    "tiny": _tiny,
    "finite": _finite,
    "outliers": _outliers,
}


def _hostile_rounds(subject: Subject) -> Iterator[tuple[str, Round]]:
    round, ends = subject.draw(), {"first": slice(ASSUMED), "last": slice(-ASSUMED, None)}
    for value, end in product(_HOSTILE, ends):
        yield f"{value} in the {end} {ASSUMED} rows", round.with_rows(ends[end], value)


def _harder_rounds(subject: Subject) -> Iterator[tuple[str, Round]]:
    """As many attackers as are tolerated, attackers that differ, and honest rows about zero."""
    mixes: dict[str, Callable[[ndarray], ndarray]] = {
        "1e20": lambda own: np.full_like(own, 1e20),
        "copies of a row 1000 times too long": lambda own: 1e3 * own[0],
        "a row 1e20 times too long, and zeros": lambda own: np.concatenate(
            [1e20 * own[:1], 0 * own[1:]]
        ),
        "every hostile value": lambda own: np.resize(_HOSTILE[::-1], (len(own), 1, 1)),
    }
    counts = sorted({ASSUMED, subject.most_tolerated()})
    for seed, (f, mix, about_zero) in enumerate(product(counts, mixes, (False, True)), 1):
        round = subject.draw(seed).about_zero() if about_zero else subject.draw(seed)
        sent = round.sent.copy()
        sent[: 2 * f + 1] = True
        if subject.place == "per client" and not subject.server.transforms:
            # A verdict on clients must hold where the attackers send most of an item's rows.
            # Transforms work per item, and so cannot.
            sent[f + 2 :, -1] = False
        round = replace(round, sent=sent, assumed=f)
        name = f"{mix} in {f} of {CLIENTS} rows" + ", with honest rows about zero," * about_zero
        yield name, round.with_rows(slice(f), mixes[mix](round.rows[:f]))
