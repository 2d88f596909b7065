"""The token in front of the web UIs, and the life of their processes."""

import os
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rescind.backends.loopback_server import LoopbackServer
from rescind.backends.ui_guard import APP_VARIABLE, TOKEN_VARIABLE
from rescind.domain.errors import InputError, RunFailed

APP = """
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute

async def greet(socket):
    await socket.accept()
    await socket.send_text("inside")

def make():
    return Starlette(routes=[Route("/", lambda _: PlainTextResponse("inside")), WebSocketRoute("/events", greet)])
"""


def start(folder, app="small:make", port=0):
    (folder / "small.py").write_text(APP)
    variables = {**os.environ, "PYTHONPATH": str(folder), APP_VARIABLE: app, TOKEN_VARIABLE: "secret"}
    factory = "rescind.backends.ui_guard:guarded_app"
    return LoopbackServer("Small", factory, variables=variables, folder=folder, log_file=folder / "log", port=port)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = start(tmp_path_factory.mktemp("server"))
    server.wait_until_ready("/?token=secret")
    yield server
    server.stop()
    with pytest.raises(RunFailed, match="stopped"):
        server.check_running()


def test_only_a_browser_that_had_the_link_gets_in(server):
    with httpx.Client(base_url=server.url, trust_env=False) as browser:
        assert [browser.get(path).status_code for path in ("/", "/?token=", "/?token=wrong", "/?token=é")] == [403] * 4
        assert browser.get("/?token=secret").text == "inside"
        later = browser.get("/", headers={"origin": server.url})
        assert (later.text, later.headers["content-security-policy"][:18]) == ("inside", "default-src 'self'")
        assert browser.get("/", headers={"origin": "null"}).status_code == 403
        assert [browser.get(f"/ajax-api/3.0/mlflow/{path}").status_code for path in ("assistant/x", "x")] == [403, 404]
        assert browser.get("/api/collections/views/x").status_code == 403


def test_web_sockets_need_the_token_too(server):
    events = f"ws://{urlsplit(server.url).netloc}/events"
    with pytest.raises(InvalidStatus, match="403"), connect(events, proxy=None):
        pass
    with connect(f"{events}?token=secret", proxy=None) as admitted:
        assert admitted.recv() == "inside"


def test_a_port_in_use_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Choose another"):
        start(tmp_path, port=taken.getsockname()[1])


def test_a_server_that_cannot_start_names_its_log(tmp_path):
    server = start(tmp_path, app="small:absent")
    with pytest.raises(RunFailed, match="did not start"):
        server.wait_until_ready("/")
    server.stop()
    assert "absent" in (tmp_path / "log").read_text()
