"""Erase exactly from a regression and from a classifier of texts, and compare each with a fresh workspace.

    python examples/numbers_and_text.py DATA_FOLDER OUTPUT_FOLDER

The folder holds parkinsons.parquet (Tsanas and Little, 2009) and reuters50.parquet (UCI's Reuter_50_50).
"""

import argparse
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rescind.domain.requests import RequestKind
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.services import services
from rescind.flows.train import train, train_flow
from rescind.tasks.requests import DeletionRequest, file_requests


def parkinsons(data: Path, output: Path) -> dict[str, Any]:
    """One patient leaves. The rows are split at random, since no model here predicts for unseen patients."""
    rows = pd.read_parquet(data / "parkinsons.parquet")
    rows["split"] = np.random.default_rng(0).choice(
        ["train", "test", "public", "holdout"], len(rows), p=[0.65, 0.2, 0.1, 0.05]
    )
    settings = {"data.columns.id": "recording_id", "data.columns.label": "total_UPDRS", "data.ignore": ["motor_UPDRS"]}
    return erased_and_fresh(rows, "regress", settings, RequestKind.SUBJECT, "subject", output / "parkinsons")


def reuters(data: Path, output: Path) -> dict[str, Any]:
    """One journalist leaves, who is a class."""
    rows = pd.read_parquet(data / "reuters50.parquet")
    settings = {"data.columns.id": "article_id", "data.columns.label": "author", "data.text": ["text"]}
    return erased_and_fresh(rows, "classify", settings, RequestKind.CLASS, "author", output / "reuters")


def erased_and_fresh(
    rows: pd.DataFrame, task: str, settings: dict[str, Any], kind: RequestKind, column: str, folder: Path
) -> dict[str, Any]:
    folder.mkdir(parents=True)
    leaver, settings = rows[column].iloc[0], settings | {"pool.backend": "local"}
    rows.to_parquet(folder / "all.parquet")
    rows[rows[column] != leaver].to_parquet(folder / "retained.parquet")
    rows.sample(100, random_state=0).to_parquet(probes := folder / "probes.parquet")
    workspace = init(folder / "erased", folder / "all.parquet", task, settings)
    with services(workspace.root):
        first = train(workspace.root)
        before = predict(workspace.root, probes).to_pandas().select_dtypes("float")
        file_requests(workspace, [DeletionRequest(kind, str(leaver), date.today())])
        second = erase(workspace.root).version
        fresh = init(folder / "fresh", folder / "retained.parquet", task, settings)
        train_flow(str(fresh.root))  # reports to the Prefect server that is already running
    after, expected = (predict(one.root, probes).to_pandas().select_dtypes("float") for one in (workspace, fresh))
    return {
        "method": second.method,
        "records erased": second.removed_records,
        "test metrics": first.audit["utility"]["metrics"]["test"],
        "gap before": (before[expected.columns] - expected).abs().max(axis=None),
        "gap after": (after - expected).abs().max(axis=None),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    for example in (parkinsons, reuters):
        print(example.__name__, example(arguments.data, arguments.output))
