"""The options of a recommender run."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError, field_validator

from fedsiege.core.options import Count, ItemCount, RunOptions, Scope, Share

SPATTACK_PRESET = {
    "dimension": 32,
    "init_std": 0.01,
    "client_rate": 0.01,
    "server_rate": 0.01,
    "reg": 0.1,
    "negatives": "fixed",
    "user_step": "sum",
    "item_step": "mean",
}

# By model and loss. Each was chosen on validation items. A user's model gets the fields' own.
_NCF = {"init_std": 0.3, "client_rate": 2.0, "shared_rate": 0.05, "reg": 0.003}
_TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("mf", "bce"): {"client_rate": 1.0},
    ("ncf", "bce"): _NCF,
    ("ncf", "bpr"): _NCF,
    ("pfedrec", "bce"): {"client_rate": 1.0},
}
_LOSSES = {"ncf": "bce", "pfedrec": "bce"}
# Summed rows are divided by the participants, and the busiest items hear from about a third.
_SUM_GAIN = 3.0


class RecOptions(RunOptions):
    """Training and attack options of the recommender track."""

    dataset: Any = "synthetic"
    """ml-100k, ml-1m, steam, synthetic, or a path. See `fedsiege data`."""
    malicious: Share = 0.05
    """The attackers' share of all clients. See --attackers."""
    rounds: Count = 200
    """Rounds of training."""
    model: Any = "mf"
    """mf, ncf, pfedrec, or your own as FILE.py:NAME. Each has its own defaults for training."""
    loss: Literal["bpr", "bce"] = "bpr"
    """Rank each positive above its negatives, or classify each. ncf and pfedrec default to bce."""
    hidden: str = "64,16"
    """The widths of ncf's hidden layers, with commas between."""
    attackers: Literal["added", "compromised"] = "added"
    """Whether attackers are fake users, or real ones, who are then left out of the metrics."""
    preset: Literal["default", "spattack"] = "default"
    """Defaults for training: those that train a good model, or the Spattack paper's."""
    scope: Scope | None = None
    """Judge each item's rows, or whole uploads. By default, the defense's own choice."""
    item_count: ItemCount = "global"
    """The attackers assumed for an item: all of them, or in proportion to its rows."""
    dimension: Annotated[int, Field(ge=1, le=4096)] = 32
    """The length of user and item vectors."""
    init_std: PositiveFloat = 0.1
    """The standard deviation of the initial vectors."""
    client_rate: PositiveFloat = 3.0
    """The step size on a user's vector."""
    server_rate: PositiveFloat | None = 2.0
    """The step size on item vectors. With --item-step sum, the default falls as users grow."""
    shared_rate: PositiveFloat = 0.1
    """The step size on the model's shared weights, if it has any."""
    item_step: Literal["damped", "mean", "sum"] = "damped"
    """Use an item's aggregate as it is, times its rows, or shrunk where few users take part."""
    damping: Annotated[float, Field(ge=0, le=1e6)] = 6.0
    """How many rows of zeros a damped item is averaged with at first, if few users take part."""
    reg: NonNegativeFloat = 0.01
    """The L2 penalty on the user's vector and on each item that it touches."""
    negatives: Literal["fresh", "fixed"] = "fresh"
    """Draw negatives in every round, or once."""
    negative_count: Annotated[int, Field(ge=1, le=100)] = 1
    """Negatives for each positive."""
    leak_held_out: bool = False
    """Keep held-out items out of the negatives, as some published code does. It inflates scores."""
    upload: Literal["sum", "mean"] = "sum"
    """Whether an item's row is the gradient of the user's summed loss, or of its mean."""
    user_step: Literal["mean", "sum"] = "mean"
    """Whether a local step averages or sums over the user's pairs."""
    local_steps: Annotated[int, Field(ge=1, le=1000)] = 1
    """Passes per round over the user's pairs. The upload is the mean of their gradients."""
    batch_size: Count | None = None
    """Positives per local step, each with its negatives. By default, all of the user's."""
    local_item_rate: PositiveFloat | None = None
    """The step size on a user's own copies of item vectors. By default, the client rate."""
    clip: PositiveFloat | None = None
    """Clients clip each row to this length."""
    noise: NonNegativeFloat = 0.0
    """Clients then add Gaussian noise of this standard deviation to each number."""
    root_size: Count = 30
    """How many users the server trusts, for fltrust."""
    targets: str = "cold"
    """The items to promote: cold, random, popular, or your own item ids with commas between.
    If given, their exposure is reported under any attack or none."""
    target_count: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many cold, random or popular targets."""
    row_budget: Count | None = None
    """The rows that each attacker may send. By default 60 for promotion, and otherwise all."""
    eval_users: Annotated[int, Field(ge=2)] | Literal["auto", "all"] = "auto"
    """How many users to evaluate, as a fixed sample with standard errors, or all. auto takes
    5,000 where ranking everyone would dominate the run, and otherwise all."""
    device: str = "cpu"
    """cpu, cuda or cuda:N. auto takes a GPU when there is one."""

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return tuple(map(int, self.hidden.split(",")))

    @property
    def row_decay(self) -> float:
        """An honest row holds minus this times its item's vector."""
        return self.reg if self.upload == "sum" else 0.0

    def item_rate(self, participants: float) -> float:
        """The server's rate on items, when this many real users take part."""
        if self.server_rate is not None:
            return self.server_rate
        as_mean = self.defaults_for(dict(self) | {"item_step": "mean"})["server_rate"]
        return as_mean * _SUM_GAIN / max(participants, _SUM_GAIN)

    @classmethod
    def defaults_for(cls, given: dict[str, Any]) -> dict[str, Any]:
        model = given.get("model", "mf")
        model = model if isinstance(model, str) else ""
        loss = str(given.get("loss", _LOSSES.get(model, "bpr")))
        rates = {name: cls.model_fields[name].default for name in ("server_rate", "shared_rate")}
        found: dict[str, Any] = rates | {"loss": loss} | _TUNED.get((model, loss), {})
        optimiser = given.get("server_optimizer")
        if optimiser == "momentum":
            found |= {name: found[name] / 5 for name in rates}
        elif optimiser == "adam":
            found |= {"server_rate": 0.02, "shared_rate": 0.003}
        if _is_positive(given.get("noise_multiplier")):
            # A mean would divide by the item's count of rows, which no noise hides.
            found["item_step"] = "sum"
        if given.get("item_step", found.get("item_step")) == "sum" and optimiser != "adam":
            found["server_rate"] = None
        return found | (SPATTACK_PRESET if given.get("preset") == "spattack" else {})

    @field_validator("hidden", mode="before")
    @classmethod
    def _widths_as_text(cls, given: Any) -> Any:
        widths = given if isinstance(given, list | tuple) else [given]
        texts = ",".join(map(str, widths)).replace(" ", "").split(",")
        if len(texts) > 8 or not all(
            re.fullmatch("[0-9]{1,4}", t) and 0 < int(t) <= 2048 for t in texts
        ):
            raise ValueError("write up to 8 widths from 1 to 2048, as in 64,16")
        return ",".join(str(int(text)) for text in texts)

    @field_validator(
        "init_std",
        "client_rate",
        "server_rate",
        "shared_rate",
        "local_item_rate",
        "reg",
        "clip",
        "noise",
    )
    @classmethod
    def _fits_float32(cls, value: float | None) -> float | None:
        if value and value > 1e38:
            raise ValueError("training is in float32, so it must be at most 1e38")
        return value

    @field_validator("eval_users", mode="wrap")
    @classmethod
    def _count_or_word(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("give a whole number from 2, all or auto") from None

    @field_validator("targets", mode="before")
    @classmethod
    def _ids_as_text(cls, given: Any) -> Any:
        ids = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(ids, list | tuple | set | range):
            return ",".join(sorted(map(str, ids)))
        return str(ids) if type(ids) is int else given


def _is_positive(given: Any) -> bool:
    try:
        return float(given) > 0
    except (TypeError, ValueError):
        return False
