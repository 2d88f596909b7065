"""The link on FLARE: one job for each run, which is deleted afterwards."""

import json
import logging
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...domain.errors import RescindError, SiteFailed
from ...domain.progress import progress
from ..sites.link import Link, Replies
from .kits import EXECUTOR, RELAY, holder_of, require_flare

log = logging.getLogger(__name__)

_SECONDS_TO_START, _SECONDS_TO_END, _SECONDS_OF_SLACK = 120, 30, 130


class FlareLink(Link):
    """FLARE's server must run on this machine, as the same user."""

    def __init__(self, admin_kit: Path, job_name: str, sites: Sequence[str], largest_reply: int) -> None:
        require_flare()
        self._kit, self._job_name, self._sites, self._largest_reply = admin_kit, job_name, sites, largest_reply
        self._resources, self._job = ExitStack(), None

    def exchange(self, messages: Mapping[str, bytes], seconds: float) -> Replies:
        replies: Replies = dict.fromkeys(messages)
        for name in messages.keys() & self._connections.keys():
            with self._dropped_on_failure(name) as connection:
                connection.send_bytes(json.dumps(seconds).encode())
                connection.send_bytes(messages[name])
        deadline = time.monotonic() + seconds + _SECONDS_OF_SLACK
        for name in messages.keys() & self._connections.keys():
            with self._dropped_on_failure(name) as connection:
                if not connection.poll(max(deadline - time.monotonic(), 0)):
                    raise TimeoutError
                size = json.loads(connection.recv_bytes())
                replies[name] = size if size is None or size > self._largest_reply else connection.recv_bytes()
        return replies

    def leftovers(self, *, delete: bool) -> int:
        with _reporting_flare_errors():
            listed = self._session.list_jobs(name_prefix=self._job_name)
            jobs = [job["job_id"] for job in listed if job["job_id"] != self._job]
            for job in jobs if delete else ():
                self._delete(job)
        return len(jobs)

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _session(self) -> Any:
        from nvflare.fuel.flare_api.flare_api import new_secure_session

        user, _ = holder_of(self._kit, "admin")
        with _reporting_flare_errors():
            return self._resources.enter_context(
                closing(new_secure_session(user, str(self._kit), auto_login_max_tries=3))
            )

    @cached_property
    def _connections(self) -> dict[str, Connection]:
        """One to the relay for each site that the job reached."""
        with _reporting_flare_errors():
            connected = {client.name for client in self._session.get_system_info().client_info}
            if not (sites := [name for name in self._sites if name in connected]):
                return {}
            progress.info("Starting a FLARE job")
            folder = Path(self._resources.enter_context(TemporaryDirectory(prefix="rescind-")))
            listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(folder / "relay"))
            listener.listen(len(sites) + 1)
            self._job = self._session.submit_job(str(self._write_job(folder, sites)))
            self._resources.callback(self._delete_quietly, self._job)
            reached = json.loads(self._accept(listener).recv_bytes())
            return {name: self._accept(listener) for name in reached}

    def _accept(self, listener: socket.socket) -> Connection:
        listener.settimeout(2)
        give_up = time.monotonic() + _SECONDS_TO_START
        while True:
            with suppress(TimeoutError):
                return self._resources.enter_context(Connection(listener.accept()[0].detach()))
            if (status := self._status(self._job)).startswith("FINISHED") or time.monotonic() > give_up:
                raise SiteFailed(
                    f"FLARE's job did not start, and is {status}. Check that `rescind site flare` runs on this "
                    "machine, as this user, and at the sites. Their logs say more."
                )

    def _write_job(self, folder: Path, sites: Sequence[str]) -> Path:
        relay = {"address": str(folder / "relay"), "largest_reply": self._largest_reply}
        files = {
            "meta": {"name": self._job_name, "min_clients": 1, "deploy_map": {"app": ["server", *sites]}},
            "app/config/config_fed_server": {"workflows": [{"id": "relay", "path": RELAY, "args": relay}]},
            "app/config/config_fed_client": {"executors": [{"tasks": ["none"], "executor": {"path": EXECUTOR}}]},
        }
        (folder / "job" / "app" / "config").mkdir(parents=True)
        for name, content in files.items():
            (folder / "job" / f"{name}.json").write_text(json.dumps({"format_version": 2, **content}))
        return folder / "job"

    def _status(self, job: str | None) -> str:
        return self._session.get_job_meta(job)["status"]

    def _delete(self, job: str) -> None:
        """Only this run's job ends by itself. FLARE would wait a long time to hear from a site that died in another."""
        from nvflare.fuel.flare_api.api_spec import InternalError

        if not self._ends_within(job, _SECONDS_TO_END if job == self._job else 0):
            with suppress(InternalError):  # it has just ended
                self._session.abort_job(job)
            self._ends_within(job, _SECONDS_TO_START)
        self._session.delete_job(job)

    def _ends_within(self, job: str, seconds: float) -> bool:
        give_up = time.monotonic() + seconds
        while not (has_ended := self._status(job).startswith("FINISHED")) and time.monotonic() < give_up:
            time.sleep(0.2)
        return has_ended

    def _delete_quietly(self, job: str) -> None:
        """What is left is found by the next purge."""
        try:
            self._delete(job)
        except Exception as error:
            log.warning("FLARE's job %s was not deleted: %s", job, type(error).__name__)

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[Connection]:
        try:
            yield self._connections[name]
        except (EOFError, OSError):
            self._connections.pop(name).close()


@contextmanager
def _reporting_flare_errors() -> Iterator[None]:
    try:
        yield
    except RescindError:
        raise
    except Exception as error:  # FLARE's errors share no base class
        raise SiteFailed(
            f"FLARE's server cannot be used ({type(error).__name__}: {error}). "
            "Check sites.flare_admin, and that `rescind site flare` runs on this machine."
        ) from error
