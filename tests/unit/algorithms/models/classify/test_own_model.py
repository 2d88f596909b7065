"""A pretrained model used as it came, with no training."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch

from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.backbones.images import decode_image
from rescind.algorithms.models.backbones.pretrained import load_pretrained
from rescind.algorithms.models.backbones.sources import locate
from rescind.algorithms.models.classify.checkpoint_classes import CheckpointClasses
from rescind.domain.errors import InputError, Refusal
from support import classifiers
from support import tiny_models as tiny
from support.classifiers import COLOURS, swatches
from support.federations import Trained, params_with, selector

ROWS = swatches(30)
PETS = CheckpointClasses(["tabby, tabby cat", "crane (1)", "crane (2)", "Great_Dane"], ["n1", "n2", "n3", "n4"])


def imported(build, rows, folder, tmp_path_factory, **overrides):
    settings = {"model.backbone": str(tiny.saved(build, tmp_path_factory)), "model.image_size": 32}
    params = params_with({**settings, "model.head": "pretrained", "federation.rounds": 0, **overrides})
    assert params.imports_model
    return Trained(rows, params, folder)


def relabelled(**columns):
    return pa.table({**ROWS.to_pydict(), **columns})


@pytest.mark.parametrize("build", [classifiers.resnet, classifiers.transformers_vit])
@pytest.mark.parametrize("how", [None, "last_block"])
def test_the_saved_model_predicts_as_the_checkpoint_does(build, how, tmp_path, tmp_path_factory):
    run = imported(build, ROWS, tmp_path, tmp_path_factory, **{"model.fine_tune": how})
    run.model.save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    found = model.task.predict(model.weights, ROWS.select(["image"]))

    checkpoint = load_pretrained(locate(run.params.model.backbone), 32, as_classifier=True)
    outputs = checkpoint.model(
        torch.stack([checkpoint.preprocess(decode_image(image)) for image in ROWS["image"].to_pylist()])
    )
    expected = getattr(outputs, "logits", outputs).softmax(dim=1).double()
    scores = torch.stack([torch.from_numpy(found[f"score_{name}"]) for name in COLOURS], dim=1)
    assert torch.allclose(scores, expected, atol=2e-2 if torch.cpu._is_avx512_bf16_supported() else 1e-5)
    assert found["prediction"] == [list(COLOURS)[place] for place in scores.argmax(dim=1)]


def test_labels_take_the_checkpoints_order_and_its_classes_outlive_an_erasure(tmp_path, tmp_path_factory):
    run = imported(classifiers.resnet, relabelled(label=["Blue", "0", "Blue"] * 10), tmp_path, tmp_path_factory)
    assert run.federation.server.records(run.model.task, Part.PUBLIC)["label"].tolist() == [2, 0, 2]
    erased = run.model.task.without_erased_values(run.erasure(selector("class", "Blue")).federation)
    assert list(erased.classes) == list(COLOURS)


def test_a_label_that_the_checkpoint_lacks_is_named_unless_it_is_an_id(tmp_path, tmp_path_factory):
    labels = ["gren", "red", "red", "r3", *["red"] * 26]
    with pytest.raises(Refusal, match=r"'gren' matches none of its classes. Did you mean 'green'") as refusal:
        imported(classifiers.resnet, relabelled(label=labels), tmp_path, tmp_path_factory)
    assert len(refusal.value.errors) == 2
    assert "r3" not in str(refusal.value)


@pytest.mark.parametrize("build", [tiny.open_clip_clip, tiny.transformers_clip])
def test_a_model_without_a_classifier_is_refused(build, tmp_path, tmp_path_factory):
    with pytest.raises(InputError, match="no classifier of its own"):
        imported(build, ROWS, tmp_path, tmp_path_factory)


@pytest.mark.parametrize("build", [tiny.open_clip_clip, tiny.transformers_clip])
def test_retrieval_with_no_rounds_is_the_checkpoint(build, tmp_path, tmp_path_factory):
    rows = relabelled(captions=tiny.captions(30))
    run = imported(build, rows, tmp_path, tmp_path_factory, task="retrieve", **{"model.head": "ridge"})
    found = torch.tensor(run.model.task.predict(run.model.weights, rows.select(["image"]))["image_embedding"])
    checkpoint = load_pretrained(locate(run.params.model.backbone), 32)
    pixels = torch.stack([checkpoint.preprocess(decode_image(image)) for image in rows["image"].to_pylist()])
    assert torch.cosine_similarity(found, checkpoint.encode_image(pixels)).min() > 0.999


@pytest.mark.parametrize(
    ("label", "place"),
    [
        *[
            ("tabby, tabby cat", 0),
            ("Tabby_Cat", 0),
            ("great dane", 3),
            ("n2", 1),
            ("3", 3),
            ("003", 3),
            ("crane (2)", 2),
        ],
        *[("crane", -1), ("4", -1), ("-1", -1), ("", -1), ("9" * 5000, -1)],
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_label_is_a_name_a_synonym_a_code_or_an_index(label, place):
    assert PETS.place(label) == place


def test_numbers_are_names_where_the_checkpoint_numbers_its_classes():
    assert list(map(CheckpointClasses(["1", "2", "3"]).place, "0123")) == [-1, 0, 1, 2]


def test_two_meanings_and_two_spellings_are_refused():
    with pytest.raises(Refusal) as refusal:
        PETS.check(["crane", "tabby", "0"], [])
    assert refusal.value.errors == (
        "'crane' matches 2 of its classes. Did you mean 'crane (1)' or 'crane (2)'?",
        "'0' and 'tabby' mean one class. Use one spelling.",
    )


def test_a_timm_model_has_imagenets_names_only_if_its_tag_says_so():
    imagenet, other = (
        CheckpointClasses.of("model", SimpleNamespace(num_classes=1000, pretrained_cfg={"tag": tag}), 1000)
        for tag in ("a1_in1k", "birds")
    )
    assert [imagenet.place(label) for label in ("tench", "n02123045", "airliner")] == [0, 281, 404]
    assert len(set(imagenet.names)) == 1000
    assert (other.place("tench"), other.place("404")) == (-1, 404)
