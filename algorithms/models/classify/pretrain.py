"""Pretraining on the server's public records, for a network that is then linearised."""

from itertools import chain, count, islice
from math import prod, sqrt

import torch
from torch import Tensor

from ....domain.keyed import keyed_int
from ....domain.params.model import ModelParams
from ....domain.progress import progress
from ...core.layout import Layout
from ...core.task import Records
from ...federation.local_sgd import LocalTrainingConfig, batches
from .heads import Head, squared_error
from .linearised import Pretrained, gram_product

_ADAM_STEP = 3e-3
_BATCH = 32
_POWER_ITERATIONS = 20
_CURVATURE_RECORDS = 512


def pretrain(network: Head, records: Records, settings: ModelParams, seed: int) -> Pretrained:
    """Adam on the loss and ridge that the clients will use, so that their training starts near its optimum."""
    progress.info("Pretraining on %d public records", len(records))
    layout, steps = Layout(network.shapes), settings.pretrain_steps
    generator = torch.Generator().manual_seed(keyed_int(seed, "pretraining"))
    weights = layout.flatten({name: _small(shape, generator) for name, shape in layout.shapes.items()})
    optimiser = torch.optim.Adam([weights.requires_grad_()], weight_decay=settings.ridge)
    schedule = LocalTrainingConfig(keyed_int(seed, "pretraining"), _ADAM_STEP, batch_size=_BATCH)
    epochs = chain.from_iterable(batches(records, schedule, epoch) for epoch in count())
    with torch.enable_grad():
        for step, (batch, _) in enumerate(islice(epochs, steps)):
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * (1 - step / steps)
            optimiser.zero_grad()
            outputs = network.outputs(layout.unflatten(weights), batch["features"].to(weights.dtype))
            squared_error(outputs, batch["label"]).mean().backward()
            optimiser.step()
    weights = weights.detach().float()
    sample = records["features"][torch.randperm(len(records), generator=generator)[:_CURVATURE_RECORDS]]
    # Half the largest stable step of full batches, which leaves room for small ones and for clients that differ.
    return Pretrained(weights, 1 / (_largest_curvature(network, weights, sample, generator) + settings.ridge))


def _small(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Large first outputs would silence most ReLUs, and large weights are what the ridge then has to undo."""
    spread = 1 / sqrt(3 * prod(shape[1:])) if shape[1:] else 0
    return torch.randn(shape, generator=generator, dtype=torch.float64) * spread


def _largest_curvature(network: Head, weights: Tensor, features: Tensor, generator: torch.Generator) -> float:
    product = gram_product(network, weights.double(), features.double())
    vector = torch.randn(len(weights), generator=generator, dtype=torch.float64)
    for _ in range(_POWER_ITERATIONS):
        vector = product(vector / vector.norm())
    return vector.norm().item()
