"""The clients' work, written plainly for Flower. It shares no code with Rescind."""

from functools import cache
from math import ceil

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

APPS = {"shrink": ClientApp(), "lora": ClientApp()}


@APPS["shrink"].train()
def shrink(message: Message, context: Context) -> Message:
    config, weights = message.content["config"], message.content["arrays"]["weights"].numpy()
    records = int(_data(config["data"])["records"][context.node_config["partition-id"]])
    return _reply(message, weights * (1 - config["learning_rate"] * records), records)


@APPS["lora"].train()
def lora(message: Message, context: Context) -> Message:
    config, client = message.content["config"], context.node_config["partition-id"]
    data = _data(config["data"])
    images, texts, image_a, text_a = (data[name] for name in (f"image.{client}", f"text.{client}", "image.a", "text.a"))
    weights = torch.from_numpy(message.content["arrays"]["weights"].numpy())
    image_b, text_b = (torch.nn.Parameter(factor) for factor in weights.view(2, -1, len(image_a)))
    optimiser = torch.optim.SGD([image_b, text_b], lr=config["learning_rate"])
    for _ in range(config["local_epochs"]):
        for batch in torch.randperm(len(images)).tensor_split(ceil(len(images) / config["batch_size"])):
            cosines = _embed(images[batch], image_a, image_b) @ _embed(texts[batch], text_a, text_b).T
            logits, partners = config["logit_scale"] * cosines, torch.arange(len(batch))
            optimiser.zero_grad()
            ((cross_entropy(logits, partners) + cross_entropy(logits.T, partners)) / 2).backward()
            optimiser.step()
    return _reply(message, torch.cat([image_b, text_b]).detach().flatten().numpy(), len(images))


def _embed(frozen: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return normalize(frozen + frozen @ a.T @ b.T)


@cache
def _data(path: str) -> dict[str, Tensor]:
    """Read once by each worker."""
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


def _reply(message: Message, weights: np.ndarray, records: int) -> Message:
    content = {"arrays": ArrayRecord({"weights": Array(weights)}), "metrics": MetricRecord({"num-examples": records})}
    return Message(RecordDict(content), reply_to=message)
