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
    learning_rate: float | None = setting(None, "SGD step size. null: the model's own default.", gt=0)
