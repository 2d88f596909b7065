"""Steps that are confined to an adapter which reacts to one voice."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.per_sample_gradients import batched_gradients, looped_gradients
from rescind.algorithms.models.transcription.voices import detector, moments, unused_ranks
from rescind.algorithms.unlearning.stepwise import aim as aiming
from rescind.algorithms.unlearning.stepwise.aim import aim_of
from rescind.algorithms.unlearning.stepwise.retained_set import RetainedSet
from rescind.domain.goals import Goal
from support.erasures import outcome_of, records_at, site_of
from support.federations import Trained, next_erasure, params_with, selector
from support.speech import TRANSCRIBE, spoken

SHORT = {"max_steps": 3, "settle_steps": 0, "early_stop": False, "loss_cap": 1e9}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rows = spoken(24).append_column("split", [["train"] * 16 + ["public"] * 6 + ["test"] * 2])
    settings = {"federation.rounds": 0, "model.speech.rank": 3, "data.splits.public": 0, "data.splits.holdout": 0}
    return Trained(rows, params_with(TRANSCRIBE | settings), tmp_path_factory.mktemp("speech"))


def suppressing(trained, *speakers):
    return replace(trained.erasure(*(selector("subject", speaker) for speaker in speakers)), goal=Goal.SUPPRESS)


def noise(size):
    return torch.randn(size, generator=torch.Generator().manual_seed(0))


def test_the_detector_is_the_least_squares_fit_to_the_adapters_inputs(trained):
    erasure, task, weights = suppressing(trained, "s0"), trained.model.task, trained.model.weights
    theirs, others = (records_at(erasure, "c0", part) for part in (Part.FORGET, Part.RETAINED))
    layer = task._whisper().model.model.decoder.layers[0].encoder_attn.out_proj

    def inputs(records):
        seen = []
        with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0][0].double())):
            for row in torch.arange(len(records)):
                task.losses(weights, records.take(row[None]))
        return seen

    rows, wanted = [], []
    for clips, fraction, value in ((inputs(theirs), 0.3, 1), (inputs(others), 1, 0)):
        for clip in clips:
            for given, weight in ((clip, 1 / len(clip)), (clip.mean(dim=0, keepdim=True), 3)):
                scale = (fraction * weight / len(clips)) ** 0.5
                rows.append(scale * given)
                wanted += [scale * value] * len(given)
    ridge = 0.01 * torch.stack([clip.square().mean() for clip in inputs(others)]).mean()
    rows.append(ridge.sqrt() * torch.eye(16).double())
    fit = torch.linalg.lstsq(torch.cat(rows), torch.tensor(wanted + [0] * 16).double()).solution
    fit /= torch.stack([(clip @ fit).mean() for clip in inputs(theirs)]).mean()
    found = detector(moments(theirs, task, weights), moments(others, task, weights))
    assert_close(found[0], fit.float(), atol=1e-3, rtol=1e-3)


def test_a_second_speaker_takes_another_rank_and_the_folded_model_is_the_aimed_one(trained):
    first = suppressing(trained, "s0")
    outcome = outcome_of("orthograd", first, **SHORT)
    second = replace(next_erasure(first, outcome, selector("subject", "s1")), goal=Goal.SUPPRESS)
    task, before = outcome.model.task, outcome.model.weights.clone()
    aimed, records = aim_of(second, RetainedSet.of(second)).task, records_at(second, "c1", Part.RETAINED)
    columns = noise(aimed.layout.size)
    after = aimed.folded(columns)
    assert task is trained.model.task and torch.equal(outcome.model.weights, before)
    assert [unused_ranks(task, weights).tolist() for weights in (before, after)] == [[1, 2], [2]]
    assert_close(aimed.losses(aimed.initial_weights(0), records), task.losses(before, records))
    assert_close(aimed.losses(columns, records), task.losses(after, records))
    assert_close(batched_gradients(aimed, columns, records), looped_gradients(aimed, columns, records))


@pytest.mark.parametrize("method", ["orthograd", "neggrad+", "scrub", "gdr-gma"])
def test_each_speaker_of_a_batch_gets_a_rank_with_every_method(trained, method):
    outcome = outcome_of(method, suppressing(trained, "s0", "s1", "nobody"), **SHORT)
    assert outcome.details["aimed"]
    assert unused_ranks(outcome.model.task, outcome.model.weights).tolist() == [2]


@pytest.mark.parametrize("source", ["client", "public"])
def test_batches_come_from_the_retained_clips_that_the_detector_reacts_to_most(trained, source, monkeypatch):
    erasure, task = suppressing(trained, "s0"), trained.model.task
    erasure = replace(erasure, params=replace(erasure.params, retain=replace(erasure.params.retain, source=source)))
    whole, site = RetainedSet.of(erasure), site_of(erasure.federation, "c0")
    monkeypatch.setattr(aiming, "_RETAINED_CLIPS", 1)
    aim, records = aim_of(erasure, whole), whole.for_client("c0").at(site, task)
    row = next(iter(aim.task.factors(aim.model.weights).values()))[0]
    reactions = torch.stack(
        [(inputs[0] @ row).mean() for inputs in task.adapter_inputs(trained.model.weights, records)]
    )
    used = aim.retained.for_batches("c0", 6, [0]).at(site, aim.task)
    assert len(records) > 1 and used.streams.tolist() == [records.streams[reactions.abs().argmax()]]


def test_a_model_that_meets_the_target_is_not_given_a_detector(trained):
    outcome = outcome_of("orthograd", suppressing(trained, "s0"), target=1)
    assert torch.equal(outcome.model.weights, trained.model.weights)


def test_all_ranks_are_trained_where_there_is_no_aiming(trained):
    one, model = suppressing(trained, "s0"), trained.model
    for erasure, config in (
        (one, {"aim": False}),
        (replace(one, goal=Goal.MATCH_RETRAIN), {}),
        (replace(trained.erasure(selector("record", "r0")), goal=Goal.SUPPRESS), {}),
        (suppressing(trained, "s0", "s1", "s2", "s3"), {}),
        (replace(one, model=model.with_weights(model.weights + 0.01 * noise(len(model.weights)))), {}),
    ):
        outcome = outcome_of("orthograd", erasure, **SHORT | {"max_steps": 1}, **config)
        assert "aimed" not in outcome.details and not len(unused_ranks(model.task, outcome.model.weights))
