"""A workspace: where its files are, its key and its lock."""

import hashlib
import json
import os
import secrets
import sysconfig
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..domain.aliases import released_as
from ..domain.errors import InputError, RunFailed
from ..domain.formats import reading_stored, refuse_newer
from ..domain.params.servers import STORES, ServersParams
from ..domain.pseudonyms import Pseudonymiser
from ..domain.receipts.documents import Keyring, Verifier
from ..domain.sites import Role
from .keys.signing import PublicKey, SigningKey
from .ledger import Ledger
from .ledger.database import Database, PostgresSchema, SqliteFile
from .ledger.ledger import Fact

FORMAT_VERSION = 2
"""Only a coordinator or a site has format 2. A release that knows no roles would erase nothing there."""
IGNORED_BY_GIT = ("/.rescind/", "/data/shards/", "/mlflow.db*", "/mlruns/", "/inbox/")
_kept_open: dict[Path, "Workspace"] = {}


@released_as(archive_folder="state_folder")
@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Workspace":
        workspace = _kept_open.get(root := Path(folder).resolve()) or cls(root)
        if not workspace.exists:
            raise InputError(f"{workspace.root} is not a workspace. Give one with -C DIR, or make one: `rescind init`.")
        refuse_newer(f"The workspace {workspace.root}", workspace._description["format"], FORMAT_VERSION)
        return workspace

    def create(
        self, *, commits: bool, servers: ServersParams | None = None, role: Role = Role.WHOLE, key: str | None = None
    ) -> None:
        """`commits` says whether Rescind records its runs in the folder's git repository. A site is given its `key`."""
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.keys.mkdir(mode=0o700, exist_ok=True)
        self._key_file.touch(mode=0o600)
        self._key_file.write_text(key or secrets.token_hex(32))
        on_servers = [name for name in STORES if servers and getattr(servers, name)]
        self._database(servers.ledger if servers else None).create()
        SigningKey.create(self._signing_key_file)
        description = {"format": 1, "commits": commits, "on_servers": on_servers, "key": self.id}
        description |= {} if role is Role.WHOLE else {"format": FORMAT_VERSION, "role": role}
        self._description_file.write_text(json.dumps(description))

    def address_of(self, store: str) -> str | None:
        """The server that holds the `ledger`, `mlflow` or the `artifacts`. None if that store is embedded."""
        if store not in self._description["on_servers"]:
            return None
        from .params_file import read_params

        self.check_servers(servers := read_params(self.params_file).servers)
        return getattr(servers, store)

    def check_servers(self, servers: ServersParams) -> None:
        for name in STORES:
            if (on_server := name in self._description["on_servers"]) != bool(getattr(servers, name)):
                raise InputError(
                    f"This workspace was made {'with' if on_server else 'without'} servers.{name}, and that store "
                    "cannot move between a workspace and a server. Restore the setting in params.yaml."
                )

    @property
    def exists(self) -> bool:
        return self._description_file.is_file()

    @property
    def commits(self) -> bool:
        return self._description["commits"]

    @property
    def role(self) -> Role:
        return Role(self._description.get("role", Role.WHOLE))

    def require(self, role: Role) -> None:
        if self.role is not role:
            made_by = "rescind site init" if role is Role.SITE else "rescind init --sites"
            raise InputError(f"This is for a {role}'s folder, which `{made_by}` makes, and {self.root} is none.")

    def refuse_at_a_site(self) -> None:
        if self.role is Role.SITE:
            raise InputError(f"{self.root} is a site's folder. Its coordinator files requests, trains and erases.")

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
        """The folder for what a run derives from the data and does not keep. A purge empties it, in case one died."""
        return self.private / "scratch"

    @property
    def audits(self) -> Path:
        """Shadow models and their scores. Any of them may have seen any record, so a purge deletes them all."""
        return self.private / "audits"

    @property
    def resumable(self) -> Path:
        """The last round of a training that has not finished."""
        return self.private / "resumable"

    @property
    def spill(self) -> Path:
        """Where a Ray that Rescind starts puts the objects that its memory cannot hold."""
        return self.private / "spill"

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

    def state_folder(self, token: str) -> Path:
        return self.versions / token / "archive"

    def lock_file(self, token: str) -> Path:
        """A forget lock gives away the records that it derives from, so it lies outside the registered folder."""
        return self.versions / token / "lock.safetensors"

    def write_metrics(self, name: str, values: object) -> None:
        (self.root / "metrics").mkdir(exist_ok=True)
        (self.root / "metrics" / f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.open(self._database(self.address_of("ledger")))

    @cached_property
    def pseudonym(self) -> Pseudonymiser:
        return Pseudonymiser(self._key)

    @cached_property
    def id(self) -> str:
        """Marks what belongs to this workspace on a shared server."""
        return _fingerprint(self._key)

    def wrong_key(self) -> InputError:
        return InputError(
            f"The key {self._key_file} is not the one that this workspace was made with, so no request could match. "
            "Restore it from a backup."
        )

    def signing_key(self) -> SigningKey:
        """It is made anew only while no receipt has been signed."""
        path = self._signing_key_file
        with self.ledger.transaction():
            last = self.ledger.last_receipt()
            key = SigningKey.load(path) if last or path.exists() else SigningKey.create(path)
            rotations = self._rotations()
        # After a rotation, the new key has signed nothing yet.
        successors = {new for _, number, new in rotations if last and number == last["sequence"]}
        if last and key.public.text not in {last.get("key"), *successors}:
            raise InputError(f"The signing key {path} is not the one that the last receipt names. Restore that one.")
        return key

    def public_keys(self) -> Keyring:
        earlier: dict[Verifier, int] = {PublicKey(old): number for old, number, _ in self._rotations()}
        earlier.pop(current := self.signing_key().public, None)
        return Keyring(current, earlier)

    def rotate_signing_key(self) -> Keyring:
        """The old private key is deleted. The ledger hears of the new one first, so a crash leaves either usable."""
        following = self._signing_key_file.with_name("next.pem")
        with self.locked():
            old, new = self.signing_key().public, SigningKey.create(following).public
            last = self.ledger.last_receipt()
            self.ledger.remember(Fact.KEY_ROTATION, [f"{old.text} {last['sequence'] if last else 0} {new.text}"])
            following.replace(self._signing_key_file)
        return self.public_keys()

    def _rotations(self) -> list[tuple[str, int, str]]:
        rotations = (
            (old, int(number), new) for old, number, new in map(str.split, self.ledger.known(Fact.KEY_ROTATION))
        )
        return sorted(rotations, key=lambda rotation: (rotation[1], rotation))

    @contextmanager
    def locked(self, wait_seconds: float = 0) -> Iterator[None]:
        """One run at a time. The system drops the lock of a process that dies."""
        refusal = f"Another run is at work in {self.root}. Try again when it has finished."
        with self._holding("lock", wait_seconds, refusal) as was_held:
            if was_held or not self.address_of("ledger"):
                yield
                return
            # The server takes a moment to free the lock of a run that has just died.
            give_up = time.monotonic() + max(wait_seconds, 2)
            while time.monotonic() < give_up:
                with self.ledger.database.one_run() as is_free:
                    if is_free:
                        yield
                        return
                time.sleep(0.5)
            raise RunFailed("Another run is at work on this ledger, from another folder or machine.")

    @property
    def is_locked(self) -> bool:
        """Whether a run on this machine is at work. It asks the system, since taking the lock could turn a run away."""
        found = (self.private / "lock").stat() if (self.private / "lock").exists() else None
        mark = found and f" {os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}:{found.st_ino} "
        return bool(mark and Path("/proc/locks").exists() and mark in Path("/proc/locks").read_text())

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Meanwhile `open` gives this very object, and its ledger reads only what has changed."""
        _kept_open[self.root] = self
        try:
            with self.ledger.remembering():
                yield
        finally:
            del _kept_open[self.root]

    def served(self) -> AbstractContextManager[bool]:
        return self._holding("serve.lock", 0, f"`rescind serve` is already running for {self.root}.")

    @contextmanager
    def _holding(self, name: str, wait_seconds: float, refusal: str) -> Iterator[bool]:
        """Yields whether the caller held it already."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.private / name, is_singleton=True)
        try:
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            raise RunFailed(refusal) from None
        try:
            yield lock.lock_counter > 1
        finally:
            lock.release()

    def link_command(self) -> None:
        """Let dvc.yaml's stages find this installation of `rescind`, whether or not it is on the PATH."""
        link = self.private / "bin" / "rescind"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path(sysconfig.get_path("scripts")) / "rescind")

    def _database(self, address: str | None) -> Database:
        return PostgresSchema(address, self.id) if address else SqliteFile(self.private / "ledger.db")

    @property
    def _key(self) -> bytes:
        # A new key would match no stored record, and every request would come back unmatched.
        key = self._key_file.read_text().strip() if self._key_file.is_file() else ""
        if len(key) != 64:
            raise InputError(f"The key {self._key_file} is missing or damaged. Restore it from a backup.")
        if self.exists and self._description.get("key") not in (None, _fingerprint(key.encode())):
            raise self.wrong_key()
        return key.encode()

    @property
    def _signing_key_file(self) -> Path:
        return self.keys / "receipts.pem"

    @property
    def _key_file(self) -> Path:
        return self.keys / "pseudonyms.key"

    @property
    def _description_file(self) -> Path:
        return self.private / "workspace.json"

    @property
    def _description(self) -> dict[str, Any]:
        with reading_stored(self._description_file, "Restore it from a backup."):
            found = json.loads(self._description_file.read_text())
            return {**found, "format": int(found["format"])}


def _fingerprint(key: bytes) -> str:
    return hashlib.sha256(b"workspace " + key).hexdigest()[:16]
