"""The commands with which each release made its workspaces still work, and print the JSON keys that they printed."""

import json

import pytest

from releases.json_values import lost_keys
from releases.stories import STORIES, run_command, write_sources
from support.releases import RELEASES, recorded


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", STORIES)
def test_a_released_script_makes_its_workspace_again(release, name, tmp_path, prefect):
    (root := tmp_path / "workspace").mkdir()
    write_sources(name, tmp_path)
    for entry in recorded(name, release)["making"]:
        assert lost_keys(entry["keys"], json.loads(run_command(root, entry["command"]))) == [], entry["command"]
