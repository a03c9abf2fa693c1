"""What a run returns."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from fedsiege.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

Record = dict[str, Any]
"""One round: its number and seconds, the defense's notes, and the metrics where evaluated."""

_NO_MODEL = (
    "this result holds no model, as a sweep's, a copied or a pickled one never does; "
    "repeat it with fedsiege.run(..., out=DIR), and open that later with fedsiege.load(DIR)"
)


class Trained(Protocol):
    """A model after its last round, with what it takes to measure it, and nothing of a round."""

    @property
    def quality_metrics(self) -> tuple[str, ...]:
        """The metrics that a diverged run reports as zero."""

    def evaluate(self) -> dict[str, float]:
        """The model's metrics."""

    def users(self) -> dict[str, Any]:
        """Columns with a line for each user or client."""

    def recommend(self, user_id: object, k: int) -> list[str]:
        """The ids of the user's best items."""

    def new_module(self) -> "nn.Module":
        """A copy of the model on the CPU, in evaluation mode."""


class _Attachments:
    """Slots are no part of `vars`, so a result stays plain and small wherever it is stored."""

    __slots__ = ("_model", "_trained")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class Result(_Attachments):
    """A finished run. Every field is a plain JSON value."""

    config: dict[str, Any]
    """Every option, as it took effect."""
    status: Literal["ok", "diverged"]
    """`diverged` if the model, or every honest update of a round, stopped being finite."""
    data: dict[str, Any]
    """Facts about the data, such as the numbers of users and items."""
    metrics: dict[str, float]
    """Of the last round. Detection rates are averaged over the rounds.

    Where `data` has a `user_sample`, each ranking metric's standard error is here as `NAME_se`.
    """
    baseline: dict[str, float]
    """The same metrics for the most popular items, or for the majority class."""
    seconds_per_round: float
    """The median, without evaluation."""
    records: list[Record] = field(repr=False)
    verdicts: dict[str, list[Any]] = field(repr=False)

    @property
    def history(self) -> "pd.DataFrame":
        """One row per round."""
        import pandas as pd

        return pd.DataFrame(self.records)

    @property
    def clients(self) -> "pd.DataFrame":
        """Per client, where the defense weighs them: mean weight, rejection and score."""
        import pandas as pd

        return pd.DataFrame(self.verdicts)

    @property
    def roc(self) -> "pd.DataFrame":
        """Recall and false positives at each threshold on the clients' mean scores.

        It is derived from `verdicts`, so a stored result has it too. Empty without scores.
        """
        import numpy as np
        import pandas as pd

        from fedsiege.experiments.detection import roc

        scores = np.array(self.verdicts.get("score", []), float)
        malicious = np.array(self.verdicts["malicious"] if len(scores) else [], bool)
        return pd.DataFrame(roc(scores, malicious))

    @property
    def model(self) -> "nn.Module":
        """The trained model, on the CPU. It is a copy: changing it changes nothing else here."""
        if not hasattr(self, "_model"):
            object.__setattr__(self, "_model", self.trained().new_module())
        return self._model  # type: ignore[attr-defined]

    @property
    def users(self) -> "pd.DataFrame":
        """Each evaluated user's rank and hits, or each image client's accuracy."""
        import pandas as pd

        return pd.DataFrame(self.trained().users())

    def recommend(self, user_id: object, k: int = 10) -> list[str]:
        """The ids of a user's top `k` items, best first, without those that it trained on."""
        return self.trained().recommend(user_id, k)

    def evaluate(self) -> dict[str, float]:
        """Measure the model again. This gives the run's metrics, but for those about its rounds."""
        if self.status == "diverged":
            return dict.fromkeys(self.trained().quality_metrics, 0.0)
        return self.trained().evaluate()

    def trained(self) -> Trained:
        """What `model`, `users`, `recommend` and `evaluate` draw on."""
        if isinstance(found := getattr(self, "_trained", _NO_MODEL), str):
            raise InputError(found)
        return found

    def holding(self, trained: Trained | str) -> Self:
        """The same result with its model, or with the reason why it has none."""
        object.__setattr__(result := replace(self), "_trained", trained)
        return result

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        names = "config", "status", "data", "metrics", "baseline", "seconds_per_round"
        return {name: getattr(self, name) for name in names} | {"rounds_run": len(self.records)}
