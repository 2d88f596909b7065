"""FLARE's startup kits: narrow what one allows, start it, and find what it has kept."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from cryptography import x509

from ...domain.errors import InputError
from ...domain.sites import Role
from ..workspace import Workspace

RELAY, EXECUTOR = "rescind.backends.flare.relay.Relay", "rescind.backends.flare.executor.SiteExecutor"
SITE_FOLDER = "RESCIND_SITE_FOLDER"
"""The variable that tells a job which folder it serves. The job itself, which a coordinator writes, has no say."""
JOB_PREFIX = "rescind-"
_NO_CODE_AND_NO_SHELL = {
    "submit_job": "any",
    "manage_job": "any",
    "view": "any",
    "byoc": "none",
    "shell_commands": "none",
}


def require_flare() -> None:
    if find_spec("nvflare") is None:
        raise InputError("NVIDIA FLARE is not installed. Install Rescind with its extra `flare`.")


def holder_of(kit: Path, kind: str) -> tuple[str, str]:
    """The name and the organisation in the certificate of a server's, a client's or an admin's kit."""
    try:
        (kit / "startup" / f"fed_{kind}.json").stat()
        certificate = kit / "startup" / ("server.crt" if kind == "server" else "client.crt")
        subject = x509.load_pem_x509_certificate(certificate.read_bytes()).subject
        name, organisation = (
            str(subject.get_attributes_for_oid(oid)[0].value)
            for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
        )
    except (OSError, ValueError, IndexError):
        raise InputError(f"{kit} is not the kit that `nvflare provision` makes for a {kind}.") from None
    return name, organisation


def prepare(workspace: Workspace, kit: Path, site: str | None, also_allowed: Sequence[str] = ()) -> list[str]:
    """Returns the command that runs the kit. `site` is the workspace's name, or None for a coordinator."""
    require_flare()
    kind = "client" if site else "server"
    name, organisation = holder_of(kit, kind)
    if site and name != site:
        raise InputError(f"This site is called {site}, and the kit is for {name}. Give the site's own kit.")
    local = kit / "local"
    given = next(filter(Path.exists, (local / "resources.json", local / "resources.json.default")))
    resources = json.loads(given.read_text().replace('"/tmp/nvflare/', json.dumps(f"{kit}/storage/")[:-1]))
    resources |= {
        "class_list_enforcement_mode": "enforce",
        "class_allow_list": [EXECUTOR if site else RELAY, *also_allowed],
    }
    # A traceback in a log could carry a record.
    resources["components"] = [part for part in resources["components"] if ".logging." not in part["path"]]
    if site:
        resources["allow_log_streaming"] = False
        permissions = dict.fromkeys(("project_admin", "lead"), _NO_CODE_AND_NO_SHELL)
        (local / "authorization.json").write_text(json.dumps({"format_version": "1.0", "permissions": permissions}))
        _kit_file(workspace).write_text(json.dumps({"format": 1, "kit": str(kit)}))
    (local / "resources.json").write_text(json.dumps(resources, indent=2))
    settings = ["secure_train=true", f"org={organisation}", "config_folder=config", *[f"uid={name}"] * bool(site)]
    program = f"nvflare.private.fed.app.{kind}.{kind}_train"
    return [sys.executable, "-u", "-m", program, "-m", str(kit), "-s", f"fed_{kind}.json", "--set", *settings]


def become(workspace: Workspace, command: Sequence[str]) -> None:
    """Replace this process with FLARE's."""
    served = {SITE_FOLDER: str(workspace.root)} if workspace.role is Role.SITE else {}
    os.execve(command[0], list(command), {**os.environ, **served})


def old_job_folders(workspace: Workspace) -> list[Path]:
    """The folders that Rescind's jobs have left in a site's kit. The newest is that of the job at work."""
    if not _kit_file(workspace).exists():
        return []
    started = {}
    for meta in Path(json.loads(_kit_file(workspace).read_text())["kit"]).glob("*/meta.json"):
        with suppress(OSError, ValueError):
            if json.loads(meta.read_text()).get("name", "").startswith(JOB_PREFIX):
                started[meta.parent] = meta.stat().st_mtime_ns
    return sorted(started, key=started.__getitem__)[:-1]


def _kit_file(workspace: Workspace) -> Path:
    return workspace.private / "flare.json"
