"""Tell the user's own code from libraries."""

import os
import site
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fedsiege.plugins.references import GROUPS, installed


def is_users(module: str) -> bool:
    """Whether a module is the user's own, or an installed plug-in's, and not a library's."""
    top = module.partition(".")[0]
    if top == "fedsiege" or top in sys.stdlib_module_names:
        return False
    points = (point for group in GROUPS for point in installed(group).values())
    if top == "__main__" or top in {point.module.partition(".")[0] for point in points}:
        return True
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return not any(place and is_installed(place) for place in places)


def is_installed(place: str) -> bool:
    path = Path(place)
    return place.startswith(_library_folders()) or path.name in _installed_in(path.parent)


@cache
def _installed_in(folder: Path) -> set[str]:
    """What `pip install --target` put in a folder, which may hold the user's files too."""
    from importlib.metadata import Distribution

    found = map(Distribution.at, folder.glob("*.dist-info"))
    return {file.parts[0] for distribution in found for file in distribution.files or ()}


@cache
def _library_folders() -> tuple[str, ...]:
    named = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    folders = {*named, *site.getsitepackages(), sysconfig.get_path("stdlib")}
    return tuple(folder + os.sep for folder in folders)
