"""All that a caller can do, each with the role that it needs. The API and the console are two ways to call these."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import TimeoutError as StillWaiting
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.access import Caller, Role
from ..domain.errors import Conflict, InputError, RunFailed
from ..domain.lifecycle import Action, allowed_actions
from ..domain.params.service import ServiceParams
from ..domain.receipts.documents import Document
from ..domain.requests import PENDING_STATES, Request, RequestState
from ..domain.withholding import publishable
from ..flows.review import decide
from ..flows.worker import Worker
from ..service import decisions, requests
from ..service.desk import Desk, Filing
from ..service.last_verify import last_verify
from ..service.lineage import request_lineage, version_lineage, version_row
from ..service.receipts import export_chain
from ..service.requests import DeletionRequest, find_requests
from ..service.status import status

T = TypeVar("T")
RequestAction = Literal["hold", "release", "extend", "refuse"]
Selection = Literal["waiting", "overdue", "due-soon", "held", "answered", "all"]
SOON_DAYS = 7
_WAIT_SECONDS = 60
_FORMATS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", ".parquet")


class Operations:
    def __init__(self, desk: Desk, workers: Mapping[str, Worker], settings: ServiceParams) -> None:
        self.desk, self._workers, self._settings = desk, workers, settings
        # What a crash left there holds identities.
        self._uploads = desk.home.inbox / ".uploads"
        shutil.rmtree(self._uploads, ignore_errors=True)

    def file(self, caller: Caller, reference: str, asked: Sequence[DeletionRequest]) -> Filing:
        caller.require(Role.OFFICER)
        with self._waking():
            return self.desk.file({reference: asked}, caller.name)[0]

    def import_file(self, caller: Caller, name: str, content: bytes, encoding: str | None) -> list[Filing]:
        """Only the suffix of its name is used, since the rest may be a person's."""
        caller.require(Role.OFFICER)
        if (suffix := Path(name).suffix.lower()) not in _FORMATS:
            raise InputError(f"The file's name must end in one of: {', '.join(_FORMATS)}.")
        self._uploads.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._uploads) as folder, self._waking():
            (path := Path(folder, f"requests{suffix}")).write_bytes(content)
            try:
                return self.desk.import_file(path, caller.name, encoding or None)
            except InputError as error:
                message = str(error).replace(str(path), "the file")
                raise (Conflict if isinstance(error, Conflict) else InputError)(
                    message[0].upper() + message[1:]
                ) from None

    def requests(self, selection: Selection) -> list[tuple[Workspace, Request]]:
        """Those that wait come by their due date, and the others with the newest first."""
        today, soon = date.today(), date.today() + timedelta(SOON_DAYS)
        picks: dict[Selection, Callable[[Request], bool]] = {
            "waiting": lambda one: one.state in PENDING_STATES,
            "overdue": lambda one: one.state in PENDING_STATES and one.due < today,
            "due-soon": lambda one: one.state in PENDING_STATES and today <= one.due <= soon,
            "held": lambda one: one.state is RequestState.HELD,
            "answered": lambda one: one.state not in PENDING_STATES,
            "all": lambda _: True,
        }
        found = [
            (place, one)
            for place in self.desk.workspaces.values()
            for one in place.ledger.requests()
            if picks[selection](one)
        ]
        if selection in ("answered", "all"):
            return sorted(found, key=lambda pair: pair[1].received)[::-1]
        return sorted(found, key=lambda pair: pair[1].due)

    def search(self, caller: Caller, text: str) -> list[tuple[Workspace, Request]]:
        """It tells whether a person has asked, which a pseudonym does not, so it is the officer's."""
        caller.require(Role.OFFICER)
        ticket = self.desk.tickets.with_id(text := text.strip())
        texts = [text, *([ticket.reference] if ticket else ())] if text else []
        places = self.desk.workspaces.values()
        return [
            (place, one)
            for place in places
            for one in dict.fromkeys(found for text in texts for found in find_requests(place, text))
        ]

    def rows(self, found: Sequence[tuple[Workspace, Request]]) -> list[dict[str, Any]]:
        rows = {
            (place.id, row["id"]): row
            for place in self.desk.workspaces.values()
            for row in self.desk.request_rows(place, [request for its_place, request in found if its_place is place])
        }
        return [rows[place.id, request.id] for place, request in found]

    def request(self, name: str, request_id: str) -> dict[str, Any]:
        ledger = (workspace := self.desk.workspace(name)).ledger
        request = ledger.request(request_id)
        tickets = self.desk.tickets.with_references((request.reference or "").split(", ")).values()
        return {
            **request_lineage(ledger, request.id),
            **self.rows([(workspace, request)])[0],
            "tickets": [ticket.id for ticket in tickets if request.id in ticket.requests.get(workspace.id, ())],
            "actions": allowed_actions(request, ledger.snapshot(), date.today()),
        }

    def act(self, caller: Caller, name: str, request_id: str, action: RequestAction, reason: str | None) -> None:
        caller.require(Role.OFFICER)
        workspace = self.desk.workspace(name)
        workspace.ledger.request(request_id)
        change = getattr(requests, action)
        self._in_turn(
            workspace,
            f"{action.capitalize()} a request",
            caller,
            lambda: change(workspace, request_id, reason or None, caller.name),
        )

    def act_on_ticket(self, caller: Caller, ticket_id: str, action: RequestAction, reason: str | None) -> None:
        """On each of its requests that allows it."""
        caller.require(Role.OFFICER)
        if not (able := self.ticket_actions(ticket_id).get(Action(action))):
            raise Conflict("No request of this ticket allows that now.")
        for key, request_id in able:
            self.act(caller, key, request_id, action, reason)

    def act_on_case(self, caller: Caller, name: str, request_id: str, action: RequestAction, reason: str) -> None:
        """On a request and on the rest of its tickets, since a hold on one would let the others delete the data."""
        self.act(caller, name, request_id, action, reason)
        for ticket_id in self.request(name, request_id)["tickets"]:
            if Action(action) in self.ticket_actions(ticket_id):
                self.act_on_ticket(caller, ticket_id, action, reason)

    def ticket_actions(self, ticket_id: str) -> dict[Action, list[tuple[str, str]]]:
        found: dict[Action, list[tuple[str, str]]] = {}
        for key, request_id, request in self.desk.requests_of([self.desk.ticket(ticket_id)])[0]:
            for action in (
                allowed_actions(request, self.desk.workspaces[key].ledger.snapshot(), date.today()) if request else ()
            ):
                found.setdefault(action, []).append((key, request_id))
        return found

    def reviews(self) -> list[dict[str, Any]]:
        """The challengers, with the one whose requests fall due first at the top."""
        queue = []
        for key, workspace in self.desk.workspaces.items():
            snapshot = workspace.ledger.snapshot()
            if (version := snapshot.challenger) and not version.promotes_itself:
                waiting = [one for one in snapshot.in_state(*PENDING_STATES) if one.id in version.requests]
                due = min((one.due.isoformat() for one in waiting), default=None)
                queue.append({"workspace": self.desk.names[key], **version_row(publishable(version)), "due": due})
        return sorted(queue, key=lambda row: row["due"] or "9")

    def version(self, name: str, number: int) -> dict[str, Any]:
        ledger = self.desk.workspace(name).ledger
        with ledger.transaction():
            version = ledger.version(number)
            return {
                **version_lineage(ledger, number),
                **{key: value for key, value in publishable(version).shown().items() if key != "requests"},
                "state": decisions.review_state(ledger, number),
                "actions": allowed_actions(version, ledger.snapshot(), date.today()),
            }

    def decide(
        self, caller: Caller, name: str, number: int, verb: Literal["promote", "reject"], reason: str | None, seen: str
    ) -> None:
        caller.require(Role.REVIEWER)
        workspace = self.desk.workspace(name)
        decisions.check_not_stale(workspace.ledger, number, seen)
        decision = decisions.promote if verb == "promote" else decisions.reject
        self._in_turn(
            workspace,
            f"{verb.capitalize()} version {number}",
            caller,
            lambda: decide(workspace.root, decision, number, reason, caller.name, seen),
        )

    def start(self, caller: Caller, name: str, run: Literal["erase", "verify"]) -> None:
        worker = self._workers[self.desk.workspace(name).id]
        if run == "erase":
            caller.require(Role.OFFICER)
            return worker.erase(caller.name)
        caller.require(Role.OFFICER, Role.REVIEWER)
        return worker.verify(caller.name)

    def overview(self, name: str) -> dict[str, Any]:
        workspace = self.desk.workspace(name)
        found, params = status(workspace), read_params(workspace.params_file)
        servers, settings = params.servers, self._settings
        mlflow = settings.mlflow_page or (servers.mlflow if (servers.mlflow or "").startswith("http") else None)
        prefect = settings.prefect_page or (servers.prefect and servers.prefect.rstrip("/").removesuffix("/api"))
        runs = [asdict(activity) for activity in reversed(list(self._workers[workspace.id].activities))]
        is_ours = any(run["state"] == "running" for run in runs)
        return {
            "name": self.desk.names[workspace.id],
            "model": params.registry.name,
            **{key: found[key] for key in ("champion", "challenger", "requests", "warnings")},
            "erases_immediately": params.schedule.immediately,
            "runs": runs,
            "another_run_is_at_work": not is_ours and workspace.is_locked,
            "last_verify": last_verify(workspace),
            "mlflow": mlflow and f"{mlflow.rstrip('/')}/#/models/{quote(params.registry.name, safe='')}",
            "prefect": prefect and f"{prefect.rstrip('/')}/runs",
        }

    def export(self, name: str) -> Document:
        return export_chain(self.desk.workspace(name))

    def _in_turn(self, workspace: Workspace, what: str, caller: Caller, work: Callable[[], T]) -> T:
        future = self._workers[workspace.id].submit(what, caller.name, work)
        try:
            return future.result(_WAIT_SECONDS)
        except StillWaiting:
            if future.cancel():
                raise RunFailed("A long run is at work, so nothing was changed. Try again when it has ended.") from None
            return future.result()

    @contextmanager
    def _waking(self) -> Iterator[None]:
        try:
            yield
        finally:
            for worker in self._workers.values():
                worker.wake()
