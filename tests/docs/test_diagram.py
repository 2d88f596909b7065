"""The diagram in docs/concepts/architecture.md shows the folders that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def packages(folder):
    return {path.parent.name for path in folder.glob("*/__init__.py")}


def test_the_diagram_names_every_package_and_no_other():
    (diagram,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/concepts/architecture.md").read_text(), re.DOTALL)
    layers = {
        name: set(re.findall(r"(\w+)/", text)) for name, text in re.findall(r"^(\w+)/(.*(?:\n .*)*)", diagram, re.M)
    }
    assert {*layers, "reports"} == packages(ROOT) - {"benchmarks"}
    for name in ("tasks", "backends", "algorithms"):
        assert layers[name] - {"reports"} == packages(ROOT / name)
