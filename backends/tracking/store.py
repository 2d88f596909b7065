"""The workspace's MLflow experiment: by default in mlflow.db and mlruns/, where MLflow looks for them."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from sqlalchemy import NullPool, create_engine, text

from ...domain.errors import InputError
from ...domain.params.parser import flattened
from ..storage.postgresql import driver_url
from ..workspace import Workspace
from .artifacts import artifacts_at
from .embedded import prepare_database
from .failures import reporting_mlflow_errors

_LONGEST_PARAM = 6000


class Store:
    @reporting_mlflow_errors()
    def __init__(self, workspace: Workspace) -> None:
        self._uri, server = tracking_uri(workspace), workspace.address_of("mlflow")
        if server is None:
            prepare_database(workspace.root / "mlflow.db", has_models=bool(workspace.ledger.versions()))
        self.client = MlflowClient(self._uri, self._uri)
        name, wanted = f"rescind-{workspace.id}" if server else "rescind", _artifact_location(workspace, self._uri)
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            # The server that does have it would keep its weights, and no purge would look there.
            if server and workspace.ledger.versions():
                raise InputError(f"MLflow at {server} has no experiment {name}. Check servers.mlflow, or restore it.")
            experiment = self.client.get_experiment(self.client.create_experiment(name, wanted))
        self.experiment_id, recorded = experiment.experiment_id, experiment.artifact_location
        if wanted not in (None, recorded):
            if server or workspace.address_of("artifacts"):
                raise InputError(
                    f"This workspace's artifacts are in {recorded}. Restore servers.artifacts, or the workspace's path."
                )
            self._relocate(recorded, wanted)
        self.artifacts = artifacts_at(wanted or recorded, self._uri)

    @reporting_mlflow_errors()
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

    @reporting_mlflow_errors()
    def log_curve(self, run_id: str, points: Sequence[Mapping[str, float]]) -> None:
        stamp = int(time.time() * 1000)
        steps = [
            (name, value, int(point["round"])) for point in points for name, value in point.items() if name != "round"
        ]
        self.client.log_batch(
            run_id, [Metric(_allowed(f"curve.{name}"), value, stamp, step) for name, value, step in steps]
        )

    def _relocate(self, recorded: str, wanted: str) -> None:
        """MLflow stores absolute paths. In a moved or copied workspace they would lead to the other one's weights."""
        paths = [("experiments", "artifact_location"), ("runs", "artifact_uri")]
        paths += [("model_versions", "source"), ("model_versions", "storage_location")]
        with create_engine(self._uri, poolclass=NullPool).begin() as database:
            for table, column in paths:
                statement = text(f"UPDATE {table} SET {column} = replace({column}, :recorded, :wanted)")
                database.execute(statement, {"recorded": recorded, "wanted": wanted})


def tracking_uri(workspace: Workspace) -> str:
    if (address := workspace.address_of("mlflow")) is None:
        return "sqlite:///" + quote(os.fspath(workspace.root / "mlflow.db"), safe="/ ")
    return address if is_web_address(address) else driver_url(address)


def is_web_address(address: str) -> bool:
    return address.startswith("http")


def _artifact_location(workspace: Workspace, uri: str) -> str | None:
    """None leaves it to the MLflow server."""
    if address := workspace.address_of("artifacts"):
        return f"{address.rstrip('/')}/{workspace.id}"
    return None if is_web_address(uri) else (workspace.root / "mlruns").as_uri()


def _allowed(key: str) -> str:
    """MLflow refuses most signs in a key, and a method's name may have one."""
    return re.sub(r"[^\w ./-]", "_", key.replace("+", "-plus"))
