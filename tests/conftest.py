"""Fixtures for every tier. Prefect, Ray and MLflow are imported only by the fixtures that need them."""

import gc
import random
import secrets
import shutil
import sys
from types import SimpleNamespace

import pytest

import rescind.backends  # noqa: F401 (switches the libraries' telemetry off)
from rescind.algorithms.certification import secret

# As the command does.
gc.set_threshold(100_000, 20, 20)


def pytest_collection_modifyitems(items):
    """Puts the slow tiers first, so that the workers finish together."""
    items.sort(key=lambda item: not {"e2e", "integration", "releases"} & set(item.path.parts))


def pytest_collection_finish():
    # Prefect closes all log handlers on import. That of absl, which dp_accounting brings, would close pytest's stderr.
    if absl := sys.modules.get("absl.logging"):
        absl.get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Seeds the certificates' noise and batches, or a rare draw would fail the gate. Fixtures come after this."""
    draws = random.Random(item.nodeid)
    seeded = SimpleNamespace(randbelow=draws.randrange, randbits=draws.getrandbits, token_bytes=draws.randbytes)
    secret.secrets = secrets if item.get_closest_marker("real_secrets") else seeded


@pytest.fixture(scope="session")
def _shared_prefect(tmp_path_factory):
    from rescind.backends.prefect.server import OwnPrefectServer
    from rescind.backends.workspace import Workspace

    (workspace := Workspace(tmp_path_factory.mktemp("prefect"))).private.mkdir()
    server = OwnPrefectServer(workspace, schedules=False)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def prefect(_shared_prefect):
    """A Prefect server that takes the flows which the module's tests call."""
    with _shared_prefect.connected():
        yield


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory, _shared_prefect):
    from rescind.flows.train import train_flow
    from support.workspaces import make_workspace

    workspace = make_workspace(tmp_path_factory.mktemp("template"))
    with _shared_prefect.connected():
        train_flow(str(workspace.root))
    return workspace


@pytest.fixture(scope="module")
def template(_trained_once, prefect):
    """A trained workspace that all modules share. A test that changes anything takes `workspace`."""
    return _trained_once


@pytest.fixture
def workspace(template, tmp_path):
    """The test's own copy of `template`."""
    from rescind.backends.workspace import Workspace

    root = tmp_path / "a copy"
    shutil.copytree(template.root, root, symlinks=True, ignore=shutil.ignore_patterns("prefect"))
    return Workspace.open(root)
