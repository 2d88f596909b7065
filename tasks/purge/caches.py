"""What is kept in the workspace only to save time: features, shadow models and unfinished trainings."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from .store import Purge, Store


class Caches(Store):
    name = "caches"

    def find(self) -> Iterator[str]:
        yield from self._listed(self._stray_features(), "holds features of no stored record")
        stale = [folder for folder in self._stale(self.workspace.audits, self.workspace.resumable) if _files(folder)]
        yield from self._listed(stale, "holds models of older data")

    def purge(self, purge: Purge) -> dict[str, int]:
        for path in (features := self._stray_features()):
            path.unlink()
        shadows = sum(len(_files(folder)) for folder in self._stale(self.workspace.audits))
        for path in self._stale(self.workspace.audits, self.workspace.resumable):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return {"cached features": len(features), "shadow models and scores": shadows}

    def _stray_features(self) -> list[Path]:
        files = list(self.workspace.features.glob("*/*"))
        known = self.run.sites.feature_names() if files else set()
        return [path for path in files if path.name not in known]

    def _stale(self, *parents: Path) -> list[Path]:
        """The folders of any data version but the stored one."""
        return [path for parent in parents for path in parent.glob("*") if path.name != self.run.audit_cache.name]


def _files(path: Path) -> list[Path]:
    return list(filter(Path.is_file, [path, *path.rglob("*")]))
