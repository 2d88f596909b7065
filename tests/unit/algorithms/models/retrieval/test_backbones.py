import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import conv2d, linear, normalize

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.feature_files import purge_features
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, gradient
from rescind.algorithms.models.adapters import split_tower
from rescind.algorithms.models.adapters.adapted_backbone import AdaptedBackbone, load_adapted
from rescind.algorithms.models.backbones.images import decode_image
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.retrieval.contrastive import in_batch_losses
from rescind.algorithms.models.retrieval.output_adapters import output_layers
from rescind.domain.errors import InputError
from rescind.domain.params.retrieval import LoraParams
from support import tiny_models as tiny
from support.pairs import federation_of, fitted, moved_weights, records_of

ROWS = pa.table({"image": tiny.pictures(12), "captions": tiny.captions(12)})
TEXTS = [texts[0] for texts in ROWS["captions"].to_pylist()]
FAMILIES = [tiny.open_clip_clip, tiny.open_clip_siglip, tiny.transformers_clip, tiny.transformers_siglip]
OTHER_FAMILIES = [tiny.open_clip_own_tokenizer, tiny.open_clip_resnet, tiny.open_clip_convnext, tiny.open_clip_coca]
PLACEMENTS = [
    {"depth": "output"},
    {"depth": 1, "layers": "mlp"},
    {"depth": 1, "layers": "mlp_output"},
    {"depth": 1, "layers": "all"},
    {"depth": 2, "layers": "mlp_output"},
    {"depth": "all", "layers": "all", "train_a": True},
]
CASES = [(build, lora) for build in FAMILIES for lora in PLACEMENTS]
CASES += [(build, {"depth": 2, "layers": "mlp"}) for build in OTHER_FAMILIES]
every_case = pytest.mark.parametrize(
    ("build", "lora"), CASES, ids=lambda value: getattr(value, "__name__", None) or "-".join(map(str, value.values()))
)


@pytest.fixture(autouse=True)
def in_float32_on_the_cpu(monkeypatch):
    monkeypatch.setattr(Hardware, "named", lambda _: Hardware(torch.device("cpu"), False))


@pytest.fixture
def federation(tmp_path):
    return federation_of(ROWS, tmp_path)


@pytest.fixture
def folder(build, tmp_path_factory):
    return tiny.saved(build, tmp_path_factory)


def as_its_library_loads_it(folder):
    """The base model, and a function that embeds ROWS' images and TEXTS with it."""
    images = [decode_image(data) for data in ROWS["image"].to_pylist()]
    if (folder / "open_clip_config.json").exists():
        import open_clip

        model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        pixels, tokens = (
            torch.stack(list(map(transform, images))),
            open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS),
        )
        return model.eval(), lambda: (model.encode_image(pixels), model.encode_text(tokens))

    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(folder)
    pixels = AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt").pixel_values
    tokens = AutoTokenizer.from_pretrained(folder)(TEXTS, padding="max_length", max_length=12, return_tensors="pt")

    def embed():
        output = model(input_ids=tokens.input_ids, pixel_values=pixels)
        return output.image_embeds, output.text_embeds

    return model, embed


@every_case
def test_the_cached_path_equals_the_whole_peft_model(federation, folder, lora, tmp_path):
    from peft import PeftModel

    task = fitted(federation, str(folder), **lora)
    weights, rows = moved_weights(task), ROWS.set_column(1, "captions", pa.array(TEXTS))
    Model(task, weights).save(tmp_path)
    base, embed = as_its_library_loads_it(folder)
    frozen = [normalize(side).detach() for side in embed()]
    on_output = lora["depth"] == "output"
    peft = PeftModel.from_pretrained(output_layers(task.width) if on_output else base, tmp_path / "adapter")
    peft.requires_grad_()
    sides = (peft.image_output(frozen[0]), peft.text_output(frozen[1])) if on_output else embed()
    assert sum("lora_" in name for name, _ in peft.named_parameters()) == len(task.encoder.shapes)

    saved = Model.load(tmp_path)
    predicted = saved.task.predict(saved.weights, rows.rename_columns(["image", "text"]))
    for column, expected, unadapted in zip(("image_embedding", "text_embedding"), sides, frozen, strict=True):
        torch.testing.assert_close(torch.tensor(predicted[column]), normalize(expected), atol=2e-6, rtol=0)
        assert (normalize(expected) - unadapted).abs().max() > 2e-5

    cache = FeatureCache(tmp_path / "cache")
    records_of(task, rows[5:], cache)
    cached, uncached = records_of(task, rows, cache), records_of(task, rows)
    assert all(torch.equal(cached[name], tensor) for name, tensor in uncached.tensors.items())
    in_batch_losses(*sides, torch.arange(len(rows)), 50).mean().backward()
    for name, ours in task.layout.unflatten(gradient(task.objective, weights, cached)).items():
        theirs = peft.get_parameter(f"base_model.model.{name.partition('.')[2].replace('.weight', '.default.weight')}")
        assert (ours - theirs.grad).norm() <= 1e-3 * theirs.grad.norm(), name


@every_case
def test_training_moves_every_adapter_and_no_base_weight(federation, folder, lora):
    task = fitted(federation, str(folder), **lora)
    start = Model(task, task.initial_weights(0))
    end = fedavg(federation, start, LocalTrainingConfig(0, task.default_learning_rate), 2)
    moves = task.layout.unflatten(end.weights - start.weights)
    assert [name for name, move in moves.items() if not move.any()] == []
    assert list(dict.fromkeys(name.split(".")[0] for name in moves)) == ["image", "text"]

    used = load_adapted(task.encoder.backbone.name, None, task.lora, "cpu").model.state_dict()
    base = {name.replace(".base_layer", ""): tensor for name, tensor in used.items() if "lora_" not in name}
    published = load_file(next(folder.glob("*.safetensors")))
    assert base.keys() == published.keys()
    assert all(torch.equal(base[name], tensor) for name, tensor in published.items())

    records = records_of(task, ROWS)
    everyone, some = (task.assess(end.weights, records_of(task, rows), records) for rows in (ROWS, ROWS[3:5]))
    torch.testing.assert_close(some.losses, everyone.losses[3:5])
    assert task.assess(end.weights, records_of(task, ROWS[:0]), records).losses.shape == (0,)


@pytest.mark.parametrize("build", [*FAMILIES, tiny.open_clip_resnet])
def test_a_towers_adapters_are_as_large_as_its_layers_outputs(federation, folder):
    """Otherwise the learning rate that suits one backbone leaves another unmoved."""
    task = fitted(federation, str(folder), depth=2, rank=64)
    model, embed = as_its_library_loads_it(folder)
    fractions = {"image": 0.0, "text": 0.0}

    def measure(tower, a, layer, inputs, output):
        reduced = linear(inputs[0], a) if a.ndim == 2 else conv2d(inputs[0], a, None, layer.stride, layer.padding)
        fractions[tower] += (reduced.square().sum() / output.square().sum()).item()

    for name, a in task.encoder.seeded(0).items():
        tower, _, path = name.removesuffix(".lora_A.weight").partition(".")
        model.get_submodule(path).register_forward_hook(partial(measure, tower, a))
    embed()
    assert all(0.5 < fraction < 2 for fraction in fractions.values()), fractions


@pytest.mark.parametrize("build", [tiny.open_clip_clip])
class TestOneBackbone:
    def test_the_last_block_keeps_only_the_pooled_token(self, federation, folder):
        task = fitted(federation, str(folder), depth=1)
        assert [name for name in task.layout.shapes if name.startswith("text.")] == [
            f"text.transformer.resblocks.2.mlp.{layer}.lora_B.weight" for layer in ("c_fc", "c_proj")
        ]
        records = records_of(task, ROWS)
        assert (records["image"].shape, records["text"].shape) == ((12, 32), (12, 2, 32))

    @pytest.mark.parametrize("lora", PLACEMENTS[:3])
    def test_the_front_runs_once_and_is_purged_with_its_content(self, federation, folder, lora, tmp_path, monkeypatch):
        task, cache = fitted(federation, str(folder), **lora), FeatureCache(tmp_path / "cache")
        records_of(task, ROWS, cache)
        monkeypatch.setattr(AdaptedBackbone, "_each", lambda *_: pytest.fail("computed again"))
        records_of(task, ROWS, cache)
        assert purge_features(
            cache.folder, [*ROWS["image"].to_pylist(), *ROWS["captions"].combine_chunks().flatten().to_pylist()]
        )
        assert list(cache.folder.glob("*/*")) == []

    def test_placements_and_seeds_share_a_cache_without_mixing(self, federation, folder, tmp_path):
        cache = FeatureCache(tmp_path / "cache")
        for lora in PLACEMENTS:
            first = fitted(federation, str(folder), **lora)
            for task in (first, first.from_json(first.to_json() | {"seed": 1})):
                cached, uncached = records_of(task, ROWS, cache), records_of(task, ROWS)
                assert all(torch.equal(cached[tower], uncached[tower]) for tower in ("image", "text"))

    def test_output_adapters_read_raw_inputs_or_embeddings(self, federation, folder):
        task = fitted(federation, str(folder))
        embeddings = pa.table(task.predict(task.initial_weights(0), ROWS))
        from_raw, from_embeddings = (task.predict(moved_weights(task), rows) for rows in (ROWS, embeddings))
        assert from_raw["prediction"] == pytest.approx(from_embeddings["prediction"], abs=1e-6)
        assert [len(vectors) for vectors in from_raw["text_embedding"]] == [1, 2] * 6

    def test_threads_do_not_see_each_others_weights(self, federation, folder):
        task = fitted(federation, str(folder), depth=2)
        weights = [moved_weights(task) * factor for factor in range(4)]
        with ThreadPoolExecutor(4) as threads:
            together = list(threads.map(lambda each: task.predict(each, ROWS), weights))
        assert together == [task.predict(each, ROWS) for each in weights]

    def test_bfloat16_is_close_to_float32(self, federation, folder, monkeypatch):
        task = fitted(federation, str(folder), depth=2, layers="mlp_output")
        weights = moved_weights(task)
        exact = gradient(task.objective, weights, records_of(task, ROWS))
        halved = load_adapted(task.encoder.backbone.name, None, task.lora, "cpu")
        monkeypatch.setattr(halved, "_hardware", Hardware(torch.device("cpu"), True))
        rounded = gradient(task.objective, weights, records_of(task, ROWS))
        assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.3

    def test_changed_backbone_weights_are_refused(self, federation, folder, tmp_path):
        copy = shutil.copytree(folder, tmp_path / "copy")
        task = fitted(federation, str(copy))
        tiny.edit_weights(copy, lambda weights: weights["text_projection"].mul_(2))
        load_adapted.cache_clear()
        with pytest.raises(InputError, match="no longer has the weights"):
            task.predict(task.initial_weights(0), ROWS)

    def test_a_split_that_changes_the_output_is_refused(self, folder, monkeypatch):
        monkeypatch.setitem(split_tower._ENDS_IN_MLP, "open_clip.transformer.ResidualAttentionBlock", ("ln_1", "ls_2"))
        with pytest.raises(InputError, match="cannot be split"):
            AdaptedBackbone(str(folder), None, LoraParams(depth=1), "cpu")

    def test_bad_depths_and_inputs(self, federation, folder):
        with pytest.raises(InputError, match="has 3 blocks"):
            fitted(federation, str(folder), depth=4)
        task = fitted(federation, str(folder), depth=1)
        with pytest.raises(InputError, match="no column 'image'"):
            records_of(task, pa.table({"image_embedding": [[1.0] * 16], "captions": ["a dog"]}))
        with pytest.raises(InputError, match="Row 1 of column 'image' is string"):
            task.predict(task.initial_weights(0), pa.table({"image": ["dog.png"]}))
        for second, message in ((b"no image", ": The image .* is damaged"), (None, " is empty, or names a file")):
            with pytest.raises(InputError, match=f"Row 2 of column 'image'{message}"):
                task.predict(task.initial_weights(0), pa.table({"image": [*tiny.pictures(1), second]}))


@pytest.mark.parametrize("build", [tiny.timm_resnet, tiny.transformers_classifier])
def test_an_image_only_backbone_is_refused(federation, folder):
    with pytest.raises(InputError, match="no text tower"):
        fitted(federation, str(folder))


@pytest.mark.parametrize("build", [tiny.transformers_clip, tiny.open_clip_clip])
def test_a_folder_without_its_tokenizer_is_refused(federation, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match=r"vocabulary|cannot be loaded"):
        fitted(federation, str(copy))
