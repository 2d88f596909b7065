"""What the compose file and the image promise. No container is started."""

import re
import shlex
import subprocess
import tomllib

import pytest
from typer.main import get_command

from rescind.backends import QUIET
from rescind.backends.params_file import parse_settings
from rescind.cli.app import app
from rescind.domain.params import Params
from rescind.domain.params.parser import overridden, parse

SECRET = re.compile("PASSWORD|SECRET|AUTH_STRING|TOKEN")
OPTIONAL = ("RESCIND_WEBHOOK_URL", "RESCIND_WEBHOOK_SECRET")


def instructions(dockerfile, name):
    lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
    return [line.removeprefix(name).strip() for line in lines if line.startswith(f"{name} ")]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports and all(re.fullmatch(r"127\.0\.0\.1:\d+:\d+", port) for port in ports)
    assert not any("network_mode" in service for service in services.values())


def test_the_service_listens_on_the_port_that_is_published_and_checked(services):
    serve = services["serve"]
    given = get_command(app).commands["serve"].make_context("serve", serve["command"][2:]).params
    assert (given["host"], serve["ports"]) == ("0.0.0.0", ["127.0.0.1:{port}:{port}".format_map(given)])
    assert f":{given['port']}/health" in serve["healthcheck"]["test"][-1]


def test_every_password_is_required_and_none_ships(checkout, services):
    required = set()
    for service in services.values():
        variables = service["environment"].items()
        secrets = [value for name, value in variables if SECRET.search(name) and name not in OPTIONAL]
        assert secrets
        for value in secrets:
            variable = re.fullmatch(r"(?:rescind:)?\$\{(\w+):\?\}", value)
            assert variable, value
            required.add(variable[1])
    lines = (checkout / "infra/.env.example").read_text().splitlines()
    assert {line for line in lines if line[:1].isalpha()} == {f"{name}=" for name in (*required, *OPTIONAL)}
    assert "password" not in re.sub("#.*", "", (checkout / "mlflow/basic_auth.ini").read_text())


def test_the_image_has_each_telemetry_switch_that_rescind_sets(checkout, services):
    (line,) = instructions(checkout / "infra/Dockerfile", "ENV")
    image = dict(pair.split("=") for pair in shlex.split(line))
    assert QUIET.items() <= image.items()
    assert image["RAY_USAGE_STATS_REPORT_URL"] == ""
    assert not any(image.keys() & service["environment"].keys() for service in services.values())
    assert services["s3"]["environment"]["MINIO_UPDATE"] == "off"


@pytest.mark.parametrize("name", ["Dockerfile", "s3.Dockerfile"])
def test_an_image_does_not_run_as_root(checkout, name):
    assert instructions(checkout / "infra" / name, "USER")[-1] == "10001:10001"


def test_a_build_gets_the_code_and_nothing_of_a_workspace(checkout):
    first, *rest = [line for line in (checkout / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    project = tomllib.loads((checkout / "pyproject.toml").read_text())
    code = project["tool"]["setuptools"]["package-dir"].values()
    files = ["pyproject.toml", "constraints.txt", "README.md", "LICENSE", "mlflow/server.sh", "mlflow/basic_auth.ini"]
    assert (first, {line[1:] for line in rest if line.startswith("!")}) == ("*", {*code, *files})


def test_init_points_the_workspace_at_the_files_own_servers(services):
    arguments = services["init"]["entrypoint"]
    settings = parse_settings(word.removeprefix("--set=") for word in arguments if word.startswith("--set="))
    servers = parse(Params, overridden({}, settings)).servers
    assert None not in vars(servers).values()
    assert servers.prefect == services["worker"]["environment"]["PREFECT_API_URL"]
    assert f"--pool={servers.work_pool}" in services["worker"]["command"]
    assert servers.artifacts == services["mlflow"]["environment"]["MLFLOW_DEFAULT_ARTIFACT_ROOT"]
    assert f"--allowed-hosts={servers.mlflow.removeprefix('http://')}," in shlex.join(services["mlflow"]["command"])
    for name in ("init", "rescind", "serve", "worker"):
        assert f"workspace:{arguments[2]}" in services[name]["volumes"]


@pytest.mark.parametrize("missing", ["MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY"])
def test_the_mlflow_server_does_not_start_without_its_secrets(checkout, services, missing):
    variables = services["mlflow"]["environment"] | {missing: "", "PATH": ""}
    done = subprocess.run([checkout / "mlflow/server.sh"], env=variables, capture_output=True, text=True)
    assert done.returncode and missing in done.stderr


def test_prefect_knows_each_of_its_variables(services):
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    names = {name for one in ("prefect", "worker") for name in services[one]["environment"] if "PREFECT" in name}
    assert names and names <= _get_valid_setting_names(Settings)
