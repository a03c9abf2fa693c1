"""Choose the checks to run."""

from collections.abc import Collection
from typing import TypeVar

from fedsiege.core.errors import unknown_name

Check = TypeVar("Check")


def without(skip: Collection[str], checks: dict[str, Check]) -> dict[str, Check]:
    """`skip` is one name or several."""
    skipped = {skip} if isinstance(skip, str) else set(skip)
    for name in skipped - checks.keys():
        raise unknown_name("check", name, checks)
    return {name: check for name, check in checks.items() if name not in skipped}
