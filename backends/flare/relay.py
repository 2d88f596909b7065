"""What a job runs at FLARE's server: it passes bytes between the sites and the coordinator's process beside it."""

import json
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from typing import Any

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

TOPIC, PAYLOAD = "rescind", "payload"
_SECONDS_TO_START = 120


class Relay(Controller):
    def __init__(self, address: str, largest_reply: int) -> None:
        super().__init__()
        self._address, self._largest_reply = address, largest_reply

    def start_controller(self, fl_ctx: FLContext) -> None:
        pass

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        """It ends when the coordinator closes its connections, or dies."""
        engine: Any = fl_ctx.get_engine()
        sites = [client.name for client in engine.get_clients()]
        with Client(self._address) as control:
            control.send_bytes(json.dumps(sites).encode())
            for site in sites:
                threading.Thread(target=self._pass_on, args=(engine, site, Client(self._address)), daemon=True).start()
            while not (abort_signal.triggered or control.poll(0.2)):
                pass

    def _pass_on(self, engine: Any, site: str, connection: Connection) -> None:
        """Each reply follows its size. That is null if there is none, and nothing follows one that is too large."""
        is_ready = False
        with connection, suppress(EOFError, OSError):
            while True:
                seconds, message = json.loads(connection.recv_bytes()), connection.recv_bytes()
                # The job may not have registered its handler at the site yet.
                give_up = time.monotonic() + min(seconds, _SECONDS_TO_START)
                while not is_ready and time.monotonic() < give_up:
                    is_ready = self._send(engine, site, b"", 2) is not None
                    time.sleep(0 if is_ready else 0.2)
                reply = self._send(engine, site, message, seconds) if is_ready else None
                connection.send_bytes(json.dumps(None if reply is None else len(reply)).encode())
                if reply is not None and len(reply) <= self._largest_reply:
                    connection.send_bytes(reply)

    def _send(self, engine: Any, site: str, message: bytes, seconds: float) -> bytes | None:
        with engine.new_context() as context:
            replies = engine.send_aux_request(
                [site], TOPIC, Shareable({PAYLOAD: message}), seconds, context, optional=True
            )
        reply = (replies or {}).get(site)
        if not isinstance(reply, Shareable) or reply.get_return_code() != ReturnCode.OK:
            return None
        return bytes(payload) if isinstance(payload := reply.get(PAYLOAD), bytes | bytearray | memoryview) else b""
