"""Small hand-built models behind the task seam, each using its weights in a different way."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from rescind.algorithms.core.layout import Layout
from rescind.algorithms.core.task import Records

COUNT = 4


@dataclass
class Network:
    forward: object
    shapes: dict
    input_shape: tuple
    couples_records = False

    def __post_init__(self):
        self.layout, self.digest = Layout(self.shapes), self.forward.__name__

    def losses(self, weights, batch, seed=0):
        return self.forward(self.layout.unflatten(weights), batch["input"]).flatten(1).sin().sum(dim=1)

    separate_losses = losses

    def example(self, count=COUNT, dtype=torch.float64, device="cpu"):
        generator = torch.Generator().manual_seed(count)
        weights, inputs = (
            torch.randn(shape, generator=generator, dtype=dtype).to(device)
            for shape in (self.layout.size, (count, *self.input_shape))
        )
        return weights / 3, Records({"input": inputs}, torch.arange(count), torch.arange(count))


def tokens(w, x):
    hidden = F.linear(F.layer_norm(x, (3,), w["scale"], w["shift"]), w["first"], w["bias"])
    return F.linear(hidden.relu_(), weight=w["second"])


def tied(w, x):
    return F.linear(F.linear(x, w["square"]).tanh(), w["square"].T)


def products(w, x):
    return torch.matmul(torch.addmm(x, x @ w["a"].T, w["b"].T), w["a"].T)


def merged_tokens(w, x):
    return F.linear(x.flatten(0, 1), w["square"]).view(x.shape)


def cast(w, x):
    return F.linear(x.float(), w["square"].to(torch.float32)).to(x.dtype)


def block(w, x):
    mean, variance = x.new_full((6,), 0.3), x.new_full((6,), 2.0)
    hidden = F.conv2d(x, w["kernel"], w["bias"], 2, 1)
    hidden = F.batch_norm(hidden, mean, variance, w["scale"], w["shift"]).relu_()
    hidden = hidden + F.conv2d(hidden, w["grouped"], padding=(2, 0), dilation=(2, 1), groups=3)
    return F.group_norm(hidden, 2, w["scale"], w["bias"])


def frames(w, x):
    return F.conv2d(x.flatten(0, 1), w["kernel"], stride=(1, 2)).unflatten(0, x.shape[:2])


def narrowing(w, x):
    hidden = F.conv2d(x, w["a"], None, (2, 1), (2, 1), (1, 2))
    return F.conv2d(hidden, w["b"])


def one_row(w, x):
    return F.linear(x, w["square"][1:2])


def merged_lora(w, x):
    return F.linear(x, torch.eye(3).to(x) + w["b"] @ w["a"])


def also_used_elsewhere(w, x):
    return F.linear(x, w["square"]) * w["square"][0]


def tokens_first(w, x):
    return F.linear(x.transpose(0, 1), w["square"]).transpose(0, 1)


def reordered(w, x):
    return F.linear(x.flip(0), w["square"]).flip(0)


def shared_query(w, x):
    return x * F.linear(x.new_ones(COUNT, 3), w["square"])


def named_padding(w, x):
    return F.conv2d(x, w["kernel"], padding="same")


_SQUARE, _LORA = {"square": (3, 3)}, {"a": (2, 3), "b": (3, 2)}
_BLOCK = {"kernel": (6, 2, 3, 3), "bias": (6,), "scale": (6,), "shift": (6,), "grouped": (6, 2, 3, 1)}
BATCHED = [
    Network(tokens, {"scale": (3,), "shift": (3,), "first": (6, 3), "bias": (6,), "second": (2, 6)}, (5, 3)),
    Network(tied, _SQUARE, (3,)),
    Network(products, {**_LORA, "unused": (2,)}, (3,)),
    Network(merged_tokens, _SQUARE, (5, 3)),
    Network(cast, _SQUARE, (3,)),
    Network(block, _BLOCK, (2, 7, 6)),
    Network(narrowing, {"a": (2, 16, 3, 2), "b": (5, 2, 1, 1)}, (16, 6, 5)),
    Network(frames, {"kernel": (3, 2, 2, 3)}, (2, 2, 4, 7)),
]
# Where there are as many tokens as records, shapes cannot tell them apart.
NOT_BATCHED = [
    Network(merged_lora, _LORA, (3,)),
    Network(also_used_elsewhere, _SQUARE, (3,)),
    Network(tokens_first, _SQUARE, (COUNT, 3)),
    Network(one_row, _SQUARE, (3,)),
    Network(reordered, _SQUARE, (3,)),
    Network(shared_query, _SQUARE, (COUNT, 3)),
    Network(named_padding, {"kernel": (3, 2, 3, 3)}, (2, 4, 4)),
]
