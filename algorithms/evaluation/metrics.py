"""Ask the clients how a model does on their records. Only sums and scores come back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...domain.audits import ConstantPredictor, Suppressed, Utility
from ...domain.keyed import keyed_int
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.streams import keyed_draws
from ..core.task import Assessment, LearningTask, Records, Scored
from ..federation.federation import Federation
from ..federation.operations import Asked, operation
from ..federation.scope import Part
from ..federation.site import Site
from .membership import Scores

AUDITED = (Part.FORGET, Part.NON_MEMBERS)
"""The order of a forget client's records in every list of scores."""

_AT_CLIENTS = {"forget": Part.FORGET, "retain": Part.RETAINED, "unseen": Part.FORGET_UNSEEN, "test": Part.TEST}
_REQUESTED = {"forget": Part.FORGET, "unseen": Part.FORGET_UNSEEN}
_AT_SERVER = {"test": Part.TEST, "unseen": Part.FORGET_UNSEEN}

T = TypeVar("T")
Sums = tuple[int, Mapping[str, float]]
Assessor = Callable[[Part], Assessment]


@dataclass(frozen=True)
class Signals:
    """What attacks read of one model, for each forgotten and held-out record. It names no record."""

    losses: Tensor
    cosines: Tensor | None = None
    margins: Tensor | None = None
    ranks: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["Signals | Assessment"]) -> "Signals":
        def join(name: str) -> Tensor | None:
            given = [values for part in parts if (values := getattr(part, name)) is not None]
            return torch.cat(given).double() if given else None

        losses = torch.cat([torch.empty(0), *(part.losses for part in parts)]).double()
        return cls(losses, join("cosines"), join("margins"), join("ranks"))

    def has_length(self, count: int) -> bool:
        return all(values.shape == (count,) for values in vars(self).values() if values is not None)

    def take(self, which: Tensor) -> "Signals":
        others = (self.cosines, self.margins, self.ranks)
        return Signals(self.losses[which], *(None if values is None else values[which] for values in others))


@dataclass(frozen=True)
class Reading:
    """All that an audit needs of one model, from one assessment of each record."""

    utility: Utility
    signals: Signals
    test_losses: Tensor
    removed_class_recall: float | None


@dataclass(frozen=True)
class _Reply:
    sums: Mapping[str, Sums]
    of_removed_class: Sequence[Sums]
    signals: Signals
    scored: Mapping[str, float] = field(default_factory=dict)
    """The metrics of a site's own test records that are no mean over records."""


def read(federation: Federation, model: Model, *, with_signals: bool = True) -> Reading:
    task, server, gallery = model.task, federation.server, gallery_of(federation, model.task)
    asked = [name for name, counts in federation.counts.items() if any(map(counts.get, _AT_CLIENTS.values()))]
    shared = {"task": task, "weights": model.weights, "gallery": gallery}
    gives_scores = with_signals and not federation.pool.refusal(OperationKind.SCORES, federation.forget_clients())
    scoring = federation.forget_clients() if gives_scores else []
    at_clients = federation.run(_sums_and_signals, scoring, **shared)
    at_clients |= federation.run(_metric_sums, [name for name in asked if name not in at_clients], **shared)
    at_server = _assessor(task.assess, server, task, model.weights, gallery)
    replies = [*(at_clients[name] for name in asked), _sums_of(server, at_server, _AT_SERVER)]
    means = {
        name: _means([reply.sums[name] for reply in replies if name in reply.sums]) for name in _AT_CLIENTS | _AT_SERVER
    }
    headline = {name: metrics.get(task.utility_metric) for name, metrics in means.items()}
    of_class = _means([sums for reply in replies for sums in reply.of_removed_class])
    scored = task.score(model.weights, server.records(task, Part.TEST)) if server.count(Part.TEST) else Scored({})
    means["test"] |= scored.metrics or _pooled_scores(replies)
    return Reading(
        Utility(task.utility_metric, metrics=means, calibration=tuple(scored.calibration), **headline),
        Signals.joined([reply.signals for reply in replies]),
        Signals.joined([at_server(Part.TEST)] if server.count(Part.TEST) else []).losses,
        of_class.get(task.utility_metric) if task.classes else None,
    )


def measure_utility(federation: Federation, model: Model) -> Utility:
    return read(federation, model, with_signals=False).utility


def constant_predictor(federation: Federation, old: Model, model: Model) -> ConstantPredictor | None:
    """None if there are no test records, or the task does not know its best constant."""
    shared = {"tasks": (model.task, old.task), "weights": (model.weights, old.weights)}
    if not (found := [one for one in _on_test_records(federation, _constant_predictor, **shared) if one]):
        return None
    # Each site has its own best constant, which sets a higher bar than one for all. The largest site's test decides.
    records = sum(one.records for one in found)
    utility = found[0].utility if len(found) == 1 else sum(one.utility * one.records for one in found) / records
    return replace(max(found, key=lambda one: one.records), utility=utility, records=records)


def utility_on_test(federation: Federation, model: Model) -> float:
    shared = {"task": model.task, "weights": model.weights}
    return _means(_on_test_records(federation, _test_sums, **shared))[model.task.utility_metric]


def _on_test_records(federation: Federation, work: Callable[..., T], **shared: Any) -> list[T]:
    at_server = [work(federation.server, **shared)] if federation.server.count(Part.TEST) else []
    return [*at_server, *federation.metered().run(work, federation.clients(Part.TEST), **shared).values()]


@operation(OperationKind.COUNTS)
def _constant_predictor(
    site: Site, tasks: tuple[LearningTask, LearningTask], weights: tuple[Tensor, Tensor]
) -> ConstantPredictor | None:
    """Of the new model and the old one."""
    if (utility := tasks[0].constant_utility(site.records(tasks[0], Part.TEST))) is None:
        return None
    new, old = (
        task.outranks_constant(at, site.records(task, Part.TEST)) for task, at in zip(tasks, weights, strict=True)
    )
    return ConstantPredictor(utility, site.count(Part.TEST), new, old)


@operation(OperationKind.COUNTS)
def _test_sums(site: Site, task: LearningTask, weights: Tensor) -> Sums:
    return _sums(_assessor(task.assess, site, task, weights, None)(Part.TEST), torch.ones(site.count(Part.TEST)).bool())


def suppressed_by_request(federation: Federation, model: Model) -> tuple[Suppressed, ...]:
    task, scope, found = model.task, federation.scope, []
    shared = {"task": task, "weights": model.weights, "gallery": gallery_of(federation, task)}
    for selector in sorted(scope.forget):
        request = federation.within(replace(scope, forget=frozenset({selector})))
        asked = {*request.forget_clients(), *request.clients(Part.FORGET_UNSEEN)}
        replies = [*request.run(_requested_sums, asked, **shared).values(), _requested_sums(request.server, **shared)]
        means = [_means([reply[name] for reply in replies if name in reply]) for name in _REQUESTED]
        found.append(Suppressed(*(metrics.get(task.utility_metric) for metrics in means)))
    return tuple(found)


def signals_of(federation: Federation, model: Model) -> Signals:
    """A model's signals alone. Only the forget clients work, and speech is not decoded."""
    shared = {"task": model.task, "weights": model.weights, "gallery": gallery_of(federation, model.task)}
    return Signals.joined(list(federation.run(_client_signals, federation.forget_clients(), **shared).values()))


def losses_on_test(federation: Federation, model: Model) -> Tensor:
    task, server = model.task, federation.server
    assess = _assessor(task.assess_losses, server, task, model.weights, gallery_of(federation, task))
    return Signals.joined([assess(Part.TEST)] if server.count(Part.TEST) else []).losses


def membership_scores(federation: Federation, model: Model, reference: Model | None = None) -> Scores:
    """Minus the loss, on the forgotten records and on held-out ones like them.

    A reference that saw neither takes out how hard each record is, which otherwise drowns the signal.
    """
    blank = Scores.joined(list(federation.run(blank_scores, federation.forget_clients(), task=model.task).values()))
    baseline = 0 if reference is None else signals_of(federation, reference).losses
    return replace(blank, values=baseline - signals_of(federation, model).losses)


@operation(OperationKind.SCORES, lambda scores, asked: scores.has_length(audited_count(asked)))
def blank_scores(site: Site, task: LearningTask) -> Scores:
    """Scores of zero for a forget client's audited records."""
    return Scores.joined(
        [
            Scores(
                torch.zeros(site.count(part)),
                torch.full((site.count(part),), part is Part.FORGET),
                strata_of(site, part),
                site.records(task, part).subjects,
            )
            for part in AUDITED
            if site.count(part)
        ]
    )


def calibration_half(subjects: Tensor, seed: int) -> Tensor:
    """Which records a method may calibrate on. The audit of such a method uses the other subjects only."""
    return keyed_draws(subjects, keyed_int(seed, "calibration")) % 2 == 0


def strata_of(site: Site, part: Part) -> Tensor:
    """Each record's stratum. A client has two: the records that a class request picks, and the others."""
    return site.stream // 2 * 2 + _of_removed_class(site, part).long()


def gallery_of(federation: Federation, task: LearningTask) -> Records | None:
    """None too where the sites keep their own test records, and rank against those."""
    is_sent = task.needs_gallery and not federation.count(Part.TEST)
    return federation.server.records(task, Part.TEST) if is_sent else None


def audited_count(asked: Asked) -> int:
    return sum(asked.counts[part] for part in AUDITED)


def _reply_fits(reply: _Reply, asked: Asked, signals: int = 0) -> bool:
    counts = {name: asked.counts[part] for name, part in _AT_CLIENTS.items() if asked.counts[part]}
    has_metric = all(asked.task.utility_metric in sums for _, sums in reply.sums.values())
    return has_metric and reply.signals.has_length(signals) and counts == {n: c for n, (c, _) in reply.sums.items()}


@operation(OperationKind.COUNTS, _reply_fits)
def _metric_sums(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> _Reply:
    return _measured(site, _assessor(task.assess, site, task, weights, gallery), task, weights)


@operation(OperationKind.SCORES, lambda reply, asked: _reply_fits(reply, asked, audited_count(asked)))
def _sums_and_signals(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> _Reply:
    assess = _assessor(task.assess, site, task, weights, gallery)
    return replace(_measured(site, assess, task, weights), signals=_signals(site, assess, task, weights, gallery))


def _measured(site: Site, assess: Assessor, task: LearningTask, weights: Tensor) -> _Reply:
    scored = task.score(weights, site.records(task, Part.TEST)).metrics if site.count(Part.TEST) else {}
    return replace(_sums_of(site, assess, _AT_CLIENTS), scored=scored)


def _pooled_scores(replies: Sequence[_Reply]) -> dict[str, float]:
    """Means of the sites' own figures, weighted by test records. A pooled AUROC would need each record's score."""
    pooled = {}
    for name in dict.fromkeys(name for reply in replies for name in reply.scored):
        values, counts = np.array([(one.scored[name], one.sums["test"][0]) for one in replies if name in one.scored]).T
        power = 2 if name == "rmse" else 1
        pooled[name] = float(np.average(values**power, weights=counts) ** (1 / power))
    return pooled


@operation(OperationKind.COUNTS)
def _requested_sums(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> Mapping[str, Sums]:
    return _sums_of(site, _assessor(task.assess, site, task, weights, gallery), _REQUESTED).sums


@operation(OperationKind.SCORES, lambda signals, asked: signals.has_length(audited_count(asked)))
def _client_signals(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> Signals:
    return _signals(site, _assessor(task.assess_losses, site, task, weights, gallery), task, weights, gallery)


def _assessor(
    assess: Callable[..., Assessment], site: Site, task: LearningTask, weights: Tensor, gallery: Records | None
) -> Assessor:
    def of(part: Part) -> Assessment:
        found = [assess(weights, records, site.gallery(task, gallery)) for records in site.in_turn(task, part)]
        metrics = {name: torch.cat([chunk.metrics[name] for chunk in found]) for name in found[0].metrics}
        return Assessment(metrics=metrics, **vars(Signals.joined(found)))

    return cache(of)


def _signals(site: Site, assess: Assessor, task: LearningTask, weights: Tensor, gallery: Records | None) -> Signals:
    """Held-out records that the requests remove are assessed as `unseen` already, and only the others anew."""
    unseen, held_out = site.mask(Part.FORGET_UNSEEN), site.mask(Part.NON_MEMBERS)
    is_new, parts = ~unseen[held_out], [Signals.joined([assess(Part.FORGET)])]
    if not is_new.all():
        parts.append(Signals.joined([assess(Part.FORGET_UNSEEN)]).take(torch.from_numpy(held_out[unseen])))
    if is_new.any():
        others = site.records(task, Part.NON_MEMBERS).take(torch.from_numpy(is_new))
        parts.append(Signals.joined([task.assess_losses(weights, others, site.gallery(task, gallery))]))
    places = np.concatenate([np.arange(-site.count(Part.FORGET), 0), np.flatnonzero(~is_new), np.flatnonzero(is_new)])
    return Signals.joined(parts).take(torch.from_numpy(places.argsort()))


def _sums_of(site: Site, assess: Assessor, parts: Mapping[str, Part]) -> _Reply:
    held = {name: part for name, part in parts.items() if site.count(part)}
    of_class = {part: _of_removed_class(site, part) for part in held.values()}
    return _Reply(
        {name: _sums(assess(part), torch.ones(site.count(part), dtype=torch.bool)) for name, part in held.items()},
        [_sums(assess(part), which) for part, which in of_class.items() if which.any()],
        Signals.joined([]),
    )


def _of_removed_class(site: Site, part: Part) -> Tensor:
    return torch.from_numpy(site.scope.by_class(site.keys)[site.mask(part)])


def _sums(assessment: Assessment, which: Tensor) -> Sums:
    return int(which.sum()), {name: values[which].double().sum().item() for name, values in assessment.metrics.items()}


def _means(replies: list[Sums]) -> dict[str, float]:
    records = sum(count for count, _ in replies)
    return {name: sum(sums[name] for _, sums in replies) / records for name in (replies[0][1] if replies else ())}
