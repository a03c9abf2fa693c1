import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_torch():
    """A layer draws its first weights from torch's own generator, which earlier tests move."""
    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `data/` and `reference/`, which we may not redistribute."""
    folder = os.environ.get("FEDSIEGE_TEST_FILES")
    if not folder or not (Path(folder) / "data").is_dir():
        pytest.skip("set FEDSIEGE_TEST_FILES to a folder with the real data sets")
    return Path(folder).resolve()
