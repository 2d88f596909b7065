"""FLARE's own FedAvg workflow, with Rescind's model and local training at each site."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel, MetaKey, ParamsType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg

from rescind.algorithms.core.task_registry import task_type
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, train_locally
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.site import client_sites
from rescind.backends.flare.kits import SITE_FOLDER
from rescind.backends.sites import Sites
from rescind.backends.workspace import Workspace


class TimedFedAvg(FedAvg):
    """It notes when each round ends, and writes no checkpoint, since Rescind's side writes none."""

    def __init__(self, folder: str, **settings: Any) -> None:
        self._folder, self._ends = Path(folder), list[float]()
        super().__init__(model={"weights": np.load(self._folder / "start.npy")}, persistor_id="", **settings)

    def save_model(self, model: FLModel) -> None:
        self._ends.append(time.perf_counter())
        if len(self._ends) == self.num_rounds:
            np.save(self._folder / "end.npy", model.params["weights"])
            (self._folder / "ends.json").write_text(json.dumps(self._ends))


class Trainer(Executor):
    def __init__(self, model: str) -> None:
        super().__init__()
        given = json.loads(Path(model).read_text())
        self._task = task_type("classify").from_json(given["task"])
        self._schedule = LocalTrainingConfig(**given["schedule"])
        (site,) = client_sites(Sites.open(Workspace(Path(os.environ[SITE_FOLDER]))).shards)
        self._records = site.records(self._task, Part.RETAINED)

    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        model = FLModelUtils.from_shareable(shareable)
        start = torch.tensor(model.params["weights"])
        trained = train_locally(self._task, start, self._records, self._schedule, model.current_round)
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: len(self._records)}
        return FLModelUtils.to_shareable(FLModel(ParamsType.FULL, {"weights": trained.numpy()}, meta=meta))
