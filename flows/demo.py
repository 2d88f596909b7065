"""The whole story on the bundled digits: train, erase a poisoned client and one person, and compare."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow.csv import write_csv

from ..backends.sites import Sites
from ..backends.sources.digits import BACKDOOR_LABEL, POISONED_CLIENT, TRIGGER, bundled_digits
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.keyed import keyed_int
from ..domain.params.data import BUNDLED_DIGITS
from ..domain.requests import RequestKind
from ..domain.schema import Split
from ..domain.versions import Version
from ..service.requests import DeletionRequest, file_requests
from ..service.review_pages import review_file
from ..service.sites import write_invitation
from .erase import erase
from .init import init
from .predict import load_predictor
from .services import Folder, services
from .sites import CARD_FILE, add_site, init_coordinator, init_site
from .train import train

PERSON = "writer-021"
_SETTINGS = {"schedule.immediately": True, "issuer.name": "The Rescind demo"}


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
    workspace = init(folder, BUNDLED_DIGITS, overrides=_SETTINGS)
    marker.touch()
    return _story(workspace, [workspace])


def demo_at_sites(folder: Folder) -> Story:
    """The same story with each site in a folder and a process of its own, under DIR/sites."""
    root = Path(folder)
    marker = Workspace(root / "coordinator").private / "made-by-demo"
    for made in ("coordinator", "sites") if marker.exists() else ():
        shutil.rmtree(root / made, ignore_errors=True)
    table = bundled_digits().table
    is_public = table[schema.SPLIT].to_numpy() == Split.PUBLIC
    honest = sorted(set(table[schema.CLIENT].drop_null().to_pylist()) - {POISONED_CLIENT})
    homes = zip(table[schema.CLIENT].to_pylist(), table[schema.SUBJECT].to_pylist(), strict=True)
    clients = np.array([client or honest[keyed_int("home", writer) % len(honest)] for client, writer in homes])
    with TemporaryDirectory() as files:
        write_csv(table.filter(is_public), public := Path(files, "public.csv"))
        workspace = init_coordinator(root / "coordinator", public, overrides=_SETTINGS)
        marker.touch()
        write_invitation(workspace, invitation := Path(files, "invitation.json"))
        sites = []
        for name in (*honest, POISONED_CLIENT):
            write_csv(table.filter((clients == name) & ~is_public), data := Path(files, f"{name}.csv"))
            sites.append(init_site(root / "sites" / name, name, data, invitation)[0])
            add_site(workspace.root, sites[-1].root / CARD_FILE)
    return _story(workspace, [workspace, *sites])


def _story(workspace: Workspace, holders: Sequence[Workspace]) -> Story:
    with services(folder := workspace.root):
        before = _snapshot(workspace, holders, train(folder))
        targets = [(RequestKind.CLIENT, POISONED_CLIENT), (RequestKind.SUBJECT, PERSON)]
        file_requests(workspace, [DeletionRequest(kind, value, date.today()) for kind, value in targets])
        erasure = erase(folder).version
    assert erasure is not None
    after = _snapshot(workspace, holders, erasure)
    return Story(workspace.root, before, after, erasure, review_file(workspace, erasure.number))


def _snapshot(workspace: Workspace, holders: Sequence[Workspace], version: Version) -> Snapshot:
    digits = bundled_digits()
    columns = {name: digits.table[name].to_numpy() for name in digits.table.column_names}
    targets = (columns[schema.SPLIT] == "test") & (columns[schema.LABEL] != BACKDOOR_LABEL)
    stamped = pa.table(columns | {name: np.full(len(targets), value) for name, value in TRIGGER.items()})
    called = load_predictor(workspace.root).predict(replace(digits, table=stamped.filter(targets)))["prediction"]
    stored = pa.concat_tables(Sites.open(holder).columns([schema.CLIENT, schema.SUBJECT]) for holder in holders)
    return Snapshot(
        version.number,
        version.audit["utility"]["test"],
        called.to_pylist().count(str(BACKDOOR_LABEL)) / len(called),
        len(stored),
        stored[schema.CLIENT].to_pylist().count(POISONED_CLIENT),
        stored[schema.SUBJECT].to_pylist().count(PERSON),
    )
