"""Real servers on loopback, for as long as a test module lasts."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rescind.backends import QUIET
from support.programs import program
from support.workspaces import PROGRAMS

_START_SECONDS = 180


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what):
    give_up = time.monotonic() + _START_SECONDS
    while not (found := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


class Server:
    def __init__(self, log, port, command, variables=None, stop_signal=signal.SIGKILL, **options):
        self.log, self.port, self._stop_signal = log, port, stop_signal
        self._command, self._options = list(map(str, command)), {"env": os.environ | (variables or {}), **options}
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd="/", **self._options)
        return self

    def ready(self, saying=None):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                return saying in self.log.read_text() if saying else probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(answers, self.log.name)
        return self

    def stop(self):
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(self._stop_signal)
            self.process.wait()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


class PostgreSQL(Server):
    def __init__(self, log):
        self.password, port = secrets.token_hex(8), free_port()
        # It refuses to run as root, and another user cannot enter pytest's folders.
        user, self.folder = "nobody" if os.geteuid() == 0 else None, Path(tempfile.mkdtemp())
        (self.folder / "password").write_text(self.password)
        if user:
            shutil.chown(self.folder, user)
        data, secret = f"--pgdata={self.folder}/data", f"--pwfile={self.folder}/password"
        setup = [program("initdb"), data, secret, "--username=rescind", "--auth=scram-sha-256", "--no-sync", "-EUTF8"]
        subprocess.run(setup, user=user, cwd="/", check=True, capture_output=True)
        command = [program("postgres"), "-D", self.folder / "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        super().__init__(log, port, command, stop_signal=signal.SIGQUIT, user=user)
        self.url = f"postgresql://rescind@127.0.0.1:{port}/postgres"

    def ready(self):
        asking = [program("pg_isready"), "--quiet", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_for(lambda: subprocess.run(asking).returncode == 0, "PostgreSQL")
        return self


def s3_server(folder):
    """Returns the server and the variables that its clients need."""
    port, user, password = free_port(), secrets.token_hex(8), secrets.token_hex(16)
    own = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [program("minio"), "server", folder / "s3", "--address", f"127.0.0.1:{port}", "-S", folder / "certs"]
    variables = {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password, "AWS_DEFAULT_REGION": "us-east-1"}
    return Server(folder / "s3.log", port, command, own), variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


def mlflow_server(folder, database):
    port, store = free_port(), database.replace("postgresql:", "postgresql+psycopg:")
    command = [PROGRAMS / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri={store}", f"--artifacts-destination={folder}/artifacts"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    return Server(folder / "mlflow.log", port, command, quiet)


def prefect_server(folder, password):
    port = free_port()
    command = [PROGRAMS / "prefect", "server", "start", "--host=127.0.0.1", f"--port={port}", "--no-ui"]
    return Server(folder / "prefect.log", port, command, {"PREFECT_SERVER_API_AUTH_STRING": password})


def ray_node(folder, label, hidden, port, role):
    """A Ray node in a mount namespace in which `hidden` is empty, and with a disk of its own at `folder`/disk."""
    home = folder / f"home of {label}"
    for path in (home, folder / "disk", folder / f"disk of {label}"):
        path.mkdir(exist_ok=True)
    # Without this file in its home, Ray's head queries cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    mounts = 'mount -t tmpfs tmpfs "$1" && mount --bind "$2" "$3" && shift 3 && exec "$@"'
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mounts, "sh"]
    command += [hidden, folder / f"disk of {label}", folder / "disk"]
    command += [PROGRAMS / "python", "-P", Path(__file__).with_name("ray_node.py"), label, port, role]
    variables = QUIET | {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return Server(folder / f"{label}.log", port, command, variables)
