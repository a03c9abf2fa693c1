"""What a recommender is: a torch module for one user."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import softplus


class History(NamedTuple):
    """A user's training items. There may be none."""

    items: Tensor
    """Their indices, perhaps with padding."""
    mask: Tensor
    """1 for each real entry of `items`, and 0 for padding."""


class Recommender(nn.Module):
    """One user's model. Name each trained parameter, or a layer that holds it, in one list."""

    private: ClassVar[tuple[str, ...]] = ()
    """Each user has its own, and never uploads them."""
    per_item: ClassVar[tuple[str, ...]] = ()
    """Tables with a line per item. A user uploads a row for each item that it touches."""
    shared: ClassVar[tuple[str, ...]] = ()
    """The server's other weights. Every user uploads an update to all of them."""

    draws_vectors: ClassVar[bool] = False
    """Start the private and per-item numbers from N(0, init-std^2), each user from its own draw."""
    dot_product: ClassVar[bool] = False
    """Whether the score is just the private vector times the item's, which some methods need."""
    alternates: ClassVar[bool] = False
    """Step the private parameters first, and then find the other gradients anew."""
    personalised: ClassVar[bool] = False
    """Rank for each user with its own table: the server's, after that user's local training."""

    def score(self, items: Tensor, history: History) -> Tensor:
        """A logit for each of these item indices."""
        raise NotImplementedError

    def loss(self, positive: Tensor, negatives: Tensor, kind: str) -> Tensor:
        """A loss for each of n positives, from their n scores and their negatives' n x k."""
        if kind == "bpr":
            return softplus(negatives - positive[:, None]).sum(1)
        return softplus(-positive) + softplus(negatives).sum(1)
