"""What a reader must know to judge a table or a figure, in sentences."""

from collections.abc import Collection, Iterable, Sequence

from fedsiege.experiments.reports.groups import Group, option_text
from fedsiege.experiments.reports.layout import Setting
from fedsiege.experiments.reports.metrics import Metric
from fedsiege.experiments.reports.significance import FEWEST_SEEDS, LEVEL, Standing


def sentence(text: str) -> str:
    """Capitalise, but leave a name such as nDCG as it is."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(numbers: Collection[int], noun: str) -> str:
    """Such as "1 seed" or "3 to 5 seeds"."""
    low, high = min(numbers, default=0), max(numbers, default=0)
    return f"{f'{low} to ' if low < high else ''}{high} {noun}{'' if high == 1 else 's'}"


def rounds(settings: Iterable[Setting]) -> str:
    return counted({setting.options["rounds"] for setting in settings}, "round")


def when(settings: Sequence[Setting], metric: Metric) -> str:
    return f"{'after' if metric.of_last_round else 'in runs of'} {rounds(settings)}"


def where(settings: Sequence[Setting], without: Collection[str] = (), scored: bool = True) -> str:
    """The data, and which part of it was scored. `without` are options given elsewhere."""
    parts = [settings[0].title(*without)]
    if scored and "holdout" not in dict(settings[0].title_options):
        parts.append(option_text("holdout", "test"))
    results = [cell.result for setting in settings for cell in setting.cells if cell.result]
    users = sample(result.data.get("user_sample") for result in results) if scored else ""
    return f" on {', '.join(filter(None, parts))}{users}" if any(parts) else ""


def sample(sizes: Iterable[int | None]) -> str:
    """Words to append where any run evaluated only this many of its users."""
    found = set(sizes)
    if not (counts := sorted(filter(None, found))):
        return ""
    runs = "some runs" if None in found else "each run"
    return f", with {runs} evaluating a sample of {' or '.join(f'{n:,}' for n in counts)} users"


def seeds(groups: Iterable[Group]) -> set[int]:
    """How many seeds of each have ended."""
    return {sum(cell.done for cell in group.cells) for group in groups} - {0}


def spread(counts: Collection[int], drawn_as: str = "") -> str:
    if max(counts, default=0) < 2:
        return f"{counted(counts, 'seed')}, so there is no spread."
    if drawn_as:
        return f"Means over {counted(counts, 'seed')}; {drawn_as} are one standard deviation."
    return f"Mean ± standard deviation over {counted(counts, 'seed')}."


def told(groups: Collection[Group]) -> str:
    """What the defenses knew of the attackers' share."""
    attacked = [g.cells[0].config for g in groups if not g.attack.is_clean]
    clean = {g.cells[0].config["assumed_malicious"] for g in groups if g.attack.is_clean}
    shares = {config["assumed_malicious"] for config in attacked} or clean
    if attacked and all(config["assumed_malicious"] == config["malicious"] for config in attacked):
        text = "that share"
    elif len(shares) == 1:
        text = f"to expect {f'{100 * max(shares):g}%' if any(shares) else 'no'} attackers"
    elif attacked:
        text = "the share given as assumed-malicious, or else the true one"
    else:
        text = "the share of attackers given as assumed-malicious"
    also = ", even with no attack" if attacked and any(clean) else ""
    if not attacked:
        return f"Defenses are told {text}."
    return f"A percentage is the attackers' share of clients; defenses are told {text}{also}."


def marks(found: Iterable[Standing | None], among: str = "under each attack") -> str:
    ranked = [standing for standing in found if standing]
    if not ranked:
        return ""
    text = f"Bold is the best defense {among}."
    tested = [standing.p_value is not None for standing in ranked if not standing.is_best]
    if not tested:
        return ""
    if not any(tested):
        return (
            f"{text} There are too few seeds for a significance test, which needs {FEWEST_SEEDS}."
        )
    worse = "† marks those" if any(standing.is_worse for standing in ranked) else "No other is"
    text += f" {worse} significantly worse (paired t-test, Holm-corrected, {LEVEL:.0%} level)."
    untested = f" Entries that share fewer than {FEWEST_SEEDS} seeds with the best are not tested."
    return text if all(tested) else text + untested


def of_figure(
    subject: str, settings: Sequence[Setting], drawn_as: str, *more: str, without: str = ""
) -> str:
    groups = [group for setting in settings for group in setting.groups.values()]
    opening = f"{sentence(subject)}{where(settings, [without])}."
    return joined(opening, spread(seeds(groups), drawn_as), *more, told(groups))


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
