"""What `verify` last found, for the console."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..backends.ledger.ledger import now
from ..backends.workspace import Workspace


def note_verify(workspace: Workspace, errors: Mapping[str, Sequence[str]]) -> None:
    """A workspace that is read-only can still be verified."""
    with suppress(OSError):
        (draft := workspace.private / "last-verify.partial").write_text(
            json.dumps({"format": 1, "at": now(), "errors": errors})
        )
        draft.replace(workspace.private / "last-verify.json")


def last_verify(workspace: Workspace) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError):
        if (found := json.loads((workspace.private / "last-verify.json").read_text()))["format"] == 1:
            return {"at": found["at"], "ok": not any(found["errors"].values()), "errors": found["errors"]}
    return None
