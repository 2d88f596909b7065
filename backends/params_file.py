"""params.yaml, and the KEY=VALUE settings that override it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ..domain.errors import InputError
from ..domain.params import Params
from ..domain.params.parsing import overridden, parse
from ..domain.params.setting import Section
from .text_files import read_text

_PATHS = ("retain.proxy", "audit.triggers")
"""In params.yaml they start at the workspace, and on the command line at the current folder."""


def read_params(path: Path, overrides: Mapping[str, Any] | None = None) -> Params:
    if not path.is_file():
        raise InputError(f"{path} is missing. Restore it with `git checkout {path.name}`.")
    values = _load(read_text(path), str(path)) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return parse(Params, overridden({key: item for key, item in values.items() if item is not None}, overrides or {}))


def render_params(params: Params) -> str:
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
        else:
            overrides[key] = _load(text, f"--set {key}", "base") if text.startswith(("[", "{")) else text
    return overrides


def _load(text: str, where: str, kind: str = "safe") -> Any:
    try:
        return YAML(typ=kind, pure=True).load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise InputError(f"{where}{f', line {mark.line + 1}' if mark else ''}: not valid YAML: {problem}.") from None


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
