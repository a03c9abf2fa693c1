"""What a long-tail study returns."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fedsiege.experiments.result import Result


@dataclass(frozen=True)
class TailStudy:
    """The tables of a long-tail study. docs/reference/metrics.md explains their columns."""

    config: dict[str, Any]
    data: dict[str, Any]
    degrees: pd.DataFrame
    """The distribution of the items' degrees, which count their training interactions."""
    fits: pd.DataFrame
    """Two power laws, fitted to the degrees."""
    breakdown: pd.DataFrame
    """The share of items on which the attackers can outvote the honest clients."""
    defenses: pd.DataFrame
    """A row per defense, with the attack and without."""
    buckets: pd.DataFrame
    """The same for the head, the middle and the tail of the items."""
    items: pd.DataFrame
    """A row per item and defense."""
    results: dict[str, Result]

    def summary(self) -> dict[str, Any]:
        """What `--json` prints: everything but the tables with a row per degree or item."""
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records"))
            for name in ("fits", "breakdown", "defenses", "buckets")
        }
        return {"config": self.config, "data": self.data, **tables}
