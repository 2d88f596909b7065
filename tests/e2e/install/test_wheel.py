"""Rescind as a user gets it: built from the tracked files and installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from releases.json_values import lost_keys
from support.network_trace import attempts, isolated
from support.releases import RELEASES, recorded

CHECKOUT = Path(__file__).parents[3]
CODE_FOLDERS = ("algorithms", "backends", "cli", "domain", "flows", "reports", "service", "tasks", "web")
PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir")
# The build tools and the dependencies are those that run the tests, so nothing is downloaded.
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def tracked(repository, *folders):
    names = run("git", "ls-files", "-z", *folders, cwd=repository).split("\0")
    return [name for name in names if (repository / name).is_file()]


def packaged(wheel):
    with zipfile.ZipFile(wheel) as state_store:
        return {name: state_store.read(name) for name in state_store.namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The tracked files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in tracked(CHECKOUT):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    author = ("-c", "user.name=Rescind", "-c", "user.email=rescind@localhost", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "--force", "."], ["commit", "--no-verify", "--message", "Copy"]):
        run("git", *author, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    """The bin folder of a new environment that holds the wheel."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    run(*PIP, "--python", folder / "bin" / "python", "install", *OFFLINE, wheel)
    # Python reads no .pth file in a folder that is added like this, so the editable install stays unseen.
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.fixture
def as_user(tmp_path):
    """A project with names that Rescind's folders have too, and none of the variables that hide a library's telemetry.

    Those are the switches that importing Rescind has set in this process, CI, pytest's own, and any proxy.
    """
    project, home = tmp_path / "project", tmp_path / "home"
    (project / "flows").mkdir(parents=True)
    home.mkdir()
    for name in ("tasks.py", "flows/__init__.py"):
        (project / name).write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\nraise SystemExit('{name} was run')")
    return {"cwd": project, "env": {"PATH": os.environ["PATH"], "HOME": str(home), "OMP_NUM_THREADS": "1"}}


def test_the_demo_removes_the_backdoor_with_no_network(programs, as_user, tmp_path):
    trace = tmp_path / "trace"
    story = json.loads(run(*isolated(trace), programs / "rescind", "demo", "--json", **as_user))

    assert lost_keys(recorded("services", RELEASES[0])["demo"], story) == []
    before, after = story["before"], story["after"]
    assert before["backdoor_success"] > 0.9 > 0.1 > after["backdoor_success"]
    assert after["test_accuracy"] > 0.9
    assert after["records"] == before["records"] - before["client_records"] - before["person_records"]
    assert before["person_records"] > after["person_records"] == after["client_records"] == 0
    review = Path(story["review"]).read_text()
    assert "Review of version 2" in review and "writer-" not in review

    assert not (tmp_path / "imported").exists()
    tried = set(attempts(trace.read_text()))
    assert {attempt for attempt in tried if not attempt.stays_local} == set()
    assert {"bind", "connect"} <= {attempt.call for attempt in tried if attempt.host == "127.0.0.1"}


def test_the_new_environment_finds_only_the_wheels_modules(programs, as_user):
    script = (
        "import importlib.util, sys\n"
        "print(*(name for name in sys.modules if 'editable' in name))\n"
        "for name in sys.argv[1:]: print(*importlib.util.find_spec(f'rescind.{name}').submodule_search_locations)"
    )
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    found = run(programs / "python", "-c", script, *CODE_FOLDERS, **as_user).split()
    assert found == [str(packages / "rescind" / name) for name in CODE_FOLDERS]


def test_the_wheel_holds_every_code_and_data_file_under_one_name(repository, wheel):
    expected = {f"rescind/{name}" for name in tracked(repository, *CODE_FOLDERS)}
    assert {".py", ".yaml", ".html", ".css"} <= {Path(name).suffix for name in expected}
    assert set(packaged(wheel)) == expected


def test_a_git_url_installs_the_same_files(repository, wheel, tmp_path):
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", tmp_path, f"git+{repository.as_uri()}")
    files = filter(Path.is_file, (tmp_path / "rescind").rglob("*"))
    assert {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in files} == packaged(wheel)
    assert sorted(path.name for path in tmp_path.iterdir() if path.suffix != ".dist-info") == ["bin", "rescind"]
