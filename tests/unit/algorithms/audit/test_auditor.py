import json
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from rescind.algorithms.audit import shadows
from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.audit.levels import audit_costs
from rescind.algorithms.comparison import compare
from rescind.algorithms.evaluation.metrics import AUDITED
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify.task import Classify
from rescind.algorithms.unlearning.method import Outcome, empirical
from rescind.domain.audits import ATTACKS, Audit
from rescind.domain.errors import InputError
from rescind.domain.goals import Goal
from support.erasures import RETRIEVE, captioned, records_at, site_of
from support.federations import PSEUDONYM, Trained, params_with, selector, visits
from support.memorising import at_level, method_of, tried, wide_records
from support.speech import TRANSCRIBE, spoken

DEPARTING = selector("client", "leaver")


def with_weights(erasure, weights, **changes):
    return Outcome(erasure.model.with_weights(weights), empirical(""), **changes)


def test_only_retraining_passes_and_the_level_never_retrains(memorised, tmp_path, monkeypatch):
    rounds, fedavg = [], shadows.fedavg
    monkeypatch.setattr(shadows, "train", None)
    monkeypatch.setattr(shadows, "fedavg", lambda *given: rounds.append(given[-1]) or fedavg(*given))
    erasure = memorised.erasure(DEPARTING)
    auditor = Auditor(erasure, tmp_path / "cache")
    assert auditor.why_no_pass(1 / 3) is None
    methods = [
        method_of("finetune", erasure, rounds=0),
        method_of("gradascent", erasure, early_stop=False, clip=None, step_scale=10),
        method_of("unproved", erasure),
    ]
    audits, judgements = zip(*(tried(auditor, method, erasure, 1 / 3) for method in methods), strict=True)
    assert [judgement.verdict for judgement in judgements] == ["fail", "fail", "pass"]
    assert audits[0].mia_u.attack.auc == 0.5 < audits[2].mia_u.attack.low
    assert audits[2].attack == audits[2].findings["reference"].after.attack
    assert audits[2].attack.confidence == pytest.approx(1 - 0.1 / 3)
    assert rounds == [2] and not (tmp_path / "cache").exists() and erasure.federation.traffic.bytes == 0


def test_an_audit_is_small_finite_json_without_identities(memorised, tmp_path):
    erasure = memorised.erasure(DEPARTING)
    auditor = Auditor(erasure, tmp_path)
    audit, _ = tried(auditor, method_of("finetune", erasure), erasure)
    text = json.dumps(audit.to_json(), allow_nan=False)
    assert Audit.from_json(json.loads(text)) == audit and len(text) < 4000 * len(audit.attacks_run)
    assert not any(word in text for word in ("record-", "person-", "leaver"))
    forgotten = site_of(erasure.federation, "leaver").rows(Part.FORGET)
    known = {PSEUDONYM("record", value)[:12] for value in forgotten["id"].to_pylist()}
    assert {exposed.record for exposed in audit.findings["loss"].after.exposed} < known
    assert not set(auditor.index.blank.subjects.tolist()) & set(forgotten["subject_stream"].to_pylist())
    with pytest.raises(InputError, match="Upgrade"):
        Audit.from_json(audit.to_json() | {"format": 2})


@pytest.mark.parametrize(
    ("level", "name", "attacks", "trainings"),
    [
        ("quick", "finetune", ["loss", "margin", "rank", "mia_u"], 0),
        ("standard", "finetune", ["loss", "reference", "margin", "rank", "mia_u"], 0.2),
        ("standard", "retrain", ["loss", "margin", "rank", "mia_u"], 0),
    ],
)
def test_the_costs_foretell_what_runs(memorised, tmp_path, level, name, attacks, trainings):
    erasure = at_level(memorised.erasure(DEPARTING), level)
    method = method_of(name, erasure)
    cost = next(cost for cost in audit_costs(erasure, method) if cost.level == level)
    audit, _ = tried(Auditor(erasure, tmp_path), method, erasure)
    assert (audit.attacks_run, list(cost.attacks), cost.trainings) == (attacks, attacks, trainings)
    assert audit.not_run == cost.not_run and {*attacks, *audit.not_run} == set(ATTACKS)


def test_scores_line_up_with_their_records_and_no_record_is_assessed_twice(tmp_path, monkeypatch):
    trained = Trained(visits(), params_with({"model.head": "softmax", "federation.rounds": 5}), tmp_path)
    subjects = [selector("subject", f"s{number}") for number in range(40)]
    erasure = trained.erasure(selector("class", "mid"), *subjects)
    task, weights = erasure.model.task, erasure.model.weights
    records = [records_at(erasure, name, part) for name in erasure.federation.forget_clients() for part in AUDITED]
    expected, seen, assess = (
        torch.cat([task.assess(weights, part).losses for part in records]),
        Counter(),
        Classify.assess,
    )

    def counting(self, weights, records, gallery=None):
        seen.update((weights.sum().item(), stream) for stream in records.streams.tolist())
        return assess(self, weights, records, gallery)

    monkeypatch.setattr(Classify, "assess", counting)
    auditor = Auditor(erasure, tmp_path)
    auditor.why_no_pass()
    for scale in (1, 0.5, 0.25):
        auditor.audit(None, with_weights(erasure, scale * weights))
    assert set(seen.values()) == {1} and len({model for model, _ in seen}) == 4
    assert torch.allclose(auditor.reading(erasure.model).signals.losses, expected.double(), atol=1e-6)


def test_a_calibrated_result_is_attacked_on_the_other_half(memorised, tmp_path):
    erasure = memorised.erasure(DEPARTING)
    auditor = Auditor(erasure, tmp_path)
    audit = auditor.audit(None, with_weights(erasure, erasure.model.weights, calibrated=True))
    left = int((auditor.index.blank.members & ~auditor.index.calibrating).sum())
    sizes = {result.attack.members for finding in audit.findings.values() for result in (finding.before, finding.after)}
    assert sizes == {left} and 0.4 < left / erasure.federation.count(Part.FORGET) < 0.6


def test_a_model_that_still_predicts_the_removed_class_fails(memorised, tmp_path):
    erasure = memorised.erasure(selector("class", "a"))
    auditor = Auditor(erasure, tmp_path)
    audit, judgement = tried(auditor, method_of("finetune", erasure, rounds=1, learning_rate=1), erasure)
    assert audit.removed_class_recall > 0.1 and judgement.verdict == "fail"
    assert any("removed class" in reason for reason in judgement.reasons)
    assert tried(auditor, method_of("unproved", erasure), erasure)[0].removed_class_recall == 0


def test_three_records_are_inconclusive_even_after_retraining(memorised, tmp_path):
    erasure = memorised.erasure(*(selector("record", f"record-{row}") for row in (1, 2, 8)))
    auditor = Auditor(erasure, tmp_path)
    assert "3 forgotten" in auditor.why_no_pass()
    assert tried(auditor, method_of("unproved", erasure), erasure)[1].verdict == "inconclusive"
    assert Auditor(replace(erasure, goal=Goal.SUPPRESS), tmp_path).why_no_pass() is None


def test_a_model_that_shows_no_trace_can_vouch_for_nothing(memorised, tmp_path):
    erasure = memorised.erasure(DEPARTING)
    blank = replace(erasure, model=erasure.model.with_weights(0 * erasure.model.weights))
    assert "No attack detects" in Auditor(at_level(blank, "quick"), tmp_path).why_no_pass()


@pytest.mark.parametrize("level", ["standard", "thorough"])
def test_requests_that_match_no_training_record(memorised, tmp_path, level):
    erasure = at_level(memorised.erasure(selector("record", "record-12")), level)
    auditor = Auditor(erasure, tmp_path)
    audit, judgement = tried(auditor, method_of("finetune", erasure, rounds=0), erasure)
    assert (audit.attacks_run, audit.utility.forget, judgement.verdict) == ([], None, "inconclusive")
    assert audit.utility.unseen is not None and auditor.why_no_pass()


def test_scores_that_are_not_numbers_count_as_failed_attacks(memorised, tmp_path):
    erasure = memorised.erasure(DEPARTING)
    audit = Auditor(erasure, tmp_path).audit(None, with_weights(erasure, torch.nan * erasure.model.weights))
    assert audit.failed == ("loss", "reference", "margin", "rank", "mia_u") and audit.attack is None


@pytest.mark.parametrize("scale", [0, -1e30, 1e38, torch.nan])
def test_the_audit_of_a_wrecked_model_can_be_read_back(memorised, tmp_path, scale):
    erasure = at_level(memorised.erasure(DEPARTING), "quick")
    audit = Auditor(erasure, tmp_path).audit(None, with_weights(erasure, scale * erasure.model.weights))
    assert Audit.from_json(audit.to_json()) == audit
    broken = replace(audit, utility=replace(audit.utility, test=torch.inf, metrics={"test": {"accuracy": torch.inf}}))
    assert Audit.from_json(broken.to_json()).utility == replace(audit.utility, test=None, metrics={"test": {}})


def test_a_backdoor_is_measured_before_and_after(tmp_path):
    def stamped(records, which):
        vectors = torch.tensor(records["image_embedding"].to_pylist())
        vectors[which, -1] = 20
        labels = ["a" if planted else label for planted, label in zip(which, records["label"].to_pylist(), strict=True)]
        planted = {"image_embedding": pa.array(vectors.tolist()), "label": pa.array(labels)}
        return pa.table({name: planted.get(name, records[name]) for name in records.column_names})

    records, others = wide_records(400, 10), wide_records(100, 10, seed=1)
    trained = Trained(
        stamped(records, [name == "leaver" for name in records["client"].to_pylist()]), params_with(), tmp_path
    )
    erasure, triggers = trained.erasure(DEPARTING), stamped(others, [True] * 100)
    method = method_of("exact", erasure)
    outcome = method.run(erasure)
    backdoor = Auditor(erasure, tmp_path, triggers).audit(method, outcome).backdoor
    assert backdoor.before.low > 0.9 and backdoor.after.value < 0.7 and backdoor.records == 100
    assert (
        "label" in Auditor(erasure, tmp_path, triggers.drop_columns("label")).audit(method, outcome).not_run["backdoor"]
    )


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    params = params_with(RETRIEVE | {"federation.rounds": 3, "data.splits.holdout": 0.3, "erase.methods": ["finetune"]})
    return Trained(captioned(), params, tmp_path_factory.mktemp("pairs"))


def test_the_cosine_attack_scores_each_pair_s_gain_over_the_frozen_model(pairs, tmp_path):
    erasure = pairs.erasure(selector("client", "c1"))
    task, model = erasure.model.task, erasure.model
    cosines = []
    for part in AUDITED:
        rows = site_of(erasure.federation, "c1").rows(part)
        trained, frozen = (task.predict(at, rows)["prediction"] for at in (model.weights, task.initial_weights(0)))
        cosines.append(torch.tensor(trained) - torch.tensor(frozen))
    audit = Auditor(at_level(erasure, "quick"), tmp_path).audit(None, with_weights(erasure, model.weights))
    assert audit.attacks_run == ["loss", "reference", "margin", "rank", "cosine", "mia_u"]
    assert audit.findings["cosine"].before.attack.auc == pytest.approx(
        (cosines[0][:, None] > cosines[1]).double().mean()
    )


def test_an_imported_model_has_no_reference_shadows_or_retraining(pairs, tmp_path):
    params = replace(pairs.params, federation=replace(pairs.params.federation, rounds=0))
    erasure = at_level(replace(pairs.erasure(selector("client", "c1")), params=params), "thorough")
    audit, _ = tried(Auditor(erasure, tmp_path), method_of("finetune", erasure), erasure)
    assert (
        audit.attacks_run == ["loss", "margin", "rank", "cosine", "mia_u", "relearning"]
        and not audit.relearning.retrained_losses
    )
    assert all("did not train" in audit.not_run[name] for name in ("reference", "u_lira", "canary"))
    original, retrain, finetune = compare(erasure.federation, erasure.params, ["finetune"], tmp_path)
    assert "cannot retrain" in retrain.note and retrain.test is None and None not in (original.unseen, finetune.verdict)


def test_speech_is_decoded_for_utility_alone(tmp_path, monkeypatch):
    records = spoken(48)
    params = params_with(
        TRANSCRIBE | {"federation.rounds": 1, "data.splits.holdout": 0.3, "erase.methods": ["finetune"]}
    )
    erasure = Trained(records, params, tmp_path).erasure(selector("client", "c1"))
    erasure, decoded, kind = at_level(erasure, "thorough", shadows=4), [], type(erasure.model.task)
    assess = kind.assess
    monkeypatch.setattr(kind, "assess", lambda *given: decoded.append(len(given[2])) or assess(*given))
    audit, _ = tried(Auditor(erasure, tmp_path / "cache"), method_of("finetune", erasure, rounds=1), erasure)
    assert {"loss", "reference", "u_lira", "rmia", "relearning"} <= set(audit.attacks_run)
    assert 0 < sum(decoded) <= 2 * len(records)
