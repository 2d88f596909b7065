"""The programs that tests need beside Python's packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def unavailable(reason):
    """Skips the test, or fails it where everything should be installed: in `make test-e2e` and in CI."""
    (pytest.fail if os.environ.get("RESCIND_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(*names):
    """The first of these that is on the PATH, or where Debian puts PostgreSQL."""
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    found = (shutil.which(name, path=os.pathsep.join(folders)) for name in names)
    return next(filter(None, found), None) or unavailable(f"{names[0]} is not installed")


def install_beside(package, folder):
    """From a copy, since a build leaves files beside its source. Returns the folder to put on the path."""
    source, target = shutil.copytree(package, folder / "source"), folder / "installed"
    offline = ["--offline", "--no-cache", "--no-config", "--no-build-isolation", "--python", sys.executable]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *offline, "--target", target, source], check=True)
    return target
