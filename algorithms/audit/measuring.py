"""Ask the clients how a model does on their records. Only scores come back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...domain.audits import Utility
from ...domain.keyed import keyed_int
from ..federation.federation import Federation
from ..federation.scope import Part
from ..federation.site import Site
from ..models.model import Model
from ..models.task import LearningTask, Records
from ..streams import keyed_draws
from .membership import Scores

Sums = tuple[int, Mapping[str, float]]


def measure_utility(federation: Federation, model: Model) -> Utility:
    task, server = model.task, federation.server
    shared = {"task": task, "weights": model.weights, "gallery": _gallery(federation, task)}
    replies = {
        name: list(federation.run(_summed_metrics, federation.clients(part), part=part, **shared).values())
        for name, part in (("forget", Part.FORGET), ("retain", Part.RETAINED), ("unseen", Part.FORGET_UNSEEN))
    }
    for name, part in (("test", Part.TEST), ("unseen", Part.FORGET_UNSEEN)):
        replies.setdefault(name, []).extend(
            [_summed_metrics(server, part=part, **shared)] if server.count(part) else []
        )
    means = {name: _means(sums) for name, sums in replies.items()}
    return Utility(task.utility_metric, metrics=means, **{name: means[name].get(task.utility_metric) for name in means})


def membership_scores(federation: Federation, model: Model, reference: Model | None = None) -> Scores:
    """Minus the loss, on the forgotten records and on held-out ones like them.

    A reference that saw neither takes out how hard each record is, which otherwise drowns the signal.
    """
    scores = _minus_losses(federation, model)
    return scores if reference is None else scores.minus(_minus_losses(federation, reference))


def calibration_half(subjects: Tensor, seed: int) -> Tensor:
    """Which records a method may calibrate on. The audit of such a method uses the other subjects only."""
    return keyed_draws(subjects, keyed_int(seed, "calibration")) % 2 == 0


def strata_of(site: Site, part: Part) -> Tensor:
    """Two for each client: the records that a class request picks, and the others."""
    return site.stream // 2 * 2 + torch.from_numpy(site.scope.by_class(site.keys)[site.mask(part)]).long()


def _minus_losses(federation: Federation, model: Model) -> Scores:
    shared = {"task": model.task, "weights": model.weights, "gallery": _gallery(federation, model.task)}
    return Scores.joined(list(federation.run(_site_scores, federation.holders(), **shared).values()))


def _site_scores(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> Scores:
    parts = []
    for part in (Part.FORGET, Part.NON_MEMBERS):
        if site.count(part):
            records = site.records(task, part)
            losses = task.assess(weights, records, gallery).losses.double()
            members = torch.full((len(records),), part is Part.FORGET)
            parts.append(Scores(-losses, members, strata_of(site, part), records.subjects))
    return Scores.joined(parts)


def _summed_metrics(site: Site, part: Part, task: LearningTask, weights: Tensor, gallery: Records | None) -> Sums:
    records = site.records(task, part)
    metrics = task.assess(weights, records, gallery).metrics
    return len(records), {name: values.double().sum().item() for name, values in metrics.items()}


def _means(replies: list[Sums]) -> dict[str, float]:
    records = sum(count for count, _ in replies)
    return {name: sum(sums[name] for _, sums in replies) / records for name in (replies[0][1] if replies else ())}


def _gallery(federation: Federation, task: LearningTask) -> Records | None:
    return federation.server.records(task, Part.TEST) if task.needs_gallery else None
