"""Frozen features, computed once and found again by the content they came from."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from safetensors.torch import load, save
from torch import Tensor

from .feature_files import PARTIAL, file_name

Content = TypeVar("Content", bytes, str)

_FORMAT = "v1"
_CHUNK = 256


@dataclass(frozen=True)
class FeatureCache:
    """One file for each image, caption or clip, so that a purge can take out exactly one record's."""

    folder: Path | None = None
    """None computes everything and stores nothing."""

    def features(
        self, fingerprint: str, contents: Sequence[Content], compute: Callable[[list[Content]], Iterable[Tensor]]
    ) -> list[Tensor]:
        """`compute`'s tensor for each content. `fingerprint` names everything else that the result depends on."""
        if self.folder is None:
            return list(compute(list(contents))) if contents else []
        shelf = self.folder / f"{_FORMAT}-{fingerprint}"
        shelf.mkdir(parents=True, exist_ok=True)
        paths = [shelf / file_name(content) for content in contents]
        missing = list(
            {path: content for path, content in zip(paths, contents, strict=True) if not path.exists()}.items()
        )
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            for (path, _), tensor in zip(chunk, compute([content for _, content in chunk]), strict=True):
                partial = path.with_name(f"{uuid.uuid4().hex}{PARTIAL}")
                partial.write_bytes(save({"features": tensor.contiguous()}))
                partial.replace(path)
        return [load(path.read_bytes())["features"] for path in paths]
