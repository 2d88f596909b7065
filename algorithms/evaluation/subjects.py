"""Count the distinct people among the records that a batch erases."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...domain import schema
from ...domain.disclosure import SubjectCounts
from ...domain.goals import Goal
from ...domain.requests import RequestKind
from ...domain.sites import OperationKind
from ..federation.federation import Federation
from ..federation.operations import operation
from ..federation.scope import Part
from ..federation.site import Site, stream_of
from .metrics import calibration_half

_ATTACKED, _BY_REQUEST = "attacked", "by_request"

People = dict[tuple[str | int, ...], set[str]]
"""The subjects' keyed pseudonyms in each group of records. A person can have records at several sites."""


def count_subjects(federation: Federation, goal: Goal, seed: int, *, calibrated: bool) -> SubjectCounts:
    """`calibrated` says that a method tuned itself on half of the subjects, which leaves the attacks the others."""
    shared = {"goal": goal, "seed": seed, "calibrated": calibrated}
    asked = dict.fromkeys([*federation.forget_clients(), *federation.clients(Part.FORGET_UNSEEN)])
    replies, people = [_people(federation.server, **shared)], defaultdict(set)
    if federation.pool.refusal(OperationKind.SCORES, asked):
        # Without pseudonyms it is not known who is at several sites, so the largest count stands as a lower bound.
        counts = [
            _head_counts(federation.server, **shared),
            *federation.metered().run(_head_counts, asked, **shared).values(),
        ]
        replies = [{group: set(map(str, range(count))) for group, count in reply.items()} for reply in counts]
    else:
        replies += federation.metered().run(_people, asked, **shared).values()
    for reply in replies:
        for group, pseudonyms in reply.items():
            people[group] |= pseudonyms
    return SubjectCounts(
        forget=len(people["forget",]),
        holdout=len(people["holdout",]),
        test=len(people["test",]),
        unseen=len(people["unseen",]),
        attacked=tuple(len(found) for group, found in people.items() if group[0] == _ATTACKED),
        by_request=tuple(len(found) for group, found in people.items() if group[0] == _BY_REQUEST),
    )


@operation(OperationKind.COUNTS, lambda counts, asked: max(counts.values()) <= sum(asked.counts.values()))
def _head_counts(site: Site, goal: Goal, seed: int, calibrated: bool) -> dict[tuple[str | int, ...], int]:
    return {group: len(people) for group, people in _people(site, goal, seed, calibrated).items()}


@operation(OperationKind.SCORES)
def _people(site: Site, goal: Goal, seed: int, calibrated: bool) -> People:
    forget, unseen, by_class = site.mask(Part.FORGET), site.mask(Part.FORGET_UNSEEN), site.scope.by_class(site.keys)
    groups: dict[tuple[str | int, ...], np.ndarray] = {("forget",): forget, ("unseen",): unseen}
    groups |= {(split.value,): unseen & site.in_split(split) for split in (schema.Split.HOLDOUT, schema.Split.TEST)}

    # An attack leaves out the records that have no held-out ones of their stratum.
    held_out, halves = site.mask(Part.NON_MEMBERS), [np.ones_like(forget)]
    if calibrated:
        half = calibration_half(stream_of(site.read([schema.SUBJECT_STREAM]), schema.SUBJECT_STREAM), seed).numpy()
        halves = [half, ~half]
    for place, half in enumerate(halves):
        attacked = [forget & stratum for stratum in (by_class & half, ~by_class & half) if (held_out & stratum).any()]
        groups[_ATTACKED, place] = np.logical_or.reduce([np.zeros_like(forget), *attacked])

    subsets = [by_class, ~by_class]
    if goal is Goal.SUPPRESS:
        scopes = [replace(site.scope, forget=frozenset({selector})) for selector in sorted(site.scope.forget)]
        subsets += [scope.mask(site.keys, Part.FORGET) | scope.mask(site.keys, Part.FORGET_UNSEEN) for scope in scopes]
    for place, subset in enumerate(subsets):
        groups[_BY_REQUEST, place, "forget"], groups[_BY_REQUEST, place, "unseen"] = subset & forget, subset & unseen

    pseudonyms = site.keys[schema.pseudonym_column(RequestKind.SUBJECT)]
    return {group: set(pseudonyms.filter(rows).to_pylist()) for group, rows in groups.items()}
