"""The typed contents of params.yaml."""

from dataclasses import dataclass
from typing import Any

from ..aliases import released_as
from ..errors import suggest
from ..task_kinds import CLASSIFY, TaskKind, Trait, task_kinds
from .certification import CertificationParams
from .data import DataParams
from .federation import FederationParams
from .model import ModelParams
from .operation import AuditParams, CompareParams, EraseParams, GateParams, PoolParams, RegistryParams, RetainParams
from .schedule import ScheduleParams
from .servers import ServersParams
from .service import IssuerParams, ServiceParams
from .setting import Section, later_section, setting
from .sites import SitesParams


@released_as(brings_own_model="imports_model")
@dataclass(frozen=True)
class Params(Section):
    seed: int = setting(0, "Keys every split, partition and training stream.", ge=0)
    task: str = setting(CLASSIFY.name, "classify, regress, retrieve, transcribe, or the name of a plug-in's task.")
    data: DataParams = setting(DataParams(), "Takes effect at ingestion. Fixed once a request is filed.")
    model: ModelParams = setting(ModelParams(), "Takes effect at the next `rescind train`.")
    federation: FederationParams = setting(FederationParams(), "The clients and their training.")
    certification: CertificationParams = setting(CertificationParams(), "Takes effect at the next `rescind train`.")
    pool: PoolParams = setting(PoolParams(), "Where the clients run.")
    sites: SitesParams = later_section(SitesParams(), "How a coordinator reaches the sites that keep their own data.")
    erase: EraseParams = setting(EraseParams(), "What `rescind erase` does.")
    retain: RetainParams = setting(RetainParams(), "What orthograd and its baselines are given to keep.")
    audit: AuditParams = setting(AuditParams(), "Which attacks test a result.")
    gate: GateParams = setting(GateParams(), "What a result must show to pass.")
    compare: CompareParams = setting(CompareParams(), "When the champion is compared with a retrained challenger.")
    schedule: ScheduleParams = setting(ScheduleParams(), "Takes effect when `rescind serve` starts.")
    service: ServiceParams = later_section(
        ServiceParams(), "The API and the console. Takes effect when `rescind serve` starts."
    )
    issuer: IssuerParams = later_section(IssuerParams(), "Named on each receipt, and signed with it.")
    registry: RegistryParams = setting(RegistryParams(), "MLflow's model registry.")
    servers: ServersParams = setting(ServersParams(), "null: embedded in the workspace. Passwords never go here.")
    # Each method checks its own entry, because methods can come from other packages.
    methods: dict[str, dict[str, Any]] = setting({}, "methods.<name>.<key>; `rescind methods NAME` lists the keys.")

    def __post_init__(self) -> None:
        if self.task not in task_kinds():
            raise ValueError(f"there is no task {self.task!r}. {suggest(self.task, task_kinds())}".rstrip("."))
        if self.has(Trait.SPEECH) and self.model.lora != ModelParams().lora:
            raise ValueError(f"{self.task} does not read model.lora; its adapters are set in model.speech")
        if self.gate.metric not in (None, *self.kind.metrics):
            raise ValueError(f"gate.metric is {self.gate.metric}, and {self.task} has: {', '.join(self.kind.metrics)}")
        model = self.model
        if (model.head == "cca" and not self.has(Trait.PAIRS)) or (model.head == "kernel" and not self.has(Trait.HEAD)):
            raise ValueError(f"{self.task} has no model.head={model.head}; cca is for pairs, and kernel for labels")
        if model.head == "cca" and model.lora.depth != "output":
            raise ValueError("model.head=cca works on the frozen towers, so model.lora.depth must be output")
        needs_classes = model.tunes_backbone or model.linearise or model.class_weight or model.head == "softmax"
        if self.has(Trait.NUMBERS) and needs_classes:
            raise ValueError(
                f"{self.task} takes model.head=kernel, ridge, mlp or cnn, or a factory, and nothing about classes"
            )

    @property
    def kind(self) -> TaskKind:
        return task_kinds()[self.task]

    def has(self, trait: Trait) -> bool:
        return trait in self.kind.traits

    @property
    def imports_model(self) -> bool:
        """The model is a pretrained one as it came. Rescind did not train it, and so cannot retrain it."""
        is_adapted = (self.has(Trait.PAIRS) and self.model.head != "cca") or self.has(Trait.SPEECH)
        is_whole = is_adapted or self.model.head == "pretrained" or self.model.checkpoint is not None
        return self.federation.rounds == 0 and is_whole

    @property
    def pretrained(self) -> str | None:
        """A part of the model that was trained elsewhere, on data that Rescind knows nothing of."""
        return self.model.checkpoint or self.model.backbone or (self.model.text_encoder if self.data.text else None)
