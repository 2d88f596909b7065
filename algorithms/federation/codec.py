"""Typed messages: JSON and arrays in one safetensors file. The receiver's own annotations say what each value may be.

A message can name a class or a function, but only one that the receiver has loaded and that fits the annotation.
"""

import json
from collections import Counter, abc
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, lru_cache
from math import isfinite
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch
from safetensors.numpy import load, save

from ...domain.errors import RescindError
from ..core.task import LearningTask
from ..core.task_registry import task_type
from ..core.trust import trusted_now

T = TypeVar("T")

FORMAT_VERSION = 1
_TREE = "tree"
_PLAIN = (NoneType, bool, int, float, str)
_COLLECTIONS = {list: list, abc.Sequence: tuple, abc.Collection: tuple, set: set, frozenset: frozenset}
_MAPPINGS = {dict: dict, abc.Mapping: dict, Counter: Counter}
_SENDABLE: dict[str, Any] = {}


class Unsendable(Exception):
    """A value has no typed form."""


class Malformed(Exception):
    """Its text never quotes the message."""


def sendable(thing: T) -> T:
    """Lets a message name this function or dataclass, where the annotation is a Callable or a Protocol."""
    _SENDABLE[_name_of(thing)] = thing
    return thing


@cache
def hints_of(thing: Any) -> dict[str, Any]:
    return get_type_hints(thing)


def encode(subject: str, values: Mapping[str, Any], types: Mapping[str, Any]) -> bytes:
    writer = _Writer()
    tree = {name: writer.write(value, types.get(name, Any)) for name, value in values.items()}
    text = json.dumps([FORMAT_VERSION, subject, tree]).encode()
    return save({**writer.arrays, _TREE: np.frombuffer(text, np.uint8)})


class Message:
    def __init__(self, data: bytes) -> None:
        try:
            self._arrays = load(data)
            version, subject, self._tree = json.loads(self._arrays.pop(_TREE).tobytes())
        except Exception:
            raise Malformed("it is no Rescind message") from None
        if version != FORMAT_VERSION or not isinstance(subject, str):
            raise Malformed("it comes from another release of Rescind")
        self.subject: str = subject

    def read(self, types: Mapping[str, Any], *, finite: bool = False) -> dict[str, Any]:
        reader = _Reader(self._arrays, finite)
        try:
            return {name: reader.read(value, types[name]) for name, value in self._tree.items()}
        except (Malformed, RescindError):
            raise
        except Exception:
            raise Malformed("its values are not of the expected types") from None


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def write(self, value: Any, kind: Any) -> Any:
        origin, parts = _origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            place = next((place for place, part in enumerate(parts) if _could_be(value, part)), None)
            if place is None:
                raise Unsendable(type(value).__name__)
            return [place, self.write(value, parts[place])]
        if origin is Literal or origin in _PLAIN:
            return value if origin in (Literal, NoneType) else kind(value)
        if origin in (torch.Tensor, np.ndarray):
            array = value.detach().cpu().numpy() if origin is torch.Tensor else value
            self.arrays[name := str(len(self.arrays))] = np.asarray(array, order="C")
            return name
        if origin is range:
            return [value.start, value.stop, value.step]
        if origin is tuple or origin in _COLLECTIONS:
            return [self.write(*pair) for pair in zip(value, _item_types(kind, len(value)), strict=True)]
        if origin in _MAPPINGS:
            return [self.write(pair, _pair_type(kind)) for pair in value.items()]
        if origin is Any or not isinstance(origin, type):
            raise Unsendable(type(value).__name__)
        if issubclass(origin, Enum):
            return origin(value).name
        if issubclass(origin, LearningTask):
            return [value.name, json.dumps(value.to_json())]
        named = type(value) if is_dataclass(value) else value
        if _allowed(origin).get(name := _name_of(named)) is not named:
            raise Unsendable(name)
        types = _field_types(named) if is_dataclass(value) else {}
        return [name, {field: self.write(getattr(value, field), part) for field, part in types.items()}]


class _Reader:
    def __init__(self, arrays: dict[str, np.ndarray], finite: bool) -> None:
        self._arrays, self._finite = arrays, finite

    def read(self, given: Any, kind: Any) -> Any:
        origin, parts = _origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            return self.read(given[1], parts[given[0]])
        if origin is Literal:
            return parts[parts.index(given)]
        if origin in _PLAIN:
            if type(given) is not origin:
                raise TypeError
            self._require_finite(not isinstance(given, float) or isfinite(given))
            return given
        if origin in (torch.Tensor, np.ndarray):
            # Taken out, or a small message could name one array a million times.
            array = self._arrays.pop(given)
            self._require_finite(not self._finite or bool(np.isfinite(array).all()))
            return torch.tensor(array) if origin is torch.Tensor else array.copy()
        if origin is range:
            return range(*given)
        if not isinstance(given, list) and not issubclass(origin, Enum):
            raise TypeError
        if origin is tuple or origin in _COLLECTIONS:
            items = (self.read(*pair) for pair in zip(given, _item_types(kind, len(given)), strict=True))
            return _COLLECTIONS.get(origin, tuple)(items)
        if origin in _MAPPINGS:
            return _MAPPINGS[origin](dict(self.read(pair, _pair_type(kind)) for pair in given))
        if issubclass(origin, Enum):
            return origin[str(given)]
        if issubclass(origin, LearningTask):
            return _task(given[0], given[1], trusted_now())
        named, values = _allowed(origin)[given[0]], given[1]
        if not isinstance(named, type):
            return named
        return named(**{field: self.read(values[field], part) for field, part in _field_types(named).items()})

    def _require_finite(self, is_finite: bool) -> None:
        if self._finite and not is_finite:
            raise Malformed("it holds numbers that are not finite. If training diverged, lower the learning rate")


@lru_cache(maxsize=4)
def _task(name: str, stored: str, _trusted: object) -> LearningTask:
    """What is trusted is part of the key, so that a task is checked again when that changes."""
    return task_type(name).from_json(json.loads(stored))


def _allowed(origin: type) -> Mapping[str, Any]:
    if origin is abc.Callable or getattr(origin, "_is_protocol", False):
        return _SENDABLE
    return {_name_of(kind): kind for kind in _with_subclasses(origin) if is_dataclass(kind)}


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _name_of(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', type(thing).__name__)}"


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return {field.name: hints_of(kind)[field.name] for field in fields(kind) if field.init}


def _item_types(kind: Any, count: int) -> tuple[Any, ...]:
    parts = get_args(kind)
    return parts if get_origin(kind) is tuple and parts[-1] is not ... else parts[:1] * count


def _pair_type(kind: Any) -> Any:
    key, value = (*get_args(kind), int)[:2]
    return tuple[key, value]


def _origin(kind: Any) -> Any:
    return get_origin(kind) or kind


def _could_be(value: Any, kind: Any) -> bool:
    if (origin := _origin(kind)) is Literal:
        return value in get_args(kind)
    return isinstance(value, (int, float) if origin is float else origin)
