"""What a receipt says, from the ledger's facts. No key is ever removed or given another meaning."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from ..audits import ATTACKS, Audit
from ..goals import SUPPRESSION_CAVEAT, Goal
from ..guarantees import BACKBONE_CAVEAT, GuaranteeKind
from ..requests import Request, RequestState
from ..versions import TRAINED, Status, Version, state_end
from ..withholding import publishable
from .documents import NO_MODEL, Document
from .site_statements import UNCONFIRMED

OTHER_ATTACKS = (
    "attribute inference",
    "exfiltration",
    "regurgitation",
    "model inversion",
    "reconstruction",
)
"""The known attacks that Rescind does not have."""
_VERSIONS_LISTED = 100
_FOR_REVIEWERS = ("roc", "histogram", "exposed", "calibration")
"""The parts of an attack's result that describe other people's records."""
NEVER_REACHED = (
    "The source file that the data was ingested from, and the clients' own copies of the records.",
    "Backups, snapshots and other copies of the workspace, and freed disk blocks: files are deleted, not overwritten.",
    "Models that were exported, deployed or sent to clients, and the predictions that they made.",
    "The pre-training of any backbone, or of any model that computed embeddings in the source.",
    "The ledger and MLflow's runs. They keep the request's pseudonym (or the name of its client or class), its dates, "
    "notes and counts, and the audits: pooled figures, and the pseudonyms and scores of each attack's most exposed "
    "records, which the review pages show too.",
)
PRETRAINED_WEIGHTS = (
    "The pretrained checkpoint that the workspace started from, which has seen the records. The new model is a change "
    "on top of it, and still loads it: without that change, it is the old model again."
)
GONE_NODES = "Features cached on Ray nodes that an operator declared gone, and which were not searched: {}."
LOST_REMOTES = "Old data versions in DVC remotes or caches that left the settings, and could not be searched: {}."
ABSENT_NODES = "Whatever Ray had spilled to the disk of a node that was not in the cluster that the purge searched."
BEHIND_MLFLOW = (
    "Old object versions of deleted weights, if the MLflow server keeps its artifacts in a versioned bucket."
)
NEAR_SPELLINGS = "Records that remain under a near spelling of this id, and may be the same person's: {:,}."
REGISTERED_LOCK = (
    "The forget lock, which gives the erased records away. An earlier release registered it in MLflow with the model, "
    "and the next `erase` takes it out."
)
COPIES = "Other records that held an image or clip identical to an erased one, and which no request had named: {}."


@dataclass(frozen=True)
class Models:
    """The workspace's models as requests close. It is the same for all that close together."""

    versions: Mapping[int, Version]
    champion: Version | None
    promoted_on: date | None
    promoted_by: str | None
    kept_state: Mapping[int, Sequence[str]]
    """For each version, what is still stored with it and was shaped by records that it has unlearned."""
    accepted_because: Mapping[int, str] = field(default_factory=dict)
    """For each inconclusive version that was promoted, the reviewer's reason."""
    issuer: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Purge:
    """The deletion of one batch's data."""

    data_before: str | None
    data_after: str
    files_deleted: Mapping[str, int]
    later_versions: Collection[int]
    """The versions that were made for the request when its records were already gone."""
    not_reached: Sequence[str] = ()
    near_spellings: int = 0
    """The records that remain under an id which is nearly the request's, and that nobody has settled."""
    sites: Mapping[str, Any] | None = None
    """On a coordinator: the sites' `statements`, those that are `unconfirmed`, and their count of `records`."""


def compose(request: Request, pseudonym: str, purge: Purge, models: Models) -> Document:
    """A receipt's body. Typed text can hold an identity, so it has none but the reason for accepting a result."""
    if request.state is not RequestState.CLOSED:
        raise ValueError(f"{request.id} is {request.state}, and only a closed request has a receipt")
    line = _line_of_descent(request, models)
    if any(kept.status.has_weights and request.id not in kept.excludes for kept in models.versions.values()):
        raise ValueError(f"a stored model has seen the records of {request.id}")
    deleted = [
        version
        for version in models.versions.values()
        if not version.status.has_weights
        # The list is long and in the order of filing, so the usual case is settled by the last entry alone.
        if _is_later(request, version.excludes) or request.id not in version.excludes or request.id in version.requests
    ]
    steps = [_step(publishable(version), request, purge, models) for version in line]
    reasons = [models.accepted_because.get(version.number) for version in reversed(line)]
    dates = {
        "received": request.received,
        "due": request.due,
        "data_erased": request.data_erased_on,
        "model_replaced": models.promoted_on,
        "closed": request.closed_on,
    }
    return {
        "issuer": dict(models.issuer),
        "request": {
            "id": request.id,
            "kind": request.kind.value,
            "pseudonym": pseudonym,
            "regime": request.regime.value,
            "goal": request.goal.value,
            "extended": request.extended,
            "records": request.records,
            "near_spellings": purge.near_spellings,
        },
        "dates": {name: day and day.isoformat() for name, day in dates.items()},
        "data": {"before": purge.data_before, "after": purge.data_after},
        **(steps[-1] if steps else _without_model(models)),
        "promoted_by": models.promoted_by,
        "accepted_because": next(filter(None, reasons), None),
        "limits": [
            *_limits(request, line),
            *[NEAR_SPELLINGS.format(purge.near_spellings)] * bool(purge.near_spellings),
            *map(UNCONFIRMED.format, purge.sites["unconfirmed"] if purge.sites else ()),
        ],
        "earlier_steps": steps[:-1],
        "purged": {
            "batch_files": dict(purge.files_deleted),
            "versions": [
                {"version": version.number, "digest": version.model_digest} for version in deleted[-_VERSIONS_LISTED:]
            ],
            "earlier_versions": len(deleted[:-_VERSIONS_LISTED]),
        },
        "not_reached": [*NEVER_REACHED, *purge.not_reached, *_kept(models)],
        **(_of_sites(purge.sites) if purge.sites else {}),
    }


def _of_sites(sites: Mapping[str, Any]) -> Document:
    unconfirmed = {"sites": list(sites["unconfirmed"]), "records": sites["records"]}
    return {"sites": list(sites["statements"]), "unconfirmed": unconfirmed}


def _is_later(request: Request, ids: Sequence[str]) -> bool:
    return not ids or int(ids[-1][1:]) < int(request.id[1:])


def _line_of_descent(request: Request, models: Models) -> list[Version]:
    """The versions from the first that was without the records, down to the champion."""
    line, version = [], models.champion
    while version and request.id in version.excludes:
        line.insert(0, version)
        version = models.versions.get(version.parent or 0)
    return line


def _limits(request: Request, line: Sequence[Version]) -> list[str]:
    limits = {
        SUPPRESSION_CAVEAT: Goal.SUPPRESS in {request.goal, *(version.goal for version in line)},
        # An imported model is its backbone, and the erasure worked on what that had learned.
        BACKBONE_CAVEAT: any(version.trained_with.pretrained and not version.is_imported for version in line),
    }
    return [limit for limit, applies in limits.items() if applies]


def _step(version: Version, request: Request, purge: Purge, models: Models) -> Document:
    parent = models.versions.get(version.parent or 0)
    suppressed = version.goal is Goal.SUPPRESS and request.id in version.requests
    tested = suppressed or (parent is not None and request.id not in parent.excludes)
    attacks = [] if version.method == TRAINED else Audit.from_json(version.audit).attacks_run
    run = [ATTACKS[name].title for name in attacks]
    return {
        "method": version.method,
        "goal": version.goal.value,
        "attempts": [attempt.to_json() for attempt in version.attempts],
        "model": {
            "version": version.number,
            "digest": version.model_digest,
            "parent": version.parent,
            "parent_digest": parent and parent.model_digest,
            "data": version.data_after,
            "code_version": version.code_version,
            "training_records": version.training_records,
            "parent_training_records": parent and parent.training_records,
        },
        "guarantee": version.guarantee.to_json(),
        "audit": {
            # An audit tests the records that its version's parent had seen, and only while they are still stored.
            "covers_request": tested and version.number not in purge.later_versions,
            "verdict": version.verdict.value,
            "reasons": list(version.reasons),
            "warnings": list(version.warnings),
            "sample": version.details.get("sample"),
            "gate": version.params["gate"],
            "results": _pooled(version.audit),
            "attacks_run": run,
            "attacks_not_run": [
                name for name in (*(kind.title for kind in ATTACKS.values()), *OTHER_ATTACKS) if name not in run
            ],
        },
    }


def _pooled(results: Any) -> Any:
    if not isinstance(results, Mapping):
        return results
    return {key: _pooled(value) for key, value in results.items() if key not in _FOR_REVIEWERS}


def _without_model(models: Models) -> dict[str, Any]:
    statement = (
        "There is no champion, and every model that had seen the records is deleted."
        if models.versions
        else "No model had been trained in the workspace, so there was only data to delete."
    )
    return {"method": None, "model": None, "guarantee": {"kind": NO_MODEL, "statement": statement}, "audit": None}


def _kept(models: Models) -> list[str]:
    kept = [
        state
        if state == REGISTERED_LOCK
        else f"Stored with version {number}, and possibly still shaped by these records: {state}. "
        f"It is not part of the registered model, and {state_end(models.versions[number])}."
        for number, states in models.kept_state.items()
        for state in states
    ]
    if models.champion and models.champion.is_imported:
        kept.append(PRETRAINED_WEIGHTS)
    return kept + [
        f"Version {version.number}, which is kept beside the champion. Its guarantee is {version.guarantee.kind}."
        for version in models.versions.values()
        if version.status.has_weights
        and version.status is not Status.CHAMPION
        and version.guarantee.kind != GuaranteeKind.EXACT
    ]
