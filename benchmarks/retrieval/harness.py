"""Erasures from adapters on SigLIP's embeddings, with every trained model and measured row cached on disk.

The cache is keyed by the data, the params and the method's own source. Delete it after changing any other code.
"""

import hashlib
import inspect
import json
import os
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from filelock import FileLock
from pydantic import TypeAdapter

from benchmarks.common import PSEUDONYM, data_file, params_of, read_data, selectors
from rescind.algorithms.audit.shadows import train_reference
from rescind.algorithms.comparison import Entrant, Scorer, attempt, train_original
from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.fedavg import collect_updates, fedavg, run_rounds
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.federation.shards import Shards, hash_file
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.unlearning.history import History
from rescind.algorithms.unlearning.method import Erasure, Method
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.comparisons import ORIGINAL, RETRAIN, Row
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.keyed import digest_of, keyed_int, keyed_unit
from rescind.domain.requests import RequestKind

TUNING_SEEDS = (100, 101)
REPORTED_SEEDS = (10, 11, 12, 13, 14)
"""Not 0 to 4: the design of `ease` used those, as well as the tuning seeds."""
KINDS = ("client", "class", "record")
FROZEN = "frozen"

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("RESCIND_BENCHMARK_CACHE", ROOT / "runs" / "retrieval"))


@dataclass(frozen=True)
class Study:
    file: str
    classes: int
    """Neither data set has any, so they are model-labelled: k-means clusters of the unit image embeddings."""
    requested: int
    """Class requests name one of the first so many. ChEBI's fourth is too small for a verdict."""
    data: Mapping[str, Any]
    training: Mapping[str, Any]
    ease: Mapping[str, Any]
    """What is changed from the method's defaults."""

    @property
    def calibrates(self) -> bool:
        return self.ease.get("calibrate", True)


_THREE_CLIENTS = {"federation.clients": 3, "data.splits": {"public": 0.0, "holdout": 0.3}}
_LONG_TRAINING = {"calibrate": False, "scale": 1.05, "rounds": 7, "windows": 8, "probe_rounds": 1, "energy": 0.99}
STUDIES = {
    "chebi": Study(
        "chebi20-siglip.parquet",
        4,
        3,
        _THREE_CLIENTS,
        {"model.lora.rank": 256, "federation.rounds": 80, "federation.learning_rate": 0.04},
        _LONG_TRAINING,
    ),
    "chebi-raw": Study(
        "chebi20.parquet",
        0,
        0,
        _THREE_CLIENTS,
        {
            "model.backbone": "open_clip:timm/vit_base_patch32_clip_224.openai",
            "model.lora": {"depth": 1, "layers": "mlp_output", "rank": 128},
            "federation.rounds": 40,
            "federation.learning_rate": 0.04,
        },
        {"rounds": 6},
    ),
    "flickr": Study(
        "flickr8k-siglip.parquet",
        10,
        10,
        {"federation.partition": "dirichlet", "data.splits": {"public": 0.0, "holdout": 0.25}},
        {"federation.learning_rate": 0.04},
        {},
    ),
}

_ROW, _FEATURES = TypeAdapter(Row), FeatureCache(CACHE / "features")


class Trial:
    """One request against one trained model. The seed draws the clients, the hold-out, the request and training."""

    def __init__(self, study: str, kind: str, seed: int) -> None:
        self.study, self.kind, self.seed = STUDIES[study], kind, seed
        self.params = params_of({"task": "retrieve", "seed": seed, **self.study.data, **self.study.training})
        self._made: dict[str, Entrant] = {}
        self._training = [
            _data_digest(self.study.file),
            seed,
            self.study.data,
            asdict(self.params.model.lora),
            asdict(self.params.federation),
        ]

    def row(self, name: str, config: Mapping[str, Any] | None = None) -> Row:
        """Of a method, `original` or `frozen`. Seconds are CPU seconds, which other work disturbs less."""

        def measure(folder: Path) -> None:
            _save_row(self.scorer.row(self.entrant(name, config)), folder)

        return _load_row(cached("rows", self.key(name, config), measure))

    def after_rounds(self, name: str, config: Mapping[str, Any], rounds: int, part: Part) -> Row:
        """Of the model after more training: on the retained records, or on the forgotten ones and without any lock."""

        def measure(folder: Path) -> None:
            model, schedule, federation = self.entrant(name, config).model, self.erasure.schedule, self.federation
            assert model is not None
            if part is Part.RETAINED:
                model = fedavg(federation, model, schedule, rounds)
            else:
                update = partial(collect_updates, federation, schedule=schedule, clients=federation.forget_clients())
                model = run_rounds(replace(model, lock=None), rounds, partial(update, part=part))
            _save_row(self.scorer.row(Entrant(Row(name), model)), folder)

        return _load_row(cached("rows", [self.key(name, config), rounds, part.name], measure))

    def key(self, name: str, config: Mapping[str, Any] | None = None) -> object:
        method = None if name in (ORIGINAL, FROZEN) else self.method(name, config)
        return [self._training, self.kind, name, method and (asdict(method.config), _source_digest(method))]

    def method(self, name: str, config: Mapping[str, Any] | None = None) -> Method:
        return configured(name, replace(self.params, methods={name: dict(config or {})}))

    def entrant(self, name: str, config: Mapping[str, Any] | None = None) -> Entrant:
        if name == FROZEN:
            task = self.erasure.model.task
            return Entrant(Row(FROZEN), Model(task, task.initial_weights(self.seed)))
        if name == ORIGINAL:
            return Entrant(_load_row(self._original), self.erasure.model)
        if name == RETRAIN:
            folder = cached(RETRAIN, [self._training, self.kind], lambda to: _save(self._attempt(RETRAIN), to))
            # The gate is told nothing of it, which shows how often a perfect erasure passes.
            return Entrant(replace(_load_row(folder), guarantee=GuaranteeKind.EMPIRICAL), Model.load(folder))
        if (key := digest_of([name, config or {}])) not in self._made:
            self._made[key] = self._attempt(name, config)
        return self._made[key]

    @cached_property
    def federation(self) -> Federation:
        def write(folder: Path) -> None:
            Shards.write(folder, placed(records_of(self.study.file, self.study.classes), self.params), PSEUDONYM)

        shards = Shards.open(
            cached("shards", [_data_digest(self.study.file), self.seed, self.study.data, self.study.classes], write)
        )
        everyone = Federation.open(LocalPool(client_sites(shards, _FEATURES)), server_site(shards, _FEATURES))
        self.values = _request(everyone, shards, RequestKind(self.kind), self.seed, self.study.requested)
        return everyone.within(Scope(forget=selectors(self.kind, self.values)))

    @cached_property
    def erasure(self) -> Erasure:
        return Erasure(self.federation, Model.load(self._original), self.params, StateStore(self._original / "archive"))

    @cached_property
    def reference(self) -> Model:
        """On ChEBI the frozen model will do, since a record's loss alone gives it away."""
        if self.study is not STUDIES["flickr"]:
            return cast(Model, self.entrant(FROZEN).model)

        def write(folder: Path) -> None:
            train_reference(self.federation, self.params, StateStore(folder / "archive")).save(folder)

        return Model.load(cached("reference", [self._training, self.kind], write))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.erasure, self.reference, audit_half=self.study.calibrates)

    @cached_property
    def _original(self) -> Path:
        def write(folder: Path) -> None:
            federation, state_store = self.federation, StateStore(folder / "archive")
            _save(_cpu_timed(lambda: train_original(federation, self.params, state_store, [History()])), folder)

        return cached(ORIGINAL, self._training, write)

    def _attempt(self, name: str, config: Mapping[str, Any] | None = None) -> Entrant:
        method, erasure = self.method(name, config), self.erasure
        # Reading and encoding the shards is the same for every method, so none is charged for it.
        _ = self.scorer
        return _cpu_timed(lambda: attempt(method, erasure, CACHE))


def _request(everyone: Federation, shards: Shards, kind: RequestKind, seed: int, classes: int) -> list[str]:
    """The client nearest the mean size, one cluster, or a third of the training records of three clients."""
    sizes = {name: counts[Part.RETAINED] for name, counts in everyone.counts.items()}
    if kind is RequestKind.CLIENT:
        return [min(sizes, key=lambda name: abs(sizes[name] - everyone.count() / len(sizes)))]
    if kind is RequestKind.CLASS:
        return [str(seed % classes)]
    sites = sorted(client_sites(shards), key=lambda site: keyed_int(seed, "holder", site.name))[:3]
    ids = [value for site in sites for value in site.rows(Part.RETAINED)["id"].to_pylist()]
    return [value for value in ids if keyed_unit(seed, "forget", value) < 1 / 3]


@cache
def _data_digest(file: str) -> str:
    return hash_file(data_file(file), "sha256")


@cache
def records_of(file: str, classes: int) -> pa.Table:
    from sklearn.cluster import KMeans

    table = read_data(file)
    ids = {"id": table["image_id"], "subject": table["image_id"], "split": table["split"]}
    if not classes:
        return pa.table({**ids, "image": table["image"], "captions": [[text] for text in table["caption"].to_pylist()]})
    images = np.stack(table["image_embedding"].to_numpy()).astype(np.float64)
    labels = KMeans(classes, n_init=3, random_state=0).fit_predict(images / np.linalg.norm(images, axis=1)[:, None])
    kept = {name: table[name] for name in ("image_embedding", "text_embedding")}
    return pa.table({**ids, "label": labels.astype(str), **kept})


def _source_digest(method: Method) -> str:
    source = Path(inspect.getfile(type(method)))
    files = [source] if source.parent.name == "unlearning" else sorted(source.parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def cached(group: str, key: object, write: Callable[[Path], object]) -> Path:
    """The folder that `write` filled for this key. Processes can share the cache."""
    folder = CACHE / group / digest_of(key)[:24]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unfinished = folder.with_suffix(".partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            write(unfinished)
            unfinished.rename(folder)
    return folder


def _cpu_timed(make: Callable[[], Entrant]) -> Entrant:
    started = time.process_time()
    entrant = make()
    seconds = None if entrant.model is None else time.process_time() - started
    return replace(entrant, row=replace(entrant.row, seconds=seconds))


def _save(entrant: Entrant, folder: Path) -> None:
    if entrant.model is None:
        raise SystemExit(entrant.row.note)
    entrant.model.save(folder)
    _save_row(entrant.row, folder)


def _save_row(row: Row, folder: Path) -> None:
    (folder / "row.json").write_text(json.dumps(asdict(row)))


def _load_row(folder: Path) -> Row:
    return _ROW.validate_json((folder / "row.json").read_text())
