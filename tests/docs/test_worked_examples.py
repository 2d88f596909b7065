"""The code in docs/reference/python.md and extending.md, run as it is written."""

import io
import json
from contextlib import chdir, redirect_stdout
from pkgutil import resolve_name

import pytest
from typer.testing import CliRunner

from rescind.algorithms.unlearning.registry import method_types
from rescind.backends.prefect import server as prefect_server
from rescind.cli.app import app
from support.manual import CHECKOUT, DOCS, blocks, clinic_visits, commands, table
from support.programs import install_beside

PYTHON, ADDING = DOCS / "reference" / "python.md", DOCS / "reference" / "extending.md"
PACKAGE = CHECKOUT / "examples" / "rescind-shrink"


@pytest.fixture(scope="module")
def snippet(tmp_path_factory, _shared_prefect):
    """Its variables and what it printed. Until the module ends, the current folder holds its workspace."""
    folder, (code,) = tmp_path_factory.mktemp("manual").resolve(), blocks(PYTHON, "python")
    clinic_visits().to_csv(folder / "visits.csv", index=False)
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        # A server of its own would take longer to start than all else here.
        patch.setitem(prefect_server._running, folder / "clinic", _shared_prefect)
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, variables := {})
        yield variables, printed.getvalue()


@pytest.fixture
def installed(tmp_path):
    target = install_beside(PACKAGE, tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(target)
        method_types.cache_clear()
        yield
    method_types.cache_clear()


def rescind(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_the_python_snippet_erases_the_patient(snippet):
    variables, printed = snippet
    assert printed == "2 exact\n"
    assert variables["receipt"]["request"]["records"] == 2
    assert len(variables["predictions"]) == len(clinic_visits())


def test_the_public_names_exist_and_are_all_that_the_examples_import():
    rows = table(PYTHON, "Module, under rescind.")
    public = {f"rescind.{row['Module, under rescind.']}:{name}" for row in rows for name in row["Names"].split(", ")}
    assert all(resolve_name(name) for name in public)
    lines = "".join([*blocks(PYTHON, "python"), *blocks(ADDING, "python")]).splitlines()
    imports = [line.replace(",", "").split() for line in lines if line.startswith("from rescind")]
    assert {f"{module}:{name}" for _, module, _, *names in imports for name in names} <= public


def test_the_page_shows_the_packages_own_files():
    files = [(PACKAGE / name).read_text() for name in ("rescind_shrink.py", "pyproject.toml")]
    assert blocks(ADDING, "python", "toml") == files


def test_a_method_installed_by_entry_point_serves_an_erasure(snippet, installed):
    described, _, erased = (rescind(*arguments) for arguments in commands(ADDING))
    assert "methods.shrink.keep" in described
    assert "Made version 3 with shrink, for R2" in erased
    version = json.loads(rescind("-C", "clinic", "lineage", "3", "--json"))
    assert version["guarantee"]["statement"].startswith("The weights were scaled by 0.8")
    assert version["model_digest"] != snippet[0]["erased"].version.model_digest
    assert version["clients_contacted"] == 3
