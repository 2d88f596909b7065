"""A trained model, and its folder on disk."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...domain.formats import reading_stored, refuse_newer
from .forget_lock import ForgetLock
from .task import LearningTask
from .task_registry import task_type

FORMAT_VERSION = 1
_RESTORE = "Restore it from a backup, or run `rescind train`."
LOCK_FILE = "lock.safetensors"


@dataclass(frozen=True)
class Model:
    task: LearningTask
    weights: Tensor
    rounds: int = 0
    """Rounds trained so far. Further training starts here, so it never replays a round's batches."""
    lock: ForgetLock | None = None

    def with_weights(self, weights: Tensor) -> "Model":
        return replace(self, weights=weights.detach())

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.task.digest.encode() + self.weights.cpu().numpy().tobytes()).hexdigest()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {name: tensor.clone() for name, tensor in self.task.layout.unflatten(self.weights).items()}
        save_file(tensors, folder / "weights.safetensors")
        if self.lock is not None:
            self.lock.save(folder / LOCK_FILE)
        self.task.export(self.weights, folder)
        description = {"format": FORMAT_VERSION, "task": self.task.name, "rounds": self.rounds}
        (folder / "model.json").write_text(json.dumps({**description, "fitted": self.task.to_json()}))

    @classmethod
    def digest_in(cls, folder: Path) -> str | None:
        return cls.load(folder).digest if (folder / "model.json").is_file() else None

    @classmethod
    def load(cls, folder: Path) -> "Model":
        with reading_stored(folder / "model.json", _RESTORE):
            description = json.loads((folder / "model.json").read_text())
            refuse_newer(f"The model in {folder}", description["format"], FORMAT_VERSION)
            task = task_type(description["task"]).from_json(description["fitted"])
        with reading_stored(folder / "weights.safetensors", _RESTORE, SafetensorError):
            weights = task.layout.flatten(load_file(folder / "weights.safetensors"))
        lock = ForgetLock.load(folder / LOCK_FILE) if (folder / LOCK_FILE).exists() else None
        return cls(task, weights, description["rounds"], lock)
