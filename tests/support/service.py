"""The service in this process, on real workspaces, with its workers and a real socket."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import uvicorn

from rescind.backends.params_file import read_params, render_params
from rescind.domain.access import Role
from rescind.flows.worker import Worker
from rescind.service.desk import Desk
from rescind.service.tokens import add_token
from rescind.tasks.residence import residing
from rescind.web.app import create_app

NAMES = {"reader": "monitor", "officer": "Privacy desk", "reviewer": "<script>alert(1)</script>"}


def set_params(workspace, settings):
    workspace.params_file.write_text(render_params(read_params(workspace.params_file, settings)))


@contextmanager
def serving(*workspaces):
    """Has a client of the API for each role, and `nobody`."""
    with ExitStack() as stack:
        workers = {
            one.id: stack.enter_context(Worker(stack.enter_context(residing(one))).running()) for one in workspaces
        }
        app = create_app(desk := Desk(workspaces), workers, read_params(workspaces[0].params_file).service)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", proxy_headers=False))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        tokens = {role: add_token(desk.home.ledger, name, Role(role)) for role, name in NAMES.items()}
        headers = {role: {"Authorization": f"Bearer {token}"} for role, token in tokens.items()} | {"nobody": {}}
        clients = {
            role: stack.enter_context(httpx.Client(base_url=f"{url}/api/v1", headers=own, timeout=120, trust_env=False))
            for role, own in headers.items()
        }
        yield SimpleNamespace(url=url, app=app, desk=desk, workers=[*workers.values()], tokens=tokens, **clients)


def until(condition, service):
    """Fails at once if a run does."""
    while not (found := condition()):
        failed = [
            one
            for worker in service.workers
            for one in list(worker.activities)
            if (one.what, one.state) in {("Erase", "failed"), ("Warm up", "failed")}
        ]
        assert not failed, failed
        time.sleep(0.1)
    return found


def until_idle(service):
    until(
        lambda: all(one.state in ("done", "failed") for worker in service.workers for one in list(worker.activities)),
        service,
    )


def completed(service, ticket):
    return until(
        lambda: (found := service.reader.get(f"/tickets/{ticket['id']}").json())["state"] == "completed" and found,
        service,
    )
