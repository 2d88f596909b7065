"""Ask the clients how a model does on their records. Only sums and scores come back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...domain.audits import ConstantPredictor, Suppressed, Utility
from ...domain.keyed import keyed_int
from ..core.model import Model
from ..core.streams import keyed_draws
from ..core.task import Assessment, LearningTask, Records, Scored
from ..federation.federation import Federation
from ..federation.scope import Part
from ..federation.site import Site
from .membership import Scores

AUDITED = (Part.FORGET, Part.NON_MEMBERS)
"""The order of a forget client's records in every list of scores."""

_AT_CLIENTS = {"forget": Part.FORGET, "retain": Part.RETAINED, "unseen": Part.FORGET_UNSEEN}
_REQUESTED = {"forget": Part.FORGET, "unseen": Part.FORGET_UNSEEN}
_AT_SERVER = {"test": Part.TEST, "unseen": Part.FORGET_UNSEEN}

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


def read(federation: Federation, model: Model, *, with_signals: bool = True) -> Reading:
    task, server, gallery = model.task, federation.server, gallery_of(federation, model.task)
    asked = [name for name, counts in federation.counts.items() if any(map(counts.get, _AT_CLIENTS.values()))]
    shared = {"task": task, "weights": model.weights, "gallery": gallery, "with_signals": with_signals}
    at_server = _assessor(task.assess, server, task, model.weights, gallery)
    replies = [*federation.run(_client_reply, asked, **shared).values(), _sums_of(server, at_server, _AT_SERVER)]
    means = {
        name: _means([reply.sums[name] for reply in replies if name in reply.sums]) for name in _AT_CLIENTS | _AT_SERVER
    }
    headline = {name: metrics.get(task.utility_metric) for name, metrics in means.items()}
    of_class = _means([sums for reply in replies for sums in reply.of_removed_class])
    scored = task.score(model.weights, server.records(task, Part.TEST)) if server.count(Part.TEST) else Scored({})
    means["test"] |= scored.metrics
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
    task, server = model.task, federation.server
    records = server.records(task, Part.TEST) if server.count(Part.TEST) else None
    if records is None or (utility := task.constant_utility(records)) is None:
        return None
    was_outranked = old.task.outranks_constant(old.weights, server.records(old.task, Part.TEST))
    return ConstantPredictor(utility, len(records), task.outranks_constant(model.weights, records), was_outranked)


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
    return federation.server.records(task, Part.TEST) if task.needs_gallery else None


def _client_reply(
    site: Site, task: LearningTask, weights: Tensor, gallery: Records | None, with_signals: bool
) -> _Reply:
    assess = _assessor(task.assess, site, task, weights, gallery)
    reply = _sums_of(site, assess, _AT_CLIENTS)
    if with_signals and site.count(Part.FORGET):
        return replace(reply, signals=_signals(site, assess, task, weights, gallery))
    return reply


def _requested_sums(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> Mapping[str, Sums]:
    return _sums_of(site, _assessor(task.assess, site, task, weights, gallery), _REQUESTED).sums


def _client_signals(site: Site, task: LearningTask, weights: Tensor, gallery: Records | None) -> Signals:
    return _signals(site, _assessor(task.assess_losses, site, task, weights, gallery), task, weights, gallery)


def _assessor(
    assess: Callable[..., Assessment], site: Site, task: LearningTask, weights: Tensor, gallery: Records | None
) -> Assessor:
    def of(part: Part) -> Assessment:
        found = [assess(weights, records, gallery) for records in site.in_turn(task, part)]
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
        parts.append(Signals.joined([task.assess_losses(weights, others, gallery)]))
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
