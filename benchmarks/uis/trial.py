"""A ResNet-18 fine-tuned on CIFAR-10, one request against it, and what a method makes of that.

Models and measured rows are cached on disk by their settings. Delete the cache after changing any code.
"""

import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from PIL import Image, ImageOps

from benchmarks.common import PSEUDONYM, data_file, params_of, selectors
from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.federation.shards import Shards, with_keys
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured
from rescind.algorithms.unlearning.stepwise.retained_set import RetainedSet
from rescind.domain.errors import RescindError
from rescind.domain.keyed import digest_of
from rescind.domain.uis import uis

TUNING_SEEDS = (100, 101)
REPORTED_SEEDS = (0, 1, 2)
REQUESTS = ("class", "random")
PROXY = "proxy"
RETAINED_SETS = ("20", "50", "200", "1000", PROXY)
TRAIN_EACH_CLASS, TEST_EACH_CLASS, RANDOM_RECORDS, PROXY_EACH_CLASS = 300, 100, 300, 150
CLASS_WORDS = ("airplane|plane|jet", "car", "bird", "cat|kitten", "deer", "dog", "frog", "horse", "boat|ship", "truck")
TRAINING = {
    "model.backbone": "timm/resnet18.a1_in1k",
    "model.image_size": 64,
    "model.head": "softmax",
    "model.fine_tune": "lora",
    "model.lora.rank": 32,
    "federation.rounds": 12,
    "federation.local_epochs": 1,
    "federation.batch_size": 50,
    "federation.learning_rate": 0.3,
}

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("RESCIND_BENCHMARK_CACHE", ROOT / "runs")) / "uis"

Row = dict[str, Any]


class Trial:
    """The seed draws the adapters' A, the batches, the request, the retained set and the proxy."""

    def __init__(self, seed: int, request: str) -> None:
        self.seed, self.request = seed, request
        self.params = params_of({"seed": seed, **TRAINING})

    def original(self) -> Row:
        return self._cached("original", lambda: self._measured(self._erasure.model))

    def row(self, method: str, config: Mapping[str, Any], retained: str | None) -> Row:
        """`retained` is None for a method that takes no such set."""
        return self._cached([method, config, retained], lambda: self._run(method, config, retained))

    def _run(self, name: str, config: Mapping[str, Any], retained: str | None) -> Row:
        limit = None if retained in (None, PROXY) else int(retained)
        retain = replace(self.params.retain, source="client", max_records=limit)
        params = replace(self.params, retain=retain, methods={name: dict(config)})
        erasure = replace(self._erasure, params=params, proxy=self._proxy if retained == PROXY else None)
        # Encoding is the same for every method, so none is charged for it.
        if retained:
            RetainedSet.of(erasure).gather(lambda *_: None, erasure.model.task)
        self.original()
        started = time.process_time()
        try:
            outcome = apply(configured(name, params), erasure).outcome
        except RescindError as error:
            return {"uis": None, "error": str(error)}
        facts = {key: outcome.details[key] for key in ("steps", "target_met") if key in outcome.details}
        return {**facts, "seconds": round(time.process_time() - started, 2), **self._measured(outcome.model)}

    def _measured(self, model: Model) -> Row:
        """For a class, the test split is without it."""
        federation = self._erasure.federation
        test = _accuracy(federation.server, model, Part.TEST)
        [forget] = federation.run(_accuracy, federation.forget_clients(), model=model, part=Part.FORGET).values()
        before = test if model is self._erasure.model else self.original()["test"]
        score = uis(original_test=before, test=test, forget=forget, removes_class=self.request == "class")
        return {"uis": score, "test": test, "forget": forget}

    def _cached(self, key: object, measure: Callable[[], Row]) -> Row:
        path = CACHE / "rows" / f"{digest_of([TRAINING, self.seed, self.request, key])[:24]}.json"
        if not path.exists():
            row = measure()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(row))
        return json.loads(path.read_text())

    @cached_property
    def _erasure(self) -> Erasure:
        for_tuning = self.seed in TUNING_SEEDS
        everyone, images = _federation(for_tuning), _images(for_tuning)
        folder = CACHE / "models" / digest_of([TRAINING, self.seed])[:24]
        if not (folder / "model.json").exists():
            train(everyone, self.params, StateStore(folder / "archive")).save(folder)
        if self.request == "class":
            # Reported: airplane, cat and frog. Tuning: automobile and deer.
            names = sorted(images.label.unique())
            forget = selectors("class", [names[3 * (self.seed % 100) + for_tuning]])
        else:
            ids = images[images.split == "train"].id
            forget = selectors("record", ids.sample(RANDOM_RECORDS, random_state=self.seed))
        scope = Scope(forget=forget)
        return Erasure(everyone.within(scope), Model.load(folder), self.params, StateStore(folder / "archive"))

    @cached_property
    def _proxy(self) -> pa.Table:
        """As CINIC-10 is made: another source's photos of the same things, at 32 px. The old model labels them."""
        photos = _read("flickr8k.parquet").sample(frac=1, random_state=self.seed)
        captions = photos.captions.map(" ".join).str.lower()
        showing = (photos[captions.str.contains(rf"\b(?:{words})s?\b")][:PROXY_EACH_CLASS] for words in CLASS_WORDS)
        photos = pd.concat(showing).drop_duplicates("image_id")
        ids = photos.image_id.tolist()
        return with_keys(pa.table({"id": ids, "subject": ids, "image": [*map(_shrunk, photos.image)]}), PSEUDONYM)


def _shrunk(photo: bytes) -> bytes:
    ImageOps.fit(Image.open(BytesIO(photo)), (32, 32)).save(file := BytesIO(), "PNG")
    return file.getvalue()


def _accuracy(site: Any, model: Model, part: Part) -> float:
    return model.task.assess(model.weights, site.records(model.task, part)).metrics["accuracy"].mean().item()


@cache
def _read(name: str) -> pd.DataFrame:
    return pd.read_parquet(data_file(name))


def _images(for_tuning: bool) -> pd.DataFrame:
    """Tuning and reporting share no image."""
    rows = _read("cifar10.parquet").sample(frac=1, random_state=0)
    wanted = rows.split.map({"train": TRAIN_EACH_CLASS, "test": TEST_EACH_CLASS})
    rows = rows[rows.groupby(["split", "label"]).cumcount() // wanted == int(for_tuning)]
    columns = {"id": rows.image_id, "subject": rows.image_id, "client": "holder", "label": rows.label_name}
    return rows[["split", "image"]].assign(**columns)


@cache
def _federation(for_tuning: bool) -> Federation:
    table = pa.table(_images(for_tuning).to_dict("list"))
    shards = Shards.write(CACHE / "shards" / ("tuning" if for_tuning else "reported"), table, PSEUDONYM)
    features = FeatureCache(CACHE / "features")
    return Federation.open(LocalPool(client_sites(shards, features)), server_site(shards, features))
