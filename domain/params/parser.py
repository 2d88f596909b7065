"""Turn plain values into typed parameters and back."""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from ..errors import InputError, Refusal, suggest
from .setting import Section

S = TypeVar("S", bound=Section)

_UNION_MEMBER = re.compile(r"literal\[.*|(constrained-)?(int|float|str|bool)")


def parse(kind: type[S], values: Mapping[str, Any], *, prefix: str = "") -> S:
    """Check `values` against a section, reporting every error at once."""
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as invalid:
        errors = [_describe(error, kind, prefix) for error in _joined(invalid.errors())]
        raise Refusal("The parameters cannot be used:", errors) from None


def as_values(section: Section) -> dict[str, Any]:
    """Plain JSON values, which `parse` reads back."""
    return json.loads(json.dumps(asdict(section)))


def overridden(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values` with each dotted key replaced."""
    result = copy.deepcopy(dict(values))
    for dotted, value in overrides.items():
        *parents, leaf = dotted.split(".")
        node = result
        for parent in parents:
            if node.get(parent) is None:
                node[parent] = {}
            node = node[parent]
            if not isinstance(node, dict):
                raise InputError(f"Cannot set {dotted}: {parent} is a value, not a group of parameters.")
        node[leaf] = copy.deepcopy(value)
    return result


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


@cache
def _adapter(kind: type[S]) -> TypeAdapter[S]:
    return TypeAdapter(kind)


def _joined(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """A value that fits no member of a union has an error for each, under the member's name. Make those one."""
    joined: dict[tuple[int | str, ...], ErrorDetails] = {}
    for error in errors:
        place = error["loc"]
        if error["type"] != "unexpected_keyword_argument" and place and _UNION_MEMBER.fullmatch(str(place[-1])):
            place = place[:-1]
        if place in joined:
            joined[place]["msg"] += ", or " + error["msg"].removeprefix("Input should be ")
        else:
            joined[place] = error
            error["loc"] = place
    return list(joined.values())


def _describe(error: ErrorDetails, kind: type[Section], prefix: str) -> str:
    path = [str(part) for part in error["loc"]]
    key = (prefix + ".".join(path)).rstrip(".")
    if error["type"] == "unexpected_keyword_argument":
        return f"{key} is not a parameter. {_near_key(kind, path, prefix)}"
    if error["type"] == "value_error":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}."
    if error["type"] == "tuple_type":
        return f"{key} is {error['input']!r}: give a list, such as [{error['input']}]."
    if error["type"] == "dataclass_type":
        return f"{key} is {error['input']!r}, but it is a group of parameters: set {key}.<key>."
    return f"{key} is {error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}."


def _near_key(kind: type[Section], path: list[str], prefix: str) -> str:
    section: Any = kind()
    for part in path[:-1]:
        section = getattr(section, part)
    siblings = [field.name for field in fields(section)] if is_dataclass(section) else []
    misplaced = [key for key in flattened(as_values(kind())) if key.split(".")[-1] == path[-1]]
    if misplaced and not get_close_matches(path[-1], siblings, cutoff=0.8):
        return f"Did you mean {prefix + misplaced[0]!r}?"
    return suggest(path[-1], siblings) if siblings else "There is nothing to set here."
