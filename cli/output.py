"""Text and JSON for the terminal. Users' text is printed as text: no markup, and no control characters."""

import csv
import json
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# A spreadsheet that splits on semicolons or tabs also starts a cell after each of those, and after a line end.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*(?:[=@＝＠＋－]|[+-](?!\d*\.?\d*\Z)))")
_QUOTED_COMMAND = re.compile("`rescind (?!init)")

named_workspace = ContextVar("named_workspace", default=Path())
"""What -C was given."""


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)))


def say_hint(line: str) -> None:
    say(_for_this_workspace(line))


def complain(message: str, label: str = "Warning") -> None:
    print(printable(f"{label}: {_for_this_workspace(message)}"), file=sys.stderr)


def _for_this_workspace(text: str) -> str:
    """The commands that the text quotes get this one's -C, so that a pasted one works on the same workspace."""
    folder = named_workspace.get()
    return text if folder == Path() else _QUOTED_COMMAND.sub(lambda _: f"`rescind -C {shlex.quote(str(folder))} ", text)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_cell, row) for row in chain([header], rows))


def _csv_cell(value: Any) -> Any:
    text = json.dumps(value) if isinstance(value, list) else value
    return _FORMULA.sub("'", text) if isinstance(text, str) else text


def say_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. An empty header is left out."""
    lines = [[cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say(*("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip() for line in lines))


def cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else printable(str(value)).replace("\n", "\\n")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def inputs_line(features: Sequence[str], most: int = 30) -> list[str]:
    """So that a column of names, which should have been left out, is noticed."""
    shown = ", ".join(map(cell, features[:most])) + f" and {len(features) - most:,} more" * (len(features) > most)
    return [f"These columns are stored as inputs of the model: {shown}."] if features else []
