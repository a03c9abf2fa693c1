"""Networks as users write them, for images of any shape."""

import torch
from torch import nn
from torch.nn import functional as F


class Tutorial(nn.Module):
    """Its layers are declared in another order than they are called."""

    def __init__(self, shape, classes):
        super().__init__()
        self.last, self.hidden = nn.Linear(20, classes), nn.LazyLinear(20)
        self.second, self.first = nn.Conv2d(5, 6, 2), nn.Conv2d(shape[0], 5, 3, padding=1)
        self.pool = nn.MaxPool2d(2, 2)

    def forward(self, x):
        assert x.dim() == 4, "a batch of images"
        x = self.pool(F.relu(self.first(x)))
        x = torch.relu(F.max_pool2d(self.second(x), 2))
        return F.log_softmax(self.last(self.hidden(x.view(len(x), -1)).relu_()), dim=1)


def twin_of(model):
    pooled = model.first, model.pool, nn.ReLU(), model.second, model.pool, nn.ReLU()
    return nn.Sequential(*pooled, nn.Flatten(), model.hidden, nn.ReLU(), model.last)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.a, self.a_norm = (
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.b, self.b_norm = (
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.relu, self.shortcut = nn.ReLU(inplace=True), nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        out = self.b_norm(self.b(self.relu(self.a_norm(self.a(x)))))
        out += self.shortcut(x)
        return self.relu(out)


def residual(shape, classes):
    body = nn.Conv2d(shape[0], 5, 3), nn.ReLU(), Block(5, 5, 1), Block(5, 7, 2)
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, classes))


class Branches(nn.Module):
    """Levels with several readers, some of which would overwrite them."""

    def __init__(self, shape, classes):
        super().__init__()
        self.narrow, self.wide = nn.Conv2d(shape[0], 3, 1), nn.Conv2d(3, 2, 3, padding="same")
        self.head = nn.Linear(8 + shape[0], classes, bias=False)

    def forward(self, images):
        x = self.narrow((images - 0.5) / 2)
        thinned = F.dropout(x, 0.3, self.training)
        parts = [F.relu(x) + thinned, self.wide(x + x).tanh(), 2 * F.silu(x), images]
        return self.head(torch.cat(parts, 1).mean((2, 3))).softmax(-1)


class ChangesAView(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(shape[0], 2, 3), nn.LazyLinear(classes)

    def forward(self, x):
        x = self.convolution(x)
        flat, before = x.flatten(1), x.clone()
        F.leaky_relu(x, 0.2, inplace=True)
        return self.head(flat + before.reshape(x.size(0), -1))


class Gated(nn.Module):
    """With squeeze and excitation, and a swish that is written out."""

    def __init__(self, shape, classes):
        super().__init__()
        self.first = nn.Sequential(
            nn.PReLU(), nn.Conv2d(shape[0], 3, 3), nn.ZeroPad2d((1, 0, 2, 1))
        )
        self.slopes, self.head = nn.PReLU(3), nn.LazyLinear(classes)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 3, 1), nn.Hardsigmoid())

    def forward(self, x):
        x = self.slopes(self.first(x))
        x = self.gate(x) * x
        return self.head(torch.flatten(x * torch.sigmoid(x), 1))


def dropped(shape, classes):
    first = nn.Conv2d(shape[0], 4, 3), nn.Dropout2d(0.25), nn.MaxPool2d(2), nn.ReLU()
    hidden = nn.LazyLinear(18), nn.ReLU(), nn.Dropout(0.5), nn.Linear(18, 9), nn.Sigmoid()
    return nn.Sequential(*first, nn.Flatten(), *hidden, nn.Dropout(0.1), nn.Linear(9, classes))


def normed_dense(shape, classes):
    first = nn.Flatten(), nn.LazyLinear(17), nn.BatchNorm1d(17), nn.GELU()
    return nn.Sequential(*first, nn.Linear(17, 32), nn.LayerNorm(32), nn.Linear(32, classes))


TYPICAL = Tutorial, residual, Branches, ChangesAView, Gated, dropped, normed_dense
