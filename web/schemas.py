"""The bodies of the API, for its OpenAPI document. An unknown key is an error, since it may have held an identifier."""

from datetime import date
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from ..domain.dates import parse_date
from ..domain.deadlines import Regime
from ..domain.errors import InputError
from ..domain.goals import Goal
from ..domain.requests import RequestKind
from ..domain.tickets import TicketState
from ..service.requests import DeletionRequest

T = TypeVar("T")
Identifiers = list[StrictStr | StrictInt]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewTicket(Body):
    reference: str = Field(description="Your own id for the case. It is kept for good, so it may not identify anyone.")
    subjects: Identifiers = Field([], description="Every id that the person has in the data.")
    records: Identifiers = []
    clients: Identifiers = []
    classes: Identifiers = []
    received: str | None = Field(
        None, description="The day on which the person asked. By default today.", examples=["2026-03-02"]
    )
    regime: Regime = Regime.GDPR
    goal: Goal = Goal.MATCH_RETRAIN

    def as_requests(self) -> list[DeletionRequest]:
        try:
            received = parse_date(self.received, None) if self.received else date.today()
        except InputError:
            raise InputError("received is not a day. Write it as YYYY-MM-DD.") from None
        named = {
            RequestKind.SUBJECT: self.subjects,
            RequestKind.RECORD: self.records,
            RequestKind.CLIENT: self.clients,
            RequestKind.CLASS: self.classes,
        }
        return [
            DeletionRequest(kind, str(value), received, self.regime, self.goal)
            for kind, values in named.items()
            for value in values
        ]


class Reason(Body):
    reason: str | None = Field(None, max_length=2000, description="It is kept for good. Leave identities out.")


class Decision(Reason):
    state: str = Field(
        description="The version's `state` when you read it. If it has changed since, the answer is 409."
    )


class Search(Body):
    text: str = Field(description="An identifier, a reference, or the id of a ticket or a request.")


class Ticket(BaseModel):
    id: str
    reference: str
    state: TicketState
    due: date | None
    created: str
    filed_by: str
    requests: list[dict[str, Any]] = Field(description="One for each identifier in each workspace.")


class Page(BaseModel, Generic[T]):
    items: list[T]
    total: int
    offset: int
    limit: int
    next: int | None = Field(description="The offset of the following page.")
