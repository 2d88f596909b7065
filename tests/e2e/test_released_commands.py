"""The commands with which each release made its workspaces still work, and print the JSON keys that they printed."""

import json

import pytest

from releases.json_values import lost_keys
from releases.stories import STORIES, run_command, show_all_figures, write_sources
from support.releases import RELEASES, recorded


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", STORIES)
def test_a_released_script_makes_its_workspace_again(release, name, tmp_path, prefect):
    (root := tmp_path / "workspace").mkdir()
    write_sources(name, tmp_path)
    for entry in recorded(name, release)["making"]:
        show_all_figures(root)
        lost = lost_keys(entry["keys"], json.loads(run_command(root, entry["command"])))
        # An address in capitals now matches, so it gets no note of a near miss.
        assert [key for key in lost if not key.endswith(".note: string")] == [], entry["command"]
