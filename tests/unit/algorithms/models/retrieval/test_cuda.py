import pyarrow as pa
import pytest
import torch

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.federation.local_sgd import gradient
from rescind.algorithms.models.retrieval import encoder
from support import tiny_models as tiny
from support.pairs import federation_of, fitted, moved_weights, records_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")

ROWS = pa.table({"image": tiny.pictures(12), "captions": tiny.captions(12)})


@pytest.mark.parametrize("build", [tiny.open_clip_clip, tiny.open_clip_siglip, tiny.transformers_clip])
@pytest.mark.parametrize("lora", [{}, {"depth": 1, "layers": "mlp_output"}, {"depth": "all", "layers": "all"}])
def test_a_gpu_agrees_with_the_cpu_and_keeps_its_own_cache(build, lora, tmp_path, tmp_path_factory, monkeypatch):
    task = fitted(federation_of(ROWS, tmp_path), str(tiny.saved(build, tmp_path_factory)), **lora)
    weights, cache = moved_weights(task), FeatureCache(tmp_path / "cache")

    def run():
        embeddings = torch.tensor(task.predict(weights, ROWS)["image_embedding"])
        step = gradient(task.objective, weights, records_of(task, ROWS, cache))
        return embeddings, step, len(list(cache.folder.iterdir()))

    card_embeddings, card_step, card_shelves = run()
    monkeypatch.setattr(encoder, "compute_device", lambda: "cpu")
    embeddings, step, shelves = run()
    assert torch.cosine_similarity(card_embeddings, embeddings).min() > 0.995
    assert torch.cosine_similarity(card_step, step, dim=0) > 0.9
    assert shelves == 2 * card_shelves
