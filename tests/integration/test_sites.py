"""A coordinator and its sites, each a real folder with its own DVC versions and ledger."""

import json
import shutil
from dataclasses import replace

import pytest

from rescind.backends import versioning
from rescind.backends.ledger import Ledger
from rescind.backends.prefect import server as prefect_server
from rescind.backends.site_files import roster_of, save_roster
from rescind.backends.site_log import read_log
from rescind.backends.sites import Sites
from rescind.backends.sites.link import LocalLink
from rescind.backends.workspace import Workspace
from rescind.domain.errors import InputError, SiteFailed
from rescind.domain.receipts.documents import signed
from rescind.flows.erase import erase_flow
from rescind.flows.ingest import ingest
from rescind.flows.sites import add_site, init_coordinator, init_site
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.receipts import checked_receipt
from rescind.service.sites import write_invitation
from rescind.service.status import status
from rescind.tasks.release import finish
from rescind.tasks.site.custodian import SiteCustodian
from support.site_stores import set_policy
from support.workspaces import files_holding, request, states, statuses, stored, visits_frame

NAMES = ("c0", "c1")
PERSON = "jane@example.org"


def rows_of(name):
    frame = visits_frame().replace({"subject": {"s1": PERSON, "s4": "00815", "s5": "815"}})
    return frame[(frame["client"] == name) & (frame["split"] != "public")].drop(columns="client")


def site(coordinator, name):
    return Workspace.open(coordinator.root.parent / name)


def join(coordinator, name, rows):
    folder = coordinator.root.parent
    rows.to_csv(folder / "rows.csv", index=False)
    init_site(folder / name, name, folder / "rows.csv", folder / "invitation.json")
    add_site(coordinator.root, folder / name / "card.json")


@pytest.fixture(scope="module")
def network(tmp_path_factory, prefect):
    folder = tmp_path_factory.mktemp("network")
    settings = {"sites.transport": "local", "model.head": "softmax", "federation.rounds": 3}
    coordinator = init_coordinator(folder / "coordinator", overrides=settings)
    write_invitation(coordinator, folder / "invitation.json")
    for name in NAMES:
        join(coordinator, name, rows_of(name))
    train_flow(str(coordinator.root))
    return folder


@pytest.fixture
def coordinator(network, tmp_path):
    shutil.copytree(network, tmp_path / "net", symlinks=True)
    copy = Workspace.open(tmp_path / "net" / "coordinator")
    moved = (replace(one, folder=str(tmp_path / "net" / one.name)) for one in roster_of(copy).members)
    save_roster(copy, roster_of(copy).with_members(*moved))
    return copy


def erased(coordinator, method="retrain"):
    return erase_flow(str(coordinator.root), method)


def faults(workspace):
    return [error for errors in verify(workspace.root).values() for error in errors]


def test_a_person_is_erased_at_their_site_and_every_site_signs(coordinator, rescind, tmp_path):
    assert files_holding(site(coordinator, "c1").root, PERSON)
    request(coordinator, "subject", PERSON.upper())
    request(coordinator, "subject", "nobody")
    version = erased(coordinator).version
    assert (states(coordinator), statuses(coordinator)) == (["closed", "unmatched"], ["retired", "champion"])
    assert not any(files_holding(tmp_path / "net" / name, PERSON) for name in (*NAMES, "coordinator"))
    assert faults(coordinator) == faults(site(coordinator, "c1")) == []

    receipt = checked_receipt(coordinator, "R1")[0]
    assert [(one["site"], one["records"]) for one in receipt["sites"]] == [("c0", 0), ("c1", 2)]
    assert (version.removed_records, version.data_after) == (2, receipt["data"]["after"])
    assert "2 stored records were deleted at the sites" in rescind("-C", coordinator.root, "receipt", "show", "R1")
    assert "erase" in rescind("-C", tmp_path / "net" / "c1", "site", "log")

    def check(document, *options, status):
        (tmp_path / "receipt.json").write_text(json.dumps(document))
        key = coordinator.public_keys().text
        return rescind("receipt", "check", tmp_path / "receipt.json", "--key", key, *options, status=status)

    def forged(statement):
        body = {name: value for name, value in receipt.items() if name != "signature"}
        return signed(coordinator.signing_key(), body | {"sites": [statement]})

    own_key = f"--site-key=c1={site(coordinator, 'c1').public_keys().text}"
    assert "own the keys that their statements name: c0." in check(receipt, own_key, status=0)
    assert "no receipt has its statement" in check(receipt, own_key.replace("=c1=", "=C1="), status=1)
    assert "but a list" in check([receipt], status=2)
    assert "not signed with that site's key" in check(forged(receipt["sites"][1] | {"records": 3}), status=1)
    assert "site c1" in check(forged(signed(coordinator.signing_key(), receipt["sites"][1])), own_key, status=1)
    other = signed(site(coordinator, "c1").signing_key(), receipt["sites"][1] | {"request": {"id": "R9"}})
    assert "another request" in check(forged(other), status=1)

    rows_of("c1").head(2).assign(id=["new-1", "new-2"], subject=[PERSON, "new"]).to_csv(
        tmp_path / "more.csv", index=False
    )
    added = ingest(tmp_path / "net" / "c0", tmp_path / "more.csv").added
    assert (added.records, added.kept_out) == (1, 1)
    request(coordinator, "subject", "s8")
    version = erased(coordinator, "finetune").version
    assert version.method == "retrain" and "added to" in version.warnings[0]


def test_an_offline_site_keeps_the_request_open_and_catches_up(coordinator):
    folder = site(coordinator, "c0").root
    folder.rename(away := folder.with_name("away"))
    request(coordinator, "subject", PERSON)
    due = str(coordinator.ledger.request("R1").due)
    with pytest.raises(SiteFailed, match=f"site c0 did not answer. Meanwhile R1 cannot close, and it is due on {due}"):
        erased(coordinator)
    assert states(coordinator) == ["open"] and "c0 did not answer" in faults(coordinator)[0]
    assert [due in warning for warning in status(coordinator)["warnings"] if "c0" in warning] == [True]

    away.rename(folder)
    erased(coordinator)
    assert states(coordinator) == ["closed"] and status(coordinator)["warnings"] == []


def test_a_site_that_is_gone_is_erased_from_the_model_and_never_called_deleted(coordinator, rescind):
    shutil.rmtree(site(coordinator, "c1").root)
    request(coordinator, "subject", PERSON)
    rescind("-C", coordinator.root, "site", "remove", "c1")
    rescind("-C", coordinator.root, "request", "hold", "R2")
    erased(coordinator)
    assert states(coordinator) == ["open", "held"], "The champion has seen this person, so 'nothing held' is false."

    rescind("-C", coordinator.root, "request", "release", "R2")
    version = erased(coordinator, "finetune").version
    assert (version.method, version.training_records) == ("retrain", (rows_of("c0")["split"] == "train").sum())
    assert (states(coordinator), statuses(coordinator)) == (["unmatched", "closed"], ["retired", "champion"])
    for request_id in ("R1", "R2"):
        shown = " ".join(rescind("-C", coordinator.root, "receipt", "show", request_id).split())
        assert "The site c1 left without erasing its data" in shown
    assert "0 stored records were deleted" in shown
    assert checked_receipt(coordinator, "R2")[0]["unconfirmed"] == {"sites": ["c1"], "records": len(rows_of("c1"))}
    assert faults(coordinator) == []


def test_a_site_that_erases_itself_leaves_with_nothing_unconfirmed(coordinator, rescind):
    request(coordinator, "client", "c1")
    erased(coordinator)
    assert len(stored(site(coordinator, "c1"))) == 0 and not files_holding(site(coordinator, "c1").root, PERSON)
    assert "held no record" in rescind("-C", coordinator.root, "site", "remove", "c1")
    request(coordinator, "subject", "s8")
    erased(coordinator)
    assert checked_receipt(coordinator, "R2")[0]["unconfirmed"] == {"sites": [], "records": 0}


def test_a_site_restored_from_a_backup_erases_again_before_it_trains(coordinator, tmp_path):
    folder = site(coordinator, "c1").root
    backup = shutil.copytree(folder, tmp_path / "backup", symlinks=True)
    request(coordinator, "subject", PERSON)
    without = erased(coordinator).version
    shutil.rmtree(folder)
    backup.rename(folder)
    assert "The site c1 holds records of R1" in faults(coordinator)[0] and files_holding(folder, PERSON)

    before = len(read_log(Workspace(folder)))
    assert train_flow(str(coordinator.root)).model_digest == without.model_digest
    asked = [entry["asked"] if entry["kind"] == "custody" else "operation" for entry in read_log(Workspace(folder))]
    assert asked.index("erase", before) < asked.index("operation", before)
    assert not files_holding(folder, PERSON) and faults(coordinator) == []


def test_a_site_that_has_lost_added_records_stops_the_run(coordinator, tmp_path):
    folder = site(coordinator, "c1").root
    backup = shutil.copytree(folder, tmp_path / "backup", symlinks=True)
    rows_of("c1").head(1).assign(id="new", subject="newcomer").to_csv(tmp_path / "more.csv", index=False)
    ingest(folder, tmp_path / "more.csv")
    train_flow(str(coordinator.root))
    shutil.rmtree(folder)
    backup.rename(folder)
    request(coordinator, "subject", "newcomer")
    with pytest.raises(InputError, match="has lost records"):
        erased(coordinator)
    assert states(coordinator) == ["open"]


def test_near_spellings_at_a_site_are_counted_and_filed_by_pseudonym(coordinator, rescind):
    request(coordinator, "subject", "00815")
    erased(coordinator)
    assert checked_receipt(coordinator, "R1")[0]["request"]["near_spellings"] == 2
    [found] = json.loads(rescind("-C", coordinator.root, "request", "spellings", "R1", "--file", "--json"))["spellings"]
    assert "815" in rescind("-C", site(coordinator, "c1").root, "site", "identify", found["id"]).split()
    erased(coordinator)
    assert states(coordinator) == ["closed"] * 2 and "815" not in set(stored(site(coordinator, "c1"))["subject"])


def test_auto_skips_a_method_that_needs_what_a_site_refuses(coordinator):
    set_policy(site(coordinator, "c1").root, refuse=["scores"])
    request(coordinator, "client", "c1")
    *skipped, last = erased(coordinator, "auto").version.attempts
    assert last.method == "retrain" and any("c1 has switched off per-record scores" in one.why for one in skipped)


def test_a_refusal_that_blocks_a_request_shows_at_both_ends(coordinator, rescind, monkeypatch, _shared_prefect):
    monkeypatch.setitem(prefect_server._running, coordinator.root, _shared_prefect)
    set_policy((refusing := site(coordinator, "c1")).root, refuse=["sums", "updates"])
    request(coordinator, "subject", PERSON)
    assert "site.yaml" in rescind("-C", coordinator.root, "erase", status=2)
    (warning,) = status(coordinator)["warnings"]
    assert "R1" in warning and "c1 has switched off" in warning
    assert "switched off" in rescind("-C", refusing.root, "site", "log")
    set_policy(refusing.root, refuse=[])
    erased(coordinator)
    assert not status(coordinator)["warnings"]


class Killed(BaseException):
    pass


DEATHS = {
    "a site, as it matches": ("c1", SiteCustodian, "match"),
    "a site, as it tries the removal": ("c1", SiteCustodian, "try_removal"),
    "a site, before it files the order": ("c1", SiteCustodian, "_file"),
    "a site, as it replaces its data": ("c1", Sites, "commit"),
    "a site, before it deletes old versions": ("c1", versioning, "delete_old_data"),
    "a site, before it signs": ("c1", SiteCustodian, "_statement"),
    "the coordinator, before it commits": ("coordinator", Ledger, "add_version"),
    "the coordinator, before it notes the statements": ("coordinator", Ledger, "annotate"),
    "the coordinator, in its own purge": ("coordinator", versioning, "delete_old_data"),
    "the coordinator, before it closes": ("coordinator", finish, "issue_receipts"),
}


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_at_any_step_loses_nothing_and_closes_nothing_early(coordinator, monkeypatch, death):
    victim, owner, name = DEATHS[death]
    at_work, real, exchange = ["coordinator"], getattr(owner, name), LocalLink.exchange

    def dying(*arguments, **options):
        if at_work[-1] == victim and (name != "annotate" or "site_statements" in arguments):
            raise RuntimeError("killed") if victim == "coordinator" else Killed
        return real(*arguments, **options)

    def one_by_one(link, messages, seconds):
        replies = dict.fromkeys(messages)
        for to, message in messages.items():
            at_work.append(to)
            try:
                replies |= exchange(link, {to: message}, seconds)
            except Killed:
                pass
            finally:
                at_work.pop()
        return replies

    request(coordinator, "subject", PERSON)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError if victim == "coordinator" else SiteFailed):
        patch.setattr(owner, name, dying)
        patch.setattr(LocalLink, "exchange", one_by_one)
        erased(coordinator)
    assert states(coordinator) == ["data_erased" if name == "issue_receipts" else "open"]

    erased(coordinator)
    assert (states(coordinator), statuses(coordinator)) == (["closed"], ["retired", "champion"])
    assert [one["records"] for one in checked_receipt(coordinator, "R1")[0]["sites"]] == [0, 2]
    assert not files_holding(site(coordinator, "c1").root, PERSON) and faults(coordinator) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="dose"), "it lacks 'dose'"),
        (lambda rows: rows.assign(client="elsewhere"), "A site is one client"),
        (lambda rows: rows.assign(split=["public", *rows["split"][1:]]), "none leaves a site"),
    ],
)
def test_a_site_that_does_not_fit_cannot_join(coordinator, change, message):
    with pytest.raises(InputError, match=message):
        join(coordinator, "c2", change(rows_of("c2")))
    assert [member.name for member in roster_of(coordinator).members] == [*NAMES]


def test_each_role_refuses_what_belongs_to_the_other(coordinator, rescind):
    for command in (["train"], ["erase"], ["request", "add", "--subject", "s0"], ["site", "list"]):
        assert "coordinator" in rescind("-C", site(coordinator, "c0").root, *command, status=2)
    assert "at a site" in rescind("-C", coordinator.root, "ingest", "rows.csv", status=2)
    assert "is not the card" in rescind(
        "-C", coordinator.root, "site", "add", coordinator.root.parent / "invitation.json", status=2
    )
    (coordinator.private / "sites.json").unlink()
    assert "sites.json is missing" in rescind("-C", coordinator.root, "train", status=2)
