"""One person under several spellings, and the answer to a request that matches nobody."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from rescind.backends.params_file import read_params
from rescind.backends.workspace import Workspace
from rescind.domain.deadlines import Regime
from rescind.domain.errors import InputError
from rescind.domain.requests import Request, RequestState, Selector
from rescind.flows.erase import erase, erase_flow
from rescind.flows.init import init, init_and_report
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.notifications import _notices
from rescind.service.receipts import receipt_of
from rescind.service.spellings import file_other_spellings
from rescind.service.status import status
from rescind.tasks.data.append import add_records
from support.erasures import RETRIEVE, captioned
from support.releases import unpack
from support.workspaces import files_holding, make_workspace, request, states, stored, visits_frame

pytestmark = pytest.mark.usefixtures("prefect")


def spelled(person, random):
    if person % 2:
        return "".join(random.choice([letter, letter.upper()]) for letter in f"user{person}@example.org")
    return random.choice(["{}", "{}.0", "{}.00", '="{}"', "'{}", " {} "]).format(7_700_000 + person)


def added(workspace, frame):
    frame.to_csv(path := workspace.root.parent / "new.csv", index=False)
    return add_records(workspace, read_params(workspace.params_file), path)


@pytest.mark.parametrize("seed", range(2))
def test_no_row_of_an_erased_person_is_left_in_any_spelling(tmp_path, seed):
    """Each row has a mark of its person, which the search looks for without knowing any rule of spelling."""
    random, frame = np.random.default_rng(seed), visits_frame().drop(columns="split")
    people = random.integers(120, size=len(frame))
    frame = frame.assign(
        subject=[spelled(person, random) for person in people],
        id=[f"mark{person}x{row}" for row, person in enumerate(people)],
    )
    train_flow(str((workspace := make_workspace(tmp_path, frame)).root))
    leaving = random.choice(np.unique(people), 12, replace=False)
    marks = [f"mark{person}x" for person in leaving]
    assert all(files_holding(workspace.root, mark) for mark in marks[:2])
    for person in leaving:
        request(workspace, "subject", spelled(person, random))
    done = erase_flow(str(workspace.root)).requests
    assert [(one.state, one.records) for one in done] == [("closed", (people == person).sum()) for person in leaving]

    result = added(workspace, frame.assign(subject=[spelled(person, random) for person in people]))
    assert (result.records, result.kept_out) == (0, np.isin(people, leaving).sum())
    assert files_holding(workspace.root, *marks) == set()
    assert len(stored(workspace)) == len(frame) - result.kept_out


def test_near_spellings_are_never_erased_unasked_and_are_told_until_settled(tmp_path, rescind):
    frame = visits_frame().replace({"s1": "0042", "s2": "42", "s3": "Zoë", "s4": "zoe"})
    frame.to_csv(tmp_path / "source.csv", index=False)
    workspace, warnings = init_and_report(
        tmp_path / "w", tmp_path / "source.csv", "classify", {"pool.backend": "local"}
    )
    assert [("leading zeros" in text, "accents" in text, "42" in text) for text in warnings] == [
        (True, False, False),
        (False, True, False),
    ]
    for value in ("0042", "Zoë"):
        request(workspace, "subject", value)
    erase_flow(str(workspace.root))
    receipt = receipt_of(workspace.ledger, "R1")
    assert (receipt["request"]["records"], receipt["request"]["near_spellings"]) == (2, 2)
    assert "near spelling of this id" in receipt["limits"][0] and {"42", "zoe"} <= set(stored(workspace).subject)
    assert [text.partition("'s id: 2.")[0][-2:] for text in status(workspace)["warnings"]] == ["R1", "R2"]

    settle = ("-C", workspace.root, "request", "spellings")
    assert json.loads(rescind(*settle, "R1", "--json"))["spellings"] == [{"id": "42", "records": 2}]
    rescind(*settle, "R1", "--another-person", "--reason", "42 is at another site")
    assert "Filed R3" in rescind(*settle, "R2", "--file")
    erase_flow(str(workspace.root))
    assert (status(workspace)["warnings"], {"42", "zoe"} & set(stored(workspace).subject)) == ([], {"42"})
    assert files_holding(workspace.private, "42 is at") == set()

    result = added(workspace, frame[10:11].assign(id="new", subject="042"))
    assert result.records == 1 and any("near spelling of R1's id: 1." in text for text in result.warnings)


def test_a_released_workspace_gains_the_spellings_that_its_data_shows(tmp_path):
    workspace = Workspace.open(unpack("closed-form", tmp_path))
    before = stored(workspace).set_index("id")[["subject_pseudonym", "split"]]
    assert "Records of R2-R3 are stored under another spelling" in verify(workspace.root)["stored data"][0]
    request(workspace, "subject", "00815")
    erase(workspace.root)
    assert not stored(workspace).subject.str.contains("@|^7001|^00815").any()
    followers = sorted((one.note, one.state, one.records) for one in workspace.ledger.requests()[8:])
    assert followers == [(f"Another spelling of R{number}.", "closed", 2) for number in (2, 3, 5)]
    assert receipt_of(workspace.ledger, "R8")["request"]["near_spellings"] == 2
    after = stored(workspace).set_index("id")[["subject_pseudonym", "split"]]
    assert after.equals(before.loc[after.index]) and not any(verify(workspace.root).values())

    rows = pd.read_csv(tmp_path / "visits.csv", dtype=str)[:3].assign(
        id=list("abc"), patient=["PATIENT.one@example.ORG", '="7001"', "815.0"]
    )
    assert (added(workspace, rows).kept_out, (stored(workspace).subject == "815").sum()) == (2, 3)


def test_captions_that_the_first_release_missed_are_unlearned_and_not_only_deleted(tmp_path, monkeypatch):
    frame = captioned().to_pandas().drop(columns="label")
    frame["text_embedding"] = [texts[:1] for texts in frame.text_embedding]
    frame.assign(
        captions=["Jos\u00e9 runs", "Jose\u0301 swims", *["a cat"] * 238], split=["train"] * 200 + ["test"] * 40
    ).to_parquet(tmp_path / "pairs.parquet")
    with monkeypatch.context() as released:
        released.setattr("rescind.tasks.data.ingest.read_and_validate.__defaults__", (1, None))
        released.setattr(
            "rescind.algorithms.federation.scope.keyword_matcher", lambda _: lambda text: "Jos\u00e9" in text
        )
        settings = {"pool.backend": "local", "federation.rounds": 1, "data.splits.holdout": 0, "data.splits.public": 0}
        workspace = init(tmp_path / "w", tmp_path / "pairs.parquet", overrides=RETRIEVE | settings)
        keyword = Selector("class", "josé", keyword=True)
        workspace.ledger.add_request(
            Request("", keyword, "josé", RequestState.OPEN, Regime.GDPR, date.today(), date.today())
        )
        released.setattr("rescind.service.spellings._missed_by_keyword", lambda _: ())
        train_flow(str(workspace.root))
        erase_flow(str(workspace.root), "retrain")
    assert "r1" in set(stored(workspace).id)
    version = erase_flow(str(workspace.root), "retrain").version
    assert (version.training_records, version.removed_records, states(workspace)) == (198, 1, ["closed"] * 2)
    assert file_other_spellings(workspace) == []


def test_an_unmatched_request_gets_a_signed_answer_a_line_in_status_and_a_notice(workspace, rescind, tmp_path):
    request(workspace, "subject", "nobody@example.org")
    erase_flow(str(workspace.root))
    assert "No stored record matched R1" in status(workspace)["warnings"][0]
    schedule = read_params(workspace.params_file).schedule
    assert [kind for kind, *_ in _notices(workspace.ledger, schedule, pd.Timestamp.now().to_pydatetime())] == [
        "unmatched"
    ]

    inside, file = ("-C", workspace.root, "receipt"), tmp_path / "statement.json"
    file.write_text(text := rescind(*inside, "show", "R1", "--json"))
    rescind(*inside, "show", "R1", "--html", tmp_path / "statement.html")
    assert "held no record under this id" in (tmp_path / "statement.html").read_text() and "nobody" not in text
    key = rescind(*inside, "key").strip()
    assert "OK: 1 statement" in rescind("receipt", "check", file, "--key", key)
    file.write_text(text.replace('"R1"', '"R2"'))
    assert "changed after it was signed" in rescind("receipt", "check", file, "--key", key, status=1)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_wrong_key_files_nothing(workspace, tmp_path, is_released):
    root = unpack("closed-form", tmp_path) if is_released else workspace.root
    (root / ".rescind/keys/pseudonyms.key").write_text("ab" * 32)
    workspace = Workspace.open(root)
    before = workspace.ledger.requests()
    with pytest.raises(InputError, match="is not the one that this workspace was made with"):
        request(workspace, "subject", "s1")
    assert workspace.ledger.requests() == before
