"""`rescind review`, and what it leaves in MLflow."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rescind.backends.tracking.store import Store
from rescind.cli.app import app
from rescind.domain.errors import InputError
from rescind.domain.versions import Status
from rescind.flows.review import review
from support.reviews import audit, registered_shelf


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    shelf, _ = registered_shelf(tmp_path_factory.mktemp("registered"))
    shelf.file()
    shelf.erase(audit())
    return shelf


def test_the_page_is_logged_to_the_version_and_follows_the_ledger(shelf, tmp_path):
    root, client = shelf.workspace.root, Store(shelf.workspace).client

    def logged():
        run_id, name = client.get_model_version("rescind", "2").tags["rescind.review"].split("/")[1:]
        assert run_id == shelf.ledger.version(2).run_id
        return Path(client.download_artifacts(run_id, name, str(tmp_path))).read_text()

    done = CliRunner().invoke(app, ["-C", str(root), "review", "--out", str(tmp_path / "copy.html"), "--json"])
    facts = {"version": 2, "status": "challenger", "guarantee": "empirical", "verdict": "pass"}
    assert json.loads(done.stdout) == {**facts, "path": str(tmp_path / "copy.html")}
    assert logged() == (tmp_path / "copy.html").read_text()
    assert "rescind promote 2" in logged()

    client.update_model_version("rescind", "2", "Someone's own words")
    shelf.decide(shelf.ledger.version(2), Status.REJECTED, "reviewer-1", "Not this one")
    assert review(root).name == "version-1.html"
    assert review(root, 2, out=tmp_path) == tmp_path / "version-2.html"
    assert "Not this one" in logged()
    assert client.get_model_version("rescind", "2").description == "Someone's own words"


@pytest.mark.parametrize(
    ("version", "out", "message"), [(7, None, "There are: 1, 2"), (1, "no/a.html", "does not exist")]
)
def test_bad_input_names_the_fix(shelf, tmp_path, version, out, message):
    with pytest.raises(InputError, match=message):
        review(shelf.workspace.root, version, out and tmp_path / out)
