import pickle
from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from rescind.algorithms.audit import shadows
from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.audit.cache import AuditCache, method_key
from rescind.algorithms.audit.index import AuditIndex
from rescind.algorithms.audit.levels import audit_costs
from rescind.algorithms.audit.redrawn_federation import Draw, redrawn
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.finetune import Finetune
from rescind.algorithms.unlearning.method import Outcome
from rescind.domain.audits import ATTACKS, Audit
from rescind.domain.gate import judge
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from support.certified import certified_run
from support.erasures import RETRIEVE, captioned
from support.federations import Trained, params_with, selector, visits
from support.memorising import MEMORISING, at_level, method_of, tried, wide_records

DEPARTING = selector("client", "leaver")
SOFTMAX = {"model.head": "softmax", "federation.rounds": 2, "data.splits.holdout": 0.3}


@pytest.fixture(scope="module")
def thorough(memorised, tmp_path_factory):
    erasure = at_level(memorised.erasure(DEPARTING), "thorough")
    folder = tmp_path_factory.mktemp("cache")
    auditor = Auditor(erasure, folder)
    methods = {"nothing": method_of("finetune", erasure, rounds=0), "retrained": method_of("unproved", erasure)}
    return erasure, folder, {name: tried(auditor, method, erasure) for name, method in methods.items()}


def ids(site, part):
    return set(site.rows(part)["id"].to_pylist())


def test_every_attack_finds_the_records_and_none_does_after_retraining(thorough):
    erasure, _, results = thorough
    (nothing, failed), (retrained, passed) = results.values()
    assert (failed.verdict, passed.verdict) == ("fail", "pass")
    assert set(ATTACKS) - set(retrained.attacks_run) == {"cosine", "backdoor"}
    assert retrained.attacks_run == list(audit_costs(erasure, method_of("unproved", erasure))[-1].attacks)
    assert all(finding.after.attack.low > 0.55 for finding in nothing.findings.values())
    assert all(finding.after.attack.low < 0.5 < finding.after.attack.high for finding in retrained.findings.values())
    assert nothing.canary.epsilon > 0.5 > retrained.canary.epsilon
    assert nothing.relearning.rounds == 0 and retrained.relearning.losses[0] > retrained.relearning.target
    assert Audit.from_json(retrained.to_json()) == retrained


def test_lira_beats_the_loss_threshold_where_false_positives_are_rare(thorough):
    findings = thorough[2]["nothing"][0].findings
    lira, loss = (min(findings[name].before.roc, key=lambda at: abs(at[0] - 0.01)) for name in ("lira_online", "loss"))
    assert lira[0] == loss[0] < 0.015 and lira[1] > 3 * loss[1]


def test_intervals_cover_chance_on_retrained_models(tmp_path):
    """The benchmark's short form. Pooled over attacks, because 8 runs say little of each."""
    covered = []
    for seed in range(8):
        params = params_with(MEMORISING | {"seed": seed, "federation.rounds": 1, "audit.shadows": 4})
        erasure = Trained(wide_records(210, 40, seed), params, tmp_path / f"{seed}").erasure(DEPARTING)
        erasure = at_level(erasure, "thorough")
        audit, _ = tried(Auditor(erasure, tmp_path / "cache"), method_of("unproved", erasure), erasure)
        covered += [finding.after.attack.low <= 0.5 <= finding.after.attack.high for finding in audit.findings.values()]
    assert len(covered) == 64 and sum(covered) >= 56


def test_no_attack_on_a_retrained_model_can_tell_the_two_roles_apart(tmp_path):
    """Swapping the forgotten records with the held-out ones mirrors every AUC, so chance is exactly the mean."""
    records, aucs = wide_records(210, 40), []
    params = params_with(MEMORISING | {"federation.rounds": 1, "audit.shadows": 4, "audit.level": "thorough"})
    other = {("leaver", "train"): "holdout", ("leaver", "holdout"): "train"}
    swapped = [other.get((row["client"], row["split"]), row["split"]) for row in records.to_pylist()]
    for number, table in enumerate([records, records.drop_columns("split").append_column("split", pa.array(swapped))]):
        erasure = Trained(table, params, tmp_path / f"{number}").erasure(DEPARTING)
        audit, _ = tried(Auditor(erasure, tmp_path / "cache"), method_of("unproved", erasure), erasure)
        aucs.append([finding.after.attack.auc for finding in audit.findings.values()])
    assert aucs[0] == pytest.approx([1 - auc for auc in aucs[1]]) and len(set(aucs[0])) > 3


def test_canaries_refute_a_certificate_that_is_false(thorough):
    erasure, folder, _ = thorough
    claim = Guarantee(GuaranteeKind.CERTIFIED, "", {"epsilon": 0.3, "delta": 1e-6})
    liar = Outcome(erasure.model, claim)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shadows.Shadow, "unlearned", lambda shadow, _: Outcome(shadow.trained()[0], claim))
        audit = Auditor(erasure, folder).audit(method_of("finetune", erasure, rounds=0), liar)
    judgement = judge(claim.kind, audit, erasure.params.gate)
    assert judgement.verdict == "fail" and "Canaries" in judgement.reasons[0]


def test_a_true_certificate_stands(tmp_path):
    erasure = certified_run(tmp_path, {"erase.methods": ["r2d"]}).erasure(
        *(selector("subject", f"s{number}") for number in range(12))
    )
    erasure = at_level(erasure, "thorough", shadows=4)
    audit, _ = tried(Auditor(erasure, tmp_path / "cache"), method_of("r2d", erasure), erasure)
    assert audit.canary.epsilon <= audit.canary.claimed == erasure.params.certification.epsilon


def test_shadows_are_trained_once_and_the_cache_names_no_one(thorough, monkeypatch):
    erasure, folder, results = thorough
    monkeypatch.setattr(shadows, "train", None)
    monkeypatch.setattr(shadows, "train_together", None)
    assert tried(Auditor(erasure, folder), method_of("finetune", erasure, rounds=0), erasure) == results["nothing"]
    stored = b"".join(bytes(path) + path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert stored and not any(word in stored for word in (b"record-", b"person-", b"leaver"))
    scores = StateStore(next(folder.iterdir()) / "scores")
    assert {tensor.dtype for name in scores.names("") for tensor in scores.get(name).tensors.values()} == {
        torch.float64
    }


def test_the_cache_goes_by_content(tmp_path):
    params, root = params_with(SOFTMAX), tmp_path / "cache"
    first, same, other = (Trained(visits(200, seed), params, tmp_path / f"{n}") for n, seed in enumerate((0, 0, 1)))
    erasure = first.erasure(selector("client", "c1"))
    cache = AuditCache.of(erasure, root)
    assert cache == AuditCache.of(at_level(same.erasure(selector("client", "c1")), "quick"), root)
    changed = [
        replace(other.erasure(selector("client", "c1")), model=first.model),
        first.erasure(selector("client", "c2")),
        replace(erasure, params=params_with(SOFTMAX | {"federation.rounds": 3})),
        replace(erasure, hooks=()),
    ]
    assert len({cache, *(AuditCache.of(other, root) for other in changed)}) == 5
    cases = [(1, None), (2, None), (1, visits(5)), (1, visits(5, 1))]
    keys = {method_key(method_of("finetune", erasure, rounds=n), replace(erasure, proxy=proxy)) for n, proxy in cases}
    assert len(keys) == 4


@pytest.mark.parametrize(
    "asked", [[("client", "c1")], [("class", "mid")], [("subject", f"s{n}") for n in range(0, 40, 4)]]
)
def test_opposite_draws_split_the_audited_records_and_leave_the_retained_alone(tmp_path, asked):
    trained = Trained(visits(), params_with(SOFTMAX), tmp_path)
    real = trained.erasure(*(selector(*request) for request in asked)).federation

    def held(federation, part):
        return set().union(*federation.run(ids, federation.counts, part=part).values())

    audited, index = held(real, Part.FORGET) | held(real, Part.NON_MEMBERS), AuditIndex.of(real, trained.model.task, 0)
    draws = [Draw(real.scope, 7, side) for side in (0, 1)]
    heads, tails = (held(redrawn(real, draw), Part.FORGET) for draw in draws)
    assert heads | tails == audited and not heads & tails
    assert len(heads) == draws[0].includes(index.blank.subjects).sum()
    assert held(redrawn(real, draws[0]), Part.RETAINED) == held(real, Part.RETAINED)
    assert held(real, Part.FORGET) | held(real, Part.NON_MEMBERS) == audited


def test_canaries_get_new_labels_and_no_other_record_does(tmp_path):
    trained = Trained(visits(), params_with(SOFTMAX), tmp_path)
    real, task = trained.erasure(*(selector("subject", f"s{n}") for n in range(100))).federation, trained.model.task
    planted = redrawn(real, Draw(real.scope, 7, None, False, tuple(task.classes)))

    def kept(part):
        old, new = (
            federation.run(lambda site: site.records(task, part)["label"]).values() for federation in (real, planted)
        )
        return (torch.cat(list(old)) == torch.cat(list(new))).double().mean()

    assert 0.2 < kept(Part.FORGET) < 0.5 and kept(Part.RETAINED) == kept(Part.NON_MEMBERS) == 1


def test_a_method_that_fails_on_the_shadows_cannot_pass(thorough, monkeypatch):
    erasure, folder, _ = thorough
    outcome = method_of("unproved", erasure).run(erasure)
    monkeypatch.setattr(Finetune, "request_errors", lambda *_: ["it will not."])
    audit = Auditor(erasure, folder).audit(method_of("finetune", erasure), outcome)
    assert audit.failed == ("u_lira", "canary") and "it will not" in audit.not_run["u_lira"]
    assert judge(outcome.guarantee.kind, audit, erasure.params.gate).verdict == "inconclusive"


def test_shadows_repeat_a_method_that_needs_history_on_pairs(tmp_path, monkeypatch):
    attempt = LocalPool.attempt
    # As on Ray, where every job crosses to another process.
    monkeypatch.setattr(
        LocalPool, "attempt", lambda pool, job, own: attempt(pool, pickle.loads(pickle.dumps(job)), own)
    )
    params = params_with(RETRIEVE | {"federation.rounds": 3, "data.splits.holdout": 0.3, "erase.methods": ["ease"]})
    erasure = at_level(Trained(captioned(), params, tmp_path).erasure(selector("client", "c1")), "thorough", shadows=4)
    audit, _ = tried(Auditor(erasure, tmp_path / "cache"), method_of("ease", erasure), erasure)
    assert list(audit.not_run) == ["backdoor"]
