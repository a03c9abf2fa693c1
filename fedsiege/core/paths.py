"""Paths as users write them."""

import os
from pathlib import Path


def user_path(written: str | os.PathLike[str]) -> Path:
    """With `~` for the home folder. `Path.expanduser` would raise on a name such as `~old.csv`."""
    return Path(os.path.expanduser(written))  # noqa: PTH111
