import hashlib
import json

import pandas as pd
import pytest

from rescind.backends.tracking.store import tracking_uri
from rescind.domain.requests import RequestState
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.review import promote
from rescind.flows.train import train_flow
from support import tiny_models as tiny
from support.workspaces import request, states, stored

IMAGES = tiny.pictures(60)
CAPTIONS = tiny.captions(60)
SETTINGS = {
    "pool.backend": "local",
    "federation.clients": 2,
    "federation.rounds": 3,
    "model.lora.depth": 1,
    "model.lora.rank": 4,
    "gate.max_utility_drop": 1,  # Random weights retrieve by luck.
}


def coco(folder):
    (folder / "images").mkdir()
    for number, image in enumerate(IMAGES):
        (folder / "images" / f"{number}.png").write_bytes(image)
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(len(IMAGES))]
    notes = [{"image_id": number, "caption": text} for number, texts in enumerate(CAPTIONS) for text in texts]
    (folder / "captions.json").write_text(json.dumps({"images": images, "annotations": notes}))
    return folder / "captions.json"


def digests(numbers):
    contents = [IMAGES[number] for number in numbers]
    contents += [text.encode() for number in numbers for text in CAPTIONS[number]]
    return {hashlib.sha256(content).hexdigest() for content in contents}


def cached(workspace):
    return {path.stem for path in workspace.features.glob("*/*")}


@pytest.mark.usefixtures("prefect")
def test_a_keyword_is_erased_from_raw_captioned_images(tmp_path, tmp_path_factory):
    import mlflow.pyfunc
    from mlflow import MlflowClient

    backbone = tiny.saved(tiny.open_clip_clip, tmp_path_factory)
    workspace = init(tmp_path / "workspace", coco(tmp_path), "retrieve", {"model.backbone": str(backbone), **SETTINGS})
    dogs = {number for number, texts in enumerate(CAPTIONS) if "dog" in " ".join(texts).split()}
    train_flow(str(workspace.root))
    before, old = cached(workspace), predict(workspace.root, tmp_path / "images")
    request(workspace, "class", "Dog")
    version = erase_flow(str(workspace.root), "ease").version

    assert (version.method, version.removed_records) == ("ease", len(dogs))
    assert set(stored(workspace)["id"].astype(int)) == set(range(60)) - dogs
    assert before & digests(dogs)
    assert not cached(workspace) & digests(dogs)
    assert cached(workspace) >= before - digests(dogs)

    promote(workspace.root, version.number, "Accepted.")
    assert states(workspace) == [RequestState.CLOSED]
    new = predict(workspace.root, tmp_path / "images")
    assert new["image_embedding"] != old["image_embedding"]

    uri = tracking_uri(workspace)
    champion = mlflow.pyfunc.load_model(MlflowClient(uri, uri).get_model_version_by_alias("rescind", "champion").source)
    served = champion.predict(pd.DataFrame({"image": IMAGES[:1], "captions": ["a dog"]}))
    assert new["id"][0].as_py() == "0.png"
    assert served["image_embedding"][0].tolist() == pytest.approx(new["image_embedding"][0].as_py(), abs=1e-6)
    assert served["prediction"][0] == pytest.approx(served["image_embedding"][0] @ served["text_embedding"][0][0])
    assert not cached(workspace) & digests(dogs)
