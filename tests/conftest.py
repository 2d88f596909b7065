import gc

import pytest

# Prefect closes all log handlers on import. That of absl, which dp_accounting brings, would close pytest's stderr too.
import rescind.tasks.step  # noqa: F401
from rescind.backends.prefect_server import OwnPrefectServer
from rescind.backends.workspace import Workspace

# As the command does.
gc.set_threshold(100_000, 20, 20)


def pytest_collection_modifyitems(items):
    """The slow files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("production", "install", "pipeline"))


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
