"""Hold a certificate against the rest of its receipt. Sums that add up prove nothing about another erasure."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..certificates import Certificate, Descent
from ..versions import TRAINED, UNCHANGED
from .documents import Document

ROUTES = {"r2d": "r2d", "d2d": "d2d", "fedremoval": "residual"}
"""The route that each of Rescind's certifying methods proves."""
WITHOUT_CERTIFICATE = {
    *(TRAINED, UNCHANGED, "retrain", "exact", "ease", "orthograd", "finetune", "shortretrain", "federaser", "fedosd"),
    *("ferrari", "pga", "gradascent", "ewsga", "flipping", "neggrad", "neggrad+", "scrub", "gdr-gma", "duck", "scar"),
    "ssd",
}
"""Rescind's other methods. Any name that is in neither list is a plug-in's."""


def contradictions(certificate: Certificate, step: Document, before: Certificate | None) -> Iterator[str]:
    """`step` is the part of the receipt that has the certificate, and `before` the certificate of the step before."""
    method, last = step.get("method"), certificate.releases[-1]
    if not isinstance(method, str) or method in WITHOUT_CERTIFICATE or ROUTES.get(method, last.route) != last.route:
        yield f"it proves the route {last.route}, which the method {method} does not take."
    if before and before.releases != certificate.releases[:-1]:
        yield "it does not list the erasures of the step before."
    if before and (before.epsilon, before.delta, before.sigma) != (
        certificate.epsilon,
        certificate.delta,
        certificate.sigma,
    ):
        yield "its ε, δ and σ are not those of the step before."
    if not isinstance(last, Descent):
        return
    earlier = max((route.removed for route in certificate.releases[:-1] if isinstance(route, Descent)), default=0)
    removed, attack = last.removed - earlier, ("audit", "results", "attack_before")
    shown = max(
        1,
        _count(step, *attack, "members") + _count(step, *attack, "unmatched_members"),
        _count(step, "audit", "results", "disclosure", "subjects"),
    )
    if removed < shown:
        yield f"it counts {removed:,} removed training records, and the receipt shows at least {shown:,}."
    parent, left = (_count(step, "model", name) for name in ("parent_training_records", "training_records"))
    if parent and left and (parent - left, left) != (removed, last.records - last.removed):
        yield f"its counts of records do not lead from the old model's {parent:,} to the new one's {left:,}."


def _count(document: Any, *path: str) -> int:
    """0 where the receipt does not say."""
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document if type(document) is int else 0
