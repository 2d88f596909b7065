import pickle
from math import exp, log

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, gradient
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.retrieval import contrastive
from rescind.algorithms.models.retrieval.output_adapters import output_layers
from rescind.domain.errors import InputError
from support.pairs import embedding_pairs, federation_of, fitted, moved_weights, records_of

ROWS = embedding_pairs(150)


@pytest.fixture
def federation(tmp_path):
    return federation_of(ROWS, tmp_path)


@pytest.fixture
def task(federation):
    return fitted(federation)


def test_training_improves_recall_and_moves_both_towers(federation):
    task = fitted(federation, rank=12)
    test = federation.server.records(task, Part.TEST)
    start = Model(task, task.initial_weights(0))
    end = fedavg(federation, start, LocalTrainingConfig(0, 0.01), 15)
    before, after = (task.assess(m.weights, test, test).metrics[task.utility_metric].mean() for m in (start, end))
    assert after > before + 0.2
    assert [name.split(".")[0] for name in task.layout.shapes] == ["image", "text"]
    assert all(tensor.any() for tensor in task.layout.unflatten(end.weights).values())


@pytest.mark.parametrize("train_a", [False, True])
def test_loss_and_gradient_equal_peft_on_the_saved_adapter(federation, tmp_path, train_a):
    from peft import PeftModel

    task = fitted(federation, train_a=train_a)
    weights, batch = moved_weights(task), records_of(task, ROWS[:20])
    Model(task, weights).save(tmp_path)
    peft = PeftModel.from_pretrained(output_layers(task.width), tmp_path / "adapter", is_trainable=True)
    images, texts = peft.image_output(batch["image"]), peft.text_output(task.drawn_captions(batch, 5))
    logits, partners = 50 * normalize(images) @ normalize(texts).T, torch.arange(20)
    expected = sum(cross_entropy(side, partners, reduction="none") for side in (logits, logits.T)) / 2
    expected.mean().backward()

    torch.testing.assert_close(task.losses(weights, batch, 5), expected, atol=1e-4, rtol=1e-5)
    gradients = task.layout.unflatten(gradient(task.objective, weights, batch, 5))
    assert len(gradients) == (4 if train_a else 2)
    for name, ours in gradients.items():
        _, layer, factor, _ = name.split(".")
        torch.testing.assert_close(ours, peft.get_parameter(f"base_model.model.{layer}.{factor}.default.weight").grad)


def test_averaging_weights_averages_the_updates_of_the_layers(task):
    def update(weights):
        factors = task.factors(weights)
        return factors["text.text_output.lora_B.weight"] @ factors["text.text_output.lora_A.weight"]

    first = moved_weights(task)
    torch.testing.assert_close(update((first + first.flip(0)) / 2), (update(first) + update(first.flip(0))) / 2)


def test_a_saved_or_sent_model_is_the_same_model(task, tmp_path):
    model = Model(task, moved_weights(task))
    model.save(tmp_path)
    for copy in (Model.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.digest == model.digest
        assert copy.task.predict(copy.weights, ROWS[:5]) == task.predict(model.weights, ROWS[:5])


def test_a_caption_is_drawn_by_record_and_seed_alone(task):
    records = records_of(task, ROWS[:9])
    draws = torch.stack([task.drawn_captions(records, seed) for seed in range(40)])
    assert [len(draws[:, row].unique(dim=0)) for row in range(9)] == [1, 2, 3] * 3
    some = torch.tensor([8, 2, 5])
    assert torch.equal(task.drawn_captions(records.take(some), 7), draws[7, some])


def test_two_records_of_one_image_are_not_each_others_negatives(task):
    twins = records_of(task, ROWS.take([2, 2]))
    assert task.losses(moved_weights(task), twins).tolist() == [0, 0]
    assert not gradient(task.objective, moved_weights(task), twins).any()


def slow_assessment(image, captions, gallery):
    others = [(other, texts) for other, texts in gallery if not np.allclose(other, image)]
    rival_images = {tuple(other.round(5)): other for other, _ in others}.values()
    rival_captions = [text for _, texts in others for text in texts]
    true_captions = [*captions, *(text for other, texts in gallery if np.allclose(other, image) for text in texts)]
    best = max(image @ text for text in true_captions)
    result, losses = {}, []
    for k in (1, 5, 10):
        hits = [sum(other @ text >= image @ text for other in rival_images) < k for text in captions]
        result[f"text_to_image_r{k}"] = np.mean(hits)
        result[f"image_to_text_r{k}"] = float(sum(image @ text >= best for text in rival_captions) < k)
    for text in captions:
        for scores in ([other @ text for other in rival_images], [image @ other for other in rival_captions]):
            losses.append(log(sum(exp(50 * score) for score in [image @ text, *scores])) - 50 * image @ text)
    return result, np.mean(losses)


def test_assessment_equals_a_loop_over_pairs(task, monkeypatch):
    monkeypatch.setattr(contrastive, "_SCORES_PER_CHUNK", 200)
    weights = moved_weights(task)
    # Five queries are in the gallery, which lists some images again with other captions.
    again = ROWS[38:48].set_column(1, "text_embedding", ROWS[100:110]["text_embedding"])
    queries, gallery = ROWS[:40], pa.concat_tables([ROWS[35:80], again])

    def vectors(rows):
        columns = task.predict(weights, rows)
        return [
            tuple(map(np.array, pair))
            for pair in zip(columns["image_embedding"], columns["text_embedding"], strict=True)
        ]

    found = task.assess(weights, records_of(task, queries), records_of(task, gallery))
    bank = vectors(gallery)
    for row, pair in enumerate(vectors(queries)):
        metrics, loss = slow_assessment(*pair, bank)
        assert {name: values[row].item() for name, values in found.metrics.items()} == pytest.approx(metrics)
        assert found.losses[row].item() == pytest.approx(loss, abs=1e-4)
    assert all(0 < values.mean() < 1 for values in found.metrics.values())


def test_ties_and_nans_are_not_hits(task):
    rows = pa.table({"image_embedding": np.eye(12)[:3].tolist(), "text_embedding": [[1, 1] + [0] * 10] * 3})
    records = records_of(task, rows)
    metrics = task.assess(task.initial_weights(0), records, records).metrics
    assert metrics["text_to_image_r1"].tolist() == metrics["image_to_text_r1"].tolist() == [0, 0, 0]
    assert metrics["text_to_image_r5"].tolist() == [1, 1, 1]
    assert not task.assess(task.initial_weights(0) * torch.nan, records, records).metrics["text_to_image_r1"].any()


def test_no_records_and_no_gallery(task):
    none, some, weights = records_of(task, ROWS[:0]), records_of(task, ROWS[:4]), task.initial_weights(0)
    assert task.assess(weights, none, some).losses.shape == (0,)
    assert task.predict(weights, ROWS[:0])["prediction"] == []
    for gallery in (None, none, records_of(task, ROWS.take([1, 1]))):
        with pytest.raises(InputError, match="test split"):
            task.assess(weights, some, gallery)


def test_the_untrained_model_predicts_its_inputs_direction(task):
    rows = pa.table({"image_embedding": [[3, 4] + [0] * 10], "text_embedding": [[0, 2] + [0] * 10]})
    columns = task.predict(task.initial_weights(0), rows)
    assert columns["prediction"] == pytest.approx([0.8])
    assert columns["image_embedding"][0][:2] == pytest.approx([0.6, 0.8])
    assert task.predict(task.initial_weights(0), rows.select([1])) == {"text_embedding": [[0, 1] + [0] * 10]}
    with pytest.raises(InputError, match="image_embedding"):
        task.predict(task.initial_weights(0), pa.table({"image": [b""]}))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "is empty"),
        ([], "is an empty list"),
        ([[1.0] * 12, None], "has a missing value"),
        ([[1.0] * 12, [1.0] * 11], "does not have 12 numbers"),
        ([[0.0] * 12], "is all zeros"),
        ([[1.0] * 11 + [None]], "is all zeros or has a number that is not finite"),
    ],
)
def test_a_bad_embedding_is_named_by_its_row(task, second, message):
    rows = pa.table({"text_embedding": [[[1.0] * 12] * 3, second]})
    with pytest.raises(InputError, match=f"Row 2 of column 'text_embedding' {message}"):
        task.predict(task.initial_weights(0), rows)


def test_fitting_names_what_is_missing(federation, tmp_path_factory):
    with pytest.raises(InputError, match=r"model\.backbone is not set"):
        fitted(federation, depth=1)
    with pytest.raises(InputError, match="depth must be"):
        fitted(federation, depth=0)
    with pytest.raises(InputError, match="no column 'text_embedding'"):
        fitted(federation_of(ROWS.select([0]), tmp_path_factory.mktemp("images")))
    uneven = ROWS.set_column(0, "image_embedding", embedding_pairs(150, width=8)["image_embedding"])
    with pytest.raises(InputError, match=r"different lengths: \[8, 12\]"):
        fitted(federation_of(uneven, tmp_path_factory.mktemp("uneven")))
