import json
import shutil

import pytest
import torch

from rescind.algorithms.models.backbones import load_image_backbone
from rescind.algorithms.models.backbones.images import decode_image
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.domain.errors import InputError
from support import tiny_models as tiny

WIDTHS = {
    tiny.timm_resnet: 96,
    tiny.timm_vit: 64,
    tiny.open_clip_clip: 16,
    tiny.transformers_clip: 16,
    tiny.transformers_siglip: 32,
    tiny.transformers_classifier: 32,
}
IMAGES = tiny.pictures(11)
# bfloat16, where the hardware has it, keeps about three digits.
TOLERANCE = {"atol": 0.1, "rtol": 0.05} if Hardware.named("cpu").bfloat16 else {"atol": 1e-5, "rtol": 1e-5}


@pytest.fixture(params=WIDTHS, ids=lambda build: build.__name__)
def build(request):
    return request.param


@pytest.fixture
def copy_of(tmp_path, tmp_path_factory):
    return lambda build, name="copy": shutil.copytree(tiny.saved(build, tmp_path_factory), tmp_path / name)


def largest(weights):
    return max(weights, key=lambda name: weights[name].numel())


def assert_independent_of_the_batch(backbone):
    features = backbone.embed(IMAGES)
    assert torch.equal(backbone.embed(IMAGES[3:4]), features[3:4])
    assert torch.equal(backbone.embed(IMAGES[:1:-1]), features[2:].flip(0))
    return features


def test_features_do_not_depend_on_the_batch(build, tmp_path_factory):
    backbone = load_image_backbone(str(tiny.saved(build, tmp_path_factory)))
    features = assert_independent_of_the_batch(backbone)
    assert features.shape == (11, WIDTHS[build]) == (11, backbone.width)
    assert features.dtype == torch.float32
    assert len(features.unique(dim=0)) == 11
    assert backbone.embed([]).shape == (0, backbone.width)


def test_the_fingerprint_follows_content_and_size_but_not_the_path(build, copy_of):
    first, moved, edited = (copy_of(build, name) for name in "abc")
    tiny.edit_weights(edited, lambda weights: weights[largest(weights)].mul_(2))
    original, same, changed = (load_image_backbone(str(folder)) for folder in (first, moved, edited))
    resized = load_image_backbone(str(first), image_size=48)
    assert original.fingerprint == same.fingerprint
    assert torch.equal(original.embed(IMAGES), same.embed(IMAGES))
    assert len({original.fingerprint, changed.fingerprint, resized.fingerprint}) == 3
    assert not torch.equal(original.embed(IMAGES), resized.embed(IMAGES))


@pytest.mark.parametrize("lost", ["tensor", "file"])
def test_missing_weights_are_never_left_random(build, copy_of, lost):
    folder = copy_of(build)
    if lost == "tensor":
        tiny.edit_weights(folder, lambda weights: weights.pop(largest(weights)))
    else:
        next(folder.glob("*.safetensors")).unlink()
    with pytest.raises(InputError, match="weights"):
        load_image_backbone(str(folder))


def test_a_classifier_gives_what_its_own_head_reads(tmp_path_factory):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    folder = tiny.saved(tiny.transformers_classifier, tmp_path_factory)
    model = AutoModelForImageClassification.from_pretrained(folder)
    inputs = AutoImageProcessor.from_pretrained(folder)([decode_image(data) for data in IMAGES], return_tensors="pt")
    features = load_image_backbone(f"transformers:{folder}").embed(IMAGES)
    torch.testing.assert_close(model.classifier(features), model(**inputs).logits, **TOLERANCE)


def test_real_resnet_equals_timm():
    import timm

    backbone = load_image_backbone("timm/resnet18.a1_in1k", image_size=128)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(input_size=128, interpolation="bicubic", crop_pct=0.95)
    expected = model(torch.stack([transform(decode_image(data)) for data in IMAGES]))
    torch.testing.assert_close(assert_independent_of_the_batch(backbone), expected, **TOLERANCE)
    assert backbone is load_image_backbone("timm/resnet18.a1_in1k", image_size=128)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18", "neither a folder nor a hub name"),
        ("./no/such/folder", "neither a folder nor a hub name"),
        ("", "neither a folder nor a hub name"),
        ("ViT-B-32:", "no tag"),
        ("ViT-B32:openai", "Did you mean 'ViT-B-32'"),
        ("ViT-B-32:opeani", "Did you mean 'openai'"),
        (f"open_clip:ViT-B-32:{__file__}", "QuickGELU"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        load_image_backbone(name)


def test_a_folder_without_a_model_and_an_absent_device(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        load_image_backbone(str(tmp_path))
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        load_image_backbone(str(tmp_path), device="cuda:99")


def state_quick_gelu(folder, value):
    config = {"model_cfg": tiny.open_clip_config(quick_gelu=value)}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return str(folder)


def test_a_tag_trained_with_quick_gelu_corrects_its_architecture(copy_of, monkeypatch):
    import open_clip

    folder = copy_of(tiny.open_clip_clip)
    release = {"file": str(folder / "open_clip_model.safetensors"), "quick_gelu": True}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", tiny.open_clip_config())
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"quick": release})
    by_tag = load_image_backbone("Tiny:quick")
    right = load_image_backbone(state_quick_gelu(copy_of(tiny.open_clip_clip, "right"), True))
    wrong = load_image_backbone(str(folder))
    assert torch.equal(by_tag.embed(IMAGES), right.embed(IMAGES))
    assert not torch.equal(by_tag.embed(IMAGES), wrong.embed(IMAGES))
    assert by_tag.fingerprint != wrong.fingerprint


def test_a_folders_second_config_corrects_or_contradicts_quick_gelu(copy_of):
    silent, right, contradicted = (copy_of(tiny.open_clip_clip, name) for name in "abc")
    for folder in (silent, contradicted):
        (folder / "config.json").write_text(json.dumps({"vision_config": {"hidden_act": "quick_gelu"}}))
    expected = load_image_backbone(state_quick_gelu(right, True)).embed(IMAGES)
    assert torch.equal(load_image_backbone(str(silent)).embed(IMAGES), expected)
    with pytest.raises(InputError, match="disagrees with itself about QuickGELU"):
        load_image_backbone(state_quick_gelu(contradicted, False))
