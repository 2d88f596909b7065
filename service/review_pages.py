"""Write a version's review page from the ledger, and log it to MLflow."""

import shutil
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from ..backends.ledger import Ledger
from ..backends.tracking.catalog import Catalog
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.versions import Status, Version
from ..domain.withholding import publishable, publishable_comparison
from ..reports.review.evidence import Change, Evidence
from ..reports.review.page import asks_for_decision, render_review

_RECENT = 20
"""Every run writes stale pages again, so none is further back than this."""


def review_version(workspace: Workspace, number: int | None, out: Path | None) -> tuple[Version, Path]:
    """Write a version's page, by default the newest live one's. It takes no lock, so it works while a run does."""
    ledger = workspace.ledger
    if (version := ledger.snapshot().newest_live if number is None else ledger.version(number)) is None:
        raise InputError("There is no challenger or champion to review. Name a version, or run `rescind train`.")
    if out is not None and not out.parent.is_dir():
        raise InputError(f"The folder {out.parent} does not exist. Make it, or give another --out.")
    page = publish_review(workspace, Catalog(workspace, version.params["registry"]["name"]), version)
    return version, page if out is None or out.resolve() in (page, page.parent) else Path(shutil.copy(page, out))


def publish_review(workspace: Workspace, registry: Catalog, version: Version) -> Path:
    """Shows the version as the ledger has it now, in place of any earlier page."""
    page = review_file(workspace, version.number)
    page.parent.mkdir(exist_ok=True)
    html = render_review(gather_evidence(workspace.ledger, version.number))
    with TemporaryDirectory(dir=page.parent) as folder:
        draft = Path(folder, "review.html")
        draft.write_text(html, encoding="utf-8", errors="replace")
        registry.attach_review(version, draft)
        return draft.replace(page)


def republish_decided(workspace: Workspace, registry: Catalog) -> None:
    """Write again each page that still asks for a decision on a version that is no longer the challenger."""
    for version in workspace.ledger.versions()[-_RECENT:]:
        page = review_file(workspace, version.number)
        if version.status is not Status.CHALLENGER and page.exists() and asks_for_decision(page.read_text("utf-8")):
            publish_review(workspace, registry, version)


def review_file(workspace: Workspace, number: int) -> Path:
    return workspace.private / "reviews" / f"version-{number}.html"


def gather_evidence(ledger: Ledger, number: int) -> Evidence:
    with ledger.transaction():
        version = ledger.version(number)
        return Evidence(
            publishable(version),
            {other.number: publishable(other) for other in ledger.versions()},
            ledger.requests(),
            [publishable_comparison(comparison) for comparison in ledger.comparisons()],
            [Change(event.at, event.what, event.detail) for event in ledger.events(version)],
            datetime.now().astimezone(),
        )
