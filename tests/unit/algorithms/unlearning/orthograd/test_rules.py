"""Each method's step, against its formula."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.per_sample_gradients import looped_gradients
from rescind.algorithms.unlearning.baselines import gdr_gma, scar
from rescind.algorithms.unlearning.baselines.class_statistics import class_statistics
from rescind.algorithms.unlearning.baselines.duck import Duck, DuckConfig
from rescind.algorithms.unlearning.baselines.neggrad import NegGradRule
from rescind.algorithms.unlearning.baselines.scrub import ScrubConfig, ScrubRule
from rescind.algorithms.unlearning.baselines.ssd import SsdConfig, dampened
from rescind.algorithms.unlearning.orthograd.method import OrthoGradConfig, OrthoGradRule
from rescind.algorithms.unlearning.stepwise.loop import UnlearningLoop
from rescind.algorithms.unlearning.stepwise.optimiser import Optimiser
from rescind.algorithms.unlearning.stepwise.retained_set import RetainedSet
from rescind.domain.errors import RunFailed
from support.erasures import outcome_of, records_at, with_lock
from support.federations import selector


def change(rule, weights, step, rate=1.0, optimiser="sgd", steps=1):
    return rule.advance(weights, [step] * steps, Optimiser(optimiser, rate), {}) - weights


def orthograd(**config):
    return OrthoGradRule(OrthoGradConfig(**config))


def retained_rows(weights, step):
    return torch.cat(looped_gradients(step.task, weights, step.retain), 1)


def rule_of(method, erasure):
    return method.rule(UnlearningLoop(erasure, method.config, RetainedSet.of(erasure)))


def test_adam_is_torchs():
    gradients = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    ours, memory, theirs = torch.zeros(7), {}, torch.zeros(7, requires_grad=True)
    adam = torch.optim.Adam([theirs], lr=0.1)
    for theirs.grad in gradients:
        ours -= 0.1 * Optimiser("adam", 0.1).direction(theirs.grad, memory)
        adam.step()
    assert_close(ours, theirs.detach())


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_an_orthograd_step_is_the_papers(weights, step, alpha):
    rows, ascent = retained_rows(weights, step), step.forget_gradient(weights)
    basis = torch.linalg.qr(rows.T).Q
    expected = (1 - alpha) * (ascent - basis @ (basis.T @ ascent)) - alpha * step.retain_gradient(weights)
    assert_close(change(orthograd(alpha=alpha), weights, step), expected)


@pytest.mark.parametrize("projection", ["whole", "per-tensor"])
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_halving_the_ascent_quarters_the_change_in_each_retained_loss(weights, step, projection, optimiser):
    def effects(rate):
        moved = weights + change(orthograd(alpha=0, projection=projection), weights, step, rate, optimiser)
        return [
            step.task.losses(moved, batch) - step.task.losses(weights, batch) for batch in (step.retain, step.forget)
        ]

    (retained, forgotten), (half_retained, half_forgotten) = effects(1e-4), effects(5e-5)
    assert (retained / half_retained).tolist() == pytest.approx([4] * 6, rel=0.02)
    assert half_forgotten.mean() > 0
    assert (forgotten.mean() / half_forgotten.mean()).item() == pytest.approx(2, rel=0.05)


def test_a_duplicated_retained_record_leaves_the_ascent_unchanged(weights, step):
    doubled = replace(step, retain=step.retain.take(torch.tensor([0, 1, 2, 3, 4, 5, 0, 0])))
    assert_close(change(orthograd(alpha=0), weights, doubled), change(orthograd(alpha=0), weights, step))


def test_the_ablation_protects_the_mean_and_not_each_record(weights, step):
    effects = retained_rows(weights, step) @ change(orthograd(alpha=0, against="mean"), weights, step)
    assert effects.mean().abs() < 1e-12 < 1e-4 < effects.abs().max()


@pytest.mark.parametrize("projection", ["whole", "per-tensor"])
def test_a_lock_does_not_undo_the_orthogonality(suppressing, weights, step, projection):
    lock = with_lock(replace(suppressing, model=suppressing.model.with_weights(weights))).model.lock
    moved = change(orthograd(alpha=0, projection=projection), weights, replace(step, lock=lock))
    assert (retained_rows(weights, step) @ moved).abs().max() < 1e-9 < 1e-3 < moved.norm()


@pytest.mark.parametrize("rule", [orthograd(), NegGradRule(0.5)])
@pytest.mark.parametrize("batch", ["retain", "forget"])
def test_a_gradient_that_is_not_finite_ends_the_run(weights, step, rule, batch):
    broken = step.retain.replacing(features=step.retain["features"] * torch.nan)
    with pytest.raises(RunFailed, match="learning_rate"):
        change(rule, weights, replace(step, **{batch: broken}))


def test_a_small_neggrad_step_raises_the_loss_by_the_squared_gradient(weights, step):
    moved = weights + change(NegGradRule(), weights, step, 1e-6)
    rise = (step.task.losses(moved, step.forget) - step.task.losses(weights, step.forget)).mean()
    assert_close(rise, 1e-6 * step.forget_gradient(weights).square().sum(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("beta", [0.0, 0.7, 1.0])
def test_neggrad_plus_descends_its_mixed_loss(weights, step, beta):
    def mixed(at):
        return beta * step.task.losses(at, step.retain).mean() - (1 - beta) * step.task.losses(at, step.forget).mean()

    assert_close(change(NegGradRule(beta), weights, step), -torch.func.grad(mixed)(weights))


def test_neggrad_plus_without_its_retained_term_is_neggrad(suppressing):
    plain, plus = outcome_of("neggrad", suppressing), outcome_of("neggrad+", suppressing, beta=0)
    assert plain.model.digest == plus.model.digest != suppressing.model.digest


def test_a_neggrad_step_on_a_full_batch_is_gradascents(network):
    erasure = network.erasure(selector("client", "c0"))
    whole = replace(erasure.params.federation, batch_size=erasure.federation.count(Part.FORGET))
    erasure = replace(erasure, params=replace(erasure.params, federation=whole))
    ours = outcome_of("neggrad", erasure, optimiser="sgd", early_stop=False, max_steps=2, clip=0.01)
    theirs = outcome_of("gradascent", erasure, early_stop=False, epochs=2, clip=0.01)
    assert_close(*(outcome.model.weights - erasure.model.weights for outcome in (ours, theirs)), rtol=0, atol=1e-6)


def test_scrubs_distance_is_zero_at_the_teacher_and_otherwise_the_tempered_divergence(weights, step):
    rule = ScrubRule(ScrubConfig(temperature=4), weights)
    assert not rule.distances(step.task, weights, step.forget, 0).any()
    taught, learnt = ((step.task.outputs(at, step.forget["features"]) / 4).softmax(1) for at in (weights, weights / 2))
    assert_close(rule.distances(step.task, weights / 2, step.forget, 0), 16 * (taught * (taught / learnt).log()).sum(1))


def test_scrubs_distance_ignores_padding(weights, step, monkeypatch):
    rule, logits = ScrubRule(ScrubConfig(), weights), step.task.logits
    expected = rule.distances(step.task, weights / 2, step.forget, 0)

    def padded(*given):
        values, mask = logits(*given)
        return torch.cat([values, 9 * values], dim=1), torch.cat([mask, ~mask], dim=1)

    monkeypatch.setattr(step.task, "logits", padded)
    assert_close(rule.distances(step.task, weights / 2, step.forget, 0), expected)


def test_scrub_moves_away_on_the_forgotten_and_reads_none_after_its_ascent_steps(weights, step):
    config = ScrubConfig(ascent_steps=3, loss_weight=0, distillation_weight=0)
    rule, start, memory = ScrubRule(config, weights.clone()), 0.9 * weights, {}
    with_ascent = rule.advance(start, [step] * 3, Optimiser("sgd", 0.1), memory)
    without = rule.advance(start, [replace(step, forget=None)] * 3, Optimiser("sgd", 0.1), memory)
    further, nearer = (rule.distances(step.task, at, step.forget, 0).mean() for at in (with_ascent, without))
    assert further > nearer
    assert torch.equal(without, start)
    assert torch.equal(rule.teacher, weights)


@pytest.mark.parametrize("symmetric", [True, False])
def test_gdr_gma_rectifies_only_tensors_in_conflict(symmetric):
    x, y = torch.tensor([1.0, 0, 1, 1]), torch.tensor([-1.0, 2, 1, 0])
    new_x, new_y = gdr_gma.rectified(x, y, [slice(0, 2), slice(2, 4)], symmetric=symmetric)
    assert_close(new_x, torch.tensor([0.8, 0.4, 1, 1]))
    assert_close(new_y, torch.tensor([0.0, 2, 1, 0] if symmetric else [-0.2, 2.4, 1, 0]))
    # c·cos² is −1/5.
    assert (new_y[:2] @ x[:2]).item() == pytest.approx(0 if symmetric else -0.2, abs=1e-6)


def test_gdr_gma_weighs_by_the_retained_loss():
    at_threshold, above = gdr_gma.forgetting_weight(torch.tensor([0.02, 0.1]), 0.02).tolist()
    assert (at_threshold, above) == pytest.approx((0.5, 1 / (1 + np.exp(8))), rel=1e-4)


def test_gdr_gma_turns_from_the_mean_of_the_opposed_earlier_gradients():
    earlier = torch.tensor([[-1.0, 2], [-1, 0], [5, 5]])
    assert_close(gdr_gma.without_conflict(torch.tensor([1.0, 0]), earlier), torch.tensor([0.5, 0.5]))


def test_gdr_gmas_step_and_its_queue_of_raw_gradients(weights, step):
    rule, memory = gdr_gma.GdrGmaRule(gdr_gma.GdrGmaConfig(loss_threshold=0), weights, 2), {}
    parts, raw = list(step.task.layout.slices.values()), -step.forget_gradient(weights)
    x, y = gdr_gma.rectified(step.retain_gradient(weights), raw, parts, symmetric=True)
    for _ in range(2):
        assert_close(rule.gradient(weights, step, memory), (x + y) / 2)
    memory["queue"] = -torch.stack([y[parts[-1]]] * 2)
    assert_close(rule.gradient(weights, step, memory)[parts[-1]], x[parts[-1]] / 2)
    assert_close(memory["queue"], torch.stack([-y[parts[-1]], raw[parts[-1]]]))


def test_class_statistics_are_those_of_all_the_forget_clients_records_together(suppressing):
    model, loop = suppressing.model, UnlearningLoop(suppressing, DuckConfig(), RetainedSet.of(suppressing))
    found = class_statistics(loop, torch.sqrt, covariances=True)
    held = [records_at(suppressing, client, Part.RETAINED) for client in suppressing.federation.forget_clients()]
    vectors = torch.cat([model.task.embedded(model.weights, records)[0].sqrt() for records in held])
    groups = [vectors[torch.cat([records["label"] for records in held]) == place] for place in found.places]
    assert [model.task.classes[place] for place in found.places] == ["low", "mid"]
    assert_close(found.means, torch.stack([group.mean(dim=0) for group in groups]))
    assert_close(found.covariances.float(), torch.stack([group.T.cov() for group in groups]))


@pytest.mark.parametrize(("kind", "value", "targets"), [("class", "low", {"mid", "high"}), ("client", "c0", None)])
def test_duck_sends_no_record_to_its_own_class_or_a_removed_one(network, kind, value, targets):
    erasure = network.erasure(selector(kind, value))
    task, records, rule = erasure.model.task, records_at(erasure, "c0"), rule_of(Duck(DuckConfig()), erasure)
    assigned = rule.classes.places[rule.assigned(task, records)[:, 0]]
    assert (assigned != records["label"]).all()
    assert {task.classes[place] for place in rule.classes.places} == (targets or set(task.classes))
    backwards = records.take(torch.arange(len(records)).flip(0))
    assert torch.equal(rule.assigned(task, backwards).flip(0), rule.assigned(task, records))


def test_ducks_terms(suppressing):
    model, records = suppressing.model, records_at(suppressing, "c0")
    rule = rule_of(Duck(DuckConfig(forget_weight=3)), suppressing)
    embeddings, logits = model.task.embedded(model.weights, records)
    cosines = torch.cosine_similarity(embeddings[:, None], rule.classes.means, dim=2)
    assert_close(rule.forget_losses(model.task, model.weights, records, 0), 3 * (1 - cosines.amax(dim=1)))
    assert_close(rule.distances(7 * embeddings), rule.distances(embeddings))
    assert_close(rule.distances(-rule.classes.means).diagonal(), torch.full((2,), 2.0))
    expected = 1.4 * cross_entropy(logits / 2, records["label"], reduction="none")
    assert_close(rule.retained_losses(model.task, model.weights, records, 0), expected)


def test_duck_finishes_with_two_passes(suppressing):
    gentle, abrupt = (outcome_of("duck", suppressing, learning_rate=0.05, finish=on) for on in (True, False))
    assert gentle.details["steps"] == abrupt.details["steps"] + 2 * 4


def test_scars_matrix_is_shrunk_twice_and_rescaled():
    # The diagonal goes (1, 3), (3, 5), (7, 9), and the rest 1, 2, 4.
    found = scar.shrunk_correlation(torch.tensor([[1.0, 1], [1, 3]]), 1)
    assert_close(found, torch.tensor([[1, 4 / 63**0.5], [4 / 63**0.5, 1]]))
    assert torch.equal(scar.shrunk_correlation(torch.zeros(2, 2), 3), torch.eye(2))


def test_scars_distance_is_zero_along_a_class_mean_and_has_a_gradient_at_zero_entries(suppressing):
    rule = rule_of(scar.Scar(scar.ScarConfig()), suppressing)
    distances = rule.distances((3 * rule.means).square())
    gap = rule.means[0] / rule.means[0].norm() - rule.means[1] / rule.means[1].norm()
    assert distances.diagonal().abs().max() < 1e-9
    assert_close(distances[0, 1], gap @ rule.metrics[1] @ gap)
    assert torch.func.grad(lambda at: rule.distances(at).sum())(torch.eye(12)).isfinite().all()


def test_scars_teacher_alone_is_tempered_and_never_teaches_the_removed_class(suppressing):
    model, records = suppressing.model, records_at(suppressing, "c0", Part.RETAINED)
    rule = rule_of(scar.Scar(scar.ScarConfig(temperature=2)), suppressing)
    logits = model.task.outputs(model.weights, records["features"])
    taught = (logits.index_fill(1, torch.tensor(model.task.classes.index("high")), logits.min()) / 2).softmax(1)
    unlabelled = records.replacing(label=None)
    expected = 5 * (taught * (taught / logits.softmax(1)).log()).sum(1)
    assert_close(rule.retained_losses(model.task, model.weights, unlabelled, 0), expected)


def test_on_records_scar_weighs_each_class_by_its_accuracy_down_to_a_floor(network):
    erasure = network.erasure(selector("client", "c0"))
    model, records = erasure.model, records_at(erasure, "c0")
    correct = model.task.assess(model.weights, records).metrics["accuracy"].float()
    accuracies = torch.stack([correct[records["label"] == label].mean() for label in records["label"]])
    floor = accuracies.min().item() + 1e-3
    rule = rule_of(scar.Scar(scar.ScarConfig(accuracy_floor=floor)), erasure)
    weighted, plain = (
        variant.forget_losses(model.task, model.weights, records, 0)
        for variant in (rule, replace(rule, spares_classes=False))
    )
    assert weighted.any()
    assert_close(weighted, plain * accuracies * (accuracies > floor))


def test_ssd_by_hand():
    weights, forget, whole = torch.tensor([[4.0, -4, 4, 4, 4], [8, 16, 2, 0, 3], [1, 1, 1, 0, 1]])
    assert dampened(weights, forget, whole, SsdConfig(selection=2, dampening=4)).tolist() == [2, -1, 4, 4, 4]
    assert torch.equal(dampened(weights, forget, forget, SsdConfig(selection=1, dampening=0)), weights)


def test_ssd_only_shrinks_and_leaves_the_rest_bit_for_bit(suppressing):
    outcome, before = outcome_of("ssd", suppressing, selection=5), suppressing.model.weights
    ratios = outcome.model.weights / before
    assert ((ratios == 1) | ((ratios >= 0) & (ratios < 1 / 5))).all()
    assert 0 < (ratios != 1).sum() == outcome.details["dampened"] < len(before)
