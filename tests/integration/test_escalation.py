"""`auto`, goals, reviewers' decisions and triggered comparisons, through the flows."""

import shutil
from datetime import date, timedelta

import mlflow
import pytest

from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.unlearning.method import Method, Outcome, empirical
from rescind.algorithms.unlearning.registry import configured, method_types
from rescind.backends.params_file import read_params, render_params
from rescind.backends.tracking.store import tracking_uri
from rescind.domain.errors import CheckFailed, InputError, Refusal
from rescind.domain.gate import Judgement, Verdict
from rescind.domain.goals import SUPPRESSION_CAVEAT
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.flows.compare import triggered_compare_flow
from rescind.flows.erase import erase_flow, preview
from rescind.flows.review import promote, reject
from rescind.flows.train import train_flow
from rescind.service import lineage
from rescind.service.receipts import receipt_of
from rescind.service.status import status
from rescind.tasks.erasure import unlearn as escalating
from support.workspaces import make_workspace, request, states, statuses, stored, visits_frame

LENIENT = {"gate.max_utility_drop": 1}


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    """Trained in rounds, so that `exact` does not serve it."""
    settings = {"model.head": "softmax", "compare.cheap_seconds": 0}
    workspace = make_workspace(tmp_path_factory.mktemp("template"), settings=settings)
    train_flow(str(workspace.root))
    return workspace


def erased(workspace, method=None, **overrides):
    return erase_flow(str(workspace.root), method, overrides)


def hopeful(monkeypatch):
    """As if the records were enough for a verdict."""
    monkeypatch.setattr(Auditor, "why_no_pass", lambda *_: None)
    monkeypatch.setattr(Auditor, "pass_chance", lambda *_, **__: 1.0)


def outline(attempts):
    return [(one.method, one.verdict) for one in attempts]


class Idle(Method):
    name, summary, goals = "idle", "Change nothing.", ("match-retrain", "suppress")

    def run(self, erasure):
        return Outcome(erasure.model, empirical("Nothing was done."))


class Boaster(Method):
    name, summary, guarantee = "boaster", "Claim to be exact.", GuaranteeKind.EXACT

    def run(self, erasure):
        return Outcome(erasure.model, Guarantee(GuaranteeKind.EXACT, "Trust me."), from_scratch=True)


class Copycat(Boaster):
    name = "copycat"

    def run(self, erasure):
        return configured("retrain", erasure.params).run(erasure)


@pytest.fixture(autouse=True)
def outside_methods(monkeypatch):
    for kind in (Idle, Boaster, Copycat):
        monkeypatch.setitem(method_types(), kind.name, kind)


def test_auto_retrains_at_once_when_no_audit_could_vouch_for_less(workspace):
    request(workspace, "subject", "s1")
    plan = preview(workspace.root)
    assert (plan.methods, [one.method for one in plan.skipped]) == (["retrain"], ["ease", "orthograd"])
    assert [(one.level, one.trainings > 0) for one in plan.audit_costs][-1] == ("thorough", True)
    assert preview(workspace.root, overrides={"gate.least_guarantee": "certified"}).methods == ["retrain"]
    with pytest.raises(Refusal, match="least_guarantee"):
        preview(workspace.root, "finetune", {"gate.least_guarantee": "exact"})

    version = erased(workspace).version
    assert outline(version.attempts) == [("ease", None), ("orthograd", None), ("retrain", "pass")]
    assert "With 2 forgotten" in version.attempts[0].why
    assert workspace.ledger.version(2).attempts == version.attempts
    assert [one["method"] for one in receipt_of(workspace.ledger, "R1")["attempts"]][-1] == "retrain"


def test_auto_escalates_on_fail_and_on_inconclusive_and_keeps_only_the_last_model(workspace, monkeypatch):
    hopeful(monkeypatch)
    request(workspace, "client", "c1")
    settings = {"erase.candidates": ["finetune", "idle"], "methods.finetune.learning_rate": 300}
    version = erased(workspace, **settings).version
    assert outline(version.attempts) == [("finetune", "fail"), ("idle", "inconclusive"), ("retrain", "pass")]
    assert (version.audit["share"], states(workspace)) == (0.5, ["closed"])
    assert [folder.name for folder in workspace.versions.iterdir()] == [version.token]


def test_auto_skips_an_attempt_that_is_expected_to_cost_more_than_it_saves(workspace, monkeypatch):
    hopeful(monkeypatch)
    monkeypatch.setattr(Idle, "expected_cost", lambda *_: 0.6)
    settings, reasons = {"erase.candidates": ["ease", "idle"]}, []
    for subject, cheap in (("s1", 100), ("s2", 0), ("s3", 0)):
        request(workspace, "subject", subject)
        attempts = erased(workspace, **settings, **{"compare.cheap_seconds": cheap}).version.attempts
        reasons.append([one.verdict or one.why for one in attempts])
    assert all("Retraining is cheap" in why for why in reasons[0][:2])
    assert ("it would cost" in reasons[1][0], reasons[1][1:]) == (True, ["inconclusive", "pass"])
    assert "its chance to pass" in reasons[2][1], "one attempt in two has passed, at best, and it costs 60%"


def test_auto_stops_at_a_pass_unless_it_rests_on_a_doubtful_version(workspace, monkeypatch):
    request(workspace, "subject", "s1")
    erased(workspace, "idle")
    hopeful(monkeypatch)
    monkeypatch.setattr(escalating, "judge", lambda *_: Judgement(Verdict.PASS, ("It passed.",)))
    request(workspace, "subject", "s2")
    second = erased(workspace, "idle").version
    assert (second.verdict, "version 2, which was inconclusive" in second.reasons[0]) == ("inconclusive", True)

    promote(workspace.root, 3, "Accepted.")
    request(workspace, "subject", "s3")
    third = erased(workspace, **{"erase.candidates": ["idle", "finetune"]}).version
    assert (outline(third.attempts), third.status) == ([("idle", "pass")], "challenger")


def test_a_proxy_table_needs_every_feature(workspace, tmp_path):
    request(workspace, "subject", "s1")
    visits_frame().drop(columns="dose").to_csv(tmp_path / "proxy.csv", index=False)
    with pytest.raises(InputError, match=r"retain\.proxy: .* lacks the column 'dose'"):
        preview(workspace.root, overrides={"retain.proxy": "../proxy.csv"})


def test_another_package_s_claim_to_be_exact_is_held_against_retraining(workspace):
    request(workspace, "client", "c1")
    with pytest.raises(CheckFailed, match="away from a retrained model"):
        erased(workspace, "boaster")
    assert (states(workspace), statuses(workspace)) == (["open"], ["champion"])
    assert erased(workspace, "copycat").version.guarantee.evidence["distance_to_fresh_weights_at_most"] == 0


def test_an_inconclusive_version_needs_a_reason_which_the_receipt_shows(workspace):
    request(workspace, "subject", "s17")
    erased(workspace, "finetune")
    for reason in (None, "  "):
        with pytest.raises(CheckFailed, match="say why with --reason"):
            promote(workspace.root, 2, reason)
    promote(workspace.root, 2, "Only s17 is affected", by="the privacy desk")
    shown = workspace.ledger.request("R1").shown
    assert receipt_of(workspace.ledger, "R1")["accepted_because"] == f"Only {shown} is affected"
    assert workspace.ledger.events(workspace.ledger.version(2))[-1].detail["who"] == "the privacy desk"

    served = lineage.served_on(workspace.ledger, date.today())
    assert [(one["version"], one["until"] is None) for one in served][-2:] == [(1, False), (2, True)]
    assert lineage.served_on(workspace.ledger, date.today() - timedelta(2)) == []
    assert [one["version"] for one in lineage.served_on(workspace.ledger, date.today() + timedelta(1))] == [2]

    assert status(workspace)["warnings"] == []
    client = mlflow.MlflowClient(tracking_uri(workspace), tracking_uri(workspace))
    client.set_registered_model_alias("rescind", "champion", "1")
    [warning] = status(workspace)["warnings"]
    assert "champion points at version 1, and the ledger says version 2" in warning
    promote(workspace.root, 2)
    assert status(workspace)["warnings"] == []


def test_a_rule_triggers_one_comparison_and_offers_the_retrained_model(workspace):
    request(workspace, "client", "c1")
    rule = {"compare.after_removed_share": 0.25}
    assert erased(workspace, "finetune", **rule, **{"compare.cheap_seconds": 100}).offered is None
    promote(workspace.root, 2, "Accepted.")
    assert triggered_compare_flow(str(workspace.root)) is None

    offered = erased(workspace, **rule).offered
    assert (offered.method, offered.guarantee.kind, offered.training_records) == ("retrain", "exact", 300)
    assert statuses(workspace) == ["retired", "champion", "challenger"]
    before_purge, comparison = workspace.ledger.comparisons()
    assert (before_purge.audited, before_purge.requests) == (workspace.ledger.version(2).token, ("R1",))
    assert (comparison.version, "25.0% of the training records" in comparison.trigger) == (2, True)
    tests = [version.audit["utility"]["test"] for version in workspace.ledger.versions()[1:]]
    assert [row.test for row in comparison.rows] == tests
    reject(workspace.root, 3, "No better.")
    assert erased(workspace, **rule).offered is None


def test_a_promotion_from_python_runs_the_comparison_that_falls_due(workspace):
    params = read_params(workspace.params_file, {"compare.after_removed_share": 0.25})
    workspace.params_file.write_text(render_params(params))
    request(workspace, "client", "c1")
    erased(workspace, "finetune")
    assert promote(workspace.root, 2, "Accepted.").status == "champion"
    assert (statuses(workspace), len(workspace.ledger.comparisons())) == (["retired", "champion", "challenger"], 1)


def test_a_failed_suppression_changes_nothing_so_that_it_can_be_tried_again(workspace):
    request(workspace, "class", "high", goal="suppress")
    before = len(stored(workspace))
    result = erased(workspace, "idle")
    assert (result.failed, result.version, outline(result.failed_attempts)) == (True, None, [("idle", "fail")])
    assert (states(workspace), statuses(workspace), len(stored(workspace))) == (["open"], ["champion"], before)
    assert (len(list(workspace.versions.iterdir())), workspace.staging.exists()) == (1, False)

    version = erased(workspace, "retrain").version
    assert (version.goal, version.verdict, version.audit["utility"]["unseen"]) == ("suppress", "pass", 0)
    receipt = receipt_of(workspace.ledger, "R1")
    assert (receipt["request"]["goal"], receipt["limits"]) == ("suppress", [SUPPRESSION_CAVEAT])
    with pytest.raises(InputError, match="needs a class, a subject or a client"):
        request(workspace, "record", "r0", goal="suppress")


def test_each_goal_gets_its_own_version_and_a_rebuild_does_not_silently_undo_a_suppression(workspace):
    request(workspace, "class", "high", goal="suppress")
    request(workspace, "subject", "s1")
    result = erased(workspace, "finetune", **LENIENT, **{"gate.max_suppressed_utility": 1})
    assert [(one.goal, one.requests) for one in result.versions] == [
        ("match-retrain", ("R2",)),
        ("suppress", ("R2", "R1")),
    ]
    assert "high" not in set(stored(workspace).label)

    from_scratch = erased(workspace, "retrain").version
    assert (from_scratch.verdict, from_scratch.status) == ("inconclusive", "challenger")
    assert "The goal of R1 is to suppress" in from_scratch.reasons[0]
    request(workspace, "subject", "s2")
    assert erased(workspace).version.verdict == train_flow(str(workspace.root)).verdict == "inconclusive"
    assert states(workspace) == ["data_erased"] * 3


def test_a_suppression_is_not_closed_by_a_champion_that_merely_lacks_its_records(workspace):
    request(workspace, "subject", "s0")
    erased(workspace, "finetune")
    reject(workspace.root, 2)
    # The rebuild that R1 waits for comes first, and is not held to R2's goal.
    request(workspace, "class", "high", goal="suppress")
    result = erased(workspace, "finetune", **LENIENT, **{"gate.max_suppressed_utility": 1})
    assert [(one.method, one.status) for one in result.versions] == [
        ("retrain", "champion"),
        ("finetune", "challenger"),
    ]
    assert states(workspace) == ["closed", "data_erased"]

    shutil.copytree(workspace.root, other := workspace.root.with_name("promoted"), symlinks=True)
    promote(other, 4)
    with pytest.raises(CheckFailed, match="not made to suppress R2"):
        promote(other, 3)

    reject(workspace.root, 4)
    assert states(workspace) == ["closed", "data_erased"]
    assert erased(workspace).version.verdict == "inconclusive"
    promote(workspace.root, 5, "The class is gone from the model.")
    assert receipt_of(workspace.ledger, "R2")["audit"]["verdict"] == "inconclusive"


def test_each_request_to_suppress_is_judged_on_its_own_records(workspace):
    request(workspace, "class", "high", goal="suppress")
    # One that any model gets right.
    easiest = (
        stored(workspace).query("label == 'low' and split == 'train'").sort_values("feature:level").subject.iloc[0]
    )
    request(workspace, "subject", easiest, goal="suppress")
    result = erased(workspace, "retrain", **{"audit.min_subjects": 1})
    audit = result.failed_audit
    assert audit.utility.forget < 0.25 < max(one.forget for one in audit.suppressed)
    assert "least suppressed request" in result.failed_attempts[0].reasons[0]


def test_a_suppression_whose_records_another_request_erases_is_not_called_unmatched(workspace):
    request(workspace, "client", "c1")
    request(workspace, "subject", "s1", goal="suppress")
    [version] = erased(workspace).versions
    assert (version.verdict, states(workspace)) == ("inconclusive", ["data_erased"] * 2)
    assert "R2 could not be suppressed" in version.reasons[0]
