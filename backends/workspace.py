"""A workspace: where its files are, its key and its lock."""

import json
import os
import secrets
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..domain.errors import InputError, RunFailed
from ..domain.pseudonyms import Pseudonymiser
from .ledger import Ledger
from .signing import SigningKey

FORMAT_VERSION = 1
IGNORED_BY_GIT = ("/.rescind/", "/data/shards/", "/mlflow.db*", "/mlruns/", "/inbox/")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Workspace":
        workspace = cls(Path(folder).resolve())
        if not workspace.exists:
            raise InputError(f"{workspace.root} is not a workspace. Give one with -C DIR, or make one: `rescind init`.")
        if (found := workspace._description["format"]) > FORMAT_VERSION:
            raise InputError(f"The workspace {workspace.root} has format {found}. Upgrade Rescind to open it.")
        return workspace

    def create(self, *, commits: bool) -> None:
        """`commits` says whether Rescind records its runs in the folder's git repository."""
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.keys.mkdir(mode=0o700, exist_ok=True)
        self._key_file.touch(mode=0o600)
        self._key_file.write_text(secrets.token_hex(32))
        Ledger.create(self.private / "ledger.db")
        self.signing_key()
        self._description_file.write_text(json.dumps({"format": FORMAT_VERSION, "commits": commits}))

    @property
    def exists(self) -> bool:
        return self._description_file.is_file()

    @property
    def commits(self) -> bool:
        return self._description["commits"]

    @property
    def private(self) -> Path:
        return self.root / ".rescind"

    @property
    def keys(self) -> Path:
        return self.private / "keys"

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def shards(self) -> Path:
        return self.root / "data" / "shards"

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def unreadable_requests(self) -> Path:
        """Files from the inbox that filed nothing. They still hold identities."""
        return self.inbox / "unreadable"

    @property
    def staging(self) -> Path:
        """Where the next data version is built."""
        return self.private / "staging"

    @property
    def scratch(self) -> Path:
        """For what a run derives from the data and does not keep. A purge empties it, in case one died."""
        return self.private / "scratch"

    @property
    def audits(self) -> Path:
        """Shadow models and their scores. Any of them may have seen any record, so a purge deletes them all."""
        return self.private / "audits"

    @property
    def features(self) -> Path:
        return self.private / "features"

    @property
    def versions(self) -> Path:
        return self.private / "versions"

    @property
    def log_file(self) -> Path:
        return self.private / "rescind.log"

    def model_folder(self, token: str) -> Path:
        return self.versions / token / "model"

    def archive_folder(self, token: str) -> Path:
        return self.versions / token / "archive"

    def write_metrics(self, name: str, values: dict[str, Any]) -> None:
        (self.root / "metrics").mkdir(exist_ok=True)
        (self.root / "metrics" / f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.open(self.private / "ledger.db")

    @cached_property
    def pseudonym(self) -> Pseudonymiser:
        # A new key would match no stored record, and every request would come back unmatched.
        key = self._key_file.read_text().strip() if self._key_file.is_file() else ""
        if len(key) != 64:
            raise InputError(f"The key {self._key_file} is missing or damaged. Restore it from a backup.")
        return Pseudonymiser(key.encode())

    def signing_key(self) -> SigningKey:
        """It is made anew only while no receipt has been signed."""
        path = self.keys / "receipts.pem"
        with self.ledger.transaction():
            last = self.ledger.last_receipt()
            key = SigningKey.load(path) if last or path.exists() else SigningKey.create(path)
        if last and last.get("key") != key.public.text:
            raise InputError(f"The signing key {path} is not the one that the last receipt names. Restore that one.")
        return key

    def locked(self, wait_seconds: float = 0) -> AbstractContextManager[None]:
        """One run at a time. The system drops the lock of a process that dies."""
        refusal = f"Another run is at work in {self.root}. Try again when it has finished."
        return self._holding("lock", wait_seconds, refusal)

    def served(self) -> AbstractContextManager[None]:
        return self._holding("serve.lock", 0, f"`rescind serve` is already running for {self.root}.")

    @contextmanager
    def _holding(self, name: str, wait_seconds: float, refusal: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lock = FileLock(self.private / name, is_singleton=True)
        try:
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            raise RunFailed(refusal) from None
        try:
            yield
        finally:
            lock.release()

    def link_command(self) -> None:
        """Let dvc.yaml's stages find this installation of `rescind`, whether or not it is on the PATH."""
        link = self.private / "bin" / "rescind"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path(sysconfig.get_path("scripts")) / "rescind")

    @property
    def _key_file(self) -> Path:
        return self.keys / "pseudonyms.key"

    @property
    def _description_file(self) -> Path:
        return self.private / "workspace.json"

    @property
    def _description(self) -> dict[str, Any]:
        return json.loads(self._description_file.read_text())
