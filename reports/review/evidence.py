"""The records that one version's page is drawn from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from ...domain.audits import Audit
from ...domain.comparisons import Comparison
from ...domain.disclosure import Figures
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.requests import Request
from ...domain.versions import TRAINED, Status, Version


@dataclass(frozen=True)
class Change:
    """A version's registration, or a change of its status."""

    at: str
    what: str
    detail: Mapping[str, Any]


@dataclass(frozen=True)
class Evidence:
    version: Version
    versions: Mapping[int, Version]
    requests: Sequence[Request]
    """All of the workspace's, as are the versions and the comparisons."""
    comparisons: Sequence[Comparison]
    changes: Sequence[Change]
    written: datetime

    @cached_property
    def audit(self) -> Audit | None:
        """Training measures only utility."""
        return None if self.version.method == TRAINED else Audit.from_json(self.version.audit)

    @property
    def withheld(self) -> tuple[Figures, ...]:
        return self.audit.disclosure.withheld if self.audit and self.audit.disclosure else ()

    @property
    def metric(self) -> str:
        return re.sub(r"_r(?=\d+$)", " R@", self.version.audit["utility"]["metric"]).replace("_", " ")

    @property
    def parent(self) -> Version | None:
        return self.versions.get(self.version.parent or 0)

    @property
    def champion(self) -> Version | None:
        return next((version for version in self.versions.values() if version.status is Status.CHAMPION), None)

    @cached_property
    def served(self) -> list[Request]:
        made_for = set(self.version.requests)
        return [
            request
            for request in self.requests
            if request.id in made_for or request.model_version == self.version.number
        ]

    @cached_property
    def comparison(self) -> Comparison | None:
        """The newest that forgot any of its requests, or that measured it."""
        made_for, measured = set(self.version.requests), {self.version.number}
        # A model retrained in the parent's day has seen the records of any later request.
        if self.parent and made_for <= set(self.parent.excludes):
            measured.add(self.parent.number)
        concerning = [
            comparison
            for comparison in self.comparisons
            if comparison.audited in (None, self.version.token)
            if made_for & set(comparison.requests) or comparison.version in measured
        ]
        return concerning[-1] if concerning else None

    @cached_property
    def retraining(self) -> Comparison | None:
        """The newest that retrained without just this version's records. Another batch's would be another model."""
        version = self.version
        own = [
            one
            for one in self.comparisons
            if one.audited == version.token
            or (one.audited is None and version.requests and {*one.requests} == {*version.requests})
        ]
        measured = self.comparison if self.comparison and self.comparison.version is not None else None
        return own[-1] if own else measured

    @property
    def margin(self) -> float | None:
        """How far from chance an attack may be. None if the verdict does not rest on the attacks."""
        version = self.version
        decided_by_attacks = version.guarantee.kind is GuaranteeKind.EMPIRICAL and version.goal is Goal.MATCH_RETRAIN
        return version.params["gate"]["leakage_margin"] if decided_by_attacks else None
