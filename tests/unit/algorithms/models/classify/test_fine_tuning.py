import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import linear, normalize

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.feature_files import purge_features
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.local_sgd import gradient
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.adapters.small_maps import quick_convolutions
from rescind.algorithms.models.adapters.split_tower import SplitTower
from rescind.algorithms.models.backbones.images import decode_image
from rescind.algorithms.models.backbones.pretrained import load_pretrained
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.backbones.sources import locate
from rescind.algorithms.models.classify.finetune import BLOCK_FILE, EMBEDDING_LENGTH
from rescind.algorithms.models.classify.task import Classify
from rescind.algorithms.models.classify.tuned_backbone import load_tuned
from rescind.algorithms.unlearning.apply import model_errors
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import InputError, Refusal
from rescind.domain.guarantees import BACKBONE_CAVEAT
from support import classifiers
from support import tiny_models as tiny
from support.classifiers import fine_tuned, swatches
from support.erasures import outcome_of
from support.federations import Trained, federation_of, params_with, selector, visits

ROWS = swatches()
FEW = ROWS.slice(0, 5)
MODELS = [classifiers.resnet, classifiers.vit, classifiers.transformers_resnet, classifiers.transformers_vit]


@pytest.fixture(autouse=True, scope="module")
def single_precision():
    """The oracles run in float32, so the product must too, whatever this processor has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "named", lambda device: Hardware(torch.device(device), False))
        yield
    load_tuned.cache_clear()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    params = params_with(fine_tuned(classifiers.resnet, tmp_path_factory))
    return Trained(ROWS, params, tmp_path_factory.mktemp("fine-tuned"))


def fitted(overrides, folder):
    params = params_with(overrides)
    return Classify.fit(params, federation_of(ROWS, params, folder))


def moved(task):
    return task.initial_weights(0) + 0.05 * torch.randn(task.layout.size, generator=torch.Generator().manual_seed(0))


def library_outputs(task, folder):
    """The exported files, loaded by PEFT or by the model itself, and run whole on the pixels."""
    own = task.settings.head == "pretrained"
    pretrained = load_pretrained(locate(task.tuning.backbone), task.tuning.image_size, as_classifier=own)
    if task.tuning.lora:
        from peft import PeftModel

        PeftModel.from_pretrained(pretrained.model, folder / "adapter").merge_and_unload()
    else:
        assert not pretrained.model.load_state_dict(load_file(folder / BLOCK_FILE), strict=False).unexpected_keys
    pixels = torch.stack([pretrained.preprocess(decode_image(data)) for data in FEW["image"].to_pylist()])
    outputs, head = pretrained.encode_image(pixels), load_file(folder / "weights.safetensors")
    return outputs if own else linear(normalize(outputs) * EMBEDDING_LENGTH, head["weight"], head["bias"])


@pytest.mark.parametrize(
    ("build", "overrides"),
    [
        *((build, {}) for build in [*MODELS, tiny.open_clip_clip]),
        *((build, {"model.fine_tune": "last_block"}) for build in [*MODELS, tiny.open_clip_clip]),
        *((build, {"model.head": "pretrained", "model.fine_tune": None}) for build in MODELS),
        (classifiers.resnet, {"model.lora.depth": 2, "model.lora.layers": "all", "model.lora.train_a": True}),
        (classifiers.transformers_vit, {"model.lora.depth": "all", "model.lora.layers": "all"}),
        (classifiers.transformers_vit, {"model.lora.layers": "mlp_output"}),
    ],
)
def test_the_cached_path_equals_the_whole_exported_model(build, overrides, tmp_path, tmp_path_factory):
    task = fitted(fine_tuned(build, tmp_path_factory) | overrides, tmp_path)
    Model(task, moved(task)).save(tmp_path / "model")
    model, cache = Model.load(tmp_path / "model"), FeatureCache(tmp_path / "cache")
    assert model.task.digest == task.digest
    task.encode(FEW, cache)
    features, expected = model.task.encode(FEW, cache)["features"], library_outputs(task, tmp_path / "model")
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            assert torch.allclose(model.task.outputs(model.weights, features), expected, atol=2e-4)
    assert not torch.allclose(task.outputs(task.initial_weights(0), features), expected, atol=2e-3)
    assert task.embedding_kind == ("non-negative" if "resnet" in build.__name__ else "signed")


@pytest.mark.parametrize("how", ["lora", "last_block"])
def test_training_learns_and_leaves_the_backbone_and_its_norm_layers_alone(how, tmp_path, tmp_path_factory):
    params = params_with(fine_tuned(classifiers.resnet, tmp_path_factory, how) | {"federation.rounds": 12})
    run = Trained(ROWS, params, tmp_path)
    task = run.model.task
    on_test = task.assess(run.model.weights, run.federation.server.records(task, Part.TEST))
    assert on_test.metrics["accuracy"].mean() > 0.6
    assert all(tensor.any() for tensor in task.layout.unflatten(run.model.weights - task.initial_weights(0)).values())

    backbone, fresh = task.tuning.loaded().model, load_pretrained(locate(task.tuning.backbone)).model.state_dict()
    now = {name.replace(".base_layer", ""): tensor for name, tensor in backbone.state_dict().items()}
    assert any("running_mean" in name for name in fresh)
    assert all(torch.equal(now[name], tensor) for name, tensor in fresh.items())
    assert not any(module.training for module in backbone.modules())


def test_a_gradient_matches_finite_differences(trained):
    task = trained.model.task
    weights, records = moved(task), trained.federation.server.records(task, Part.TEST)
    direction = gradient(task.objective, weights, records)
    for part in task.layout.slices.values():
        step = torch.zeros_like(weights)
        step[part] = 3e-3 * normalize(direction[part], dim=0)
        rise = (task.objective(weights + step, records) - task.objective(weights - step, records)) / 2
        assert rise.item() == pytest.approx((direction @ step).item(), rel=0.05)


def test_a_record_is_assessed_alike_in_any_company(trained):
    task, weights = trained.model.task, trained.model.weights
    records = trained.federation.server.records(task, Part.TEST)
    some = torch.tensor([7, 2])
    assert torch.allclose(task.assess(weights, records.take(some)).losses, task.assess(weights, records).losses[some])
    assert not len(task.assess(weights, records.take(some[:0])).losses)
    assert task.encode(ROWS.slice(0, 0), FeatureCache())["features"].shape == (0, records["features"].shape[1])


def test_the_prefix_runs_once_and_goes_with_its_image(trained, tmp_path, monkeypatch):
    task, cache = pickle.loads(pickle.dumps(trained.model.task)), FeatureCache(tmp_path)
    uncached = task.encode(FEW, FeatureCache())["features"]
    task.encode(ROWS.slice(0, 12), cache)
    monkeypatch.setattr(SplitTower, "front", lambda *_: pytest.fail("computed again"))
    assert torch.equal(task.encode(FEW, cache)["features"], uncached)
    assert purge_features(cache.folder, FEW["image"].to_pylist()) == 5
    assert len(list(tmp_path.glob("*/*"))) == 7


def test_an_erased_class_loses_its_name_and_is_never_predicted(trained):
    erasure = trained.erasure(selector("class", "red"))
    task = trained.model.task.without_erased_values(erasure.federation)
    assert list(task.classes) == ["blue", "green", None]
    assert "red" not in task.predict(trained.model.weights, ROWS)["prediction"]


@pytest.mark.parametrize("method", ["finetune", "gradascent", "ferrari", "flipping"])
def test_methods_for_any_classifier_serve_it(trained, method):
    erased = outcome_of(method, trained.erasure(selector("class", "red"))).model
    assert not torch.equal(erased.weights, trained.model.weights)


@pytest.mark.parametrize("head", [{"model.head": "softmax", "model.fine_tune": "lora"}, {"model.head": "pretrained"}])
@pytest.mark.parametrize(("method", "mode"), [("r2d", "fedavg"), ("d2d", "fedavg"), ("fedremoval", "residual")])
def test_no_certificate_covers_a_trained_backbone(head, method, mode, tmp_path):
    params = params_with({**head, "model.fit_on": "public", "certification.mode": mode})
    assert "the backbone is trained too" in " ".join(model_errors(configured(method, params), params))
    with pytest.raises(Refusal, match="the backbone is trained too"):
        Trained(ROWS, params, tmp_path)


def test_retraining_says_that_it_does_not_reach_the_backbone(trained):
    assert BACKBONE_CAVEAT in outcome_of("retrain", trained.erasure(selector("class", "red"))).guarantee.statement


def test_closed_form_and_quadratic_methods_refuse(trained):
    for method, reason in (("exact", "model.head=ridge"), ("fedremoval", "quadratic loss")):
        assert reason in " ".join(model_errors(configured(method, trained.params), trained.params))


def test_settings_and_data_that_cannot_be_fine_tuned_are_named(tmp_path, tmp_path_factory):
    overrides = fine_tuned(classifiers.resnet, tmp_path_factory)
    for change, message in (
        ({"model.head": "ridge"}, "needs head=softmax"),
        ({"model.clip_norm": 1}, "clip_norm"),
        ({"model.backbone": None}, "Set model.backbone"),
        ({"model.lora.depth": 9}, "has 4 blocks"),
    ):
        with pytest.raises(InputError, match=message):
            fitted(overrides | change, tmp_path)
    params = params_with(overrides)
    with pytest.raises(InputError, match="The data has none"):
        Classify.fit(params, federation_of(visits(40), params, tmp_path / "table"))


def test_a_backbone_that_changed_is_refused(tmp_path, tmp_path_factory):
    copy = shutil.copytree(tiny.saved(classifiers.resnet, tmp_path_factory), tmp_path / "copy")
    task = fitted(fine_tuned(classifiers.resnet, tmp_path_factory) | {"model.backbone": str(copy)}, tmp_path)
    tiny.edit_weights(copy, lambda weights: weights["bn1.running_mean"].add_(1))
    load_tuned.cache_clear()
    with pytest.raises(InputError, match="no longer has the weights"):
        task.predict(task.initial_weights(0), FEW)


@pytest.mark.parametrize("side", [1, 2, 3])
@pytest.mark.parametrize("options", [{"bias": False}, {"stride": 2}, {"dilation": 2, "padding": 2}])
def test_a_convolution_on_a_small_map_equals_the_plain_one(side, options):
    layer = nn.Conv2d(3, 4, 3, **{"padding": 1, **options}).requires_grad_(False)
    maps = torch.randn(5, 3, side, side + 1, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(quick_convolutions([layer])[layer](maps), layer(maps), atol=1e-5)
