import gc
import random
import secrets
import shutil
from types import SimpleNamespace

import pytest

# Prefect closes all log handlers on import. That of absl, which dp_accounting brings, would close pytest's stderr too.
import rescind.tasks.context  # noqa: F401
from rescind.algorithms.certification import secret
from rescind.backends.prefect.server import OwnPrefectServer
from rescind.backends.workspace import Workspace
from rescind.flows.train import train_flow
from support.workspaces import make_workspace

# As the command does.
gc.set_threshold(100_000, 20, 20)


def pytest_collection_modifyitems(items):
    """The slow files first, so that the workers finish together."""
    items.sort(key=lambda item: not {"e2e", "integration"} & set(item.path.parts))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Seeds the certificates' noise and batches, or a rare draw would fail the gate. Fixtures come after this."""
    draws = random.Random(item.nodeid)
    seeded = SimpleNamespace(randbelow=draws.randrange, randbits=draws.getrandbits, token_bytes=draws.randbytes)
    secret.secrets = secrets if item.get_closest_marker("real_secrets") else seeded


@pytest.fixture(scope="session")
def _shared_prefect(tmp_path_factory):
    (workspace := Workspace(tmp_path_factory.mktemp("prefect"))).private.mkdir()
    server = OwnPrefectServer(workspace, schedules=False)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def prefect(_shared_prefect):
    """Takes the flows that the module's tests call."""
    with _shared_prefect.connected():
        yield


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
