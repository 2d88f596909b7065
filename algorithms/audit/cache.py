"""Shadow models and their scores, found again by the content they came from.

Every shadow trained on the retained records, and so on whatever a later request erases: a purge deletes the whole root.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from ...domain.keyed import digest_of
from ...domain.params.parser import as_values
from ...domain.params.timing import AT_ONCE
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.state_store import StateStore
from ..federation.operations import operation
from ..federation.site import Site
from ..unlearning.method import Erasure, Method

FORMAT_VERSION = 1


@dataclass(frozen=True)
class AuditCache:
    """The cache for one set of shards, one batch of requests and one way to train."""

    folder: Path

    @classmethod
    def of(cls, erasure: Erasure, root: Path) -> "AuditCache":
        federation, values = erasure.federation.metered(), as_values(erasure.params)
        scope = federation.scope
        content = {
            "shards": [_shard_digest(federation.server), federation.run(_shard_digest, federation.counts)],
            "scope": [sorted(map(repr, selectors)) for selectors in (scope.absent, scope.forget, scope.added)],
            "params": {section: value for section, value in values.items() if section not in AT_ONCE},
            "task": erasure.model.task.digest,
            "keepers": sorted([hook.name, repr(vars(hook))] for hook in erasure.hooks),
        }
        return cls(root / f"v{FORMAT_VERSION}-{digest_of(content)[:32]}")

    def has(self, name: str) -> bool:
        return self._model_folder(name).exists()

    def trained(self, name: str, train: Callable[[StateStore], Model]) -> tuple[Model, StateStore]:
        if not self.has(name):
            self.store([name], lambda state_stores: [train(*state_stores)])
        return Model.load(self._model_folder(name)), StateStore(self._model_folder(name) / "archive")

    def store(self, names: Sequence[str], train: Callable[[list[StateStore]], Sequence[Model]]) -> None:
        """`train` gives a model for each name, and fills its state store. None is found before it is whole."""
        with self.scratch() as scratch:
            models = train([StateStore(Path(scratch, name, "archive")) for name in names])
            for name, model in zip(names, models, strict=True):
                model.save(Path(scratch, name))
                self._model_folder(name).parent.mkdir(exist_ok=True)
                Path(scratch, name).rename(self._model_folder(name))

    def scores(self, name: str, compute: Callable[[], Mapping[str, Tensor]]) -> Mapping[str, Tensor]:
        stored = StateStore(self.folder / "scores")
        if not stored.has(name):
            stored.put(name, compute())
        return stored.get(name).tensors

    def scratch(self) -> TemporaryDirectory[str]:
        """Inside the cache, so that a purge also takes what a crash left."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(dir=self.folder)

    def _model_folder(self, name: str) -> Path:
        return self.folder / "models" / name


def method_key(method: Method, erasure: Erasure) -> str:
    """All that an unlearning depends on, beyond the model and the requests."""
    batches = [] if erasure.proxy is None else erasure.proxy.to_batches()
    proxy = [hashlib.sha256(batch.serialize()).hexdigest() for batch in batches]
    return digest_of([method.name, as_values(method.config), as_values(erasure.params.retain), erasure.goal, proxy])[
        :32
    ]


@operation(OperationKind.COUNTS)
def _shard_digest(site: Site) -> str:
    with site.open() as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
