"""The workspace's MLflow store: mlflow.db and mlruns/, where MLflow looks by default."""

import json
import os
import re
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from ...domain.params.parsing import flattened
from ..workspace import Workspace
from .layout import artifact_root

EXPERIMENT = "rescind"
_LONGEST_PARAM = 6000


class Store:
    def __init__(self, workspace: Workspace) -> None:
        self.artifacts = artifact_root(workspace)
        self._database = workspace.root / "mlflow.db"
        uri = tracking_uri(workspace)
        self.client = MlflowClient(uri, uri)
        experiment = self.client.get_experiment_by_name(EXPERIMENT)
        if experiment is None:
            self.experiment_id = self.client.create_experiment(EXPERIMENT, self.artifacts.as_uri())
        else:
            self.experiment_id = experiment.experiment_id
            self._relocate(experiment.artifact_location)

    def log_run(self, name: str, params: Mapping[str, Any], metrics: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        """Nested values get dotted keys. Metrics that are not numbers are left out. Returns the open run's id."""
        run_id = self.client.create_run(self.experiment_id, tags=dict(tags), run_name=name).info.run_id
        stamp = int(time.time() * 1000)
        texts = {key: item if isinstance(item, str) else json.dumps(item) for key, item in flattened(params).items()}
        self.client.log_batch(
            run_id,
            [
                Metric(_allowed(key), item, stamp, 0)
                for key, item in flattened(metrics).items()
                if isinstance(item, int | float)
            ],
            [Param(_allowed(key), text[:_LONGEST_PARAM]) for key, text in texts.items()],
        )
        return run_id

    def _relocate(self, recorded: str) -> None:
        """MLflow stores absolute paths. In a moved or copied workspace they would lead to the other one's weights."""
        if recorded == self.artifacts.as_uri():
            return
        paths = [("experiments", "artifact_location"), ("runs", "artifact_uri")]
        paths += [("model_versions", "source"), ("model_versions", "storage_location")]
        with closing(sqlite3.connect(self._database)) as database, database:
            for table, column in paths:
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (recorded, self.artifacts.as_uri())
                )


def tracking_uri(workspace: Workspace) -> str:
    return "sqlite:///" + quote(os.fspath(workspace.root / "mlflow.db"), safe="/ ")


def _allowed(key: str) -> str:
    """MLflow refuses most signs in a key, and a method's name may have one."""
    return re.sub(r"[^\w ./-]", "_", key.replace("+", "-plus"))
