"""Functions that params name by import path: `package.module:name`, or `/path/to/file.py:name`."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....domain.errors import InputError
from ...core.trust import require_trusted

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class UserCode:
    setting: str
    path: str
    digest: str
    """The SHA-256 of the file that defines it. What that file imports is not covered."""

    def __post_init__(self) -> None:
        require_trusted(self.path)

    @classmethod
    def named(cls, setting: str, path: str) -> "UserCode":
        require_trusted(path)
        return cls(setting, path, _imported(setting, path)[1])

    def load(self) -> Any:
        found, digest = _imported(self.setting, self.path)
        if digest != self.digest:
            raise InputError(
                f"The source of {self.setting} ({self.path}) has changed since this model was trained. "
                "Put it back, or run `rescind train`."
            )
        return found


@cache
def loss_of(code: UserCode) -> Loss:
    """One loss for each record, whether the user's function or class gives that or their mean."""
    found = code.load()
    options = {"reduction": "none"} if "reduction" in inspect.signature(found).parameters else {}
    loss: Any = found(**options) if inspect.isclass(found) else partial(found, **options)

    def of_each(outputs: Tensor, labels: Tensor) -> Tensor:
        if (losses := loss(outputs, labels)).dim():
            return losses.reshape(len(outputs), -1).sum(dim=1)
        return torch.vmap(lambda output, label: loss(output[None], label[None]))(outputs, labels)

    return of_each


@cache
def _imported(setting: str, path: str) -> tuple[Any, str]:
    """The object, and the digest of its file as it was when this process imported it."""
    place, _, name = path.rpartition(":")
    try:
        module = _module_in(Path(place)) if place.endswith(".py") else import_module(place)
        found = attrgetter(name)(module)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"{setting} cannot be imported from {path!r} ({type(error).__name__}: {error}). "
            "Give package.module:name of an installed package, or path/to/file.py:name."
        ) from error
    defining = sys.modules.get(getattr(found, "__module__", ""), module)
    # Another release of torch must not make its own losses count as changed.
    file = None if defining.__name__.partition(".")[0] == "torch" else getattr(defining, "__file__", None)
    return found, hashlib.sha256(Path(file).read_bytes() if file else path.encode()).hexdigest()


def _module_in(file: Path) -> Any:
    spec: Any = spec_from_file_location(f"rescind_user_{hashlib.sha256(bytes(file)).hexdigest()[:12]}", file)
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
