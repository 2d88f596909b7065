import gc
import random
import secrets
from types import SimpleNamespace

import pytest

# Prefect closes all log handlers on import. That of absl, which dp_accounting brings, would close pytest's stderr too.
import rescind.tasks.step  # noqa: F401
from rescind.algorithms.certification import secret
from rescind.backends.prefect_server import OwnPrefectServer
from rescind.backends.workspace import Workspace

# As the command does.
gc.set_threshold(100_000, 20, 20)


def pytest_collection_modifyitems(items):
    """The slow files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("production", "install", "pipeline"))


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
