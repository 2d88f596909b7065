"""Which code is running."""

import hashlib
from functools import cache
from importlib.metadata import version as installed_version
from pathlib import Path

_CODE_FOLDERS = ("domain", "algorithms", "backends", "tasks", "flows")


@cache
def code_version() -> str:
    """The release, and a digest of the code that ran, since a checkout may differ from any release."""
    digest = hashlib.sha256()
    for folder in _CODE_FOLDERS:
        for path in sorted((Path(__file__).parents[1] / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{installed_version('rescind')}+{digest.hexdigest()[:12]}"
