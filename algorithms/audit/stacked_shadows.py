"""Train many shadow heads in one run of FedAvg. Each takes the steps, on the batches, that it would take alone."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...domain.keyed import keyed_int
from ...domain.params import Params
from ...domain.progress import progress
from ..core.model import Model
from ..core.state_store import StateStore
from ..core.streams import keyed_draws
from ..evaluation.metrics import AUDITED
from ..federation.fedavg import Round, Update, average, finite_updates, sample_clients
from ..federation.federation import Federation
from ..federation.local_sgd import LocalTrainingConfig
from ..federation.scope import Part, Scope
from ..federation.site import Site
from ..models.classify.stacked import Stack, is_stackable, stack_key
from ..models.classify.task import Classify
from ..unlearning.method import Erasure
from .redrawn_federation import Draw, redrawn

_ROUND_BYTES = 2**28
"""The most that one round's updates may take, which limits the heads of a stack."""


@dataclass(frozen=True)
class _Member:
    draw: Draw
    federation: Federation
    task: Classify
    state_store: StateStore


def trains_together(params: Params) -> bool:
    return is_stackable(params) and not params.certification.enabled


def train_together(erasure: Erasure, draws: Sequence[Draw], state_stores: Sequence[StateStore]) -> list[Model]:
    """What `train` returns and stores for each draw, up to rounding. No draw may change labels."""
    groups: dict[Hashable, list[_Member]] = {}
    for draw, state_store in zip(draws, state_stores, strict=True):
        federation = redrawn(erasure.federation, draw).within(Scope(absent=draw.scope.absent))
        task = Classify.fit(erasure.params, federation)
        groups.setdefault(stack_key(task), []).append(_Member(draw, federation, task, state_store))
    models: dict[StateStore, Model] = {}
    for group in groups.values():
        size = max(1, _ROUND_BYTES // (4 * group[0].task.layout.size * len(erasure.federation.counts)))
        for start in range(0, len(group), size):
            members = group[start : start + size]
            for member, model in zip(members, _fedavg(erasure, members), strict=True):
                for hook in erasure.hooks:
                    hook.after_training(member.state_store, member.federation.metered(), model)
                models[member.state_store] = model
    return [models[state_store] for state_store in state_stores]


def _fedavg(erasure: Erasure, members: Sequence[_Member]) -> list[Model]:
    params, stack = erasure.params, Stack.of([member.task for member in members])
    schedule, places = LocalTrainingConfig.of(params, stack.common), [stack.places(member.task) for member in members]
    shared = {"stack": stack, "draws": tuple(member.draw for member in members), "schedule": schedule}
    models = [Model(member.task, member.task.initial_weights(params.seed)) for member in members]
    for index in range(params.federation.rounds):
        progress.debug("Round %d of %d", index + 1, params.federation.rounds)
        weights = torch.zeros(len(members), stack.common.layout.size)
        for row, place, model in zip(weights, places, models, strict=True):
            row[place] = model.weights
        turns = [set(sample_clients(member.federation, schedule, index)) for member in members]
        changes = erasure.federation.run(_local_changes, set().union(*turns), weights=weights, index=index, **shared)
        for head, (member, model) in enumerate(zip(members, models, strict=True)):
            counts = member.federation.counts
            updates = {
                name: Update(change[head].index_select(0, places[head]), counts[name][Part.RETAINED])
                for name, change in changes.items()
                if name in turns[head]
            }
            end = model.weights + average(updates.values())
            if not end.isfinite().all():
                finite_updates(updates, index, schedule.learning_rate)
            for hook in erasure.hooks:
                hook.on_round(member.state_store, Round(index, model.weights, updates, end))
            models[head] = replace(model, weights=end, rounds=index + 1)
    return models


def _local_changes(
    site: Site, stack: Stack, draws: tuple[Draw, ...], weights: Tensor, schedule: LocalTrainingConfig, index: int
) -> Tensor:
    parts = [part for part in (Part.RETAINED, *AUDITED) if site.count(part)]
    included = site.remembered(("included", draws), lambda: _included(site, draws, parts))
    held = [site.records(stack.common, part) for part in parts]
    features, labels = (torch.cat([records[name] for records in held]) for name in ("features", "label"))
    streams = torch.cat([records.streams for records in held])
    tensors = stack.unflatten(weights)
    for epoch in range(schedule.local_epochs):
        order = keyed_draws(streams, keyed_int(schedule.seed, "epoch", index, epoch)).argsort()
        for span, fractions in _aligned_batches(included[:, order], schedule.batch_size):
            stack.step(tensors, features[order[span]], labels[order[span]], fractions, schedule.learning_rate)
    return torch.cat([tensor.flatten(1) for tensor in tensors], dim=1) - weights


def _included(site: Site, draws: Sequence[Draw], parts: Sequence[Part]) -> Tensor:
    """(draws, records): which of the parts' records each draw trains on."""
    masks = np.stack([Scope(absent=draw.scope.absent).mask(draw.rekeyed(site.keys), Part.RETAINED) for draw in draws])
    return torch.from_numpy(np.concatenate([masks[:, site.mask(part)] for part in parts], axis=1))


def _aligned_batches(included: Tensor, batch_size: int) -> Iterator[tuple[slice, Tensor]]:
    """For each step, a stretch of the shuffled records, and their fractions (heads, stretch) in each head's batch.

    A head's batches are those that `batches` cuts from its own records. One with fewer of them sits out some steps,
    evenly spaced, which keeps the heads near one another and the stretches short.
    """
    counts, ranks = included.sum(dim=1, keepdim=True), included.cumsum(dim=1) - 1
    steps = (-(-counts // batch_size)).clamp(min=1)
    short, longer = counts // steps, counts % steps
    # The first `longer` batches hold one record more.
    batch = torch.maximum(ranks // (short + 1), (ranks - longer) // short.clamp(min=1))
    fractions = included / (short + (batch < longer)).clamp(min=1)
    most = int(steps.max())
    step = (2 * batch + 1) * most // (2 * steps)
    # Along a head's row the steps never fall, so each has a first and a last place.
    wanted = torch.arange(most + 1).expand(len(step), -1).contiguous()
    bounds = torch.searchsorted(step, wanted)
    is_taken = bounds[:, 1:] > bounds[:, :-1]
    starts = bounds[:, :-1].masked_fill(~is_taken, included.shape[1]).amin(dim=0)
    stops = bounds[:, 1:].masked_fill(~is_taken, 0).amax(dim=0)
    for number, span in enumerate(map(slice, starts.tolist(), stops.tolist())):
        yield span, fractions[:, span] * (step[:, span] == number)
