"""Where each retained class lies in a classifier's embedding space. DUCK and SCAR pull forgotten records there."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.task_kinds import Trait, tasks_with
from ...core.task import LearningTask, Records
from ..stepwise.loop import UnlearningLoop
from ..stepwise.method import Config, Stepwise

_CHUNK = 256


@dataclass(frozen=True)
class ClassStatistics:
    """The embeddings' moments, for the classes that have enough retained records."""

    places: Tensor
    means: Tensor
    covariances: Tensor | None


class MovesEmbeddings(Stepwise[Config]):
    tasks = tasks_with(Trait.HEAD, Trait.CLASSES)

    def errors(self, params: Params) -> list[str]:
        model = params.model
        has_layers = model.tunes_backbone or model.head == "cnn" or (model.head == "mlp" and model.hidden)
        if has_layers and not model.linearise:
            return []
        return [
            "it moves the embedding that the output layer reads, and this model trains no layer before that one. "
            "Set model.head=mlp, or model.fine_tune."
        ]


def class_statistics(
    loop: UnlearningLoop, transform: Callable[[Tensor], Tensor], *, covariances: bool
) -> ClassStatistics:
    """The statistics under the old model, pooled over the forget clients, since one may lack most classes."""
    model, retained = loop.erasure.model, loop.retained
    assert retained is not None
    replies = retained.gather(_sums, model.task, weights=model.weights, transform=transform, second=covariances)
    totals: dict[int, list[Tensor]] = {}
    for reply in replies:
        for place, sums in reply.items():
            totals[place] = list(map(torch.add, totals[place], sums)) if place in totals else sums
    removed, least = retained.removed_classes, 2 if covariances else 1
    kept = [place for place, name in enumerate(model.task.classes) if name is not None and place not in removed]
    places = [place for place in kept if place in totals and totals[place][0] >= least]
    if len(places) < (1 if removed and len(loop.erasure.kinds) == 1 else 2):
        raise InputError(
            f"The retained set has {least} or more records of only {len(places)} of the classes, so some forgotten "
            "records have no other class to be moved to. Raise retain.max_records, or set retain.proxy."
        )
    if missing := len(kept) - len(places):
        loop.warnings.append(f"{missing} of the classes have too few retained records, so no record was moved to them.")
    counts, sums, *products = map(torch.stack, zip(*(totals[place] for place in places), strict=True))
    means = sums / counts[:, None]
    spreads = (products[0] - sums[:, :, None] * means[:, None]) / (counts[:, None, None] - 1) if covariances else None
    return ClassStatistics(torch.tensor(places), means.to(model.weights.dtype), spreads)


def nearest_other(distances: Tensor, places: Tensor, labels: Tensor) -> Tensor:
    """For each record, the column of the nearest class that is not its own, as (records, 1)."""
    return distances.masked_fill(labels[:, None] == places, torch.inf).argmin(dim=1, keepdim=True)


@torch.no_grad()
def _sums(
    records: Records, task: LearningTask, weights: Tensor, transform: Callable[[Tensor], Tensor], second: bool
) -> dict[int, list[Tensor]]:
    """For each class: the count, the sum and, if asked, the sum of outer products."""
    chunks = torch.arange(len(records)).split(_CHUNK)
    vectors = transform(torch.cat([task.embedded(weights, records.take(chunk))[0] for chunk in chunks])).double()
    groups = {place: vectors[records["label"] == place] for place in records["label"].unique().tolist()}
    return {
        place: [torch.tensor(len(group)), group.sum(dim=0), *([group.T @ group] if second else [])]
        for place, group in groups.items()
    }
