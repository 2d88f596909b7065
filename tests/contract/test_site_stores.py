"""What a site lets a coordinator do, and what a coordinator accepts from a site."""

import pickle
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.federation.codec import Message, encode, hints_of
from rescind.algorithms.federation.operations import OPERATIONS
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.backends.site_log import read_log
from rescind.backends.sites.link import LocalLink, agent_for
from rescind.backends.workspace import Workspace
from rescind.domain.errors import NotAtSites, SiteFailed
from rescind.domain.gate import judge
from support import user_models
from support.erasures import RETRIEVE, captioned
from support.federations import Trained, federation_of, params_with, selector, visits
from support.site_stores import federation_at_sites, set_policy

SOFTMAX = {"model.head": "softmax", "federation.rounds": 5, "data.splits.holdout": 0.3}
KERNEL = {"model.head": "kernel", "model.random_features": 32}
LEAVER = selector("client", "c0")


def at_sites(folder, settings, records=None, **options):
    return Trained(records or visits(), params_with(settings), folder, partial(federation_at_sites, **options))


def audited(trained, folder):
    erasure = trained.erasure(LEAVER)
    method = configured("finetune", erasure.params)
    outcome = apply(method, erasure).outcome
    audit = Auditor(erasure, folder / "audits").audit(method, outcome, 1.0)
    return audit, judge(outcome.guarantee.kind, audit, erasure.params.gate, erasure.goal)


def test_the_standard_audit_finds_at_sites_what_it_finds_in_one_workspace(tmp_path):
    here, verdict = audited(Trained(visits(), params_with(SOFTMAX), tmp_path / "here", federation_of), tmp_path)
    there, verdict_there = audited(at_sites(tmp_path / "there", SOFTMAX), tmp_path)
    assert (there.level, there.attacks_run, verdict_there.verdict) == ("standard", here.attacks_run, verdict.verdict)
    assert "reference" in there.findings and there.findings == here.findings
    for part in ("forget", "retain", "test"):
        assert getattr(there.utility, part) == pytest.approx(getattr(here.utility, part), abs=1e-6)


def test_a_site_that_leaves_a_retrieval_model_is_audited_against_its_own_test_images(tmp_path):
    settings = RETRIEVE | {"federation.rounds": 2, "data.splits": {"test": 0.3, "holdout": 0.2, "public": 0}}
    audit, _ = audited(at_sites(tmp_path, settings, captioned(200)), tmp_path)
    assert "cosine" in audit.findings and not audit.failed and audit.utility.forget is not None


def test_without_scores_no_attack_runs_and_nothing_inexact_passes(tmp_path):
    audit, judgement = audited(at_sites(tmp_path, SOFTMAX, refuse=["scores"]), tmp_path)
    assert (audit.findings, judgement.verdict) == ({}, "inconclusive")
    assert "c0 has switched off per-record scores" in " ".join(judgement.reasons)
    assert "scores" not in {entry["kind"] for entry in read_log(Workspace(tmp_path / "sites" / "c0"))}


@pytest.mark.parametrize(("kind", "settings"), [("sums", KERNEL), ("updates", SOFTMAX), ("statistics", SOFTMAX)])
def test_a_site_refuses_by_itself_what_its_operator_has_switched_off(tmp_path, kind, settings):
    with pytest.raises(NotAtSites, match=r"site c0 refuses\. It has switched off"):
        at_sites(tmp_path, settings, refuse=[kind], told=False)
    of_kind = [entry for entry in read_log(Workspace(tmp_path / "sites" / "c0")) if entry["kind"] == kind]
    assert [entry["outcome"] for entry in of_kind] == ["refused"]


def test_a_site_runs_no_code_that_its_operator_has_not_listed(tmp_path):
    with pytest.raises(NotAtSites, match="not listed under `trusted`"):
        at_sites(tmp_path, {"model.factory": f"{user_models.HERE}:normalised", "federation.rounds": 1}, trusted=[])


def test_work_without_a_name_is_not_sent(tmp_path):
    with pytest.raises(NotAtSites, match="only named operations"):
        at_sites(tmp_path, SOFTMAX).federation.run(lambda site: site.read())


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_or_an_unknown_name_does_nothing_at_a_site(tmp_path):
    at_sites(tmp_path, SOFTMAX)
    agent = agent_for(str(tmp_path / "sites" / "c0"))
    messages = [pickle.dumps(Planted(tmp_path / "ran")), encode("os.system", {}, {}), encode("_site", {}, {}), b""]
    assert [Message(agent.answer(message)).subject for message in messages] == [
        "failed",
        "refused",
        "refused",
        "failed",
    ]
    assert not (tmp_path / "ran").exists()


def spying(heard):
    class Spy(LocalLink):
        def exchange(self, messages, seconds):
            heard.extend((replies := super().exchange(messages, seconds)).values())
            return replies

    return Spy


@pytest.mark.parametrize("head", [SOFTMAX, KERNEL])
@pytest.mark.parametrize(("least", "leaves"), [(1, True), (5, False)])
def test_a_rare_category_or_label_leaves_only_if_the_site_allows_it(tmp_path, head, least, leaves):
    records, heard = visits(), []
    is_rare = pc.is_in(records["subject"], pa.array(["s0", "s4", "s8", "s12"]))
    for column, name in (("feature:ward", "rare-ward"), ("label", "rare-label")):
        records = records.drop_columns(column).append_column(column, pc.if_else(is_rare, name, records[column]))
    settings = head | {"model.min_category_subjects": least, "data.splits.public": 0}
    audited(at_sites(tmp_path, settings, records, link=spying(heard), min_subjects=least), tmp_path)
    assert [name in b"".join(heard) for name in (b"rare-ward", b"rare-label")] == [leaves] * 2


def test_a_coordinator_cannot_ask_for_rarer_names_than_the_site_allows(tmp_path):
    with pytest.raises(NotAtSites, match="only if 5 of its subjects"):
        at_sites(tmp_path, SOFTMAX, min_subjects=5)


def test_a_policy_takes_effect_at_the_next_message(tmp_path):
    trained = at_sites(tmp_path, SOFTMAX)
    set_policy(tmp_path / "sites" / "c2", refuse=["updates"], min_subjects=1)
    with pytest.raises(NotAtSites, match="site c2"):
        apply(configured("retrain", trained.params), trained.erasure(LEAVER))


def rewritten(change):
    def spoil(subject, reply):
        kind = {"value": hints_of(OPERATIONS[subject].work)["return"]}
        return encode("reply", {"value": change(Message(reply).read(kind)["value"])}, kind)

    return spoil


def with_vector(change):
    return rewritten(lambda update: replace(update, **{(name := next(iter(vars(update)))): change(vars(update)[name])}))


SPOILED = {
    "no Rescind message": lambda _, reply: reply[:-5],
    "not of the expected types": lambda *_: encode("reply", {"value": "text"}, {"value": str}),
    "is no reply": lambda *_: encode("order", {"value": "text"}, {"value": str}),
    "max_reply_megabytes": with_vector(lambda vector: vector.repeat(10**5)),
    "not finite": with_vector(lambda vector: vector.index_fill(0, torch.tensor(3), torch.nan)),
    "sizes or counts": with_vector(lambda vector: vector[:1]),
    "not those that were asked for": rewritten(lambda update: replace(update, records=10**9)),
}


@pytest.mark.parametrize("why", SPOILED)
def test_a_bad_reply_fails_the_run_by_the_site_s_name(tmp_path, why):
    class Spoiling(LocalLink):
        def exchange(self, messages, seconds):
            replies, subject = super().exchange(messages, seconds), Message(messages["c2"]).subject
            return replies | (
                {"c2": SPOILED[why](subject, replies["c2"])} if OPERATIONS[subject].kind == "updates" else {}
            )

    with pytest.raises(SiteFailed, match=f"site c2 .*{why}"):
        at_sites(tmp_path, SOFTMAX, link=Spoiling)
