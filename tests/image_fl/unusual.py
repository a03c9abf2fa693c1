"""Models for 1 x 8 x 8 images and ten classes, each unusual in one way."""

from collections import namedtuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    """Some named parts, and a forward pass written as a function of the model."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, images):
        return self.run(self, images)


def mlp(*middle):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), *middle, nn.ReLU(), nn.Linear(12, 10))


def convolved(*middle):
    first = nn.Conv2d(1, 4, 3), *middle, nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*first, nn.Flatten(), nn.Linear(36, 10))


def changed(change, make=mlp):
    def build():
        change(model := make())
        return model

    return build


def levels(table, shift=1):
    return Model(
        lambda m, x: m.table((x.flatten(1) + shift).clamp(0, 3).long()).mean(1), table=table
    )


def small_table(**options):
    """Its weights are too small for their rounding to swamp a step."""
    return nn.Embedding.from_pretrained(torch.randn(4, 10) / 1000, freeze=False, **options)


def recurrent(kind, **options):
    rows = kind(8, 6, batch_first=True, **options)
    head = nn.Linear(6 * (1 + rows.bidirectional), 10)
    return Model(lambda m, x: m.head(m.rows(x[:, 0])[0][:, -1]), rows=rows, head=head)


def two_names():
    body = mlp(nn.BatchNorm1d(12))
    return Model(lambda m, x: m.body[-1](m.features(x)), body=body, features=body[:-1])


def tied():
    model = mlp(nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 12))
    model[4].weight = model[2].weight
    return model


class FrozenNorm(Model):
    def __init__(self):
        super().__init__(lambda m, x: m.body(x), body=mlp(nn.BatchNorm1d(12)))

    def train(self, mode=True):
        super().train(mode)
        self.body[2].eval().requires_grad_(False)


class Closure(nn.Module):
    """Its lambda and its hook refer to the model that they were made in."""

    def __init__(self):
        super().__init__()
        self.body, self.gain, self.head = mlp(), nn.Parameter(torch.ones(10)), nn.Linear(12, 10)
        self.scaled = lambda scores: scores * self.gain
        self.body[1].register_forward_hook(lambda _, __, out: setattr(self, "hidden", out))

    def forward(self, images):
        return self.scaled(self.body(images)) + self.head(self.hidden)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return values.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


def warming_up(model, images):
    model.calls += model.training
    return model.body(images) * (1 + model.calls)


def constrained(model, images):
    model.body[1].weight.data.clamp_(-0.1, 0.1)
    return model.body(images)


def with_teacher(model, images):
    if model.training:
        model.teacher.data.lerp_(model.body[3].bias.data, 0.5)
    return model.body(images) + model.teacher


def clipping(model, images):
    scores = model.body(images)
    if scores.requires_grad:
        scores.register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))
    return scores


def helper_first(model, images):
    hidden = model.body[:-1](images)
    return (model.aux(hidden), model.body[-1](hidden)) if model.training else model.body(images)


def negate_gradient(parameter):
    parameter.grad.neg_()


def viewing(model, images):
    features = model.body[:3](images)
    return model.body[-1](features.view(-1, 36) if model.training else features.flatten(1))


def resized(model):
    model[3].weight = nn.Parameter(torch.randn(11, 12) / 4)
    model[3].bias = nn.Parameter(torch.zeros(11))


def around(run, body=mlp, **parts):
    return lambda: Model(run, body=body(), **{name: make() for name, make in parts.items()})


Output = namedtuple("Output", "aux logits")
STACKS, ALONE, COMPILED = "stacks", "alone", "compiled"


def same(output):
    return output


def first(output):
    return output[0] if isinstance(output, tuple) else output


def last(output):
    return output[-1] if isinstance(output, tuple) else output


# By name: the factory, the fastest trainer that takes it, and where its logits are.
UNUSUAL = {
    "plain": (convolved, COMPILED),
    "in-place ReLU": (changed(lambda m: setattr(m[2], "inplace", True)), COMPILED),
    "swapped weights": (changed(resized), COMPILED),
    "embedding": (lambda: levels(nn.Embedding(4, 10)), STACKS),
    "padding row": (lambda: levels(nn.Embedding(4, 10, padding_idx=0)), ALONE),
    "rare padding row": (lambda: levels(nn.Embedding(4, 10, padding_idx=3), 0), ALONE),
    "sparse": (lambda: levels(small_table(sparse=True)), ALONE),
    "max norm": (lambda: levels(nn.Embedding(4, 10, max_norm=1)), ALONE),
    "by frequency": (lambda: levels(small_table(scale_grad_by_freq=True)), ALONE),
    "circular padding": (
        lambda: convolved(nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular")),
        STACKS,
    ),
    "forward hook": (changed(lambda m: m[1].register_forward_hook(lambda *a: 2 * a[2])), STACKS),
    "backward hook": (
        changed(lambda m: m[3].register_full_backward_hook(lambda _, g, __: (3 * g[0],))),
        ALONE,
    ),
    "masked gradient": (changed(lambda m: m[1].weight.register_hook(torch.triu)), ALONE),
    "hook on grad": (
        changed(lambda m: m[1].bias.register_post_accumulate_grad_hook(negate_gradient)),
        ALONE,
    ),
    "hook on a tensor": (around(clipping), ALONE),
    "closures": (Closure, ALONE),
    "own backward": (around(lambda m, x: m.body[2:](Reversed.apply(m.body[:2](x)))), ALONE),
    "tied": (tied, STACKS),
    "two names": (two_names, COMPILED),
    "frozen layer": (changed(lambda m: m[1].requires_grad_(False)), STACKS),
    "frozen norm": (FrozenNorm, STACKS),
    "unused": (around(lambda m, x: m.body(x), spare=lambda: nn.Linear(2, 2)), COMPILED),
    "batch norm": (lambda: convolved(nn.BatchNorm2d(4)), COMPILED),
    "cumulative norm": (lambda: mlp(nn.BatchNorm1d(12, momentum=None)), ALONE),
    "instance norm": (lambda: convolved(nn.InstanceNorm2d(4, affine=True)), COMPILED),
    "group norm": (lambda: convolved(nn.GroupNorm(2, 4)), COMPILED),
    "layer norm": (lambda: mlp(nn.LayerNorm(12)), COMPILED),
    "weight norm": (changed(lambda m: parametrizations.weight_norm(m[1])), ALONE),
    "spectral norm": (changed(lambda m: parametrizations.spectral_norm(m[1])), ALONE),
    "pruned": (changed(lambda m: prune.l1_unstructured(m[1], "weight", 0.5)), ALONE),
    "LSTM": (lambda: recurrent(nn.LSTM), ALONE),
    "two-way GRU": (lambda: recurrent(nn.GRU, bidirectional=True), ALONE),
    "attention": (
        around(
            lambda m, x: m.body(m.mix(x[:, 0])),
            mix=lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True),
        ),
        ALONE,
    ),
    "checkpointed": (around(lambda m, x: checkpoint(m.body, x, use_reentrant=False)), COMPILED),
    "reentrant": (
        around(lambda m, x: checkpoint(m.body[2:], m.body[:2](x), use_reentrant=True)),
        ALONE,
    ),
    "counter": (around(warming_up, calls=int), ALONE),
    "clamped weights": (around(constrained), ALONE),
    "moving frozen weights": (
        around(with_teacher, teacher=lambda: nn.Parameter(torch.zeros(10), requires_grad=False)),
        ALONE,
    ),
    "branch": (around(lambda m, x: m.body(x if x.sum() > 0 else -x)), ALONE),
    "changes its input": (around(lambda m, x: m.body(x.mul_(2))), COMPILED),
    "view in training": (around(viewing, convolved), COMPILED),
    "scripted": (lambda: torch.jit.script(mlp()), ALONE),
    "log-probabilities": (lambda: mlp().append(nn.LogSoftmax(1)), COMPILED),
    "probabilities": (lambda: mlp().append(nn.Softmax(1)), COMPILED, torch.log),
    "sigmoids": (around(lambda m, x: functional.sigmoid(m.body(x))), COMPILED),
    "dict": (
        around(lambda m, x: {"x": x.flatten(1), "logits": m.body(x)}),
        COMPILED,
        lambda o: o["logits"],
    ),
    "named tuple": (around(lambda m, x: Output(-m.body(x), m.body(x))), COMPILED, last),
    "features first": (around(lambda m, x: (m.body[:2](x), m.body(x))), COMPILED, last),
    "logits first": (around(lambda m, x: (m.body(x), m.body[:2](x))), COMPILED, first),
    "auxiliary head": (around(helper_first, aux=lambda: nn.Linear(12, 10)), COMPILED, last),
}
