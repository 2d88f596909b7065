"""Whatever a page points to exists: pages, headings, commands, options, parameters and files."""

import re
import runpy
import shlex
from urllib.parse import unquote

import pytest
import typer
from typer.testing import CliRunner

from rescind.algorithms.unlearning.registry import AUTO, configured, method_types, prepared_methods
from rescind.backends.params_file import parse_settings
from rescind.cli.app import app
from rescind.domain.params import Params
from rescind.domain.params.parser import as_values, flattened
from support.federations import params_with
from support.manual import CHECKOUT, DOCS, PAGES, README, blocks, commands, headings, inline_code, spans

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
RESCIND = typer.main.get_command(app)


def links(page):
    """Relative ones, as (path, anchor)."""
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans(page))
    parts = (unquote(target).partition("#") for target in targets if target and "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings(page)}


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []


def test_links_lead_from_the_readme_to_every_page():
    reached = {README}
    while new := {path for page in reached for path, _ in links(page) if path.suffix == ".md"} - reached:
        reached |= new
    assert reached == set(PAGES)


def resolved(words):
    """The command that the words name, and the words after its name."""
    command, words = RESCIND, words[2:] if words[0] == "-C" else words
    while words and hasattr(command, "commands") and not words[0].startswith(("-", "…")):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "extending"], ids=lambda page: page.name)
def test_each_command_line_parses(page):
    """The page that is left out needs its method installed, and test_worked_examples.py runs its commands."""
    for words in commands(page):
        command, arguments = resolved(words)
        given = command.make_context(command.name, list(arguments)).params
        params = params_with(parse_settings(given.get("settings") or ()))
        prepared_methods(params)
        for method in {given.get("method"), *(given.get("methods") or "").split(",")} - {None, "", AUTO}:
            configured(method, params)


@each_page
def test_commands_in_the_text_have_the_options_that_they_are_given(page):
    for mention in (code for code in inline_code(page) if code.startswith("rescind ")):
        command, arguments = resolved(shlex.split(mention)[1:])
        options = {name for option in command.params for name in option.opts} | {"--help"}
        assert {word for word in arguments if word.startswith("--")} <= options, mention


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(CHECKOUT / "infra" / "write_reference.py"))["pages"]()
    assert [page.name for page, text in pages.items() if page.read_text() != text] == [], "Run `make reference`."
    listed = {heading.split()[0] for heading in headings(DOCS / "reference" / "commands.md")}
    assert listed >= {name for name, command in RESCIND.commands.items() if not command.hidden}


@pytest.mark.parametrize("group", [[], ["request"], ["receipt"], ["site"], ["token"]])
def test_help_cuts_no_summary_short(group):
    listing = CliRunner().invoke(app, [*group, "--help"], terminal_width=78).output.partition("Commands:")[2]
    assert listing and "..." not in listing


@each_page
def test_parameters_exist(page):
    methods = {name: as_values(kind.config_type()) for name, kind in method_types().items()}
    values = as_values(Params()) | {"methods": methods}
    keys = [f"{key}." for key in flattened(values)]
    named = (re.fullmatch(r"(\w+)((?:\.[a-z_\d]+)+)(?:\.\*?|=.*)?", code) for code in inline_code(page))
    wanted = {f"{one[1]}{one[2]}." for one in named if one and one[1] in values} - {"model.json.", "model.lock."}
    assert {name for name in wanted if not any(key.startswith(name) for key in keys)} == set()


@each_page
def test_files_and_modules_of_the_checkout_exist(page):
    text = "\n".join([*inline_code(page), *blocks(page, "sh", "bash")])
    paths = re.findall(r"(?<![\w/.])(?:algorithms|benchmarks|examples|infra|tests)/[\w/*.-]*[\w*]", text)
    modules = [f"{name.replace('.', '/')}*" for name in re.findall(r"python -m (benchmarks[\w.]+)", text)]
    assert [path for path in {*paths, *modules} - {"infra/.env"} if not list(CHECKOUT.glob(path))] == []
