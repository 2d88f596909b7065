import shutil

import pytest
import torch

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.feature_files import purge_features
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.backbones import load_image_backbone
from rescind.algorithms.models.backbones.image_encoder import ImageEncoder
from rescind.algorithms.training import train
from rescind.domain.errors import InputError
from support import tiny_models as tiny
from support.classifiers import COLOURS, swatches
from support.federations import federation_of, params_with

ROWS = swatches().select(["id", "subject", "label", "image"])


def probe(backbone, folder):
    params = params_with({"model.backbone": str(backbone), "federation.clients": 2})
    federation = federation_of(ROWS, params, folder)
    return federation, train(federation, params, StateStore(folder / "archive"))


@pytest.mark.parametrize(
    "build", [tiny.open_clip_clip, tiny.open_clip_siglip, tiny.transformers_clip, tiny.transformers_siglip]
)
def test_a_saved_probe_labels_unseen_raw_images(build, tmp_path, tmp_path_factory):
    federation, trained = probe(tiny.saved(build, tmp_path_factory), tmp_path)
    trained.save(tmp_path / "model")
    model, test = Model.load(tmp_path / "model"), federation.server.rows(Part.TEST)
    assert set(test["label"].to_pylist()) == set(COLOURS)
    assert model.task.predict(model.weights, test.select(["image"]))["prediction"] == test["label"].to_pylist()


def test_cached_features_are_the_computed_ones_and_go_with_their_image(tmp_path, tmp_path_factory, monkeypatch):
    task = probe(tiny.saved(tiny.open_clip_clip, tmp_path_factory), tmp_path)[1].task
    cache, uncached = FeatureCache(tmp_path / "cache"), task.encode(ROWS, FeatureCache())["features"]
    task.encode(ROWS, cache)
    monkeypatch.setattr(ImageEncoder, "embed", lambda *_: pytest.fail("computed again"))
    assert torch.equal(task.encode(ROWS, cache)["features"], uncached)
    assert purge_features(cache.folder, ROWS["image"].to_pylist()[:7]) == 7
    assert len(list(cache.folder.glob("*/*"))) == len(ROWS) - 7


def test_a_probe_refuses_a_backbone_that_changed(tmp_path, tmp_path_factory):
    copy = shutil.copytree(tiny.saved(tiny.open_clip_clip, tmp_path_factory), tmp_path / "copy")
    _, model = probe(copy, tmp_path)
    tiny.edit_weights(copy, lambda weights: weights["visual.proj"].mul_(2))
    load_image_backbone.cache_clear()
    with pytest.raises(InputError, match="no longer has the weights"):
        model.task.predict(model.weights, ROWS)
