"""What training stores beside one model version, for the erasures to come."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ...domain.formats import reading_stored, refuse_newer

FORMAT_VERSION = 1
_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Entry:
    tensors: Mapping[str, Tensor]
    about: Mapping[str, Any]


@dataclass(frozen=True)
class StateStore:
    """Entries under names such as `history/<client>/<round>`. A name's first part is its training hook's."""

    folder: Path

    def put(self, name: str, tensors: Mapping[str, Tensor], **about: Any) -> None:
        """Store an entry, and never in place, because a copy shares its files with the original."""
        path = self._file(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        metadata = {"format": str(FORMAT_VERSION), "about": json.dumps(about)}
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, partial, metadata)
        partial.replace(path)

    def get(self, name: str) -> Entry:
        path = self._file(name)
        with reading_stored(path, "Use the method retrain.", SafetensorError), safe_open(path, "pt") as stored:
            metadata = stored.metadata()
            refuse_newer(str(path), int(metadata["format"]), FORMAT_VERSION)
            return Entry({key: stored.get_tensor(key) for key in stored.keys()}, json.loads(metadata["about"]))  # noqa: SIM118

    def names(self, prefix: str) -> list[str]:
        """The entries below the prefix, sorted."""
        files = (self.folder / prefix).rglob(f"*{_SUFFIX}")
        return sorted(path.relative_to(self.folder).as_posix().removesuffix(_SUFFIX) for path in files)

    def has(self, name: str) -> bool:
        """Whether there is an entry of this name, or any below it."""
        return self._file(name).exists() or any((self.folder / name).rglob(f"*{_SUFFIX}"))

    def remove(self, name: str = "") -> None:
        """Delete the entry of this name and all below it; by default, everything."""
        if name:
            self._file(name).unlink(missing_ok=True)
        if (self.folder / name).exists():
            shutil.rmtree(self.folder / name)

    def size(self, prefix: str = "") -> int:
        return sum(self._file(name).stat().st_size for name in self.names(prefix))

    def copy_to(self, folder: Path) -> "StateStore":
        if self.folder.exists():
            shutil.copytree(self.folder, folder, copy_function=os.link)
        return StateStore(folder)

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}{_SUFFIX}"


def client_key(client: str) -> str:
    """A client's name as part of an entry's name."""
    return hashlib.sha256(client.encode()).hexdigest()[:24]
