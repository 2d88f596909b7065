"""A site's own record of what it was asked, and how much left it. One JSON object a line."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..domain.sites import FORMAT_VERSION
from .ledger.ledger import now
from .workspace import Workspace


def log_answer(workspace: Workspace, **facts: Any) -> None:
    with _log_file(workspace).open("a") as file:
        file.write(json.dumps({"format": FORMAT_VERSION, "at": now(), **facts}) + "\n")


def read_log(workspace: Workspace) -> list[dict[str, Any]]:
    entries = []
    for line in _log_file(workspace).read_text().splitlines() if _log_file(workspace).exists() else ():
        with suppress(ValueError):  # a line that a crash cut short
            entries.append(json.loads(line))
    return entries


def _log_file(workspace: Workspace) -> Path:
    return workspace.private / "asked.jsonl"
