"""Input past a limit gets a refusal, in a process with caps on its memory and its processor time."""

import resource
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rescind.backends.params_file import read_params
from rescind.domain.errors import InputError
from rescind.flows.train import train_flow
from support.workspaces import make_workspace

READ_TABLE = "from rescind.backends.sources import read_source; read_source(Path(sys.argv[1]))"
READ_PARAMS = "from rescind.backends.params_file import read_params; read_params(Path(sys.argv[1]))"


def capped(code, argument, memory=2**30):
    """Returns its exit status, and the last line of what it wrote to standard error."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [sys.executable, "-c", f"import sys; from pathlib import Path; {code}", str(argument)]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    return done.returncode, done.stderr.strip().rpartition("\n")[2]


@pytest.mark.parametrize("is_text", [True, False])
def test_a_small_parquet_file_that_decodes_to_ten_gibibytes(tmp_path, is_text):
    if is_text:
        table, copies = pa.table({"x": pa.DictionaryArray.from_arrays(np.zeros(10_240, "int32"), ["x" * 2**20])}), 1
    else:
        table, copies = pa.table({"x": pa.nulls(2**24, pa.float64())}), 80
    with pq.ParquetWriter(path := tmp_path / "t.parquet", table.schema, store_schema=False) as writer:
        for _ in range(copies):
            writer.write_table(table, 2**24)
    assert path.stat().st_size < 2**22
    assert "unpacked, takes" in capped(READ_TABLE, path)[1]


@pytest.mark.parametrize(
    "text",
    [
        "seed: " + "[" * 400_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "seed: *a60",
        "methods: &loop {a: *loop}",
    ],
    ids=["nested", "aliased", "circular"],
)
def test_yaml_that_is_deep_or_stands_for_too_much(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    assert "Simplify it" in capped(READ_PARAMS, tmp_path / "params.yaml")[1]


def test_an_ordinary_alias_is_read(tmp_path):
    (tmp_path / "params.yaml").write_text("gate: {min_utility: &least 0.2, max_utility_drop: *least}")
    assert read_params(tmp_path / "params.yaml").gate.max_utility_drop == 0.2


def test_a_webhook_s_reply_is_left_unread():
    class Endless(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            try:
                while True:
                    self.wfile.write(bytes(2**20))
            except OSError:
                pass

    with HTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        code = "from rescind.backends.webhook import post; post(sys.argv[1], {})"
        assert capped(code, f"http://127.0.0.1:{server.server_port}", 2**28) == (0, "")


def test_too_many_columns_to_read(tmp_path):
    (tmp_path / "t.csv").write_text("\n".join([",".join(f"c{n}" for n in range(30_000))] * 2))
    assert "30,000 columns; the limit is 20,000" in capped(READ_TABLE, tmp_path / "t.csv")[1]


@pytest.mark.usefixtures("prefect")
def test_too_many_columns_for_a_ridge_head(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(9, size=(12, 5_001))).add_prefix("c")
    workspace = make_workspace(tmp_path, frame.assign(id=range(12), label=["a", "b"] * 6), {"federation.clients": 1})
    with pytest.raises(InputError, match=r"5,001 feature columns.*model\.head=softmax"):
        train_flow(str(workspace.root))
