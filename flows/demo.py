"""The whole story on the bundled digits: train, erase a poisoned client and one person, and compare."""

import shutil
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..backends.sites import Sites
from ..backends.sources.digits import BACKDOOR_LABEL, POISONED_CLIENT, TRIGGER, bundled_digits
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.params.data import BUNDLED_DIGITS
from ..domain.requests import RequestKind
from ..domain.versions import Version
from ..service.requests import DeletionRequest, file_requests
from ..service.review_pages import review_file
from .erase import erase
from .init import init
from .predict import load_predictor
from .services import Folder, services
from .train import train

PERSON = "writer-021"


@dataclass(frozen=True)
class Snapshot:
    version: int
    test_accuracy: float
    backdoor_success: float
    """The fraction of stamped test images of other digits that the model calls 0."""
    records: int
    client_records: int
    person_records: int


@dataclass(frozen=True)
class Story:
    workspace: Path
    before: Snapshot
    after: Snapshot
    erasure: Version
    review: Path


def demo(folder: Folder) -> Story:
    """A folder that an earlier demo made is replaced."""
    marker = Workspace(Path(folder)).private / "made-by-demo"
    if marker.exists():
        shutil.rmtree(folder)
    workspace = init(
        folder, BUNDLED_DIGITS, overrides={"schedule.immediately": True, "issuer.name": "The Rescind demo"}
    )
    marker.touch()
    with services(folder):
        before = _snapshot(workspace, train(folder))
        targets = [(RequestKind.CLIENT, POISONED_CLIENT), (RequestKind.SUBJECT, PERSON)]
        file_requests(workspace, [DeletionRequest(kind, value, date.today()) for kind, value in targets])
        erasure = erase(folder).version
    assert erasure is not None
    return Story(workspace.root, before, _snapshot(workspace, erasure), erasure, review_file(workspace, erasure.number))


def _snapshot(workspace: Workspace, version: Version) -> Snapshot:
    digits = bundled_digits()
    columns = {name: digits.table[name].to_numpy() for name in digits.table.column_names}
    targets = (columns[schema.SPLIT] == "test") & (columns[schema.LABEL] != BACKDOOR_LABEL)
    stamped = pa.table(columns | {name: np.full(len(targets), value) for name, value in TRIGGER.items()})
    called = load_predictor(workspace.root).predict(replace(digits, table=stamped.filter(targets)))["prediction"]
    stored = Sites.open(workspace).columns([schema.CLIENT, schema.SUBJECT])
    return Snapshot(
        version.number,
        version.audit["utility"]["test"],
        called.to_pylist().count(str(BACKDOOR_LABEL)) / len(called),
        len(stored),
        stored[schema.CLIENT].to_pylist().count(POISONED_CLIENT),
        stored[schema.SUBJECT].to_pylist().count(PERSON),
    )
