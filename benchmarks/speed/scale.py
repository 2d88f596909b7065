"""Ten times the records, and ten times the clients: diabetes130, repeated under new ids, through the real flows.

RESCIND_DATA=FOLDER python -m benchmarks.speed.scale
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import read_data
from benchmarks.recording import write_result
from benchmarks.speed.diabetes import SETTINGS
from benchmarks.speed.lifecycle import Case, warm

TARGET = {"ratio": 12, "peak_bytes": 4 * 10**9}
# Records and clients. The largest run is last, so that what it leaves in memory counts against no other.
SIZES = {
    "fixed": (500, 2),
    "small_clients": (10_000, 100),
    "small": (100_000, 100),
    "clients": (100_000, 1_000),
    "records": (1_000_000, 100),
}
SHORT_SIZES = {
    "fixed": (500, 2),
    "small_clients": (1_000, 4),
    "small": (10_000, 4),
    "clients": (10_000, 40),
    "records": (20_000, 4),
}
COMPARED = {
    "records": ("records", "small"),
    "clients": ("clients", "small"),
    "clients_of_the_same_size": ("clients", "small_clients"),
}
_STAYS = 100_000


def case_of(folder: Path, records: int, clients: int) -> Case:
    stays, path = read_data("diabetes130.parquet")[:_STAYS], folder / f"{records}.parquet"
    with pq.ParquetWriter(path, stays.schema) as writer:
        for copy, start in enumerate(range(0, records, _STAYS)):
            rows = stays[: records - start]
            for name in ("encounter_id", "patient_nbr"):
                ids = pc.add(rows[name], copy * 10**9)  # pyright: ignore[reportAttributeAccessIssue]
                rows = rows.set_column(rows.schema.get_field_index(name), name, ids)
            writer.write_table(rows)
    return Case(path, SETTINGS | {"federation.clients": clients})


def ratios(larger: dict[str, Any], smaller: dict[str, Any], fixed: dict[str, Any]) -> dict[str, float]:
    large, small, both = (run["seconds"] for run in (larger, smaller, fixed))
    return {"without_fixed_costs": (large - both) / (small - both), "with_fixed_costs": large / small}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    short = parser.parse_args().short
    sizes, runs = SHORT_SIZES if short else SIZES, {}
    with TemporaryDirectory() as name, warm(folder := Path(name), case_of(folder, *sizes["fixed"])) as live:
        for run, size in sizes.items():
            runs[run] = live(case_of(folder, *size))
            print(run, json.dumps(runs[run]), flush=True)
    summary = {
        "ratios": {name: ratios(runs[large], runs[small], runs["fixed"]) for name, (large, small) in COMPARED.items()},
        **{key: max(run[key] for run in runs.values()) for key in ("peak_bytes", "proportional_bytes")},
    }
    print(json.dumps(summary, indent=1))
    if not short:
        write_result("speed-scale", {"target": TARGET, **summary, "runs": runs})


if __name__ == "__main__":
    main()
