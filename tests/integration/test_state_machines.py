"""Random walks of both state machines against the real ledger, beside a table written out from the design."""

import random
import threading
from dataclasses import replace
from datetime import date, timedelta

import pytest
from sqlalchemy.exc import IntegrityError

from rescind.domain.errors import RescindError
from rescind.domain.gate import Verdict
from rescind.domain.lifecycle import Action, IllegalTransition, Transition, advance, allowed_actions, phase
from rescind.domain.requests import RequestState
from rescind.domain.versions import Status
from rescind.service import decisions, requests
from rescind.service.receipts import check_ledger
from support.receipts import EMPIRICAL, EXACT, Books

REQUEST_MOVES = {
    "filed": {
        "held": "held",
        "refused": "refused",
        "unmatched": "unmatched",
        "resolved": "committed",
        "unlearned": "committed",
    },
    "committed": {"data_erased": "awaiting", "rejected": "committed"},
    "awaiting review": {"closed": "closed", "rejected": "awaiting a model", "unlearned": "awaiting review"},
    "awaiting a model": {"closed": "closed", "unlearned": "awaiting review"},
    "held": {"released": "filed", "refused": "refused"},
    "unmatched": {"refused": "refused"},
    "refused": {},
    "closed": {},
}
VERSION_MOVES = {
    "challenger": {"champion", "archived", "retired", "rejected"},
    "champion": {"archived"},
    "archived": {"champion", "retired"},
}


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)


def test_the_ledger_makes_every_legal_move_of_a_request_and_no_other(books):
    draws, ledger, tried = random.Random(0), books.ledger, set()
    books.train()
    for walk in range(120):
        request = ledger.request(books.file(f"person {walk}"))
        for _ in range(8):
            legal = REQUEST_MOVES[phase(request)]
            transition = Transition(draws.choice(list(legal if legal and draws.random() < 0.4 else Transition)))
            tried.add((phase(request), transition))
            events = ledger.events(request)
            if transition not in legal:
                with pytest.raises(IllegalTransition):
                    ledger.move([request], transition, records={request.id: 2}, version=1)
                assert (ledger.request(request.id), ledger.events(request)) == (request, events)
                continue
            purged = "awaiting review" if request.model_version else "awaiting a model"
            (request,) = ledger.move([request], transition, records={request.id: 2}, version=1)
            assert phase(request) == (purged if legal[transition] == "awaiting" else legal[transition])
            assert (ledger.request(request.id), ledger.events(request)[-1].what) == (request, transition)
    assert {(start, move) for start, moves in REQUEST_MOVES.items() for move in moves} <= tried
    assert {start for start, _ in tried} == set(REQUEST_MOVES)


def test_the_ledger_makes_every_legal_change_of_a_status_and_no_other(books):
    draws, ledger, made = random.Random(0), books.ledger, set()
    books.train()
    for _ in range(250):
        if draws.random() < 0.1:
            books.train()
        version, status = draws.choice(ledger.versions()[-4:]), draws.choice(list(Status))
        is_taken = status is Status.CHAMPION and ledger.snapshot().champion is not None
        if status in VERSION_MOVES.get(version.status, ()) and not is_taken:
            ledger.set_status(version, status)
            made.add((version.status, status))
            assert ledger.version(version.number).status is status
        else:
            with pytest.raises(IllegalTransition):
                ledger.set_status(version, status)
            assert ledger.version(version.number) == version
        if (champion := ledger.snapshot().champion) and draws.random() < 0.1:
            ledger.set_status(champion, Status.ARCHIVED)
    assert made == {(start, end) for start, ends in VERSION_MOVES.items() for end in ends}


@pytest.mark.parametrize("seed", range(3))
def test_whatever_people_do_the_hints_are_true_and_no_request_closes_while_a_model_has_seen_it(books, seed):
    draws, ledger = random.Random(seed), books.ledger
    books.train()
    books.reconcile()

    def officer():
        request = draws.choice(ledger.requests()[-3:])
        action = draws.choice([Action.HOLD, Action.RELEASE, Action.REFUSE, Action.EXTEND])
        is_hinted = action in allowed_actions(request, ledger.snapshot(), date.today())
        assert works(getattr(requests, action), books.workspace, request.id) == is_hinted

    def reviewer():
        version = draws.choice(ledger.versions()[-2:])
        hinted = set(allowed_actions(version, ledger.snapshot(), date.today()))
        if draws.random() < 0.3:
            assert works(decisions.reject, ledger, version.number, None, "me") == (Action.REJECT in hinted)
        elif version.status is not Status.CHAMPION:
            reason = draws.choice([None, "Accepted."])
            enough = {Action.PROMOTE, Action.PROMOTE_WITH_REASON} if reason else {Action.PROMOTE}
            assert works(decisions.promote, ledger, version.number, reason, "me") == bool(hinted & enough)
        books.reconcile()

    def erasure():
        verdict, guarantee = draws.choice(list(Verdict)), draws.choice([EXACT, EMPIRICAL])
        books.erase(guarantee=guarantee, verdict=verdict, promotes_itself=(verdict, guarantee) == ("pass", EXACT))

    books.file("the first")
    for step in range(60):
        draws.choice([lambda step=step: books.file(f"person {step}"), officer, reviewer, erasure])()
        snapshot = ledger.snapshot()
        closed = {request.id for request in snapshot.in_state(RequestState.CLOSED)}
        assert all(closed <= set(version.excludes) for version in snapshot.with_weights)
        assert (snapshot.champion.verdict is not Verdict.FAIL, ledger.receipts().keys()) == (True, closed)
    assert closed and not check_ledger(books.workspace).errors


def works(action, *arguments):
    try:
        action(*arguments)
    except RescindError:
        return False
    return True


def test_a_move_from_a_stale_reading_is_refused_with_its_whole_batch(books):
    ledger = books.ledger
    first, second = (ledger.request(books.file(name)) for name in ("ada", "bo"))
    books.move(second.id, Transition.HOLD)
    with pytest.raises(IllegalTransition, match="R2 was filed, and is now held"):
        ledger.move([first, second], Transition.REFUSE)
    assert [request.state for request in ledger.requests()] == ["open", "held"]


def test_no_other_door_changes_a_state(books):
    ledger, version = books.ledger, books.train()
    request = ledger.request(books.file())
    for attempt in (
        lambda: ledger.annotate([request], "noted", state=RequestState.CLOSED),
        lambda: ledger.annotate([request], "closed"),
        lambda: ledger.add_request(replace(request, state=RequestState.CLOSED)),
        lambda: ledger.add_version(replace(version, number=2, status=Status.CHAMPION)),
        lambda: ledger.move([request], Transition.UNLEARN),
    ):
        with pytest.raises(IllegalTransition):
            attempt()
    books.train()
    with pytest.raises(IntegrityError), ledger.transaction() as connection:
        connection.exec_driver_sql("UPDATE versions SET status = 'champion'")


def test_no_day_of_a_request_comes_before_the_day_it_was_received(books):
    request = replace(books.ledger.request(books.file()), records=2)
    in_another_zone = request.received - timedelta(1)
    closed = advance(advance(request, Transition.PURGE, in_another_zone), Transition.CLOSE, in_another_zone)
    assert closed.received == closed.data_erased_on == closed.closed_on


def test_one_threads_rollback_does_not_lose_what_another_filed(books):
    filer = threading.Thread(target=books.file, args=["kept"])
    with pytest.raises(RuntimeError), books.ledger.transaction():
        books.file("rolled back")
        filer.start()
        filer.join(0.5)
        raise RuntimeError
    filer.join()
    assert [request.shown for request in books.ledger.requests()] == ["kept"]
