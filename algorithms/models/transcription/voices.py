"""Adapters that react to some speakers alone: rows of A that tell their voices from the others, by least squares."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from ...core.layout import Layout
from ...core.task import Records
from ..adapters.lora import A, B
from .task import Transcribe

_SPEAKER_WEIGHT = 0.3
"""The weight of the speaker's clips together, where the others together weigh 1."""
_CLIP_WEIGHT = 3.0
"""The weight of the error in a clip's mean against its tokens': a steady error harms more than a flickering one."""
_RIDGE = 0.01
"""The ridge, as a fraction of the inputs' mean square."""


@dataclass(frozen=True)
class Moments:
    """Sums over clips, of what each adapter is given. Every clip weighs the same."""

    clips: int
    means: Tensor
    """(adapters, width)."""
    token_squares: Tensor
    """(adapters, width, width)."""
    clip_squares: Tensor

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def squares(self) -> Tensor:
        return (self.token_squares + _CLIP_WEIGHT * self.clip_squares).double() / self.clips


def moments(records: Records, task: Transcribe, weights: Tensor) -> Moments:
    """The moments of the records, of which there must be at least one."""

    def of_clip(inputs: Tensor) -> Moments:
        mean = inputs.mean(dim=1)
        return Moments(1, mean, inputs.mT @ inputs / inputs.shape[1], mean[:, :, None] * mean[:, None])

    return reduce(add, map(of_clip, task.adapter_inputs(weights, records)))


def detector(speaker: Moments, others: Moments) -> Tensor:
    """For each adapter, a row that gives 1 for the speaker on average, and as near 0 as it can for the others."""
    mean, width = speaker.means.double() / speaker.clips, speaker.means.shape[1]
    scales = others.token_squares.diagonal(dim1=1, dim2=2).mean(dim=1) / others.clips
    ridge = _RIDGE * scales[:, None, None] * torch.eye(width)
    rows = torch.linalg.solve(others.squares + _SPEAKER_WEIGHT * speaker.squares + ridge, mean)
    return (rows / (rows * mean).sum(dim=1, keepdim=True)).float()


def most_alike(records: Records, task: Transcribe, weights: Tensor, detectors: Tensor, count: int) -> Tensor:
    """The places of the clips that any of the detectors (speakers, adapters, width) reacts to most, either way."""
    means = torch.stack([inputs.mean(dim=1) for inputs in task.adapter_inputs(weights, records)])
    reactions = torch.einsum("caw,saw->cs", means, detectors).abs().amax(dim=1)
    return reactions.argsort(descending=True, stable=True)[:count]


def unused_ranks(task: Transcribe, weights: Tensor) -> Tensor:
    """Where B's column is 0 in every adapter, A's row can be replaced without changing the model."""
    in_use = torch.cat([factor for name, factor in task.factors(weights).items() if name.endswith(B)]).any(dim=0)
    return (~in_use).nonzero()[:, 0]


class AimedTranscribe(Transcribe):
    """A model as it is, plus the detectors as fixed rows of A. Its weights are their columns of B, which start at 0.

    It lives only while a method runs, and keeps the task's digest, so that the clients need not encode again.
    """

    def __init__(self, task: Transcribe, weights: Tensor, detectors: Tensor) -> None:
        super().__init__(task.backbone, task.weights_digest, task.speech, task.seed, task.shapes)
        self._task, self._weights = task, weights
        names = [name for name in task.shapes if name.endswith(A)]
        self._rows = dict(zip(names, detectors.unbind(dim=1), strict=True))
        self.layout = Layout(
            {name: (shape[0], len(detectors)) for name, shape in task.shapes.items() if name.endswith(B)}
        )

    def initial_weights(self, seed: int) -> Tensor:
        return torch.zeros(self.layout.size)

    def factors(self, weights: Tensor) -> dict[str, Tensor]:
        return self._rows | self.layout.unflatten(weights)

    def folded(self, weights: Tensor) -> Tensor:
        """The same model as weights of the original task, in ranks that it did not use."""
        if not weights.any():
            return self._weights
        factors, unused = self._task.factors(self._weights.clone()), unused_ranks(self._task, self._weights)
        for name, factor in self.factors(weights).items():
            axis = 0 if name.endswith(A) else 1
            factors[name].index_copy_(axis, unused[: factor.shape[axis]], factor)
        return self._task.layout.flatten(factors)

    def _adapted(self, weights: Tensor) -> AbstractContextManager[Any]:
        return self._whisper().adapted(self.factors(weights), merged=self._task.factors(self._weights))
