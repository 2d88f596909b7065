"""To suppress speakers, the steps can be confined to adapters that react to those voices alone."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import torch
from torch import Tensor

from ....domain.requests import RequestKind
from ...core.model import Model
from ...federation.scope import Part
from ...federation.site import Site
from ...models.transcription.task import Transcribe
from ...models.transcription.voices import AimedTranscribe, Moments, detector, moments, most_alike, unused_ranks
from ..method import Erasure
from .retained_set import RetainedSet

_RETAINED_CLIPS = 32
"""Retained clips for each speaker. One that no detector reacts to is in no danger, and would waste a batch's place."""


@dataclass(frozen=True)
class Aim:
    task: AimedTranscribe
    model: Model
    """The old model, under that task."""
    retained: RetainedSet


def aim_of(erasure: Erasure, retained: RetainedSet) -> Aim | None:
    """The aimed model. None unless the requests name speakers, and the adapters have an unused rank for each."""
    federation, model, task = erasure.federation, erasure.model, erasure.model.task
    if not isinstance(task, Transcribe) or erasure.kinds != {RequestKind.SUBJECT}:
        return None
    scope, weights = federation.scope, model.weights
    each = (federation.within(replace(scope, forget=frozenset({selector}))) for selector in sorted(scope.forget))
    speakers = [replace(speaker, traffic=federation.traffic) for speaker in each if speaker.forget_clients()]
    if model.lock or not task.speech.train_a or len(speakers) > len(unused_ranks(task, weights)):
        return None

    others = reduce(add, retained.gather(moments, task, weights=weights))
    replies = (
        speaker.run(_forgotten_moments, speaker.forget_clients(), task=task, weights=weights) for speaker in speakers
    )
    detectors = torch.stack([detector(reduce(add, reply.values()), others) for reply in replies])
    aimed, count = AimedTranscribe(task, weights, detectors), _RETAINED_CLIPS * len(speakers)
    alike = retained.narrowed(most_alike, task, weights=weights, detectors=detectors, count=count)
    return Aim(aimed, replace(model, task=aimed, weights=aimed.initial_weights(0)), alike)


def _forgotten_moments(site: Site, task: Transcribe, weights: Tensor) -> Moments:
    return moments(site.records(task, Part.FORGET), task, weights)
