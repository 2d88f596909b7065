import pytest
import torch

from rescind.algorithms import comparison
from rescind.algorithms.comparison import compare
from rescind.algorithms.evaluation.membership import Scores, attack
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.unlearning.finetune import Finetune
from rescind.domain.comparisons import FIGURES, Row, mean_rows
from rescind.domain.errors import InputError
from rescind.domain.gate import Verdict
from rescind.domain.guarantees import GuaranteeKind
from support.federations import federation_of, params_with, selector, visits

SOFTMAX = {"model.head": "softmax", "federation.rounds": 4, "data.splits.holdout": 0.25}


def compared(folder, methods, overrides=SOFTMAX, request=("client", "c1")):
    params = params_with(overrides)
    federation = federation_of(visits(400), params, folder).within(Scope(forget=frozenset([selector(*request)])))
    return {row.method: row for row in compare(federation, params, methods, folder / "scratch")}


@pytest.mark.parametrize("asked", [("client", "c1"), ("class", "mid")])
def test_an_exact_method_scores_as_retraining_does(tmp_path, asked):
    rows = compared(tmp_path, ["exact", "retrain", "exact"], {}, asked)
    assert list(rows) == ["original", "retrain", "exact"]
    exact, retrain = rows["exact"], rows["retrain"]
    assert (exact.forget, exact.retain, exact.test) == (retrain.forget, retrain.retain, retrain.test)
    assert exact.attack_auc == retrain.attack_auc is not None
    assert (exact.guarantee, exact.verdict) == (GuaranteeKind.EXACT, Verdict.PASS)
    assert exact.storage > retrain.storage == 0
    assert (rows["original"].guarantee, rows["original"].verdict) == (None, None)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_doing_nothing_scores_as_the_original_does(tmp_path):
    rows = compared(tmp_path, ["finetune"], SOFTMAX | {"methods.finetune.rounds": 0})
    for name in ("forget", "retain", "test", "attack_auc"):
        assert getattr(rows["finetune"], name) == getattr(rows["original"], name) is not None
    assert rows["finetune"].bytes == 0 < rows["retrain"].bytes < rows["original"].bytes


def test_the_reference_is_not_the_retrained_model(tmp_path, monkeypatch):
    attacked = []
    monkeypatch.setattr(comparison, "attack", lambda scores: attacked.append(scores) or attack(scores))
    compared(tmp_path, [])
    assert attacked and all(scores.values.abs().max() > 0 for scores in attacked)


def test_refused_and_diverged_methods_get_a_note_and_no_figures(tmp_path):
    rows = compared(tmp_path, ["exact", "finetune"], SOFTMAX | {"methods.finetune.learning_rate": 1e30})
    assert "model.head=ridge" in rows["exact"].note
    assert "diverged" in rows["finetune"].note
    assert all(getattr(rows[method], name) is None for method in ("exact", "finetune") for name in FIGURES)
    assert rows["retrain"].test > 0.5


def test_a_crash_is_noted_without_its_message(tmp_path, monkeypatch):
    monkeypatch.setattr(Finetune, "run", lambda *_: {}["a subject's name"])
    note = compared(tmp_path, ["finetune"])["finetune"].note
    assert "KeyError" in note and "subject" not in note


def test_bad_input_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'finetune'"):
        compared(tmp_path / "name", ["finetun"])
    with pytest.raises(InputError, match="matches no training record"):
        compared(tmp_path / "request", [], request=("client", "nobody"))


def test_scores_that_are_not_numbers_do_not_pass_for_chance():
    members = torch.arange(8) < 4
    assert attack(Scores(torch.full((8,), torch.nan), members, torch.zeros(8).long(), torch.arange(8))) is None


def test_means_take_the_worst_verdict_and_never_hide_a_failed_seed():
    good = Row("m", GuaranteeKind.EXACT, Verdict.PASS, forget=0.25, seconds=1.0, bytes=10)
    weak = Row("m", GuaranteeKind.EMPIRICAL, Verdict.INCONCLUSIVE, forget=0.75, seconds=3.0, bytes=30, note="Careful.")
    both, failed = mean_rows([[good, weak], [weak, Row("m", note="It diverged.")]])
    assert (both.forget, both.seconds, both.bytes, both.test) == (0.5, 2.0, 20, None)
    assert (both.guarantee, both.verdict) == (GuaranteeKind.EMPIRICAL, Verdict.INCONCLUSIVE)
    assert (failed.forget, failed.guarantee, failed.verdict) == (None, None, None)
    assert failed.note.endswith("It diverged.")
