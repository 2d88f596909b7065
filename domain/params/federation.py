"""How clients are made and how they train."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class FederationParams(Section):
    clients: int = setting(10, "Clients to make when the source names none.", ge=1, le=100_000)
    partition: Literal["iid", "dirichlet"] = setting("iid", "iid, or dirichlet for clients skewed by label.")
    dirichlet_alpha: float = setting(0.5, "Smaller is more skewed.", gt=0)
    rounds: int = setting(30, "FedAvg rounds.", ge=0)
    client_fraction: float = setting(1.0, "Fraction of the clients sampled for each round.", gt=0, le=1)
    local_epochs: int = setting(2, "Passes that a client makes over its records in a round.", ge=1)
    batch_size: int = setting(64, "Most records in one step.", ge=1, le=1_000_000)
    learning_rate: float | None = setting(None, "Step size. null: the model's own for sgd, 0.001 for adamw.", gt=0)
    optimizer: Literal["sgd", "adamw"] = setting("sgd", "What a client steps with. adamw starts afresh in each round.")
    weight_decay: float = setting(0.0, "Each step shrinks the weights by this times the learning rate.", ge=0)
    lr_schedule: Literal["constant", "cosine"] = setting("constant", "cosine falls to a twentieth by the last round.")

    @property
    def is_plain_sgd(self) -> bool:
        return (self.optimizer, self.weight_decay, self.lr_schedule) == ("sgd", 0, "constant")
