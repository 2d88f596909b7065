"""Write the reference pages for the commands, the parameters and the HTTP API from the code: `make reference`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from enum import EnumType
from pathlib import Path
from typing import Any

import typer
from fastapi import FastAPI

from rescind.algorithms.unlearning.registry import method_types
from rescind.cli.app import app
from rescind.domain.params import Params
from rescind.domain.params.parser import as_values
from rescind.domain.params.setting import Section
from rescind.domain.params.sites import SitePolicy
from rescind.web.api import router

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_NOTE = "<!-- `make reference` writes this page from the code. -->"

_COMMANDS = """# Commands

Every command works on the workspace in the current folder, or on the one that you name with `-C`, as in
`rescind -C clinic status`. Progress goes to standard error, and the libraries' own output goes to
`.rescind/rescind.log` in the workspace. With `--json`, a command prints one JSON value and nothing else.

The exit status is 0 when the command has done its work, 1 when a check, the gate or the run has failed, and 2 when the
input cannot be used."""

_PARAMS = """# Parameters

A workspace keeps its parameters in `params.yaml`, which `rescind init` writes. Edit that file, or give
`--set KEY=VALUE` to a command. A value that you give to `init` is kept, and one that you give to any other command
holds for that run. Write a list as `'data.ignore=[name, notes]'`, and no value as `null`. An unknown key is an error.

In the descriptions, "null: ..." says what happens when there is no value, and a leading name such as "kernel:" says
which model or task the parameter is for. `init` changes some defaults to suit your data, such as `model.head` and
`gate.metric`.

| Parameters | Take effect |
|---|---|
| `seed`, `task`, `data.*`, and how clients are drawn | When the data is stored. They are fixed once a request is filed or records are added. |
| `model.*`, `certification.*`, `erase.methods`, and the rest of `federation.*` | At the next `train`. An erasure keeps the values that its model was trained with. |
| `schedule.*`, `service.*` | When `serve` starts. |
| `registry.name` | At the first `train`, after which it is fixed. |
| `servers.*` | At once, except for [three that are given to `init`](../deployment/servers.md). |
| All others | At once. |"""

_API = """# HTTP API

`rescind serve --port 8080` serves these routes, and [the service guide](../guides/service.md) shows them in use.
The OpenAPI document is at `/openapi.json`. Every route needs the header `Authorization: Bearer TOKEN`. A route that
changes something names the role that it needs, and any role may read.

A long list comes as a page, which you choose with the query parameters `offset` and `limit`. An error is a JSON object with
the one key `error`, and never repeats an identifier that you sent.

| Status | Meaning |
|---|---|
| 401, 403 | The token is not in use, or it lacks the role. |
| 404 | There is no such workspace, ticket, request or version. |
| 409 | The action is not allowed in the present state, or the state has changed since you read it. |
| 413, 429 | The body is over 1 MiB (9 MiB for an import), or the caller has made too many calls in a minute. |
| 421 | The service does not answer to that host name. Add it to `service.hosts`. |
| 422 | The input cannot be used, and nothing was changed. |
| 503 | The work could not be done now. Try again. |"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", " or ") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def prose(text: str | None) -> str:
    """Outside code spans, Markdown would take these for tags and emphasis."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or f"&#{ord(found[0])};", " ".join((text or "").split()))


def command_sections(group: Any, path: str) -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from command_sections(command, f"{path} {name}")
        elif not command.hidden:
            shown = [one for one in command.params if not one.hidden]
            arguments = [_usage(one) for one in shown if one.param_type_name == "argument"]
            yield f"## {path} {name}".replace("rescind ", "")
            yield f"```text\n{' '.join([path, name, *arguments])}\n```"
            yield prose(command.help)
            rows = [(f"`{_usage(one)}`", _help(one)) for one in shown if _help(one)]
            yield table(["Argument or option", "Meaning"], rows)


def _usage(parameter: Any) -> str:
    value = (parameter.metavar or parameter.name.upper()).strip("[]").replace("|", " or ")
    if parameter.param_type_name == "argument":
        return value if parameter.required else f"[{value}]"
    return parameter.opts[0] + ("" if parameter.is_flag else f" {value}")


def _help(parameter: Any) -> str:
    choices = kind if isinstance(kind := parameter.type_descriptor.annotation, EnumType) else ()
    default = parameter.default
    parts = [
        prose(parameter.help),
        f"It is one of {', '.join(f'`{choice}`' for choice in choices)}." if choices else "",
        f"The default is `{default}`." if default else "",
        "It is required." if parameter.required and parameter.param_type_name == "option" else "",
    ]
    return " ".join(filter(None, parts))


def settings_table(section: Section, prefix: str, *, nested: bool = True) -> str:
    return table(["Parameter", "Default", "Meaning"], _settings(section, prefix, nested))


def _settings(section: Section, prefix: str, nested: bool) -> Iterator[tuple[str, str, str]]:
    values = as_values(section)
    for field in fields(section):
        if not isinstance(value := getattr(section, field.name), Section):
            default = json.dumps(values[field.name]).strip('"')
            yield f"`{prefix}{field.name}`", f"`{default}`", prose(field.metadata["description"])
        elif nested:
            yield from _settings(value, f"{prefix}{field.name}.", nested)


def params_sections() -> Iterator[str]:
    yield from ("## General", settings_table(params := Params(), "", nested=False))
    for field in fields(params):
        if isinstance(section := getattr(params, field.name), Section):
            yield from (f"## {field.name}", prose(field.metadata["description"]))
            yield settings_table(section, f"{field.name}.")
    yield from ("## A site's policy", "A site's operator sets these in the site's own `site.yaml`.")
    yield from (settings_table(SitePolicy(), ""), "## Methods")
    for name, kind in method_types().items():
        yield from (f"### {name}", prose(kind.summary), settings_table(kind.config_type(), f"methods.{name}."))


def api_sections() -> Iterator[str]:
    (service := FastAPI()).include_router(router)
    document = service.openapi()
    yield "## Routes"
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            yield from (f"### {operation['summary'].capitalize()}", f"`{verb.upper()} {path}`")
            yield prose(operation.get("description"))
            rows = [
                (f"`{one['name']}`", f"In the {one['in']}", _type(one["schema"]))
                for one in operation.get("parameters", ())
                if one["in"] == "query" or "enum" in one["schema"]
            ]
            bodies = operation.get("requestBody", {}).get("content", {}).items()
            rows += [("The body", f"`{media}`", _type(body["schema"])) for media, body in bodies]
            yield table(["Input", "Given as", "Type"], rows)
    yield "## Types"
    for name, schema in document["components"]["schemas"].items():
        if "ValidationError" not in name and not name.startswith("Page_"):
            rows = [
                (
                    f"`{key}`",
                    _type(one) + ", required" * (key in schema.get("required", ())),
                    prose(one.get("description")),
                )
                for key, one in schema.get("properties", {}).items()
            ]
            yield from (f"### {name}", table(["Key", "Type", "Meaning"], rows) or f"It is {_type(schema)}.")
    yield from ("### Page", "A page has `items`, `total`, `offset`, `limit` and `next`, the following page's offset.")


def _type(schema: Mapping[str, Any]) -> str:
    if "$ref" in schema:
        return f"[{(name := schema['$ref'].rpartition('/')[2])}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return f"one of {', '.join(f'`{value}`' for value in schema['enum'])}"
    return f"list of {_type(schema['items'])}" if schema.get("type") == "array" else schema.get("type", "any")


def pages() -> dict[Path, str]:
    sections = {
        "commands": [_COMMANDS, *command_sections(typer.main.get_command(app), "rescind")],
        "params": [_PARAMS, *params_sections()],
        "api": [_API, *api_sections()],
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [*parts, _NOTE])) + "\n" for name, parts in sections.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
