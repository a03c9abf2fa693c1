"""What a report calls each method, model and data set: its display name, and never a path."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import PurePath
from typing import Any

from fedsiege.experiments.reports.paths import Link, last_part, links_of, numbered, without_folders
from fedsiege.experiments.sweeps.cells import Sweep
from fedsiege.experiments.sweeps.names import NAMED, plain_path

_OPTIONS = (*NAMED, "trigger")
_Alike = dict[str, list[str]]
"""Each name, and the texts that would be shown as it."""


class Names:
    """Two things that can meet in one table never get the same name."""

    def __init__(self, sweep: Sweep) -> None:
        self._given = sweep.names
        self.no_attack = sweep.names.get("none", "no attack")
        sources = {name.partition(" ")[2] for cell in sweep.cells for name in cell.sources}
        sources |= {path for cell in sweep.cells for path in cell.places.values()}
        self._files = {plain_path(source) for source in sources}
        folders = {str(PurePath(source).parent) for source in sources}
        self._folders = {
            folder
            for folder in (*folders, sweep.folder, sweep.working_directory)
            if PurePath(folder).is_absolute()
        }
        self._spelt_out: dict[tuple[str, str], str] = {}
        rivals: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
        for cell in sweep.cells:
            place = cell.config["dataset"], cell.config.get("model", "")
            for option in filter(cell.config.get, _OPTIONS):
                text = cell.config[option]
                self._spelt_out[option, text] = cell.identity["config"].get(option, text)
                # A method may keep one name with other parameters on other data or models.
                rivals[option, *(place if option in ("attack", "defense") else ())][text] = None
        self._shown = {key: self._name(*key, self._spelt_out) for key in self._spelt_out}
        for tell_apart in self._by_parameters, self._by_number:
            for (option, *_), texts in rivals.items():
                alike = defaultdict(list)
                for text in texts:
                    alike[self._shown[option, text]].append(text)
                self._shown |= {(option, text): name for text, name in tell_apart(option, alike)}

    def of(self, option: str, value: Any) -> Any:
        """The value of any option, as it is shown."""
        if not isinstance(value, str):
            return value
        if option in _OPTIONS:
            return self._shown.get((option, value)) or self.plain(option, value)
        return value if option in ("targets", "task") else last_part(value)

    def plain(self, option: str, text: str, *, spell_out: bool = True) -> str:
        """The name of what need not be in the sweep. A display name may gain its parameters."""
        return self._name(option, text, {}, spell_out=spell_out)

    def in_message(self, text: str) -> str:
        return without_folders(text, self._folders)

    def links(self, method: str) -> list[Link]:
        return links_of(numbered(method)[0], self._is_file)

    def _is_file(self, path: str) -> bool:
        return any(plain_path(path).lstrip("./~") in file for file in self._files)

    def _by_parameters(self, option: str, alike: _Alike) -> Iterator[tuple[str, str]]:
        for text in (text for same in alike.values() if len(same) > 1 for text in same):
            yield text, self._name(option, text, self._spelt_out, spell_out=True)

    def _by_number(self, _: str, alike: _Alike) -> Iterator[tuple[str, str]]:
        for name, same in alike.items():
            free = (shown for n in count(2) if (shown := f"{name} #{n}") not in alike)
            yield from zip(same[1:], free, strict=False)

    def _name(
        self,
        option: str,
        text: str,
        in_full: dict[tuple[str, str], str],
        *,
        spell_out: bool = False,
    ) -> str:
        written, number = numbered(text)
        if option == "dataset" and written.partition(":")[0] != "synthetic":
            given = {plain_path(key): name for key, name in self._given.items()}
            return given.get(plain_path(written), last_part(written)) + number
        links = self.links(written)
        full = self.links(in_full.get((option, text), written))
        full = full if len(full) == len(links) else links
        chain = [
            replace(link, parameters=whole.parameters | link.parameters)
            for link, whole in zip(links, full, strict=True)
        ]
        name = self._display(links, chain, spell_out) or "+".join(
            self._display([link], [whole], spell_out) or str(link)
            for link, whole in zip(links, chain, strict=True)
        )
        is_hidden = option == "dataset" and "synthetic" not in name.lower()
        return name + (" (synthetic)" if is_hidden else "") + number

    def _display(self, links: list[Link], chain: list[Link], spell_out: bool) -> str | None:
        """From the key that says most about these links. `chain` has their defaults too."""
        keys = [(self.links(key), name) for key, name in self._given.items()]
        fitting = [(k, n) for k, n in keys if len(k) == len(chain) and all(map(_fits, k, chain))]
        if not fitting:
            return None
        key, name = max(
            fitting, key=lambda fit: sum(len(k.parameters) + bool(k.name) for k in fit[0])
        )
        others = (
            link.listed(each for each in link.parameters if each not in part.parameters)
            for link, part in zip(links, key, strict=True)
        )
        listed = ",".join(filter(None, others)) if spell_out else ""
        return f"{name} ({listed.replace(',', ', ')})" if listed else name


def _fits(key: Link, link: Link) -> bool:
    same_file = plain_path(key.file) == plain_path(link.file)
    if not same_file or (key.name != link.name and (key.name or not key.file)):
        return False
    return all(_same(value, link.parameters.get(k, "")) for k, value in key.parameters.items())


def _same(first: str, second: str) -> bool:
    with suppress(ValueError):
        return float(first) == float(second)
    return first.lower() == second.lower()
