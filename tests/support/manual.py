"""The README and docs/, as a Markdown parser reads them."""

import re
import shlex
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from support.workspaces import visits_frame

CHECKOUT = Path(__file__).parents[2]
README, DOCS = CHECKOUT / "README.md", CHECKOUT / "docs"
PAGES = [README, CHECKOUT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
PATIENT = "8222157"

# At the start of a line, after variables, or as what `kubectl exec` or `docker compose run` is given.
_COMMAND = re.compile(r"(?:^(?:\w+=\S+ )*| -- | --rm )rescind( .*)$", re.MULTILINE)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [child for token in tokens(page) for child in token.children or ()]


def inline_code(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def commands(page):
    """The arguments of each `rescind` command in the page's shell blocks."""
    script = "\n".join(blocks(page, "sh", "bash")).replace("\\\n", "")
    return [
        shlex.split(line.partition(" > ")[0].removesuffix(" &"), comments=True) for line in _COMMAND.findall(script)
    ]


def text_of(inline):
    return "".join(span.content for span in inline.children)


def headings(page):
    return [text_of(inline) for token, inline in pairwise(tokens(page)) if token.type == "heading_open"]


def table(page, first_heading):
    """The rows, as plain text by column, of the table whose header starts so."""
    tables = []
    for token, following in pairwise(tokens(page)):
        if token.type == "table_open":
            tables.append([])
        elif token.type == "tr_open":
            tables[-1].append([])
        elif token.type in ("th_open", "td_open"):
            tables[-1][-1].append(text_of(following))
    ((header, *rows),) = (rows for rows in tables if rows[0][0] == first_heading)
    return [dict(zip(header, row, strict=True)) for row in rows]


def clinic_visits():
    """The `visits.csv` that the pages speak of."""
    frame = visits_frame().replace({"subject": {"s1": PATIENT}, "client": {"c0": "north"}})
    return frame.rename(columns={"subject": "patient", "client": "site", "label": "outcome"})
