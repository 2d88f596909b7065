"""Released names that have since been replaced. A program that uses the old name behaves as one that uses the new."""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def released_as(**current_names: str) -> Callable[[Class], Class]:
    """Let a class's attributes be read, and passed to its constructor, under old names. Give each as `old="new"`."""

    def decorate(cls: Any) -> Any:
        for old, new in current_names.items():
            setattr(cls, old, property(attrgetter(new), doc=f"The released name of `{new}`."))
        construct = cls.__init__

        @wraps(construct)
        def with_old_names(self: Any, *args: Any, **kwargs: Any) -> None:
            # `dataclasses.replace` passes every current field too, so the old name has to win.
            renamed = {new: kwargs.pop(old) for old, new in current_names.items() if old in kwargs}
            construct(self, *args, **kwargs | renamed)

        cls.__init__ = with_old_names
        return cls

    return decorate
