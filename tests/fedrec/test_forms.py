"""Users' recommenders that reach the compiled trainers, and near misses that must not."""

import random

import pytest
import torch
from torch import nn

from fedsiege.fedrec.models.ncf import NeuralCollaborativeFiltering
from fedsiege.fedrec.trainers import autograd
from tests.fedrec.modules import ONE_AT_A_TIME, Dropout, FromHistory, Plain, TwoTables, WholeTable
from tests.fedrec.test_training import SCHEDULES, assert_matches_the_loop, make_cohort, play


def scoring(score, base=Plain, **members):
    return type("Mine", (base,), {"score": lambda self, items, _: score(self, items)} | members)


class Head(Plain):
    alternates = True

    def __init__(self, items, dimension):
        super().__init__(items, dimension)
        del self.user
        self.user = nn.Linear(dimension, 1)

    def score(self, items, history):
        return self.user(self.table(items)).squeeze(-1)


class Tower(Plain):
    shared = ("last", "body")

    def __init__(self, items, dimension):
        super().__init__(items, dimension)
        self.last = nn.Linear(5, 1)
        self.body = nn.Sequential(
            nn.Linear(2 * dimension, 9), nn.ReLU(), nn.Linear(9, 5), nn.ReLU()
        )

    def score(self, items, history):
        return self.through(self.user.expand(len(items), -1), self.table(items))

    def through(self, *halves):
        return self.last(self.body(torch.cat(halves, dim=-1)))[:, 0]


COMPILED = {
    "product": Plain,
    "sum": scoring(lambda m, items: (m.user * m.table.weight[items]).sum(-1)),
    "transposed": scoring(lambda m, items: m.user.view(m.user.shape) @ m.table(items).T),
    "whole table": WholeTable,
    "alternating": type("Mine", (Plain,), {"alternates": True}),
    "head": Head,
    "user first": Tower,
    "item first": scoring(lambda m, i: m.through(m.table(i), m.user.repeat(len(i), 1)), Tower),
    "subclass": type("Mine", (NeuralCollaborativeFiltering,), {}),
}


@pytest.mark.parametrize("options", SCHEDULES[:2], ids=str)
@pytest.mark.parametrize("kind", COMPILED)
def test_a_built_in_model_under_other_names_is_compiled(kind, options, monkeypatch):
    monkeypatch.delattr(autograd, "train")
    assert_matches_the_loop(make_cohort(model=COMPILED[kind], dimension=6, **options))


def dot(module, items):
    return module.table(items) @ module.user


NEAR_MISSES = [
    *(TwoTables, FromHistory, Dropout, *ONE_AT_A_TIME),
    scoring(lambda m, items: dot(m, items).clamp(-1e3, 1e3)),
    scoring(lambda m, items: (dot(m, items) + 1e3).relu() + -1e3),
    scoring(lambda m, items: dot(m, items) + dot(m, items)),
    scoring(lambda m, items: m.table(items).detach() @ m.user),
    scoring(lambda m, items: dot(m, items if random.random() < 2 else items.flip(0))),
    scoring(dot, loss=lambda _, positive, negatives, kind: (negatives[:, 0] - positive).exp()),
    scoring(lambda m, i: m.through(m.table(i), m.user * m.table(i)), Tower),
    scoring(lambda m, i: Tower.score(m, i, None).relu(), Tower),
    type("Mine", (Tower,), {"alternates": True}),
]


@pytest.mark.parametrize("model", NEAR_MISSES)
def test_any_other_model_is_left_to_autograd(model):
    assert make_cohort(model=model, dimension=6).network.form is None


def test_a_score_may_differentiate_a_lookup():
    def score(module, items):
        def energy(table):
            return nn.functional.embedding(items, table).pow(3).sum()

        return torch.func.grad(energy)(module.table.weight)[items] @ module.user

    cohort = make_cohort(model=scoring(score), dimension=3, client_rate=0.01)
    before = cohort.vectors.clone()
    play(cohort)
    assert cohort.vectors.isfinite().all() and not cohort.vectors.equal(before)
