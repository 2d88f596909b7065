"""Released names that have since been replaced. A program that uses the old name behaves as one that uses the new."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import isfunction
from operator import attrgetter
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def released_as(**current_names: str) -> Callable[[Class], Class]:
    """Let a class's attributes be read, and passed to its constructor, under old names. Give each as `old="new"`."""

    def decorate(cls: Any) -> Any:
        for old, new in current_names.items():
            setattr(cls, old, property(attrgetter(new), doc=f"The released name of `{new}`."))
        cls.__init__ = _taking_old_names(cls.__init__, current_names)
        return cls

    return decorate


def arguments_released_as(**current_names: str) -> Callable[[Class], Class]:
    """Let a class's own public methods take arguments under old names."""

    def decorate(cls: Any) -> Any:
        for name, method in list(vars(cls).items()):
            if isfunction(method) and not name.startswith("_"):
                setattr(cls, name, _taking_old_names(method, current_names))
        return cls

    return decorate


def _taking_old_names(function: Callable[..., Any], current_names: Mapping[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def with_old_names(*args: Any, **kwargs: Any) -> Any:
        # `dataclasses.replace` passes every current field too, so the old name has to win.
        renamed = {new: kwargs.pop(old) for old, new in current_names.items() if old in kwargs}
        return function(*args, **kwargs | renamed)

    vars(with_old_names)["released_arguments"] = current_names
    return with_old_names
