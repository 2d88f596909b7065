"""The typed contents of params.yaml."""

from dataclasses import dataclass
from typing import Any, Literal

from ..aliases import released_as
from .certification import CertificationParams
from .data import DataParams
from .federation import FederationParams
from .model import ModelParams
from .operation import AuditParams, CompareParams, EraseParams, GateParams, PoolParams, RegistryParams, RetainParams
from .schedule import ScheduleParams
from .servers import ServersParams
from .setting import Section, setting


@released_as(brings_own_model="imports_model")
@dataclass(frozen=True)
class Params(Section):
    seed: int = setting(0, "Keys every split, partition and training stream.", ge=0)
    task: Literal["classify", "retrieve", "transcribe"] = setting("classify", "classify, retrieve or transcribe.")
    data: DataParams = setting(DataParams(), "Takes effect at ingestion. Fixed once a request is filed.")
    model: ModelParams = setting(ModelParams(), "Takes effect at the next `rescind train`.")
    federation: FederationParams = setting(FederationParams(), "The clients and their training.")
    certification: CertificationParams = setting(CertificationParams(), "Takes effect at the next `rescind train`.")
    pool: PoolParams = setting(PoolParams(), "Where the clients run.")
    erase: EraseParams = setting(EraseParams(), "What `rescind erase` does.")
    retain: RetainParams = setting(RetainParams(), "What orthograd and its baselines are given to keep.")
    audit: AuditParams = setting(AuditParams(), "Which attacks test a result.")
    gate: GateParams = setting(GateParams(), "What a result must show to pass.")
    compare: CompareParams = setting(CompareParams(), "When the champion is compared with a retrained challenger.")
    schedule: ScheduleParams = setting(ScheduleParams(), "Takes effect when `rescind serve` starts.")
    registry: RegistryParams = setting(RegistryParams(), "MLflow's model registry.")
    servers: ServersParams = setting(ServersParams(), "null: embedded in the workspace. Passwords never go here.")
    # Each method checks its own entry, because methods can come from other packages.
    methods: dict[str, dict[str, Any]] = setting({}, "methods.<name>.<key>; `rescind methods NAME` lists the keys.")

    def __post_init__(self) -> None:
        if self.task == "transcribe" and self.model.lora != ModelParams().lora:
            raise ValueError("transcribe does not read model.lora; its adapters are set in model.speech")

    @property
    def imports_model(self) -> bool:
        """The model is a pretrained one as it came. Rescind did not train it, and so cannot retrain it."""
        is_whole = self.task != "classify" or self.model.head == "pretrained"
        return self.federation.rounds == 0 and is_whole
