import shutil

import pytest

from rescind.backends.workspace import Workspace
from rescind.flows.train import train_flow
from support.workspaces import make_workspace


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    """A trained workspace."""
    workspace = make_workspace(tmp_path_factory.mktemp("template"))
    train_flow(str(workspace.root))
    return workspace


@pytest.fixture
def workspace(template, tmp_path):
    root = tmp_path / "a copy"
    shutil.copytree(template.root, root, symlinks=True, ignore=shutil.ignore_patterns("prefect"))
    return Workspace.open(root)
