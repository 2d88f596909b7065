"""Record a release's interfaces and workspaces with that commit's own code, in a folder named after the commit.

    python tests/releases/record.py COMMIT [interfaces] [workspaces] [services]

With no part named, it records all three. It needs `unshare`, so that no stored path is one of this machine's.
"""

import io
import json
import lzma
import os
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
_LEFT_OUT = (".git/hooks", ".rescind/prefect", ".rescind/rescind.log", ".rescind/bin")
"""Git's samples, the history and log of the runs, and a link to the installation that every run makes anew."""


def record(commit, parts):
    """Installs the commit, and runs this file again with it, in a mount namespace with an empty /srv."""
    with tempfile.TemporaryDirectory() as scratch:
        source, installed, home = (Path(scratch, name) for name in ("source", "installed", "srv"))
        exported = subprocess.run(["git", "archive", commit], cwd=HERE.parents[1], check=True, capture_output=True)
        with tarfile.open(fileobj=io.BytesIO(exported.stdout)) as archive:
            archive.extractall(source, filter="data")
        offline = ["--offline", "--no-config", "--no-deps", "--no-build-isolation", "--python", sys.executable]
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", *offline, "--target", installed, source], check=True
        )
        home.mkdir()
        (HERE / commit).mkdir(exist_ok=True)
        mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /srv && exec "$@"', home]
        variables = {"PYTHONPATH": f"{installed}:{HERE.parent}", "LOGNAME": "operator", "OMP_NUM_THREADS": "1"}
        again = [sys.executable, "-P", __file__, "--installed", installed, commit, *parts]
        subprocess.run([*mounted, *again], env=os.environ | variables, check=True)


def record_interfaces(folder):
    import rescind.domain
    from releases import command_line, params, python_api

    package = Path(rescind.domain.__file__).parents[1]
    names = python_api.documented_names(package.parents[1] / "source"), python_api.exported_names(package)
    _write(folder / "python.json", python_api.snapshot(*names))
    _write(folder / "commands.json", command_line.snapshot())
    _write(folder / "params.json", params.snapshot())


def record_workspaces(folder):
    from releases.machine_traces import HOME
    from releases.stories import STORIES

    for name, story in STORIES.items():
        _record_story(name, story, Path(HOME, name, "workspace"), folder)


def record_services(folder):
    """Records the JSON keys of the two commands that start servers of their own."""
    from releases.json_values import keys_of, shortest
    from releases.machine_traces import HOME

    rescind = ["env", "--default-signal=INT", sys.executable, "-P", "-c", "from rescind.cli import main; main()"]
    demo = subprocess.run([*rescind, "demo", f"{HOME}/demo", "--json"], check=True, stdout=subprocess.PIPE).stdout
    with subprocess.Popen([*rescind, "-C", f"{HOME}/demo", "ui", "--json"], stdout=subprocess.PIPE, text=True) as ui:
        links = "".join([*iter(ui.stdout.readline, "}\n"), "}"])
        ui.send_signal(signal.SIGINT)
    printed = {"demo": demo, "ui": links}
    _write(folder / "services.json", {name: shortest(keys_of(json.loads(text))) for name, text in printed.items()})


def _record_story(name, story, root, folder):
    from releases.json_values import keys_of, shortest
    from releases.stories import run_command, write_sources
    from rescind.flows.services import services

    def outputs(lines):
        return [(line, json.loads(run_command(root, line))) for line in lines]

    def keys(lines):
        return [{"command": line, "keys": shortest(keys_of(output))} for line, output in outputs(lines)]

    root.mkdir(parents=True)
    write_sources(name, root.parent)
    found = {"source": story.source, "making": keys(story.making[:1])}
    with services(root):
        found["making"] += keys(story.making[1:])
        (root.parent / "export.json").write_text(run_command(root, "receipt export"))
        _pack(root.parent, folder / f"{name}.tar.xz")
        found["stored"] = dict(outputs(story.stored))
        found["predictions"] = {
            str(version["version"]): json.loads(
                run_command(root, f"predict ../{story.source} --version {version['version']}")
            )[:20]
            for version in json.loads(run_command(root, "status"))["versions"]
            if version["status"] in ("champion", "challenger")
        }
        found |= {"reading": keys(story.reading), "finishing": keys(story.finishing)}
        found["finished"] = json.loads(run_command(root, "request list"))
        found["going_on"] = keys(story.going_on)
    _write(folder / f"{name}.json", found)


def _pack(source, target):
    from releases.machine_traces import traces

    def anonymous(member):
        if member.name.removeprefix("./workspace/") in _LEFT_OUT:
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    with tarfile.open(target, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        archive.add(source, ".", filter=anonymous)
    if found := traces(target, socket.gethostname(), str(HERE.parents[1]), sys.prefix):
        target.unlink()
        raise SystemExit(f"The workspace holds traces of this machine: {sorted(found)}")


def _write(path, values):
    """One line for each key, and for each item of a list that a key holds."""

    def lines(value):
        is_long = isinstance(value, list) and value and isinstance(value[0], dict)
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]" if is_long else json.dumps(value)

    path.write_text("{\n" + ",\n".join(f" {json.dumps(key)}: {lines(item)}" for key, item in values.items()) + "\n}\n")


if __name__ == "__main__":
    PARTS = {"interfaces": record_interfaces, "workspaces": record_workspaces, "services": record_services}
    match sys.argv[1:]:
        case ["--installed", installed, commit, *parts]:
            import rescind.domain

            assert Path(rescind.domain.__file__).is_relative_to(installed), "another Rescind was imported"
            for part in parts or PARTS:
                PARTS[part](HERE / commit)
        case [commit, *parts] if not commit.startswith("-") and set(parts) <= set(PARTS):
            record(commit, parts)
        case _:
            raise SystemExit(__doc__)
