"""params.yaml, and the KEY=VALUE settings that override it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from ..domain.errors import InputError
from ..domain.params import Params
from ..domain.params.parser import overridden, parse
from ..domain.params.setting import Section
from .limits import MAX_PARAMS_BYTES
from .text_files import read_text
from .user_paths import code_path, with_absolute_paths

_PATHS = ("retain.proxy", "audit.triggers", "model.checkpoint", "sites.flare_admin")
"""In params.yaml they start at the workspace, and on the command line at the current folder."""
_DEEPEST, _MOST_VALUES = 20, 50_000
_SLIPS = {
    r"^ *\t|: *\t": "Use spaces, not tabs.",
    "[\u00a0\u2007\u202f\u3000]": "Replace the no-break or wide space with a plain one.",
    r"^ *[\w.]+[:=]\S|^ *[\w.]+ *=": "Write it as `key: value`, with a space after the colon.",
    r'"[^"]*\\': "Put text that has a backslash in single quotes.",
    r": +[*@%`]": "Put the value in quotes.",
}


def read_params(path: Path, overrides: Mapping[str, Any] | None = None) -> Params:
    if key := next((key for key in overrides or () if key.split(".")[0] == "servers"), None):
        raise InputError(f"{key} cannot be set for one run. Change it in params.yaml.")
    if not path.is_file():
        raise InputError(f"{path} is missing. Restore it with `git checkout {path.name}`.")
    return with_absolute_paths(parse(Params, overridden(read_values(path), overrides or {})), path.absolute().parent)


def read_values(path: Path) -> dict[str, Any]:
    values = deepcopy(_load_file(read_text(path, MAX_PARAMS_BYTES), str(path))) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return {key: item for key, item in values.items() if item is not None}


def render_params(params: Section) -> str:
    """Every parameter, with its description as a comment."""
    return "\n".join(["# Rescind's parameters. An unknown key is an error.", *_lines(params, "")]) + "\n"


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """A value stays text, so that a column may be called 007 or true. The parameter's type converts it."""
    overrides = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError(f"--set {setting!r} is not of the form KEY=VALUE, such as federation.rounds=10.")
        if text == "null" or key.startswith("methods"):
            overrides[key] = _load(text, f"--set {key}")
        elif key in _PATHS:
            overrides[key] = str(Path(text).absolute())
        elif key in ("model.factory", "model.loss"):
            overrides[key] = code_path(text, Path.cwd())
        else:
            overrides[key] = _load(text, f"--set {key}", "base") if text.startswith(("[", "{")) else text
    return overrides


@lru_cache(maxsize=8)
def _load_file(text: str, where: str) -> Any:
    """A run reads params.yaml several times, and parsing it is slow."""
    return _load(text, where)


def _load(text: str, where: str, kind: str = "safe") -> Any:
    try:
        _check_shape(text, where)
        return YAML(typ=kind, pure=True).load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        if mark is None:
            raise InputError(f"{where}: not valid YAML: {' '.join(str(problem).split())}.") from None
        lines = text.split("\n")
        # A line that lacks its colon is noticed on the next.
        for number in range(min(mark.line + 1, len(lines)), max(mark.line - 1, 0), -1):
            for slip, fix in _SLIPS.items():
                if re.search(slip, lines[number - 1].partition(" #")[0]) and not lines[number - 1].startswith("#"):
                    raise InputError(f"{where}, line {number}: not valid YAML. {fix}") from None
        raise InputError(f"{where}, line {mark.line + 1}: not valid YAML: {problem}.") from None
    except ValueError as error:  # such as 2026-13-01, which YAML takes for a date
        raise InputError(f"{where}: a value cannot be read ({error}). Put it in quotes.") from None


def _check_shape(text: str, where: str) -> None:
    """Loading recurses, and a few lines of aliases can stand for billions of values."""
    values, anchored, opened = 0, {}, []
    for event in YAML(typ="safe", pure=True).parse(text):
        values += anchored.get(event.anchor, _MOST_VALUES) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = values - before
        elif isinstance(event, ScalarEvent):
            anchored[event.anchor] = 1
        if len(opened) > _DEEPEST or values > _MOST_VALUES:
            if isinstance(event, AliasEvent) and event.anchor not in {*anchored, *(name for name, _ in opened)}:
                return  # loading says what is wrong with it
            raise InputError(
                f"{where} is nested over {_DEEPEST} levels deep, or has over {_MOST_VALUES:,} values with its aliases "
                "written out. Simplify it."
            )


def _lines(section: Section, indent: str) -> Iterator[str]:
    for item in fields(section):
        value, comment = getattr(section, item.name), item.metadata["description"]
        if isinstance(value, Section):
            yield from ([] if indent else [""])
            yield f"{indent}{item.name}:  # {comment}"
            yield from _lines(value, indent + "  ")
        else:
            yield from ([""] if isinstance(value, dict) else [])
            yield f"{indent}{item.name}: {json.dumps(value, ensure_ascii=False)}  # {comment}"
