"""The files of a trained workspace carry format versions, and none from a later release is read."""

import json

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rescind.algorithms.core.state_store import StateStore
from rescind.backends.predictor import Predictor
from rescind.backends.workspace import Workspace
from rescind.domain.errors import InputError
from rescind.domain.manifest import Manifest

REFUSAL = "has format 2. Upgrade Rescind"


@pytest.mark.parametrize(
    ("pattern", "read"),
    [
        (".rescind/workspace.json", lambda folder: Workspace.open(folder.parent)),
        ("data/shards/manifest.json", Manifest.read),
        (".rescind/versions/*/model/model.json", Predictor.load),
        (".rescind/versions/*/model/columns.json", Predictor.load),
    ],
)
def test_a_description_of_a_later_format_is_refused(workspace, pattern, read):
    [path] = workspace.root.glob(pattern)
    read(path.parent)
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({**stored, "format": 3}))
    with pytest.raises(InputError, match=REFUSAL.replace("2", "3")):
        read(path.parent)


def test_an_archived_entry_of_a_later_format_is_refused(workspace):
    state_store = StateStore(workspace.state_folder(workspace.ledger.version(1).token))
    name = state_store.names("")[0]
    path = state_store.folder / f"{name}.safetensors"
    with safe_open(path, "pt") as stored:
        metadata = stored.metadata()
    save_file(load_file(path), path, {**metadata, "format": str(int(metadata["format"]) + 1)})
    with pytest.raises(InputError, match=REFUSAL):
        state_store.get(name)
