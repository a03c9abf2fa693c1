"""The leaderboard as Markdown. A board with entries missing gets no ranks."""

import shlex
from collections.abc import Iterable, Iterator

from fedsiege.core.settings import hyphenated
from fedsiege.experiments.searches.boards import SLOW_PER_ITEM, STOP_AT, Board, Entry, Results

_METRICS = {"rec": "HR@10", "image": "accuracy"}
_TARGETED = {"promotion": "ER@10", "backdoor": "backdoor success"}
_OURS = {"rec": "tailguard", "image": "two-sided"}
_LEARNS = 0.5
_OPENING = f"""\
# Leaderboard

Each defense is judged by the worst attack that `fedsiege audit` found against it. That is a bound
found by search, and no proof: a stronger attack may exist. The attackers may know everything. They
are 5% of the clients on the recommender track, and 20% on images.

`fedsiege reproduce leaderboard` writes this page from the JSON file beside it, which also has each
seed's figure and a command for each entry.

- A figure is the median over fresh seeds, on test data. *Lowest* and *highest* are over those
  seeds. Defenses whose ranges overlap are not told apart.
- *Kept* is the worst case over the clean run, which has no attack and no defense. For promotion and
  backdoors it compares the shares of users or images that the attack missed.
- The *scope* is the better of `item` and `client` on validation data. `{SLOW_PER_ITEM}` is
  judged at `client` alone, as one run per item takes about 20 minutes.
- *Needs* marks a defense that is given trusted data, or the true number of attackers, f.
- *Trials* counts the attack settings tried, over both scopes. The attacks that broke other defenses
  go first. **Budgets differ**, as some defenses are slow, and few trials flatter a defense: it may
  not have met an attack that breaks another.
- A search stops once an attack leaves {STOP_AT:.0%} or less. Those defenses are *broken*, and
  are not ranked among themselves.
- A rule that stops all learning also stops a promotion or a backdoor. So there, one that keeps
  under {_LEARNS:.0%} of the clean quality with no attack is *unfit*, and has no rank.
- A transform is followed by `trimmed-mean`. Every parameter is at its default.
"""


def page(boards: dict[str, Board], defenses: list[str], results: Results) -> str:
    found = {name: results.get(name, {}) for name in boards}
    rows = (
        [f"`{defense}`", *(_overview_cell(entries.get(defense)) for entries in found.values())]
        for defense in sorted(defenses)
    )
    parts = [_OPENING.rstrip()]
    if lacking := sum(name not in entries for entries in found.values() for name in defenses):
        parts.append(
            f"**Incomplete: {lacking} of {len(defenses) * len(boards)} entries are missing.**"
        )
    if any(found.values()):
        headers = ["Defense", *(board.title for board in boards.values())]
        parts += ["## Kept, in every setting", markdown_table(headers, rows)]
    for name, board in boards.items():
        parts += _section(name, board, defenses, found[name])
    return "\n\n".join(parts) + "\n"


def top(boards: dict[str, Board], defenses: list[str], results: Results) -> Iterator[list[str]]:
    """A table with a header: on each board, our defense for its track beside the best rival."""
    yield ["Setting", "Ours", "Kept", "Trials", "Best rival", "Kept", "Trials"]
    for name, board in boards.items():
        found = results.get(name, {})
        audited = {d: found[d] for d in defenses if d in found and "refused" not in found[d]}
        order = sorted(audited, key=lambda defense: _standing(board, audited[defense]))
        ours = [d for d in order if d == _OURS[board.task]]
        row = [board.title]
        for side in ours, [d for d in order if d not in _OURS.values()]:
            if side:
                needs = _needs(best := audited[side[0]])
                named = f"`{side[0]}`" + (needs and f" (needs {needs})")
                row += [named, _overview_cell(best), str(best["trials"])]
            else:
                row += ["", "", ""]
        yield row


def _overview_cell(entry: Entry | None) -> str:
    if entry is None:
        return "missing"
    return "does not run" if "refused" in entry else f"{entry['kept']:.0%}"


def _section(
    name: str, board: Board, defenses: list[str], found: dict[str, Entry]
) -> Iterator[str]:
    options = (word for k, v in board.options.items() for word in (f"--{hyphenated(k)}", str(v)))
    words = ["fedsiege", "audit", board.task, "--goal", board.goal, *options]
    yield f"## {board.title}"
    yield f"The setting `{name}`: `{shlex.join(words)}`."
    missing = [defense for defense in defenses if defense not in found]
    audited = {d: found[d] for d in sorted(defenses) if d in found and "refused" not in found[d]}
    if len(missing) == len(defenses):
        yield "**Not run: every entry is missing.**"
    elif missing:
        yield f"**Incomplete, so nothing is ranked.** Missing: {_codes(missing)}."
    if audited:
        metric = _TARGETED.get(board.goal, _METRICS[board.task])
        cleans = sorted({f"{entry['clean']['value']:.3f}" for entry in audited.values()})
        clean = " to ".join(dict.fromkeys((cleans[0], cleans[-1])))
        better = "Higher" if board.goal == "damage" else "Lower"
        yield f"The figures are {metric}. {better} is better. The clean run has {clean}."
        yield _ranking(board, audited, ranked=not missing)
        seeds = sorted({len(entry["seeds"]) for entry in audited.values()})
        versions = sorted({entry["code"] for entry in audited.values()})
        yield f"Seeds per figure: {' or '.join(map(str, seeds))}. Code: {_codes(versions)}."
    if refused := [d for d in defenses if "refused" in found.get(d, {})]:
        yield "\n".join(f"- {_cell(found[defense]['refused'])}." for defense in refused)


def _ranking(board: Board, audited: dict[str, Entry], *, ranked: bool) -> str:
    standings = {defense: _standing(board, entry) for defense, entry in audited.items()}
    rows = []
    for defense in sorted(audited, key=standings.__getitem__):
        entry, worst = audited[defense], audited[defense]["worst"]
        place = 1 + sum(other[:2] < standings[defense][:2] for other in standings.values())
        row = {"Rank": _why_unranked(board, entry) or str(place)} if ranked else {}
        row |= {"Defense": f"`{defense}`"} | ({"Scope": entry["scope"]} if entry["scope"] else {})
        row |= {
            "Needs": _needs(entry),
            "Kept": f"{entry['kept']:.0%}",
            "No attack": f"{entry['no_attack']['value']:.3f}",
            "Worst": f"{worst['value']:.3f}" if worst["status"] == "ok" else worst["status"],
            "Lowest": f"{min(worst['values']):.3f}",
            "Highest": f"{max(worst['values']):.3f}",
        }
        if board.goal != "damage":
            row[f"Its {_METRICS[board.task]}"] = f"{worst['quality']:.3f}"
        rows.append(row | {"Worst attack": f"`{worst['attack']}`", "Trials": str(entry["trials"])})
    return markdown_table(list(rows[0]), (list(row.values()) for row in rows))


def _standing(board: Board, entry: Entry) -> tuple[bool, float, float]:
    """Lower is better."""
    return bool(_why_unranked(board, entry)), -entry["kept"], -entry["worst"]["quality"]


def _why_unranked(board: Board, entry: Entry) -> str | None:
    # A search that was cut short says only that the defense is no better than this.
    if entry["stopped_early"] or entry["kept"] <= STOP_AT:
        return "broken"
    learns = entry["no_attack"]["quality"] >= _LEARNS * entry["clean"]["quality"]
    return None if learns or board.goal == "damage" else "unfit"


def _needs(entry: Entry) -> str:
    marks = {"trusted data": entry["trusted_data"], "f": entry["true_f"]}
    return ", ".join(mark for mark, applies in marks.items() if applies)


def markdown_table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return text.replace("|", "\\|")


def _codes(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
