"""A snapshot of the params: each dotted key's default, and the words that it takes."""

from dataclasses import is_dataclass
from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints

from rescind.algorithms.unlearning.registry import method_types
from rescind.domain.params import Params


def snapshot():
    found = dict(_keys(Params(), ""))
    for name, method in method_types().items():
        found |= {f"methods.{name}": {"default": None, "words": []}} | dict(
            _keys(method.config_type(), f"methods.{name}.")
        )
    return found


def breaks(released, today):
    found = [f"{key} is gone" for key in released if key not in today]
    for key in released.keys() & today.keys():
        old, new = released[key], today[key]
        found += [f"{key} was {old['default']}, and is {new['default']}"] * (old["default"] != new["default"])
        found += [f"{key} refuses {word}" for word in old["words"] if new["words"] and word not in new["words"]]
    return sorted(found)


def _keys(section, prefix):
    hints = get_type_hints(type(section))
    for name, value in vars(section).items():
        if is_dataclass(value):
            yield from _keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, {"default": repr(getattr(value, "value", value)), "words": words(hints[name])}


def words(hint):
    """The values of every Literal and Enum in a type."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [member.value for member in hint]
    return [word for argument in get_args(hint) for word in words(argument)]
