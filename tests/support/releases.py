"""What earlier releases stored, from tests/releases/. `releases.stories` says what each workspace holds."""

import json
import tarfile
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "releases"
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/*.tar.xz") if path.name == "closed-form.tar.xz")
FIRST_RELEASE = "717cd02"


def unpack(name, folder, release=FIRST_RELEASE):
    """Unpacks `closed-form`, `ease` or `certified` and returns its path, unopened. Its source files lie beside it."""
    with tarfile.open(FOLDER / release / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    return Path(folder).resolve() / "workspace"


def recorded(name, release=FIRST_RELEASE):
    """The contents of one of the release's JSON files."""
    return json.loads((FOLDER / release / f"{name}.json").read_text())
